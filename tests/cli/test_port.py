import json
import re
import shlex
import subprocess
from concurrent import futures

import pytest

from neutron_ovn_migration import (
    RefusedError,
    finish_port,
    prepare_port,
    rollback_port,
    wait_for_port,
)
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn.ports import SwitchPort
from tests.support.command import COMMAND, environment, remotes, run, the_one_error
from tests.support.manual import DOCS
from tests.support.steps import await_generation, claim, claimed_but_stalled


def options(lab, port="p"):
    (row,) = lab.nb.rows("Logical_Switch_Port", ["options"], ["name", "==", port])
    return dict(row["options"][1])


def step(lab, *arguments, code=0):
    done = run("port", *arguments, "--json", *remotes(lab))
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def test_a_whole_migration_with_every_step_repeated(lab):
    lab.nbctl("set", "Logical_Switch_Port", "p", "options:mcast_flood=true")
    theirs = {"mcast_flood": "true"}
    for changed in (True, False):
        assert step(lab, "prepare", "p", "--to", "dst")["changed"] == changed
        assert options(lab) == theirs | {
            "requested-chassis": "src,dst",
            "activation-strategy": "rarp",
        }
    guest = lab.chassis["dst"].plug("p")
    for _ in range(2):
        assert step(lab, "wait", "p")["outcome"] == "ready"
    guest.announce()
    wait_until(lambda: lab.activated("p"))
    for changed in (True, False):
        assert step(lab, "finish", "p")["changed"] == changed
    assert not step(lab, "prepare", "p", "--to", "dst")["changed"]
    assert options(lab) == theirs | {"requested-chassis": "dst"}


def test_prepare_does_not_arm_the_port_behind_a_guest_that_has_moved(lab):
    prepare_port(lab.databases, "p", to="dst")
    guest = lab.chassis["dst"].plug("p")
    wait_for_port(lab.databases, "p")
    guest.announce()
    wait_until(lambda: lab.activated("p"))
    lab.nbctl("remove", "Logical_Switch_Port", "p", "options", "activation-strategy")
    prepare_port(lab.databases, "p", to="dst")
    assert options(lab) == {"requested-chassis": "src,dst"}


def test_a_retry_after_a_rollback_is_armed_again(lab):
    prepare_port(lab.databases, "p", to="dst")
    lab.chassis["dst"].plug("p")
    wait_for_port(lab.databases, "p")
    assert [rollback_port(lab.databases, "p").changed for _ in "12"] == [True, False]
    assert options(lab) == {"requested-chassis": "src"}
    assert prepare_port(lab.databases, "p", to="dst").activation_strategy == "rarp"


@pytest.mark.parametrize(
    ("flags", "configured", "strategy"),
    [
        (["--vif-type", "vhostuser"], "rarp", None),
        (["--activation-strategy", ""], "rarp", None),
        ([], "", None),
        ([], "rarp,garp,na", "rarp,garp,na"),
    ],
)
def test_strategies(sim, config, flags, configured, strategy):
    file = config(f"[ovn]\nlive_migration_activation_strategy = {configured}\n")
    step(sim, "prepare", "p", "--to", "dst", "--config-file", file, *flags)
    assert options(sim).get("activation-strategy") == strategy


@pytest.mark.parametrize(
    ("port", "to", "cause"),
    [
        ("p", "dts", "no chassis is named 'dts'; did you mean 'dst'?"),
        ("p", "twin", "several chassis: 't1', 't2'"),
        ("nosuch", "dst", "no logical switch port is named 'nosuch'"),
        ("sub", "dst", "migrate its parent 'p'"),
    ],
)
def test_a_refusal_writes_nothing(sim, port, to, cause):
    sim.simulated.add("t1", "t2", hostname="twin")
    sim.add_subports("p", "sub")
    done = run("port", "prepare", port, "--to", to, *remotes(sim))
    assert cause in the_one_error(done, 2)
    assert (options(sim), options(sim, "sub")) == ({"requested-chassis": "src"}, {})


def test_a_port_can_leave_a_host_that_is_gone(sim):
    sim.sbctl("chassis-del", "src")
    step(sim, "finish", "p", "--to", "dst")
    assert options(sim) == {"requested-chassis": "dst"}


def test_odd_names_stay_text(sim):
    name = 'é "x"\x1b[2J\n$(y)'
    sim.add_ports(name, on="src")
    done = run("port", "prepare", name, "--to", "dst", *remotes(sim))
    assert done.stdout.rstrip("\n").isprintable()
    assert options(sim, name)["requested-chassis"] == "src,dst"


