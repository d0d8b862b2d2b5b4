"""Each kind of connection, through one migration of two guests at once."""

import contextlib
import os
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from neutron_ovn_migration.lab import Lab, namespace
from neutron_ovn_migration.lab.guests.connection import Connection
from tests.chassis.connections.world import TCP, UDP, World
from tests.chassis.provider import OUTSIDE, Provider, join, nb
from tests.chassis.vlan import vlan_device

ROUTER, FLOATING = "10.255.255.254", "198.51.100.50"
#: Seconds. A stream has lost packets in the pause, and backs off.
AT_ONCE, FOR_A_STREAM = 3, 15


@dataclass(frozen=True)
class Kind:
    #: The far end: far, ipv6, trunk, vip, growing, friend, outside or behind_vip.
    to: str = "far"
    protocol: int = TCP
    inbound: bool = False
    #: Who speaks first afterwards: far or guest; or else the far end resets it.
    first: str = "far"
    #: Who sends all the while.
    streams: tuple[str, ...] = ()
    opened: str = "before"
    guest: int = 0
    #: Of a rule that applies to it alone: the direction, the match and the action.
    rule: tuple[str, str, str] | None = None


_NO_WAY_OUT = ("from-lport", "inport == @sg && tcp.src == {}", "drop")
_REJECTED = ("to-lport", "outport == @sg && tcp.src == {}", "reject")
_BOTH = ("far", "guest")
KINDS = {
    "out": Kind(),
    "out, guest first": Kind(first="guest"),
    "out, far end streams": Kind(streams=("far",)),
    "out, both stream": Kind(streams=_BOTH),
    "out, far end resets": Kind(first="reset"),
    "out, IPv6": Kind("ipv6"),
    "out, UDP": Kind(protocol=UDP),
    "out, UDP, IPv6": Kind("ipv6", UDP),
    "out, opened during the copy": Kind(opened="copy"),
    "out, opened at the last moment": Kind(opened="last"),
    "out, UDP, opened at the last moment": Kind(protocol=UDP, opened="last"),
    "out, of a second guest": Kind(guest=1),
    "subport": Kind("trunk"),
    "subport, UDP": Kind("trunk", UDP),
    "in": Kind(inbound=True),
    "in, guest first": Kind(inbound=True, first="guest"),
    "in, with no way out": Kind(inbound=True, first="guest", rule=_NO_WAY_OUT),
    "in, both stream": Kind(inbound=True, streams=_BOTH),
    "in, opened during the copy": Kind(inbound=True, opened="copy"),
    "in, opened at the last moment": Kind(inbound=True, opened="last"),
    "under a reject rule": Kind(rule=_REJECTED),
    "under a reject rule, far end streams": Kind(rule=_REJECTED, streams=("far",)),
    "VIP": Kind("vip"),
    "VIP, guest first": Kind("vip", first="guest"),
    "VIP, with backends added": Kind("growing", first="guest"),
    "VIP, whose backend may call in, and streams": Kind("friend", streams=("far",)),
    "VIP, UDP": Kind("vip", UDP),
    "VIP, IPv6": Kind("vip6"),
    "guest is a VIP's backend": Kind("behind_vip", inbound=True, first="guest"),
    "floating IP, out": Kind("outside"),
    "floating IP, in": Kind("outside", inbound=True, first="guest"),
    "SNAT": Kind("outside", guest=1),
}


class Cloud(World):
    """It adds IPv6, a trunk, a router to the outside, and load balancers."""

    def __init__(self, lab, stack):
        super().__init__(lab, stack, ("vm", "vm2"))
        lab.add_ports("friend", on="peer")
        lab.add_ports("far2", on="peer", switch="subnet")
        self.friend, self.far2 = map(lab.chassis["peer"].guest, ("friend", "far2"))
        friends = f"outport == @sg && ip4.src == {self.friend.address}"
        lab.nbctl("acl-add", "sg", "to-lport", "1002", friends, "allow-related")
        for guest, address in ((self.vm, "fd00::10"), (self.far, "fd00::20")):
            port = guest.port
            for column in ("addresses", "port-security"):
                lab.nbctl(
                    f"lsp-set-{column}", port.name, f"{port.mac} {port.ip} {address}"
                )
            guest.namespace.ip(f"address add {address}/64 dev eth0 nodad")
        self._add_trunk()
        self._add_router()
        self.balancers, self.growth = iter(range(1, 250)), None

    def nb(self, *commands):
        nb(self.lab, *commands)

    def _add_trunk(self):
        self.lab.add_subports("vm", "sub")
        sub, tag = self.lab.ports["sub"], self.lab.nbctl("lsp-get-tag", "sub").strip()
        self.nb("pg-set-ports sg vm vm2 sub")
        self.stack.enter_context(vlan_device(self.vm, "sub", int(tag)))
        self.vm.namespace.ip(
            f"link set sub address {sub.mac} mtu 1400 up",
            f"address add {sub.ip} peer {self.far2.address} dev sub",
        )

    def _add_router(self):
        self.outside = Provider(self.lab, self.stack).outside
        join(self.lab, "r", "net", f"02:aa:00:00:00:01 {ROUTER}/8 fd00::1/64")
        join(self.lab, "r", "public", "02:aa:00:00:00:02 198.51.100.1/24")
        self.nb(
            "lrp-set-gateway-chassis r-public peer",
            "lr-nat-add r snat 198.51.100.1 10.0.0.0/8",
            f"lr-nat-add r dnat_and_snat {FLOATING} {self.vm.port.ip} vm 02:ff:00:00:00:50",
        )
        for guest in (*self.guests, self.far):
            guest.namespace.ip(f"route add default via {ROUTER}")
        self.vm.namespace.ip("route add default via fd00::1")

    def plan(self, kind):
        """Write its rule and its load balancer. Returns how to open it."""
        guest, port = (
            self.guests[kind.guest],
            next(self.services if kind.inbound else self.ports),
        )
        far, address = {
            "ipv6": (self.far.namespace, "fd00::20"),
            "vip6": (self.far.namespace, "fd00::20"),
            "trunk": (self.far2.namespace, self.far2.address),
            "friend": (self.friend.namespace, self.friend.address),
            "outside": (self.outside, OUTSIDE),
        }.get(kind.to, (self.far.namespace, self.far.address))
        if kind.inbound:
            address = FLOATING if kind.to == "outside" else guest.port.ip
        if kind.rule:
            direction, match, action = kind.rule
            self.lab.nbctl(
                "acl-add", "sg", direction, "1003", match.format(port), action
            )
        called = address, port
        if kind.to in ("vip", "vip6", "growing", "friend", "behind_vip"):
            number, protocol = (
                next(self.balancers),
                "tcp" if kind.protocol == TCP else "udp",
            )
            called = f"fd01::{number}" if ":" in address else f"172.16.0.{number}", 80
            ends = (
                f"[{a}]:{p}" if ":" in a else f"{a}:{p}"
                for a, p in (called, (address, port))
            )
            self.nb(f"lb-add {kind.to}{number} {' '.join(ends)} {protocol}")
            self.nb(f"ls-lb-add net {kind.to}{number}")
            if kind.to == "growing":
                deaf = "".join(f",{address}:{n}" for n in range(1, 30))
                grown = f"{called[0]}:80 {address}:{port}{deaf} tcp"
                self.growth = f"--may-exist lb-add growing{number} {grown}"
        client, server = (
            (far, guest.namespace) if kind.inbound else (guest.namespace, far)
        )
        return lambda: self.keep(
            Connection(client, server, called, kind.protocol, port)
        )


