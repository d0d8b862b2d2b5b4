"""Each kind of floating IP, through one migration of a guest for each."""

import contextlib
import os
import socket
import time
from types import SimpleNamespace

import pytest

from neutron_ovn_migration.lab import Lab, namespace, wait_until
from tests.chassis.addresses.world import ROUTER, VIP, Chatter, Internet
from tests.chassis.provider import OUTSIDE, OUTSIDE6, Provider, join
from tests.chassis.vlan import vlan_device

pytestmark = pytest.mark.xdist_group("floating kinds")


class Kinds(Internet):
    """Each method makes a guest with its own network and router, and returns its address."""

    def guest(self, name, gateway="peer"):
        self.guests.append(guest := self.lab.add_traveller(name, "src", switch=name))
        self.add_router(f"r-{name}", name, gateway)
        self.route(guest)
        return guest

    def simple(self, name, gateway="peer", **options):
        guest = self.guest(name, gateway)
        return guest, self.add_floating_ip(name, router=f"r-{name}", **options)

    def security_group(self):
        return self.vm, self.add_floating_ip("vm")

    def stateless(self):
        return self.simple("stateless", flags="--stateless")

    def gateway_on_the_destination(self):
        return self.simple("near", "dst")

    def gateway_on_the_source(self):
        return self.simple("left", "src")

    def gateway_mtu(self):
        made = self.simple("mtu")
        self.nb("lrp-set-options r-mtu-public gateway_mtu=1300")
        return made

    def bridged(self):
        made = self.simple("bridged")
        self.nb("lrp-set-options r-bridged-public redirect-type=bridged")
        return made

    def two_gateway_ports(self):
        guest = self.guest("two")
        Provider(self.lab, self.stack, "other", name="ex2")
        join(self.lab, "r-two", "other", "02:aa:00:00:03:01 192.0.2.1/24")
        self.nb("lrp-set-gateway-chassis r-two-other peer")
        rule = f"dnat_and_snat 192.0.2.50 {guest.port.ip} two 02:ff:00:00:03:50"
        self.nb(f"--gateway-port r-two-other lr-nat-add r-two {rule}")
        flags = "--gateway-port r-two-public"
        return guest, self.add_floating_ip("two", router="r-two", flags=flags)

    def ipv6(self):
        self.allow(guest := self.guest("six"), "fd00::10", own=True)
        guest.namespace.ip(
            "address add fd00::10/64 dev eth0 nodad", "route add default via fd00::1"
        )
        floating = self.add_floating_ip("six", "fd00::10", "r-six")
        self.respell("six", external_ip=floating.ip.upper(), logical_ip="FD00:0::10")
        return guest, floating

    def odd_spellings(self):
        guest, floating = self.simple("spelt")
        self.respell("spelt", external_mac=floating.mac.upper())
        return guest, floating

    def respell(self, port, **columns):
        row = self.nat_row(f"logical_port={port}")
        self.nb(*(f'set NAT {row} {key}="{text}"' for key, text in columns.items()))

    def an_address_that_sb_does_not_give(self):
        made = self.simple("vague")
        self.nb("lsp-set-port-security vague", "lsp-set-addresses vague unknown")
        return made

    def an_address_within_a_pair(self):
        self.allow(guest := self.guest("paired"), "10.0.9.0/24")
        guest.namespace.ip(
            "address add 10.0.9.9/32 dev eth0",
            f"route replace default via {ROUTER} src 10.0.9.9",
        )
        return guest, self.add_floating_ip("paired", "10.0.9.9", "r-paired")

    def subport(self):
        self.guests.append(guest := self.lab.add_traveller("trunk", "src", "trunk"))
        self.lab.add_subports("trunk", "sub")
        self.add_router("r-sub", "subnet")
        sub, tag = self.lab.ports["sub"], self.lab.nbctl("lsp-get-tag", "sub")
        self.stack.enter_context(vlan_device(guest, "sub", int(tag)))
        guest.namespace.ip(
            f"link set sub address {sub.mac} mtu 1400 up",
            f"address add {sub.ip} peer {ROUTER} dev sub",
            f"route add default via {ROUTER}",
        )
        return guest, self.add_floating_ip("sub", router="r-sub")

    def virtual_port(self):
        self.add_vip(guest := self.guest("parent"), "parent")
        guest.namespace.ip(f"route replace default via {ROUTER} src {VIP}")
        return guest, self.add_floating_ip("vip", VIP, "r-parent")

    def unknown_pipeline(self):
        guest, floating = self.simple("odd")
        self.nb("create Address_Set name=anyone addresses=0.0.0.0/0")
        self.nb(f"lr-nat-update-ext-ip r-odd dnat_and_snat {floating.ip} anyone")
        return guest, floating