def interfere(monkeypatch, lab, *changes):
    """Have another writer get in between each of the next reads and its write."""
    write, pending = SwitchPort.write, list(changes)

    def racing_write(self, placement):
        if pending:
            lab.nbctl("set", "Logical_Switch_Port", "p", pending.pop())
        write(self, placement)

    monkeypatch.setattr(SwitchPort, "write", racing_write)


def test_a_conflict_is_retried(sim, monkeypatch):
    interfere(monkeypatch, sim, "options:a=1", "options:b=2")
    prepare_port(sim.databases, "p", to="dst", activation_strategy="")
    assert options(sim) == {"a": "1", "b": "2", "requested-chassis": "src,dst"}


def test_a_rival_migration_is_not_overwritten(sim, monkeypatch):
    interfere(monkeypatch, sim, 'options:requested-chassis="src,other"')
    with pytest.raises(RefusedError, match="already migrating"):
        prepare_port(sim.databases, "p", to="dst")
    assert options(sim) == {"requested-chassis": "src,other"}


def test_wait_names_a_stalled_destination(lab):
    with claimed_but_stalled(lab, "p"):
        event = step(lab, "wait", "p", "--timeout", "2", code=1)
    assert (event["outcome"], event["laggard"]) == ("timed_out", "chassis")


def test_wait_names_a_missing_claim_and_bumps_for_no_other_port(sim):
    sim.add_ports("q", on="src")
    claim(sim, "q")
    prepare_port(sim.databases, "p", to="dst")
    event = step(sim, "wait", "p", "--timeout", "1", code=1)
    assert "has not claimed the port" in event["reason"]
    assert sim.generation == 10


def test_wait_with_no_migration_fails_at_once(sim):
    assert step(sim, "wait", "p", code=1)["outcome"] == "cancelled"


@pytest.mark.parametrize("claimed", [False, True])
def test_wait_ends_with_the_migration(sim, claimed):
    prepare_port(sim.databases, "p", to="dst")
    with futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait_for_port, sim.databases, "p", timeout=30)
        with pytest.raises(futures.TimeoutError):
            waiting.result(1)
        if claimed:
            claim(sim, "p")
            await_generation(sim, 11)
        (finish_port if claimed else rollback_port)(sim.databases, "p")
        assert waiting.result().outcome == "cancelled"


def test_wait_does_not_wait_for_a_claim_that_comes_only_with_the_guest(sim, config):
    prepare_port(sim.databases, "p", to="dst")
    file = config("[ovn]\novs_create_tap = false")
    assert step(sim, "wait", "p", "--config-file", file)["outcome"] == "unverified"


def test_wait_needs_no_source(sim):
    claim(sim, "p")
    sim.nbctl("--wait=sb", "lsp-set-options", "p", "requested-chassis=gone,dst")
    assert step(sim, "wait", "p", "--timeout", "0.5", code=1)["chassis"] == "dst"


@pytest.mark.parametrize("stops_at_prepare", [True, False])
def test_the_manuals_recipe_leaves_another_operators_migration_alone(
    sim, stops_at_prepare
):
    recipe = re.search(
        r"```sh\n([^`]*port prepare[^`]*)```", (DOCS / "commands.md").read_text()
    )[1]
    recipe = recipe.replace("vm1", "p").replace("move_the_guest", "echo MOVED")
    recipe = recipe.replace("neutron-ovn-migration", shlex.join(COMMAND))
    if not stops_at_prepare:
        recipe = recipe.replace("|| exit", "")

    def migrate(to):
        return subprocess.run(
            ["sh", "-c", recipe.replace("hv2", to)],
            env=environment(OVN_NB_DB=sim.nb.remote, OVN_SB_DB=sim.sb.remote),
            capture_output=True,
            text=True,
            timeout=120,
        )

    with sim.simulated.acknowledging():
        claim(sim, "p")
        second = migrate("other")
        assert (second.returncode, "MOVED" in second.stdout) == (2, False)
        assert options(sim)["requested-chassis"] == "src,dst"
        assert "MOVED" in migrate("dst").stdout
    assert options(sim)["requested-chassis"] == "dst"


def test_to_takes_a_name_or_a_host_name(sim):
    sim.simulated.add("id-9", hostname="hv9")
    prepare_port(sim.databases, "p", to="hv9")
    for step in (wait_for_port, rollback_port):
        with pytest.raises(RefusedError, match="migrating to 'hv9', not to 'dst'"):
            step(sim.databases, "p", to="dst")
    sim.request(["p"], "src", "hv9")
    sim.simulated.claim({"p": "id-9"})
    with sim.simulated.acknowledging():
        assert wait_for_port(sim.databases, "p", to="id-9").outcome == "ready"
    assert rollback_port(sim.databases, "p", to="id-9").changed
    assert not rollback_port(sim.databases, "p", to="id-9").changed
