"""What the carrying of one migrating port's connections goes by. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass

from neutron_ovn_migration.chassis.extensions.connections.entries import Entry, Key
from neutron_ovn_migration.ovn.addresses import Range


@dataclass(frozen=True)
class Zone:
    """A port or a subport, and its zone of connection tracking on this host."""

    port: str
    number: int
    ranges: tuple[Range, ...]

    def mac_of(self, address: bytes) -> bytes | None:
        """The MAC address that goes with an IP address. None if that is not the port's."""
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
        return next((each for each in self.ranges if address in each), None)


@dataclass(frozen=True)
class Route:
    """The ports, tunnels and zones by which one migration's connections are carried.

    If any of them changes, the carrying begins again.
    """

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
    #: Whether a pod is behind the port, whose own kernel speaks before the guest is there.
    is_pods: bool = False
