import json

import pytest

from neutron_ovn_migration.cli.main import _run
from neutron_ovn_migration.drain import drain, mover, plan, recovery, services
from tests.drain.nova import Nova
from tests.support.command import remotes

HOSTS = ("src", "dst", "other")


@pytest.fixture
def cloud(sim, recorder, config, cleanup, monkeypatch, capfd, tmp_path):
    """Servers a, b and c on "src", and a drain that runs in this process, in a hurry."""
    sim.nbctl("lsp-del", "p")
    nova = Nova(sim, recorder, HOSTS)
    for name in "abc":
        nova.boot(name)
    cleanup.enter_context(sim.simulated.acknowledging())
    file = config(recorder.nova_config() + recorder.neutron_config())
    nova.flags = ["--config-file", file, *remotes(sim)]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("neutron_ovn_migration.cli.sources.OBSERVE", 0.1)
    for module, name, value in (
        (plan, "GRACE", 3),
        (drain, "_POLL", 0.02),
        (services, "_LANDS_WITHIN", 0),
        (mover, "_SHOWS_WITHIN", 0.5),
        (mover, "_EXPLAIN_EVERY", 0.2),
        (recovery, "_POLL", 0.05),
        (recovery, "_UP_FOR", 0),
        (recovery, "_PROBE_EVERY", 0.1),
    ):
        monkeypatch.setattr(module, name, value)

    def run(*words, code):
        found = _run(["drain", *map(str, words), "--json", *nova.flags])
        output, log = capfd.readouterr()
        assert found == code, log + output
        return json.loads(output) | {"log": log}

    nova.drain = run
    return nova
