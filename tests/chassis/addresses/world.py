"""Guests behind routers with distributed floating IPs, on one provider network."""

import contextlib
import itertools
import signal
import socket
import threading
import time
from dataclasses import dataclass

from neutron_ovn_migration.core import frames
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.guests.connection import Connection
from neutron_ovn_migration.lab.guests.guest import ping
from tests.chassis.connections.world import World
from tests.chassis.provider import OUTSIDE, Provider, join, nb
from tests.support.cookies import FLOATING_IPS

ROUTER, VIP = "10.255.255.254", "10.0.7.7"


@dataclass(frozen=True)
class Floating:
    ip: str
    mac: str


class Internet(World):
    """Its guest is behind the router "r", and has no floating IP yet."""

    def __init__(self, lab, stack, tag=None, flat=False):
        """If `flat`, "net" is the provider network itself, and there is no router."""
        super().__init__(lab, stack)
        lab.nbctl(
            "acl-add",
            "sg",
            "to-lport",
            "1002",
            "outport == @sg && icmp4",
            "allow-related",
        )
        self.provider = Provider(lab, stack, "net" if flat else "public", tag)
        self.outside, self._numbers = self.provider.outside, itertools.count(10)
        if not flat:
            self.snat = self.add_router("r", "net")
            self.route(self.vm)
        lab.settle()

    def nb(self, *commands):
        return nb(self.lab, *commands)

    def add_router(self, router, switch, gateway="peer", inner=f"{ROUTER}/8"):
        """Returns its own address outside."""
        n = next(self._numbers)
        join(self.lab, router, switch, f"02:aa:00:00:01:{n:02x} {inner} fd00::1/64")
        outer = f"02:aa:00:00:02:{n:02x} 198.51.100.{n}/24 2001:db8::{n}/64"
        join(self.lab, router, "public", outer)
        self.nb(
            f"lrp-set-gateway-chassis {router}-public {gateway}",
            f"lr-nat-add {router} snat 198.51.100.{n} 10.0.0.0/8",
            f"lr-nat-add {router} snat 2001:db8::{n} fd00::/64",
        )
        return f"198.51.100.{n}"

    def route(self, guest):
        guest.namespace.ip(f"route add default via {ROUTER}")

    def add_floating_ip(self, port, inner=None, router="r", flags=""):
        n, inner = next(self._numbers), inner or self.lab.ports[port].ip
        ip = f"2001:db8::{n}" if ":" in inner else f"198.51.100.{n}"
        made = Floating(ip, f"02:ff:00:00:00:{n:02x}")
        rule = f"dnat_and_snat {ip} {inner} {port} {made.mac}"
        self.nb(f"{flags} lr-nat-add {router} {rule}")
        return made

    def nat_row(self, condition):
        (row,) = self.nb(f"--bare --columns=_uuid find NAT {condition}").split()
        return row

    def allow(self, guest, *addresses, own=False):
        """Add to its port security, as an address pair or as its own."""
        port = guest.port
        line = " ".join((port.mac, port.ip, *addresses))
        for column in ("port-security", "addresses") if own else ("port-security",):
            self.lab.nbctl(f"lsp-set-{column}", port.name, line)

    def add_vip(self, guest, switch="net", address=VIP, others=(), name="vip"):
        """The guest takes it, and says so once, as keepalived does."""
        parents = ",".join((guest.port.name, *others))
        self.nb(
            f"lsp-add {switch} {name} -- lsp-set-type {name} virtual",
            f"lsp-set-options {name} virtual-ip={address} virtual-parents={parents}",
        )
        self.lab.nbctl("lsp-set-addresses", name, f"02:00:00:00:07:07 {address}")
        self.allow(guest, address)
        self.lab.settle()
        self.take(guest, address, name)

    def take(self, guest, address=VIP, name="vip"):
        guest.namespace.ip(f"address add {address}/32 dev eth0")
        mac = frames.mac_bytes(guest.port.mac)
        garp = frames.gratuitous_arp(mac, socket.inet_aton(address))

        def is_held():
            with guest.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
                raw.sendto(garp, ("eth0", 0))
            time.sleep(0.3)
            return self.binding(name)["virtual_parent"] == guest.port.name

        wait_until(is_held, "the virtual port's claim")

    def binding(self, port):
        columns = ["chassis", "virtual_parent", "up"]
        return self.lab.sb.rows("Port_Binding", columns, ["logical_port", "==", port])[
            0
        ]

    def host_of(self, port):
        where = ["_uuid", "==", self.binding(port)["chassis"]]
        if where[2][0] == "uuid":
            return self.lab.sb.rows("Chassis", ["name"], where)[0]["name"]
        return None

    def answers(self, floating, timeout=10):
        return ping(self.outside, floating.ip, timeout)

    def both_ways(self, guest, floating, far=OUTSIDE):
        """A connection to the guest through its floating IP, and one from it."""
        inbound = self.outside, guest.namespace, (floating.ip, next(self.services))
        outbound = guest.namespace, self.outside, (far, next(self.ports))
        return [self.keep(Connection(*each)) for each in (inbound, outbound)]

    @contextlib.contextmanager
    def agents_frozen(self, host):
        self.agents[host].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.agents[host].send_signal(signal.SIGCONT)

    def our_flows(self, host="dst"):
        return [flow for flow in self.lab.chassis[host].flows() if FLOATING_IPS in flow]

    def cut_over(self, source="src", to="dst", unplug=True):
        """The guests say nothing but QEMU's RARP."""
        for guest in self.guests:
            guest.pause()
        time.sleep(0.1)
        for guest in self.guests:
            guest.resume(to)
        for guest in self.guests if unplug else ():
            guest.unplug(source)


class Chatter:
    """Both ends of some connections send every 50 ms, and nothing blocks."""

    def __init__(self, stack, connections):
        self._ends = {end: c for c in connections for end in (c.client, c.server)}
        self._heard, self.reset = dict.fromkeys(self._ends, 0), set()
        self._stop = threading.Event()
        for end in self._ends:
            end.setblocking(False)
        (thread := threading.Thread(target=self._run)).start()
        stack.callback(thread.join)
        stack.callback(self._stop.set)

    def _run(self):
        for _ in range(10_000):
            for end, connection in self._ends.items():
                try:
                    with contextlib.suppress(BlockingIOError):
                        end.send(b".")
                    with contextlib.suppress(BlockingIOError):
                        self._heard[end] = end.recv(1 << 16) and time.monotonic()
                except OSError:
                    self.reset.add(connection)
            if self._stop.wait(0.05):
                return

    def going(self, connections, timeout=10):
        """Those of which both ends hear something from now on."""
        since = time.monotonic() + 0.1

        def found():
            heard = self._heard
            return {
                c for c in connections if min(heard[c.client], heard[c.server]) > since
            }

        while time.monotonic() < since + timeout:
            if found() >= set(connections) - self.reset:
                break
            time.sleep(0.05)
        return found() - self.reset
