import threading

import pytest

from neutron_ovn_migration import prepare_port, rollback_port
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.readiness.rule import pacing
from tests.support.steps import await_generation, claim, claimed_but_stalled


def test_several_ports_to_one_host(lab, watch):
    lab.add_ports("q", "r", on="src")
    inbox = watch(lab)
    with claimed_but_stalled(lab, "p", "q", "r") as before:
        await_generation(lab, before + 1)
    assert inbox.holds_only(("p", "ready"), ("q", "ready"), ("r", "ready"))
    assert lab.generation <= before + 2  # OVN 25.03 claims them in two transactions.


def test_a_claim_while_sb_is_cut_off(lab, watch):
    link = lab.link(lab.sb.leader())
    inbox = watch(lab, sb=link.remote)
    link.cut()
    claim(lab, "p")
    assert inbox.holds_only()
    link.mend()
    assert inbox.holds_only(("p", "ready"))


def test_an_acknowledgement_while_sb_is_cut_off(lab, watch):
    link = lab.link(lab.sb.leader())
    inbox = watch(lab, sb=link.remote)
    with claimed_but_stalled(lab, "p") as before:
        await_generation(lab, before + 1)
        link.cut()
    lab.sbctl("wait-until", "Chassis_Private", "dst", f"nb_cfg={before + 1}")
    link.mend()
    assert inbox.holds_only(("p", "ready"))


def test_a_rollback_while_sb_is_cut_off(lab, watch):
    link = lab.link(lab.sb.leader())
    inbox = watch(lab, sb=link.remote)
    with claimed_but_stalled(lab, "p") as before:
        await_generation(lab, before + 1)
        link.cut()
        lab.request(["p"], "src")
    lab.settle()
    link.mend()
    assert inbox.holds_only(("p", "cancelled"))


def test_nb_down_at_the_claim(lab, watch):
    inbox = watch(lab)
    lab.request(["p"], "src", "dst")
    server = lab.nb.leader()
    server.kill()
    lab.chassis["dst"].plug("p")
    wait_until(lambda: lab.claimed_by("p"))
    assert inbox.holds_only()
    server.start()
    assert inbox.holds_only(("p", "ready"))


def test_a_bump_lost_before_it_reached_sb(lab, watch):
    inbox = watch(lab)
    lab.request(["p"], "src", "dst")
    before = lab.generation
    lab.northd.kill()
    lab.chassis["dst"].plug("p")
    wait_until(lambda: lab.generation == before + 1)
    lab.nbctl("set", "NB_Global", ".", f"nb_cfg={before}")
    lab.northd.start()
    assert inbox.holds_only(("p", "ready"))
    assert lab.generation == before + 1


@pytest.mark.parametrize("table", ["port", "chassis"])
def test_a_deletion_cancels(sim, watch, table):
    inbox = watch(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    sim.nbctl("lsp-del", "p") if table == "port" else sim.sbctl("chassis-del", "dst")
    assert inbox.holds_only(("p", "cancelled"))


def test_a_notifier_that_hangs_or_raises_loses_nothing(lab, watch, cleanup):
    release = threading.Event()
    cleanup.callback(release.set)
    hung, raised = [], []

    def hangs_once(event):
        hung.append(event.outcome)
        if len(hung) == 1:
            release.wait(60)

    def raises_twice(event):
        raised.append(event.outcome)
        if len(raised) <= 2:
            raise RuntimeError

    inbox = watch(lab, hangs_once, raises_twice, notifier_timeout=2)
    claim(lab, "p")
    inbox.wait()
    wait_until(lambda: len(hung) == 2)
    assert inbox.holds_only(("p", "ready"))
    assert (hung, raised) == (["ready"] * 2, ["ready"] * 3)


def test_an_announced_claim_is_announced_again_after_a_reconnect_until_activated(
    lab, watch
):
    link = lab.link(lab.sb.leader())
    inbox = watch(lab, sb=link.remote)
    lab.nbctl("set", "Logical_Switch_Port", "p", "options:activation-strategy=rarp")
    claim(lab, "p")
    inbox.wait()
    link.cut()
    link.mend()
    inbox.wait(2)
    lab.chassis["dst"].guest("p").announce()
    wait_until(lambda: lab.activated("p"))
    link.cut()
    wait_until(lambda: not inbox.engine.connected)
    link.mend()
    wait_until(lambda: inbox.engine.connected)
    assert inbox.holds_only(("p", "ready"), ("p", "ready"))


def test_a_schema_conversion_reloads_sb_with_no_reconnect(sim, watch):
    inbox = watch(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    with sim.sb._connect() as client:
        client.call("convert", client.database, client.schema)
    await_generation(sim, 12)
    sim.simulated.acknowledge("dst", 12)
    assert inbox.holds_only(("p", "ready"))


def test_a_northd_that_does_not_pass_the_bump_on_gets_another(sim, watch, monkeypatch):
    monkeypatch.setattr(pacing, "REPEAT_BUMP_AFTER", 1)
    inbox = watch(sim)
    sim.request(["p"], "src", "dst")
    with sim.northd.frozen():
        sim.simulated.claim({"p": "dst"})
        wait_until(lambda: sim.generation >= 12, timeout=20)
    with sim.simulated.acknowledging():
        assert inbox.holds_only(("p", "ready"))


def retry_behind_northds_back(sim, to="dst"):
    with sim.northd.frozen():
        rollback_port(sim.databases, "p")
        prepare_port(sim.databases, "p", to=to)


@pytest.mark.parametrize("datapath", ["system", "netdev"])
def test_a_retry_that_sb_never_shows_gets_its_event(sim, watch, datapath):
    """ovn-northd is busy meanwhile, and the destination keeps its claim."""
    sim.simulated.add("slow", datapath_type=datapath)
    inbox = watch(sim, skip_datapath_types=["netdev"])
    told = ("p", "ready" if datapath == "system" else "unverified")
    with sim.simulated.acknowledging():
        claim(sim, "p", to="slow")
        assert inbox.holds_only(told)
        retry_behind_northds_back(sim, to="slow")
        assert inbox.holds_only(told, told)


def test_so_does_one_that_a_reconnect_hides_in_nb_too(sim, watch):
    link = sim.link(sim.nb.leader())
    inbox = watch(sim, nb=link.remote)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.holds_only(("p", "ready"))
        link.cut()
        retry_behind_northds_back(sim)
        link.mend()
        assert inbox.holds_only(("p", "ready"), ("p", "ready"))


def test_so_does_one_whose_first_attempt_was_told_with_nb_away(sim, watch):
    link = sim.link(sim.nb.leader())
    inbox = watch(sim, nb=link.remote)
    claim(sim, "p")
    await_generation(sim, 11)
    link.cut()
    with sim.simulated.acknowledging():
        assert inbox.holds_only(("p", "ready"))
        retry_behind_northds_back(sim)
        link.mend()
        assert inbox.holds_only(("p", "ready"), ("p", "ready"))


@pytest.mark.parametrize(
    "change",
    ["other-option=1", "requested-chassis=dst,dst", "requested-chassis=src,other"],
)
def test_no_other_change_in_nb_repeats_an_event(sim, watch, change):
    inbox = watch(sim)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.holds_only(("p", "ready"))
        with sim.northd.frozen():
            key, value = change.split("=")
            sim.nbctl("set", "Logical_Switch_Port", "p", f'options:{key}="{value}"')
            assert inbox.holds_only(("p", "ready"))
        assert inbox.holds_only(("p", "ready"))
    assert sim.generation == 11
