"""A guest under Neutron's default security group, and the steps of its migration."""

import contextlib
import itertools
import socket
import time

from neutron_ovn_migration import finish_port, prepare_port, wait_for_port
from neutron_ovn_migration.chassis.extensions.connections.tables.switch import read_dump
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.guests.connection import Connection

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
#: The guest's own services are on these ports.
SERVICES = range(2000, 3000)
#: Seconds in which what may get in has got in.
QUIET_FOR = 0.5


class World:
    def __init__(self, lab, stack, guests=("vm",)):
        self.lab, self.stack = lab, stack
        lab.add_ports("far", on="peer")
        self.far = lab.chassis["peer"].guest("far")
        self.guests = [lab.add_traveller(name, on="src") for name in guests]
        self.vm = self.guests[0]
        served = f"{SERVICES[0]} <= tcp.dst <= {SERVICES[-1]}"
        lab.add_security_group("sg", guests, served)
        lab.settle()
        self.services, self.ports = itertools.cycle(SERVICES), itertools.count(5000)
        self.agents, self._running, self._zones = {}, {}, {}
        self.await_contact()

    def start_agents(self, *hosts):
        for host in hosts or ("src", "dst"):
            self._running[host] = self.stack.enter_context(contextlib.ExitStack())
            agent = self.lab.chassis[host].agent()
            self.agents[host] = self._running[host].enter_context(agent)

    def kill_agent(self, host):
        self.agents[host].kill()
        self._running.pop(host).close()

    def log(self, host="dst"):
        return (self.lab.chassis[host].folder / "agent.log").read_text()

    def await_log(self, text, host="dst"):
        wait_until(lambda: text in self.log(host), repr(text))

    def entries(self, host="dst"):
        """Those of the zone that the guest's port has there, or last had."""
        hypervisor, datapath = self.lab.chassis[host], self.lab.datapath
        ask = ("--if-exists", "get", "Bridge", "br-int", "external_ids:ct-zone-vm")
        zone = self._zones[host] = (
            hypervisor.vsctl(*ask).strip('"\n') or self._zones[host]
        )
        dump = ("dpctl/dump-conntrack", "-m", "-s", f"{datapath}@ovs-{datapath}")
        return read_dump(
            hypervisor.vswitchd.appctl(*dump, f"zone={zone}"), 10**6
        ).entries

    def entry_of(self, connection, host="dst"):
        ports = connection.client.getsockname()[1], connection.client.getpeername()[1]
        return next((e for e in self.entries(host) if e.key[3:] == ports), None)

    def call_out(self, kind=TCP):
        address = self.far.address, next(self.ports)
        return self.keep(
            Connection(self.vm.namespace, self.far.namespace, address, kind)
        )

    def call_in(self):
        address = self.vm.port.ip, next(self.services)
        return self.keep(Connection(self.far.namespace, self.vm.namespace, address))

    def keep(self, connection):
        self.stack.callback(connection.close)
        return connection

    def revoke(self, connection):
        match = f"inport == @sg && udp.dst == {connection.client.getpeername()[1]}"
        self.lab.nbctl("acl-add", "sg", "from-lport", "1010", match, "drop")
        self.lab.settle()

    def stranger_gets_in(self, source_port, target):
        """Whether a datagram from that port of the far end reaches the guest's socket."""
        with self.far.namespace.socket(socket.AF_INET, UDP) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sender.bind(("", source_port))
            sender.sendto(b"!", (self.vm.port.ip, target.getsockname()[1]))
        target.settimeout(QUIET_FOR)
        with contextlib.suppress(TimeoutError):
            return bool(target.recv(1))
        return False

    def await_contact(self):
        """By ping, so that no entry that matters is made."""
        for guest in self.guests:
            assert guest.ping(self.far.address, 30)

    def begin(self, to="dst"):
        for guest in self.guests:
            prepare_port(self.lab.databases, guest.port.name, to=to)
            guest.plug(to)

    def wait(self, to="dst", **options):
        names = [guest.port.name for guest in self.guests]
        return [wait_for_port(self.lab.databases, n, to=to, **options) for n in names]

    def cut_over(self, source="src", to="dst"):
        for guest in self.guests:
            guest.pause()
        time.sleep(0.1)
        for guest in self.guests:
            guest.resume(to)
        for guest in self.guests:
            guest.unplug(source)
        self.await_contact()

    def finish(self):
        for guest in self.guests:
            finish_port(self.lab.databases, guest.port.name)
        self.lab.settle()
