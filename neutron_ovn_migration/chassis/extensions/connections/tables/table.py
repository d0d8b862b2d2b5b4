"""What the carrying needs of a datapath's connection tracking."""

import abc
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    Entry,
    Key,
    State,
)


@dataclass
class Reading:
    """One zone's entries, without ICMP's."""

    entries: list[Entry] = field(default_factory=list)
    #: Those of connections that have closed, in the state GONE.
    closed: list[Entry] = field(default_factory=list)
    #: Those that an Entry cannot express: other protocols, and a translated source.
    others: int = 0

    def add(self, entry: Entry) -> None:
        (self.closed if entry.state is State.GONE else self.entries).append(entry)


class Table(abc.ABC):
    """A datapath's connection tracking, read and written by zone."""

    #: The most entries that are carried for one port, with its subports.
    limit: int
    #: The fewest seconds between two readings.
    pause: float

    @abc.abstractmethod
    def read(
        self, zones: Collection[int], meanwhile: Callable[[], None] = lambda: None
    ) -> dict[int, Reading]:
        """Read every entry of these zones. A long reading calls `meanwhile` often."""

    def look_up(self, zone: int, entries: Sequence[Entry]) -> dict[Key, Entry]:
        """The open entries that have the keys of these, and perhaps others."""
        return {entry.key: entry for entry in self.read([zone])[zone].entries}

    def listen(self) -> None:  # noqa: B027 (optional to override)
        """Begin to gather `news`, if the datapath gives any."""

    def news(self, zones: Collection[int]) -> list[tuple[int, Entry]]:
        """New and changed entries. What is missed here, the next reading finds."""
        return []

    @abc.abstractmethod
    def check(self, zone: int) -> None:
        """Raise RefusedError if this datapath cannot be written to."""

    @abc.abstractmethod
    def write(self, zone: int, entries: Sequence[Entry], replace: bool) -> list[Entry]:
        """Write them as answered, and return those that could not be written.

        Only an answered entry is blocked when its rule is revoked. With `replace`, any
        entry for either direction goes first; without, such an entry stays instead.
        """

    @abc.abstractmethod
    def prolong(self, zone: int, entries: Sequence[Entry]) -> list[Entry]:
        """Give them their timeout, or the datapath's own. No mark changes.

        Returns those that are known to be missing.
        """

    @abc.abstractmethod
    def remove(self, zone: int, entries: Sequence[Entry]) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...
