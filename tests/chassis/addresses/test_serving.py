"""A floating IP in mid-migration: its neighbours, its removal, and the agent's death."""

import socket
import time

import pytest

from neutron_ovn_migration import rollback_port
from neutron_ovn_migration.chassis.switch import openflow
from neutron_ovn_migration.chassis.switch.messages import Field, Flow
from neutron_ovn_migration.chassis.switch.pipeline import COOKIE, FLOWS_LAST
from neutron_ovn_migration.lab import programs, wait_until
from neutron_ovn_migration.lab.guests.connection import Connection
from neutron_ovn_migration.lab.guests.guest import ping
from tests.chassis.addresses.world import Chatter
from tests.chassis.provider import OUTSIDE
from tests.support.cookies import OURS


def arrived(world):
    """The guest runs on the destination, and the manager has yet to finish."""
    floating = world.add_floating_ip("vm")
    world.lab.settle()
    world.start_agents()
    world.begin()
    world.wait()
    assert world.our_flows()
    world.cut_over()
    assert world.answers(floating)
    return floating


def seen_from_outside(world):
    """The address with which a new datagram of the guest's arrives, if it does."""
    with (
        world.outside.socket(socket.AF_INET, socket.SOCK_DGRAM) as hearer,
        world.vm.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as speaker,
    ):
        hearer.bind((OUTSIDE, 0))
        hearer.settimeout(0.5)
        speaker.sendto(b".", hearer.getsockname())
        try:
            return hearer.recvfrom(1)[1][0]
        except TimeoutError:
            return None


def test_other_guests_reach_it_throughout(world):
    floating, neighbours = world.add_floating_ip("vm"), []
    for name, host in (("plain", "dst"), ("floats", "dst"), ("far-off", "peer")):
        world.lab.add_ports(name, on=host)
        world.route(guest := world.lab.chassis[host].guest(name))
        neighbours.append(guest)
    theirs = world.add_floating_ip("floats")
    world.lab.settle()

    def call_it():
        assert ping(world.vm.namespace, theirs.ip, 10)
        address = floating.ip, next(world.services)
        return [
            world.keep(Connection(guest.namespace, world.vm.namespace, address))
            for guest in neighbours
        ]

    world.start_agents()
    world.begin()
    world.wait()
    chatter = Chatter(world.stack, calls := call_it())
    world.cut_over()
    assert chatter.going(calls) == set(calls)
    call_it()
    world.finish()
    assert chatter.going(calls) == set(calls)


def test_a_removal_is_obeyed_at_once_even_by_a_dead_agent(world):
    floating = arrived(world)
    assert seen_from_outside(world) == floating.ip
    world.kill_agent("dst")
    world.nb(f"lr-nat-del r dnat_and_snat {floating.ip}")
    world.lab.settle()
    wait_until(
        lambda: seen_from_outside(world) == world.snat, "the router's address", 5
    )
    heard = world.provider.listen()
    assert not world.answers(floating, 0.5)
    world.outside.ip("neighbour flush dev eth0")
    assert not world.answers(floating, 0.5)
    assert floating.mac not in {each.mac for each in heard()}
    assert world.our_flows()


def test_a_security_group_still_applies(world):
    floating = arrived(world)
    world.lab.nbctl(
        "acl-add", "sg", "to-lport", "1010", "outport == @sg && icmp", "drop"
    )
    world.lab.settle()
    wait_until(lambda: not world.answers(floating, 0.5), "the new rule", 5)


def test_one_that_is_added_or_replaced_in_mid_migration_is_served(world):
    world.start_agents()
    world.begin()
    world.wait()
    world.cut_over()
    assert not world.our_flows()
    first = world.add_floating_ip("vm")
    assert world.answers(first)
    row = world.nat_row(f"external_ip={first.ip}")
    world.nb(f"set NAT {row} external_ip=198.51.100.200")
    wait_until(lambda: seen_from_outside(world) == "198.51.100.200", "the new one", 10)
    world.nb(f"remove Logical_Router r nat {row}")
    wait_until(lambda: not world.our_flows(), "our flows to go", 10)


def test_another_ports_rule_for_the_same_address_is_left_alone(world):
    world.add_floating_ip("far", world.vm.port.ip)
    world.lab.settle()
    world.start_agents()
    world.begin()
    world.wait()
    assert not world.our_flows()


def test_a_rule_that_is_given_to_another_port_is_let_go(world):
    floating = arrived(world)
    row = world.nat_row(f"external_ip={floating.ip}")
    world.nb(f"set NAT {row} logical_port=far")
    wait_until(lambda: not world.our_flows(), "our flows to go", 10)


