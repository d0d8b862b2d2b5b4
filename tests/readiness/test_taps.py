"""The agent asks Neutron whether a TAP is made, and does not go by its own files."""

import pytest

from neutron_ovn_migration import prepare_port
from neutron_ovn_migration.lab import wait_until
from tests.support.steps import await_generation


@pytest.mark.parametrize(
    ("binding", "has_tap"),
    [
        ({"vif_details": {"ovs_create_tap": True}}, True),
        ({"vif_details": {"ovs_create_tap": False}}, False),
        ({"vif_details": {}}, False),  # Before Neutron 28.
        ({"vif_type": "vhostuser"}, False),
        ({"host": "other"}, True),
        (403, True),
    ],
)
def test_only_a_port_with_a_tap_costs_a_bump(sim, agent, recorder, binding, has_tap):
    asked = []

    def answer():
        asked.append(True)
        if binding == 403:
            return 403, {}
        return {"bindings": [{"host": "dst", "vif_type": "ovs"} | binding]}

    recorder.pages["/v2.0/ports/p/bindings"] = answer
    logins = recorder.nova_config() + recorder.neutron_config()
    running = agent(sim, f"[ovn_migration]\nnotifiers = log,nova\n{logins}")
    prepare_port(sim.databases, "p", to="dst")
    wait_until(lambda: asked)
    sim.nbctl("--wait=sb", "sync")
    before = sim.generation
    sim.simulated.claim({"p": "dst"})
    if has_tap:
        await_generation(sim, before + 1)
        assert not recorder.requests
        for name in ("src", "dst", "other"):
            sim.simulated.acknowledge(name, before + 1)
    running.wait_for_log(f"outcome={'ready' if has_tap else 'unverified'}")
    assert (sim.generation > before, len(asked)) == (has_tap, 1)