SERVED = (
    *("security_group", "stateless", "gateway_mtu", "bridged", "two_gateway_ports"),
    *("gateway_on_the_destination", "gateway_on_the_source"),
    *("ipv6", "subport", "virtual_port", "odd_spellings"),
    *("an_address_that_sb_does_not_give", "an_address_within_a_pair"),
)
HELD = "unknown_pipeline"


def migrate(kinds, with_agents):
    """What became of each kind's connections, on a VLAN provider network."""
    if why := namespace.why_unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    with Lab() as lab, contextlib.ExitStack() as stack:
        world = Kinds(lab, stack, tag=7)
        made = {kind: getattr(world, kind)() for kind in kinds}
        lab.settle()

        def connect(kind):
            guest, floating = made[kind]
            return world.both_ways(
                guest, floating, OUTSIDE6 if kind == "ipv6" else OUTSIDE
            )

        talks = {kind: connect(kind) for kind in kinds}
        chatter = Chatter(stack, [each for pair in talks.values() for each in pair])

        def going(those):
            found = chatter.going([each for kind in those for each in talks[kind]], 20)
            return {kind for kind in those if found >= set(talks[kind])}

        if with_agents:
            world.start_agents()
        heard, seen = world.provider.listen(), SimpleNamespace(made=made)
        world.begin()
        world.wait()
        seen.during_the_copy = going(kinds)
        world.cut_over()
        if with_agents:
            seen.before_the_finish = going(SERVED)
            world.outside.ip("neighbour flush dev eth0")
            seen.opened = {k for k in seen.before_the_finish if opens(connect, k)}
            seen.too_big = is_refused_for_its_size(world, made["gateway_mtu"][1])
        else:
            time.sleep(2)
        world.finish()
        if with_agents:  # With so many at once, ovn-controller often misses one.
            names = [guest.port.name for guest in world.guests]
            wait_until(
                lambda: set(map(world.host_of, names)) == {"dst"}, "the bindings"
            )
        seen.after_the_finish = going(kinds)
        seen.reset = {kind for kind in kinds if chatter.reset & set(talks[kind])}
        seen.sources = {each.source for each in heard() if is_tcp(each.frame)}
        seen.log = world.log() if with_agents else ""
        return seen


def opens(connect, kind):
    try:
        return all(c.reaches_client(5) and c.reaches_server(5) for c in connect(kind))
    except OSError:
        return False


def is_tcp(frame):
    return frame[23 if frame[12:14] == b"\x08\x00" else 20] == socket.IPPROTO_TCP


def is_refused_for_its_size(world, floating):
    with world.outside.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.connect((floating.ip, 9))
        sender.settimeout(5)
        sender.send(bytes(1350))
        try:
            sender.recv(1)
        except OSError as error:
            return error.strerror == "Message too long"
    return False


@pytest.fixture(scope="module")
def served():
    return migrate((*SERVED, HELD), with_agents=True)


@pytest.mark.parametrize("kind", SERVED)
def test_its_connections_go_on_before_the_finish(served, kind):
    assert kind in served.during_the_copy, served.log
    assert kind in served.before_the_finish, served.log
    assert kind in served.after_the_finish, served.log


@pytest.mark.parametrize("kind", SERVED)
def test_a_machine_that_has_forgotten_it_opens_new_ones(served, kind):
    assert kind in served.opened, served.log


def test_the_gateways_mtu_still_holds(served):
    assert served.too_big


def test_an_unknown_pipeline_is_held_back_and_the_log_says_so(served):
    assert HELD in served.after_the_finish
    ip = served.made[HELD][1].ip
    assert f"Floating IP {ip} of port 'odd' will be silent" in served.log
    assert served.log.count("will be silent") == 1, served.log


def test_nothing_is_reset_and_nothing_leaves_with_another_address(served):
    assert served.reset == set()
    assert served.sources - {None} == {each.ip for _, each in served.made.values()}


def test_without_the_agent_they_leave_with_the_routers_address():
    assert "198.51.100.10" in migrate(["security_group"], with_agents=False).sources
