"""Waits that time out, and waits that cannot work."""

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.support.steps import await_generation, claim, claimed_but_stalled


@pytest.mark.parametrize(
    ("on_timeout", "nova_hears"),
    [("log", []), ("fail", ["failed"]), ("release", ["completed"])],
)
def test_expiry_is_one_loud_outcome(lab, agent, recorder, on_timeout, nova_hears):
    running = agent(
        lab,
        f"[ovn_migration]\nnotifiers = nova,webhook\nready_timeout = 2\n"
        f"on_timeout = {on_timeout}\n[ovn_migration_webhook]\nurl = {recorder.url}\n"
        + recorder.nova_config(),
    )
    with claimed_but_stalled(lab, "p"):
        recorder.wait(1 + len(nova_hears))
    lab.settle()
    running.process.terminate()
    running.process.wait()
    (hook,) = [event for event in recorder.accepted if "outcome" in event]
    assert (hook["outcome"], hook["laggard"]) == ("timed_out", "chassis")
    assert "chassis 'dst' lags" in hook["reason"]
    assert [e["status"] for e in recorder.accepted if "tag" in e] == nova_hears
    (loud,) = [line for line in running.log.splitlines() if " ERROR " in line]
    assert hook["reason"] in loud


@pytest.mark.parametrize(
    ("on_timeout", "status"),
    [("log", None), ("fail", "failed"), ("release", "completed")],
)
def test_a_lagging_northd_is_named(sim, watch, on_timeout, status):
    inbox = watch(sim, ready_timeout=1.5, on_timeout=on_timeout)
    sim.request(["p"], "src", "dst")
    with sim.northd.frozen():
        sim.simulated.claim({"p": "dst"})
        event = inbox.wait()
    assert (event.outcome, event.laggard, event.status) == (
        "timed_out",
        "northd",
        status,
    )
    assert "ovn-northd lags" in event.reason
    assert sim.generation == 11


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_silent_nb_is_named(sim, watch, fault):
    inbox = watch(sim, ready_timeout=1)
    sim.request(["p"], "src", "dst")
    getattr(sim.nb.leader(), fault)()
    sim.simulated.claim({"p": "dst"})
    assert inbox.wait().laggard == "northbound"


def test_a_lost_sb_is_named(sim, watch):
    inbox = watch(sim, ready_timeout=2)
    claim(sim, "p")
    await_generation(sim, 11)
    sim.sb.leader().kill()
    assert inbox.wait().laggard == "southbound"


def test_a_chassis_with_no_private_row_is_named(sim, watch):
    sim.sbctl("destroy", "Chassis_Private", "dst")
    inbox = watch(sim, ready_timeout=0.5)
    claim(sim, "p")
    assert "no Chassis_Private row" in inbox.wait().reason
    assert sim.generation == 10


def turn_acknowledgements_off(lab):
    option = "options:enable_chassis_nb_cfg_update=false"
    lab.nbctl("set", "NB_Global", ".", option)
    lab.sbctl("wait-until", "SB_Global", ".", option)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "enable_chassis_nb_cfg_update"),
        ({"skip_datapath_types": ["netdev"]}, "skip_datapath_types"),
        ({"ovs_create_tap": False}, "ovs_create_tap"),
    ],
)
def test_where_waiting_cannot_work_the_port_goes_at_its_claim(
    sim, watch, settings, reason
):
    sim.simulated.add("dpdk", datapath_type="netdev")
    if not settings:
        turn_acknowledgements_off(sim)
    inbox = watch(sim, **settings)
    sim.request(["p"], "src", "dpdk")
    assert inbox.holds_only()
    claim(sim, "p", to="dpdk")
    event = inbox.wait()
    assert (event.outcome, event.status) == ("unverified", "completed")
    assert reason in event.reason
    assert sim.generation == 10


def test_acknowledgements_turned_off_during_a_wait(sim, watch):
    inbox = watch(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    turn_acknowledgements_off(sim)
    assert inbox.holds_only(("p", "unverified"))


@pytest.mark.parametrize(("datapath", "skipped"), [("netdev", []), ("", ["netdev"])])
def test_other_datapath_types_are_waited_for(sim, watch, datapath, skipped):
    sim.simulated.add("odd", datapath_type=datapath)
    inbox = watch(sim, skip_datapath_types=skipped)
    claim(sim, "p", to="odd")
    wait_until(lambda: sim.sb_generation == 11)
    sim.simulated.acknowledge("odd", 11)
    assert inbox.wait().outcome == "ready"
