"""libvirt's domains: their OVN ports, and the state that libvirt has saved for each.

The state comes from libvirt's files, since a call would block while a hook runs.
"""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from neutron_ovn_migration.chassis.migration import DomainState
from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.ovn.state import LocalInterface

#: The reasons for which libvirt holds a guest that has yet to run here.
_NOT_YET_HERE = ("starting up", "migration")


@dataclass(frozen=True)
class Nic:
    """An `<interface>` of a domain's XML."""

    interface_id: str
    mac: str
    device: str

    def ports(self, interfaces: Sequence[LocalInterface]) -> list[str]:
        if self.interface_id:
            return [self.interface_id]
        # The manager has plugged it. Guests on different networks may share a MAC address.
        bound = [each for each in interfaces if each.port]
        named = [
            e for e in bound if e.name == self.device and e.mac in (None, self.mac)
        ]
        return [each.port for each in named or [e for e in bound if e.mac == self.mac]]


@dataclass(frozen=True)
class Domain:
    """A libvirt domain, as its XML or its status file describes it."""

    name: str
    nics: tuple[Nic, ...]
    state: DomainState

    def ports(self, interfaces: Sequence[LocalInterface]) -> list[str]:
        return list(
            dict.fromkeys(p for nic in self.nics for p in nic.ports(interfaces))
        )


def read_domain(xml: bytes) -> Domain:
    """Parse a domain's XML or its status file. No error quotes it: it has passwords."""
    try:
        root = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, LookupError, ValueError):
        raise RefusedError("its input is no domain's XML") from None
    state = DomainState.INCOMING
    if root.get("state") == "running":
        state = DomainState.RUNNING
    elif root.get("state") == "paused" and root.get("reason") not in _NOT_YET_HERE:
        state = DomainState.PAUSED
    domain = next(root.iterfind("domain"), root)
    nics = tuple(map(_nic, domain.iterfind("devices/interface")))
    return Domain(domain.findtext("name", ""), nics, state)


def _nic(element: ElementTree.Element) -> Nic:
    def attribute(path: str, name: str) -> str:
        return next((found.get(name, "") for found in element.iterfind(path)), "")

    return Nic(
        attribute("virtualport[@type='openvswitch']/parameters", "interfaceid"),
        attribute("mac", "address").lower(),
        attribute("target", "dev"),
    )


class StatusFiles:
    """Reads libvirt's status files: one for each active domain, replaced at each change."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._parsed: dict[tuple[int, int], Domain] = {}  # By inode and time.

    def states(
        self, ports: Collection[str], interfaces: Sequence[LocalInterface]
    ) -> dict[str, DomainState]:
        """The state of each port's domain. A port that has none is left out."""
        own = [each for each in interfaces if each.port in ports]
        states: dict[str, DomainState] = {}
        for domain in self._domains():
            # The first look is only a filter, since the second is slow on a full host.
            if any(port in ports for port in domain.ports(own)):
                for port in domain.ports(interfaces):
                    states[port] = min(domain.state, states.get(port, domain.state))
        return states

    def _domains(self) -> list[Domain]:
        parsed = {}
        for path in self._folder.glob("*.xml"):
            with contextlib.suppress(OSError, RefusedError):  # It may just have gone.
                details = path.stat()
                key = (details.st_ino, details.st_mtime_ns)
                parsed[key] = self._parsed.get(key) or read_domain(path.read_bytes())
        self._parsed = parsed
        return list(parsed.values())
