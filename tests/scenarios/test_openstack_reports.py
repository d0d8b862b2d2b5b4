"""Public reports of failed migrations, replayed. LP is bugs.launchpad.net."""

import time

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.demos import demo
from tests.readiness.rule.test_barrier import Driver
from tests.support.http import SERVER
from tests.support.inbox import QUIET
from tests.support.steps import await_generation, claim, claimed_but_stalled

PLUGGED = {
    "name": "network-vif-plugged",
    "server_uuid": SERVER,
    "tag": "p",
    "status": "completed",
}


@pytest.fixture
def beside_nova(agent, recorder):
    text = "[ovn_migration]\nnotifiers = nova\n" + recorder.nova_config()
    return lambda lab: agent(lab, text)


def test_released_before_the_destination_has_a_port(lab, watch):
    """LP 2069718, LP 1933517."""
    inbox = watch(lab)
    lab.request(["p"], "src", "dst")
    lab.settle()
    before = lab.generation
    assert inbox.holds_only()
    lab.chassis["dst"].plug("p")
    assert inbox.holds_only(("p", "ready"))
    assert lab.generation == before + 1


@pytest.mark.parametrize("generation", [11, 13])
def test_claimed_does_not_mean_programmed(sim, beside_nova, recorder, generation):
    """LP 2158253."""
    beside_nova(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    sim.set_generation(generation)
    sim.simulated.acknowledge("other", generation)
    time.sleep(QUIET)
    assert not recorder.requests
    sim.simulated.acknowledge("dst", generation)
    assert recorder.wait() == [PLUGGED]


def test_an_88_second_stall_on_the_destination():
    """ovn-org/ovn#261, on a clock of our own."""
    d = Driver()
    d.port("p")
    d.port("q")
    d.see(generation=11)
    assert not any(d.see(now=second) for second in range(88))
    assert d.see(now=88, ack=11) == [("p", "ready"), ("q", "ready")]


def test_a_destination_stuck_for_longer_than_any_timeout():
    """ovn-org/ovn#252, on a clock of our own."""
    d = Driver()
    d.port()
    d.see(generation=11)
    assert d.see(now=119) == []
    assert d.see(now=120) == [("p", "timed_out")]
    assert "chassis 'dst' lags" in d.announced[0].event.reason
    assert d.see(now=150, ack=11) == []


def test_even_ovn_installed_can_be_early(ovn_lab_factory, watch):
    """FDP-2887: the first port of its network on a host that monitors by condition."""
    lab = ovn_lab_factory(monitor_all=False)
    demo.set_up(lab, flows=20_000)
    destination, at_ready = lab.chassis["dst"], []
    assert not any("tp_dst=1000" in flow for flow in destination.flows())
    watch(lab, lambda event: at_ready.append(destination.flows_right_now()))
    claim(lab, demo.PORT)
    wait_until(lambda: at_ready)
    lab.settle()
    assert len(at_ready[0]) > 20_000
    assert destination.flows() <= at_ready[0]


@pytest.mark.parametrize(
    ("in_the_gap", "outcome"),
    [("claim", "ready"), ("acknowledgement", "ready"), ("deletion", "cancelled")],
)
def test_lost_across_a_full_reload(sim, watch, in_the_gap, outcome):
    """LP 2101140."""
    link = sim.link(sim.sb.leader())
    inbox = watch(sim, sb=link.remote)
    if in_the_gap != "claim":
        claim(sim, "p")
        await_generation(sim, 11)
    link.cut()
    if in_the_gap == "claim":
        claim(sim, "p")
    elif in_the_gap == "acknowledgement":
        sim.simulated.acknowledge("dst", 11)
    else:
        sim.nbctl("--wait=sb", "lsp-del", "p")
    link.mend()
    with sim.simulated.acknowledging():
        assert inbox.holds_only(("p", outcome))


def test_lost_across_a_raft_leader_change(ovn_lab_factory, watch):
    """LP 2101140, with the engine's server among the dead."""
    lab = ovn_lab_factory(("src", "dst"), members=3)
    lab.add_ports("p", on="src")
    leader = lab.sb.leader()
    links = [lab.link(server) for server in lab.sb.servers if server is not leader]
    for link in links:
        link.cut()
    inbox = watch(lab, sb=",".join(each.remote for each in (leader, *links)))
    with claimed_but_stalled(lab, "p") as before:
        await_generation(lab, before + 1)
        for link in links:
            link.mend()
        lab.nb.leader().kill()
        leader.kill()
        await_generation(lab, before + 2)
        assert inbox.holds_only()
    assert inbox.holds_only(("p", "ready"))


def test_nothing_repairs_an_event_missed_by_a_dead_process(lab, beside_nova, recorder):
    """LP 2024205."""
    first = beside_nova(lab)
    with claimed_but_stalled(lab, "p") as before:
        await_generation(lab, before + 1)
        first.kill()
    lab.sbctl("wait-until", "Chassis_Private", "dst", f"nb_cfg={before + 1}")
    beside_nova(lab)
    assert recorder.wait() == [PLUGGED]
    assert lab.generation == before + 2


def test_nothing_repairs_an_event_that_nova_refused(lab, beside_nova, recorder):
    """LP 2024205, with Nova answering 503 for five seconds."""
    beside_nova(lab)
    recorder.answer = lambda request: 503
    claim(lab, "p")
    wait_until(lambda: recorder.requests)
    time.sleep(5)
    recorder.answer = lambda request: 200
    assert recorder.wait() == [PLUGGED]
    assert 3 <= len(recorder.requests) <= 20


def test_every_bump_costs_the_whole_fleet(sim, watch):
    """LP 1883554, LP 2119092: fifty claims in quick succession."""
    ports = [f"p{n}" for n in range(50)]
    sim.add_ports(*ports, on="src")
    sim.request(ports, "src", "dst")
    # Wide enough to hold all fifty claims on a slow machine too.
    inbox = watch(sim, bump_interval=2)
    with sim.simulated.acknowledging():
        for port in ports:
            sim.simulated.claim({port: "dst"})
        assert inbox.holds_only(*((port, "ready") for port in ports))
    assert sim.generation <= 12


def test_a_fleet_that_has_turned_acknowledgements_off(lab, beside_nova, recorder):
    """The remedy for that cost, with which a plain barrier never passes."""
    option = "options:enable_chassis_nb_cfg_update=false"
    lab.nbctl("--wait=sb", "set", "NB_Global", ".", option)
    before = lab.generation
    beside_nova(lab)
    claim(lab, "p")
    assert recorder.wait() == [PLUGGED]
    assert lab.generation == before
