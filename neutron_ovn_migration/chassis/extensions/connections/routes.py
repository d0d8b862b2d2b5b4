"""What the carrying of one migrating port's connections goes by. Pure."""

import contextlib
import functools
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass

from neutron_ovn_migration.chassis.extensions.connections.entries import Entry, Key
from neutron_ovn_migration.core.frames import mac_bytes
from neutron_ovn_migration.ovn.state import first_mac


@dataclass(frozen=True)
class Range:
    """Packed IP addresses that a port may use with one MAC address."""

    first: bytes
    last: bytes
    mac: bytes

    @property
    def size(self) -> int:
        return int.from_bytes(self.last, "big") - int.from_bytes(self.first, "big") + 1


@dataclass(frozen=True)
class Zone:
    """A port or a subport, and its zone of connection tracking on this host."""

    port: str
    number: int
    ranges: tuple[Range, ...]

    def mac_of(self, address: bytes) -> bytes | None:
        """None if that address is not the port's."""
        found = self._range_of(address)
        return found.mac if found else None

    def owns(self, entry: Entry) -> bool:
        return bool(self._range_of(entry.key.source) or self._range_of(entry.server))

    def sent_by_guest(self, entry: Entry) -> Key | None:
        """The direction in which the guest sends, if the addresses tell.

        A wide pair can cover the far end too, so the narrower range decides.
        """
        opener, server = self._range_of(entry.key.source), self._range_of(entry.server)
        if opener and not (server and server.size <= opener.size):
            return entry.key
        if server and not (opener and opener.size <= server.size):
            return entry.reply
        return None

    def _range_of(self, address: bytes) -> Range | None:
        for each in self.ranges:
            if len(address) == len(each.first) and each.first <= address <= each.last:
                return each
        return None


@dataclass(frozen=True)
class Route:
    """If any of it changes, the carrying begins again."""

    port: str
    #: Its Port_Binding's UUID.
    row: bytes
    #: When its migration began.
    began: float
    #: The other chassis, and the ofports of the tunnels to it.
    peer: str
    tunnels: tuple[int, ...]
    #: The port's own.
    ofports: tuple[int, ...]
    #: By VLAN tag. The port's own has 0.
    zones: Mapping[int, Zone]


@functools.lru_cache(1024)
def ranges_in(lines: tuple[str, ...]) -> tuple[Range, ...]:
    """From a binding's `mac` and `port_security`, as OVN reads them. Narrowest first."""
    found = []
    for line in lines:
        if not (text := first_mac([line])):
            continue
        mac = mac_bytes(text)
        link_local = (
            b"\xfe\x80"
            + bytes(6)
            + bytes([mac[0] ^ 2])
            + mac[1:3]
            + b"\xff\xfe"
            + mac[3:]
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