class Talk:
    def __init__(self, kind, connection):
        self.kind, self.connection, self._stop = kind, connection, threading.Event()
        ends = connection.client, connection.server
        self.ends = dict(zip(_BOTH, ends if kind.inbound else ends[::-1], strict=True))
        assert connection.reaches_client()
        assert connection.reaches_server()
        pool = ThreadPoolExecutor(2)
        self._streams = [pool.submit(self._stream, speaker) for speaker in kind.streams]
        pool.shutdown(wait=False)

    def _stream(self, speaker):
        ours, theirs = (self.ends[end] for end in sorted(_BOTH, key=speaker.__ne__))
        for _ in range(10_000):
            is_last = self._stop.wait(0.05)
            ours.sendall(sent := os.urandom(8_000))
            heard = b""
            while len(heard) < len(sent) and (
                more := theirs.recv(len(sent) - len(heard))
            ):
                heard += more
            if heard != sent or is_last:
                break
        return heard == sent

    def goes_on(self):
        self._stop.set()
        try:
            if not all(stream.result(FOR_A_STREAM) for stream in self._streams):
                return False
            if self.kind.first == "reset":
                linger = struct.pack("ii", 1, 0)
                self.ends["far"].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self.ends["far"].close()
                self.ends["guest"].settimeout(AT_ONCE)
                self.ends["guest"].recv(1)
        except (OSError, TimeoutError) as error:
            return self.kind.first == "reset" and isinstance(
                error, ConnectionResetError
            )
        ways = [self.connection.reaches_client, self.connection.reaches_server]
        if (self.kind.first == "guest") != self.kind.inbound:
            ways.reverse()
        return all(way(AT_ONCE) for way in ways)


def migrate(kinds, with_agents):
    """Whether each kind went on, and the destination's log."""
    if why := namespace.why_unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    with Lab() as lab, contextlib.ExitStack() as stack:
        cloud = Cloud(lab, stack)
        openers, talks = {name: cloud.plan(KINDS[name]) for name in kinds}, {}
        lab.settle()
        if with_agents:
            cloud.start_agents()

        def open_those(when):
            for name in kinds:
                if KINDS[name].opened == when:
                    talks[name] = Talk(KINDS[name], openers[name]())

        # The slow ones first, since an idle UDP entry lasts only 30 s.
        kinds = sorted(kinds, key=lambda name: KINDS[name].protocol == UDP)
        open_those("before")
        if cloud.growth:
            cloud.nb(cloud.growth)
        cloud.begin()
        cloud.wait()
        open_those("copy")
        time.sleep(0.5)
        open_those("last")
        cloud.cut_over()
        with ThreadPoolExecutor(len(kinds)) as pool:
            fates = dict(
                zip(kinds, pool.map(lambda n: talks[n].goes_on(), kinds), strict=True)
            )
        cloud.finish()
        if with_agents:
            cloud.await_log("Port 'vm': carried")
        return fates, cloud.log() if with_agents else ""


@pytest.fixture(scope="module")
def carried():
    return migrate(list(KINDS), with_agents=True)


@pytest.mark.xdist_group("kinds")
@pytest.mark.parametrize("name", KINDS)
def test_it_goes_on(carried, name):
    fates, log = carried
    assert fates[name], log


@pytest.mark.xdist_group("kinds")
def test_the_log_counts_them(carried):
    own = sum(kind.guest == 0 for kind in KINDS.values())
    assert (
        f"'vm': carried {own} connections from 'src', and could not carry 0"
        in carried[1]
    )


def test_without_the_agent_they_do_not():
    # Not one with backends added, which can be given its own again by chance.
    dead = ["out", "out, UDP", "subport", "VIP"]
    fates, _ = migrate([*dead, "in", "out, guest first"], with_agents=False)
    assert {name for name in fates if fates[name]} == {"in", "out, guest first"}
