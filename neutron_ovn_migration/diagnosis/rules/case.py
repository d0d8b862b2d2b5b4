"""The evidence, with the look-ups that rules share."""

import difflib
import re
from collections.abc import Collection, Mapping

from neutron_ovn_migration.chassis.hypervisor import Hypervisor, Interface
from neutron_ovn_migration.core.errors import RefusedError, ambiguous
from neutron_ovn_migration.diagnosis.rules.evidence import Evidence, Gateway, Host, Port
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.placement import near_names

# difflib is slow on UUIDs, so among many names it gets only the likely ones.
_FEW_NAMES = 2000


def no_such(what: str, name: str, known: Collection[str]) -> RefusedError:
    likely = [
        other
        for other in known
        if len(known) < _FEW_NAMES or other[:6] == name[:6] or other[-6:] == name[-6:]
    ][:_FEW_NAMES]
    near = sorted(other for other in likely if name and other.startswith(name))[:3]
    near = near or difflib.get_close_matches(name, likely)
    hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    return RefusedError(f"no {what} is named {name!r}{hint}")


class Case:
    """Evidence, indexed for the rules.

    `servers` has the IDs of the servers that Nova was asked to find by name.
    """

    def __init__(
        self,
        evidence: Evidence,
        servers: Mapping[str, str] | None = None,
    ) -> None:
        self.evidence = evidence
        self._ids = servers or {}
        self._of_server: dict[str, list[Port]] = {}
        self._near: dict[str, list[str]] = {}
        self._ports = {port.name: port for port in evidence.ports}
        self._subports: dict[str, list[Port]] = {}
        self._owned: dict[str, list[Port]] = {}
        for port in evidence.ports:
            if port.parent:
                self._subports.setdefault(port.parent, []).append(port)
            elif port.owner and not port.type:
                self._owned.setdefault(port.owner, []).append(port)
            elif port.device_id and not port.type:
                self._of_server.setdefault(port.device_id, []).append(port)
        self.vms = {vm.key: vm for vm in evidence.vms or ()}
        self._gateways: dict[str | None, list[Gateway]] = {}
        for gateway in evidence.gateways or ():
            for network in gateway.networks:
                self._gateways.setdefault(network, []).append(gateway)
        self._hosts: dict[str, list[Host]] = {}
        for host in evidence.hosts:
            for name in {host.name, host.hostname}:
                self._hosts.setdefault(name, []).append(host)

    @property
    def vm_ports(self) -> list[Port]:
        return [p for p in self.evidence.ports if not p.type and not p.parent]

    def port(self, name: str) -> Port:
        if name not in self._ports:
            where = "" if self.evidence.whole else " in this snapshot"
            raise no_such(f"logical switch port{where}", name, self._ports)
        port = self._ports[name]
        if port.type:
            raise RefusedError(
                f"port {name!r} is of type {port.type!r}, not a VM's port"
            )
        return port

    def server(self, name: str) -> str | None:
        """The ID of the server that `name` stands for. A port's name comes first."""
        if name in self._ports:
            return None
        if (server := self._ids.get(name, name)) in self._of_server:
            return server
        named = [
            server
            for server, ports in self._of_server.items()
            if any(port.nova and port.nova.name == name for port in ports)
        ]
        if named[1:]:
            raise ambiguous(name, named)
        return named[0] if named and name else None

    def ports_of_server(self, server: str | None) -> list[Port]:
        return self._of_server.get(server or "", [])

    def ports_named(self, name: str) -> list[Port]:
        """The port with this name, or all ports of the server that it stands for."""
        return self.ports_of_server(self.server(name)) or [self.port(name)]

    def vm(self, key: str) -> Vm:
        if key not in self.vms:
            raise no_such("VM in this snapshot", key, self.vms)
        return self.vms[key]

    def vm_of(self, port: Port) -> Vm | None:
        return self.vms.get(port.owner or "")

    def ports_of(self, vm: Vm) -> list[Port]:
        return self._owned.get(vm.key, [])

    def subports(self, port: Port) -> list[Port]:
        return self._subports.get(port.name, [])

    def gateways_of(self, port: Port) -> list[Gateway]:
        return self._gateways.get(port.network, [])

    def matches(self, name: str) -> list[Host]:
        return self._hosts.get(name, [])

    def host(self, name: str | None) -> Host | None:
        """The one chassis with this name or host name."""
        found = self.matches(name) if name else []
        return found[0] if len(found) == 1 else None

    def label(self, name: str) -> str:
        """What an operator calls this chassis."""
        host = self.host(name)
        return host.label if host else name

    def near_names(self, name: str) -> list[str]:
        if name not in self._near:  # It is slow, and all ports of a lost host ask.
            self._near[name] = near_names(
                name, [h.chassis for h in self.evidence.hosts]
            )
        return self._near[name]

    def holder(self, port: Port) -> Host | None:
        chassis = port.binding and port.binding.chassis
        return next((h for h in self.matches(chassis or "") if h.name == chassis), None)

    def home(self, port: Port) -> Host | None:
        """The chassis that the port is pinned to, or else the one that holds it."""
        return self.host(next(iter(port.requested_chassis), None)) or self.holder(port)

    def seen_host(self, host: Host) -> Hypervisor | None:
        """The host's OVS database, if that is the one which was read."""
        hypervisor = self.evidence.hypervisor
        return hypervisor if hypervisor and hypervisor.chassis == host.name else None

    def surveyed(self, host: Host) -> Hypervisor | None:
        """The host's OVS database, or else its agent's report of what looks wrong."""
        return self.seen_host(host) or host.survey

    def same_host(self, one: str, other: str) -> bool:
        return one == other or any(h in self.matches(other) for h in self.matches(one))

    def destinations(self, port: Port) -> list[Host]:
        """The chassis that OVN lets claim the port beside its main one."""
        found = [host for name in port.requested_chassis if (host := self.host(name))]
        return [host for host in found[1:] if host != found[0]]

    def interfaces(self, port: Port, host: Host) -> list[Interface]:
        hypervisor = self.seen_host(host)
        return (
            [i for i in hypervisor.interfaces if i.port == port.name]
            if hypervisor
            else []
        )

    def interface(self, port: Port, host: Host) -> Interface | None:
        return working(self.interfaces(port, host))

    def announced_on(self, port: Port) -> Host | None:
        """The destination that `additional-chassis-activated` names, if any."""
        activated = port.binding.activated if port.binding else ()
        later = (self.host(name) for name in port.requested_chassis[1:])
        return next((host for host in later if host and host.name in activated), None)

    def stage(self, port: Port) -> str:
        """The port's stage: not-migrating, requested, claimed or activated."""
        if len(port.requested_chassis) < 2:
            return "not-migrating"
        binding = port.binding
        wanted = {h.name for h in self.destinations(port)}
        if not binding or not (claimed := wanted & set(binding.claimed)):
            return "requested"
        return "activated" if claimed & set(binding.activated) else "claimed"

    @property
    def version(self) -> tuple[int, ...]:
        return release_numbers(self.evidence.ovn_version)


def working(interfaces: list[Interface]) -> Interface | None:
    """An interface that works, or else any."""
    return min(interfaces, key=lambda each: each.ofport in (None, -1), default=None)


def release_numbers(release: str | None) -> tuple[int, ...]:
    """The three numbers of a release; empty for text that names none."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", release or "")
    return tuple(map(int, match.groups())) if match else ()