def test_a_rule_that_was_given_away_holds_up_no_connection(world):
    floating = world.add_floating_ip("vm")
    world.start_agents()
    call = world.call_out()
    world.begin()
    world.wait()
    row = world.nat_row(f"external_ip={floating.ip}")
    world.nb(f"set NAT {row} logical_port=far logical_ip={world.far.address}")
    wait_until(lambda: not world.our_flows(), "our flows to go", 10)
    world.cut_over()
    assert call.reaches_client(10)


def test_a_neighbour_reaches_a_guest_that_has_resumed_on_its_source(world):
    """The destination sees only one direction, which the kernel's datapath minds."""
    world.lab.add_ports("near", on="dst")
    world.route(neighbour := world.lab.chassis["dst"].guest("near"))
    world.add_floating_ip("near")
    floating = world.add_floating_ip("vm")
    world.start_agents()
    world.begin()
    world.wait()
    world.cut_over(unplug=False)
    world.await_log("guest arrived")
    time.sleep(1.3)
    world.vm.resume("src")
    wait_until(lambda: world.our_flows("src"), "the source's flows", 10)
    address = floating.ip, next(world.services)
    call = world.keep(Connection(neighbour.namespace, world.vm.namespace, address))
    assert call.reaches_client(5)


def test_it_outlasts_a_restart_of_the_controller_and_of_the_agent(world):
    floating = arrived(world)
    (controller := world.lab.chassis["dst"].controller).kill()
    controller.start()
    world.lab.settle()
    assert world.answers(floating)
    world.kill_agent("dst")
    with openflow.connected(
        str(world.lab.chassis["dst"].folder / "br-int.mgmt")
    ) as link:
        link.bundle([], [Flow(COOKIE, 1, Field.METADATA(0xABC), b"", FLOWS_LAST, 20)])
    world.start_agents("dst")
    world.await_log(f"Serving floating IP {floating.ip}")
    assert world.answers(floating)
    # It may be in use for a port that the new agent has yet to look at.
    assert any("metadata=0xabc" in flow for flow in world.our_flows())


def test_a_guest_that_comes_to_a_refilled_switch_keeps_its_idle_connections(world):
    """The answer to a probe could leave with the router's address, and draw a reset."""
    floating = world.add_floating_ip("vm")
    world.lab.settle()
    world.start_agents()
    inbound, outbound = world.both_ways(world.vm, floating)
    world.begin()
    world.wait()
    world.vm.pause()
    heard = world.provider.listen()
    host = world.lab.chassis["dst"]
    host.controller.kill()
    bridge = f"unix:{host.folder}/br-int.mgmt"
    host.namespace.run(
        programs.require("ovs-ofctl"), "-OOpenFlow15", "del-flows", bridge
    )
    time.sleep(3)  # For the agent to look at the empty switch.
    host.controller.start()
    wait_until(lambda: any("ct_mark" in flow for flow in host.flows()), "OVN's flows")
    world.vm.resume("dst")
    time.sleep(1.5)
    assert world.snat not in {each.source for each in heard()}
    world.finish()
    assert world.answers(floating)
    assert inbound.reaches_server(10)
    assert outbound.reaches_client(10)


def test_a_rollback_takes_the_flows_out(world):
    floating = world.add_floating_ip("vm")
    world.start_agents()
    world.begin()
    world.wait()
    world.await_log("Serving")
    rollback_port(world.lab.databases, "vm", to="dst")
    wait_until(lambda: not world.our_flows(), "our flows to go", 5)
    assert world.answers(floating)


@pytest.mark.slow
def test_a_late_finish_and_what_is_left_after_it(world):
    floating = arrived(world)
    chatter = Chatter(world.stack, calls := world.both_ways(world.vm, floating))
    for _ in range(20):
        time.sleep(1)
        assert chatter.going(calls, 1) == set(calls)
    world.finish()
    wait_until(lambda: not world.our_flows(), "our flows to go", 15)
    assert chatter.going(calls) == set(calls)


@pytest.mark.slow
def test_nothing_outlasts_a_killed_agent(world):
    arrived(world)
    world.kill_agent("dst")
    flows = world.lab.chassis["dst"].flows

    def ours():
        return [each for each in flows() if OURS in each]

    assert ours()
    wait_until(lambda: not ours(), "our flows to expire", FLOWS_LAST + 5)
