"""The addresses that a port's binding gives it. Pure."""

import contextlib
import functools
import ipaddress
from dataclasses import dataclass

from neutron_ovn_migration.core.frames import mac_bytes
from neutron_ovn_migration.ovn.state import first_mac

_LINK_LOCAL = b"\xfe\x80" + bytes(6)


@dataclass(frozen=True)
class Range:
    """Packed IP addresses that a port may use with one MAC address."""

    first: bytes
    last: bytes
    mac: bytes

    @property
    def size(self) -> int:
        return int.from_bytes(self.last, "big") - int.from_bytes(self.first, "big") + 1

    def __contains__(self, address: bytes) -> bool:
        return len(address) == len(self.first) and self.first <= address <= self.last


@functools.lru_cache(1024)
def ranges_in(lines: tuple[str, ...]) -> tuple[Range, ...]:
    """Parse a binding's `mac` and `port_security` as OVN does, narrowest range first."""
    found = []
    for line in lines:
        if not (text := first_mac([line])):
            continue
        mac = mac_bytes(text)
        link_local = (
            _LINK_LOCAL + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
        )
        found.append(Range(link_local, link_local, mac))
        for word in line.replace(",", " ").split()[1:]:
            with contextlib.suppress(ValueError):
                given = ipaddress.ip_interface(word)
                network = given.network
                # With any host bit set, a prefix only names the address's subnet.
                last = network[-1] if given.ip == network[0] else given.ip
                found.append(Range(given.ip.packed, last.packed, mac))
    return tuple(sorted(dict.fromkeys(found), key=lambda each: each.size))


def given_ranges(lines: tuple[str, ...]) -> list[Range]:
    """The ranges of `ranges_in` that are not link-local."""
    return [each for each in ranges_in(lines) if not each.first.startswith(_LINK_LOCAL)]


def single_addresses(lines: tuple[str, ...]) -> dict[bytes, bytes]:
    """The MAC address of each given IP address that stands alone."""
    return {
        each.first: each.mac for each in reversed(given_ranges(lines)) if each.size == 1
    }
