"""What the carrying needs of a datapath's connection tracking."""

import abc
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.extensions.connections.entries import Entry


@dataclass
class Reading:
    """One zone's entries, without ICMP's and those of connections that have closed."""

    entries: list[Entry] = field(default_factory=list)
    #: Those that an Entry cannot express: other protocols, and a translated source.
    others: int = 0


class Table(abc.ABC):
    #: The most entries that are carried for one port, with its subports.
    limit: int
    #: The fewest seconds between two readings.
    pause: float

    @abc.abstractmethod
    def read(self, zones: Collection[int]) -> dict[int, Reading]: ...

    def listen(self) -> socket.socket | None:
        """A socket that is readable when `news` has some, if the datapath gives any."""
        return None

    def news(self, zones: Collection[int]) -> list[tuple[int, Entry]]:
        """New and changed entries. What is missed here, the next reading finds."""
        return []

    def check(self, zone: int) -> None:  # noqa: B027 (optional to override)
        """Raises RefusedError if this datapath cannot be written to."""

    @abc.abstractmethod
    def write(self, zone: int, entries: Sequence[Entry], replace: bool) -> list[Entry]:
        """Write them as answered, and return those that could not be written.

        Only an answered entry is blocked when its rule is revoked. With `replace`, any
        entry for either direction goes first; without, such an entry stays instead.
        """

    @abc.abstractmethod
    def prolong(self, zone: int, entries: Sequence[Entry]) -> None:
        """Give those that exist their timeout, or the datapath's own. No mark changes."""

    @abc.abstractmethod
    def remove(self, zone: int, entries: Sequence[Entry]) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...
