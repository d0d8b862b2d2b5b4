"""The wait for other chassis."""

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.guests.traffic import Traffic
from neutron_ovn_migration.readiness.rule import peers
from tests.support.steps import await_generation, claim


@pytest.fixture
def peers_awaited(sim, watch):
    """The destination has acknowledged; "other" shares the network, and "far" does not."""
    sim.simulated.add("far")
    sim.add_ports("neighbour", on="other")
    sim.add_ports("stranger", on="far", switch="elsewhere")

    def start(**settings):
        inbox = watch(sim, **{"peer_grace": 30} | settings)
        claim(sim, "p")
        await_generation(sim, 11)
        sim.simulated.acknowledge("dst", 11)
        return inbox

    return start


@pytest.mark.parametrize("order", [("src", "other"), ("other", "src")])
def test_the_source_and_the_network_are_waited_for_and_no_others(
    sim, peers_awaited, order
):
    inbox = peers_awaited()
    for name in order:
        inbox.holds_only()
        sim.simulated.acknowledge(name, 11)
    inbox.holds_only(("p", "ready"))
    assert inbox.events[0].lagging_peers == ()


@pytest.mark.parametrize("bound", [{"peer_grace": 1}, {"ready_timeout": 1.5}])
def test_a_dead_peer_is_named_and_blocks_nothing(sim, peers_awaited, bound):
    inbox = peers_awaited(**bound)
    sim.simulated.acknowledge("src", 11)
    event = inbox.wait()
    assert (event.outcome, event.lagging_peers) == ("ready", ("other",))
    assert "'other'" in event.reason


def test_one_that_has_long_been_dead_is_not_waited_for(sim, peers_awaited, monkeypatch):
    monkeypatch.setattr(peers, "DEAD_AFTER", 0.5)
    event = peers_awaited().wait()
    assert (event.lagging_peers, event.waited < 20) == (("other", "src"), True)


def test_a_rollback_meanwhile_cancels(sim, peers_awaited):
    inbox = peers_awaited()
    inbox.holds_only()
    sim.request(["p"], "src")
    inbox.holds_only(("p", "cancelled"))


def test_a_reconnect_meanwhile_needs_a_new_acknowledgement(sim, peers_awaited):
    link = sim.link(sim.sb.leader())
    inbox = peers_awaited(sb=link.remote, peer_grace=2)
    inbox.holds_only()
    link.cut()
    wait_until(lambda: not inbox.engine.connected)
    link.mend()
    await_generation(sim, 12)
    for name in ("src", "other"):
        sim.simulated.acknowledge(name, 12)
    inbox.holds_only()
    sim.simulated.acknowledge("dst", 12)
    inbox.holds_only(("p", "ready"))


@pytest.mark.parametrize("grace", [0, 30])
def test_a_slow_peers_packets(as_root, ovn_lab, watch, grace):
    lab, peer = ovn_lab, ovn_lab.chassis["peer"]
    lab.add_ports("vm", on="src")
    lab.add_ports("client", on="peer")
    lab.settle()
    inbox = watch(lab, peer_grace=grace)
    with Traffic(peer.guest("client"), lab.chassis["src"].guest("vm")) as traffic:
        traffic.add_copy(guest := lab.chassis["dst"].guest("vm"))
        with peer.controller.frozen():
            claim(lab, "vm")
            if not grace:
                inbox.wait()
                traffic.move_to(guest)
            inbox.holds_only(*([] if grace else [("vm", "ready")]))
        inbox.wait()
        traffic.move_to(guest)
        traffic.wait_for_echoes()
        assert traffic.lost <= 1 if grace else traffic.lost > 30


def test_a_peer_with_a_number_from_an_old_count_lags(sim, peers_awaited):
    sim.simulated.acknowledge("other", 500)
    inbox = peers_awaited(peer_grace=1)
    sim.simulated.acknowledge("src", 11)
    assert inbox.wait().lagging_peers == ("other",)


def test_a_silent_member_does_not_use_up_the_grace(ovn_lab_factory, watch):
    lab = ovn_lab_factory((), members=3)
    lab.simulated.add("src", "dst")
    lab.add_ports("p", on="src")
    leader = lab.sb.leader()
    silent = next(server for server in lab.sb.servers if server is not leader)
    link = lab.link(silent)
    link.cut()  # So that the monitor settles elsewhere.
    inbox = watch(lab, sb=f"{link.remote},{leader.remote}", peer_grace=2)
    claim(lab, "p")
    await_generation(lab, 2)
    lab.sb.servers.remove(silent)
    with silent.frozen():
        link.mend()
        lab.simulated.acknowledge("dst", 2)
        assert inbox.wait().lagging_peers == ("src",)
