"""The entries of a port's `addresses` and `port_security`."""

import ipaddress
import re
from collections.abc import Iterable, Iterator

from neutron_ovn_migration.core.frames import MAC

_MAC = re.compile(MAC)


def entries(texts: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each MAC address with its IP addresses. Words such as `unknown` are left out."""
    for text in texts:
        mac, *ips = text.lower().replace(",", " ").split() or [""]
        if _MAC.fullmatch(mac):
            yield mac, ips


def canonical(ip: str) -> str:
    """An IP address in one spelling, and without its prefix length."""
    ip = ip.partition("/")[0]
    try:
        return str(ipaddress.ip_address(ip)) if ":" in ip else ip
    except ValueError:
        return ip


def owned(texts: Iterable[str]) -> set[str]:
    """The addresses that no other port of the network may have.

    A bare MAC address beside others is one that ports share, as for VRRP.
    """
    found = list(entries(texts))
    return {
        address
        for mac, ips in found
        if ips or len(found) == 1
        for address in (mac, *map(canonical, ips))
    }


def is_within(ip: str, networks: Iterable[str]) -> bool:
    try:
        address = ipaddress.ip_address(canonical(ip))
        return any(address in ipaddress.ip_network(each, False) for each in networks)
    except ValueError:
        return False
