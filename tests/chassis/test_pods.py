"""Two agents beside Kube-OVN's ports, where nothing waits for them."""

import socket
import time

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.chassis.pods import CHASSIS, FLOATING, Vpc, lost
from tests.chassis.provider import OUTSIDE


@pytest.fixture
def vpc(as_root, ovn_lab_factory, cleanup):
    return Vpc(ovn_lab_factory(tuple(CHASSIS.values()), datapath="auto"), cleanup)


def prepare(vpc):
    vpc.set("a", "b")
    vpc.add("b")


@pytest.mark.parametrize("host_network", [True, False])
def test_connections_go_on(vpc, host_network):
    vpc.start_agents(host_network=host_network)
    connections = vpc.connect()
    prepare(vpc)
    vpc.await_log("has a full copy")
    vpc.await_log(f"Serving floating IP {FLOATING}")
    vpc.cut_over()
    assert lost(connections) == []
    vpc.reset("b")
    vpc.unplug("a")
    vpc.lab.settle()
    assert lost(connections) == []
    assert "WARNING" not in vpc.log("a") + vpc.log("b")


def test_without_agents_they_do_not(vpc):
    connections = vpc.connect()
    prepare(vpc)
    vpc.lab.settle()
    vpc.cut_over()
    assert {"to a pod", "Service 80", "floating IP, out"} <= set(lost(connections, 2))


def test_the_target_pods_frames_are_not_the_guests(vpc):
    vpc.start_agents()
    connections = vpc.connect()
    prepare(vpc)
    vpc.await_log("has a full copy")
    vpc.await_log(f"Serving floating IP {FLOATING}")
    take = vpc.provider.listen()
    for _ in range(10):
        vpc.speak_as_the_pod("b", connections["to a pod"])
        time.sleep(0.1)
    time.sleep(3)  # Past the time for which the source is believed after an arrival.
    assert not vpc.lab.activated(vpc.ports[0])
    assert [heard for heard in take() if heard.host == "id-b" and heard.announced] == []
    assert [word for word in ("guest", "Announc") if word in vpc.log()] == []
    assert lost(connections) == []
    vpc.cut_over()
    assert lost(connections) == []


def test_provider_bridges_forget_where_the_guest_was(vpc, chassis_agent):
    """Kube-OVN's would not learn it from an announcement, so none is made here."""
    mac = vpc.guest.port.mac

    def has_learnt(node):
        host = vpc.lab.chassis[CHASSIS[node]]
        return mac in host.vswitchd.appctl("fdb/show", "br-ex")

    agents = [
        chassis_agent(vpc.lab, CHASSIS[node], "announce_addresses = false")
        for node in "ab"
    ]
    prepare(vpc)
    agents[1].wait_for_log("flows installed")
    with vpc.provider.outside.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.sendto(vpc.guest.port.rarp(), ("id-b", 0))
    wait_until(lambda: has_learnt("a") and has_learnt("b"))
    time.sleep(0.5)
    assert ["forget" in agent.log for agent in agents] == [False, False]
    vpc.cut_over()
    for agent in agents:
        agent.wait_for_log(f"Had 'br-ex' forget where {mac} was")
    assert vpc.guest.ping(OUTSIDE)
