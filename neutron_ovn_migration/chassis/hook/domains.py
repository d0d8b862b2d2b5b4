"""A libvirt domain's OVN ports."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.ovn.local import LocalInterface


@dataclass(frozen=True)
class Domain:
    name: str
    ports: tuple[str, ...]


def read_domain(xml: bytes, interfaces: Sequence[LocalInterface]) -> Domain:
    """The XML can hold passwords, so no error quotes it."""
    try:
        root = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, LookupError, ValueError):
        raise RefusedError("its input is no domain's XML") from None
    nics = root.iterfind("devices/interface")
    ports = (port for nic in nics for port in _ports(nic, interfaces) if port)
    return Domain(root.findtext("name", ""), tuple(dict.fromkeys(ports)))


def _ports(nic: ElementTree.Element, interfaces: Sequence[LocalInterface]) -> list[str]:
    def attribute(path: str, name: str) -> str:
        return "" if (found := nic.find(path)) is None else found.get(name, "")

    if port := attribute("virtualport[@type='openvswitch']/parameters", "interfaceid"):
        return [port]
    # The manager has plugged it. Guests on different networks may share a MAC address.
    mac, device = attribute("mac", "address").lower(), attribute("target", "dev")
    named = [e for e in interfaces if e.name == device and e.mac in (None, mac)]
    return [e.port for e in named or [e for e in interfaces if e.mac == mac]]
