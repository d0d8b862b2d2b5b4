"""The evidence, with the look-ups that rules share."""

import difflib
import re
from collections.abc import Collection

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.diagnosis.rules.evidence import (
    Evidence,
    Host,
    Interface,
    Port,
)
from neutron_ovn_migration.kubevirt.vms import Vm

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
    def __init__(self, evidence: Evidence, settings: Settings | None = None) -> None:
        self.evidence = evidence
        #: The engine's, as far as the command was told.
        self.settings = settings or Settings()
        self._ports = {port.name: port for port in evidence.ports}
        self._subports: dict[str, list[Port]] = {}
        self._owned: dict[str, list[Port]] = {}
        for port in evidence.ports:
            if port.parent:
                self._subports.setdefault(port.parent, []).append(port)
            elif port.owner and not port.type:
                self._owned.setdefault(port.owner, []).append(port)
        self.vms = {vm.key: vm for vm in evidence.vms or ()}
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

    def matches(self, name: str) -> list[Host]:
        return self._hosts.get(name, [])

    def host(self, name: str | None) -> Host | None:
        """The one chassis with this name or host name."""
        found = self.matches(name) if name else []
        return found[0] if len(found) == 1 else None

    def same_host(self, one: str, other: str) -> bool:
        return one == other or any(h in self.matches(other) for h in self.matches(one))

    def destinations(self, port: Port) -> list[Host]:
        """The chassis that OVN lets claim the port beside its main one."""
        found = [host for name in port.requested_chassis if (host := self.host(name))]
        return [host for host in found[1:] if host != found[0]]

    def interface(self, port: Port, host: Host) -> Interface | None:
        hypervisor = self.evidence.hypervisor
        if not hypervisor or hypervisor.chassis != host.name:
            return None
        return next((i for i in hypervisor.interfaces if i.port == port.name), None)

    def stage(self, port: Port) -> str:
        """One of not-migrating, requested, claimed and activated."""
        if len(port.requested_chassis) < 2:
            return "not-migrating"
        binding, wanted = port.binding, {h.name for h in self.destinations(port)}
        if not binding or not (claimed := wanted & set(binding.claimed)):
            return "requested"
        return "activated" if claimed & set(binding.activated) else "claimed"

    @property
    def version(self) -> tuple[int, ...] | None:
        match = re.match(
            r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", self.evidence.ovn_version or ""
        )
        return tuple(map(int, match.groups())) if match else None
