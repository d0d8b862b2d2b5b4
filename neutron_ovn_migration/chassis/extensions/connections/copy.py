"""The destination's copy of an arriving port's entries, and which of them it believes."""

import collections
import enum
from collections.abc import Iterable

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    TCP,
    Entry,
    Key,
    State,
    for_another_host,
)
from neutron_ovn_migration.chassis.extensions.connections.repair import Repair
from neutron_ovn_migration.chassis.extensions.connections.routes import Route
from neutron_ovn_migration.chassis.extensions.connections.tables.table import Table
from neutron_ovn_migration.chassis.extensions.connections.wire import Record

#: Seconds that an entry lasts until the guest is here, so that none outlives us for long.
LEASE, _RENEW_EVERY = 15, 5

_Name = tuple[int, Key]


class _Change(enum.Enum):
    REMOVE = enum.auto()
    REPLACE = enum.auto()
    #: Unless this host has an entry of its own.
    ADD = enum.auto()
    PROLONG = enum.auto()


class Copy:
    def __init__(self, route: Route, table: Table, repair: Repair | None) -> None:
        self._route, self._table, self._repair = route, table, repair
        #: Each entry as the source has it, and when it expires there.
        self.entries: dict[_Name, tuple[Entry, float]] = {}
        #: Those that are not the port's, and those that the datapath refused.
        self.refused: set[_Name] = set()
        self._changes: dict[_Name, tuple[_Change, Entry]] = {}
        self._renew_at, self.is_leased = 0.0, True

    def take(self, records: Iterable[Record], now: float, guest_is_here: bool) -> None:
        for tag, sent in records:
            name, zone = (tag, sent.key), self._route.zones.get(tag)
            entry = for_another_host(sent)
            if not (zone and entry and (own_direction := zone.sent_by_guest(entry))):
                if len(self.refused) < self._table.limit:
                    self.refused.add(name)
                continue
            before = self.entries[name][0] if name in self.entries else None
            # The source too gets clones once the guest has left, and makes entries of them.
            is_sure = own_direction == entry.key or entry.state > State.UNANSWERED
            if self._repair and entry.key.protocol == TCP and not (is_sure or before):
                continue  # The guest has yet to answer, so it has no numbers to give.
            if guest_is_here:
                change = _late_change(before, entry, is_sure)
            else:
                change = _early_change(before, entry, is_sure)
            if change is _Change.REMOVE and before:
                del self.entries[name]
                self._changes[name] = (change, before)
            elif change:
                self.entries[name] = (entry, now + entry.timeout)
                if change is _Change.PROLONG and name in self._changes:
                    change = self._changes[name][0]
                self._changes[name] = (change, entry)

    def write(self, now: float, is_settled: bool) -> None:
        """Bring the datapath up to date. Once settled, entries get their whole timeout."""
        if self.is_leased and (is_settled or now >= self._renew_at):
            self._renew_at, self.is_leased = now + _RENEW_EVERY, not is_settled
            for name, (entry, expires) in list(self.entries.items()):
                if now < expires or is_settled:
                    self._changes.setdefault(name, (_Change.PROLONG, entry))
                else:
                    del self.entries[name]
                    self._changes[name] = (_Change.REMOVE, entry)
        batches = collections.defaultdict(list)
        changes, self._changes = self._changes, {}
        for name, (change, entry) in changes.items():
            if self._repair and entry.key.protocol == TCP:
                if not self._leave_to_repair(self._repair, name[0], change, entry):
                    continue
                change = _Change.REMOVE
            elif change is not _Change.REMOVE:
                left = round(self.entries[name][1] - now)
                timeout = min(left, LEASE) if self.is_leased else left
                entry = Entry(*entry[:-1], timeout)
            batches[change, name[0]].append(entry)
        for change, tag in sorted(batches, key=lambda each: each[0].value):
            self._apply(change, tag, batches[change, tag])

    def withdraw(self, now: float) -> None:
        for name, (entry, _) in self.entries.items():
            self._changes[name] = (_Change.REMOVE, entry)
        self.entries, self.refused = {}, set()
        self.write(now, is_settled=False)

    def _leave_to_repair(
        self, repair: Repair, tag: int, change: _Change, entry: Entry
    ) -> bool:
        """Returns whether an entry that the repair has written must now be removed."""
        if change is _Change.REPLACE and not entry.is_blocked:
            repair.add(tag, entry)
        elif change in (_Change.REPLACE, _Change.REMOVE):
            return repair.discard(tag, entry)
        return False

    def _apply(self, change: _Change, tag: int, entries: list[Entry]) -> None:
        zone = self._route.zones[tag].number
        if change is _Change.REMOVE:
            self._table.remove(zone, entries)
        elif change is _Change.PROLONG:
            self._table.prolong(zone, entries)
        else:
            for entry in self._table.write(zone, entries, change is _Change.REPLACE):
                del self.entries[tag, entry.key]
                self.refused.add((tag, entry.key))


def _early_change(before: Entry | None, entry: Entry, is_sure: bool) -> _Change | None:
    """While the guest runs on the source, the source is right."""
    if entry.state is State.GONE:
        return _Change.REMOVE if before else None
    if before and before.says_the_same(entry):
        return _Change.PROLONG
    return _Change.REPLACE if before or is_sure else _Change.ADD


def _late_change(before: Entry | None, entry: Entry, is_sure: bool) -> _Change | None:
    """From then on this host knows better, except of what happened just before the pause.

    So an entry can still be added or blocked, but never removed or unblocked.
    """
    if entry.state is State.GONE:
        return None
    if not before:
        return _Change.REPLACE if is_sure else None
    if before.is_blocked:
        return None
    if entry.is_blocked:
        return _Change.REPLACE
    if entry.key.protocol == TCP and before.state < State.OPEN == entry.state:
        return _Change.PROLONG
    return None
