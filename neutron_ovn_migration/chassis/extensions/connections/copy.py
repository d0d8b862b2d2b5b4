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
from neutron_ovn_migration.chassis.extensions.connections.routes import Route, Zone
from neutron_ovn_migration.chassis.extensions.connections.tables.table import Table
from neutron_ovn_migration.chassis.extensions.connections.wire import Record

#: Seconds that an entry lasts until the guest is here, so that none outlives us for long.
LEASE = 15
_RENEW_EVERY = 5

_Name = tuple[int, Key]


class _Change(enum.Enum):
    REMOVE = enum.auto()
    REPLACE = enum.auto()
    #: Unless this host has an entry of its own.
    ADD = enum.auto()
    PROLONG = enum.auto()
    #: It has closed on the source, and this host may see the end of that.
    LET_EXPIRE = enum.auto()


class Copy:
    """The source's entries for one port, and the changes that the datapath still needs."""

    def __init__(self, route: Route, table: Table, repair: Repair | None) -> None:
        self._route = route
        self._table = table
        self._repair = repair
        #: Each entry as the source has it, and when it expires there.
        self.entries: dict[_Name, tuple[Entry, float]] = {}
        #: Those that are not the port's, and those that the datapath refused.
        self.refused: set[_Name] = set()
        self._changes: dict[_Name, tuple[_Change, Entry]] = {}
        self._renew_at = 0.0
        self.is_leased = True
        self._is_late = False

    def take(self, records: Iterable[Record], now: float, guest_is_here: bool) -> None:
        for tag, sent in records:
            name = (tag, sent.key)
            zone = self._route.zones.get(tag)
            entry = for_another_host(sent)
            if not (zone and entry and self._can_write(zone, entry)):
                if len(self.refused) < self._table.limit:
                    self.refused.add(name)
                continue
            before = self.entries[name][0] if name in self.entries else None
            # The source too gets clones once the guest has left, and makes entries of them.
            is_sure = (
                entry.state > State.UNANSWERED or zone.sent_by_guest(entry) == entry.key
            )
            rule = _late_change if guest_is_here else _early_change
            change = rule(before, entry, is_sure)
            if before and change in (_Change.REMOVE, _Change.LET_EXPIRE):
                del self.entries[name]
                self._changes[name] = (change, before)
            elif change:
                self.entries[name] = (entry, now + entry.timeout)
                if change is _Change.PROLONG and name in self._changes:
                    change = self._changes[name][0]
                self._changes[name] = (change, entry)

    def write(self, now: float, guest_is_here: bool, is_settled: bool) -> None:
        """Bring the datapath up to date. Once settled, entries get their whole timeout."""
        self._is_late = guest_is_here
        if self.is_leased and (is_settled or now >= self._renew_at):
            self._renew(now, is_settled)
        batches = collections.defaultdict(list)
        changes, self._changes = self._changes, {}
        for name, (change, entry) in changes.items():
            if change is _Change.LET_EXPIRE:
                entry = entry._replace(timeout=LEASE)
            elif change is not _Change.REMOVE:
                left = round(self.entries[name][1] - now)
                entry = Entry(*entry[:-1], min(left, LEASE) if self.is_leased else left)
            batches[change, name[0]].append(entry)
        for change, tag in sorted(batches, key=lambda each: each[0].value):
            self._apply(change, tag, batches[change, tag])

    def withdraw(self, now: float) -> None:
        for name, (entry, _) in self.entries.items():
            self._changes[name] = (_Change.REMOVE, entry)
        self.entries = {}
        self.refused = set()
        self.write(now, self._is_late, is_settled=False)

    def _can_write(self, zone: Zone, entry: Entry) -> bool:
        if self._repair and entry.key.protocol == TCP:
            return bool(zone.sent_by_guest(entry))
        return zone.owns(entry)

    def _renew(self, now: float, is_settled: bool) -> None:
        self._renew_at = now + _RENEW_EVERY
        self.is_leased = not is_settled
        for name, (entry, expires) in list(self.entries.items()):
            if now < expires:
                self._changes.setdefault(name, (_Change.PROLONG, entry))
            elif not self._is_late:
                del self.entries[name]
                self._changes[name] = (_Change.REMOVE, entry)

    def _apply(self, change: _Change, tag: int, entries: list[Entry]) -> None:
        zone = self._route.zones[tag].number
        table = self._table
        if self._is_late and change in (_Change.REPLACE, _Change.PROLONG):
            own = table.look_up(zone, entries)
            entries = [e for e in entries if _may_override(change, e, own.get(e.key))]
        if self._repair:
            tcp = [entry for entry in entries if entry.key.protocol == TCP]
            entries = [entry for entry in entries if entry.key.protocol != TCP]
            table.remove(
                zone, [e for e in tcp if _leave_to(self._repair, tag, change, e)]
            )
        if change is _Change.REMOVE:
            table.remove(zone, entries)
            return
        if change in (_Change.PROLONG, _Change.LET_EXPIRE):
            missing = table.prolong(zone, entries)
            entries = [] if self._is_late else missing
        for entry in table.write(zone, entries, replace=change is not _Change.ADD):
            del self.entries[tag, entry.key]
            self.refused.add((tag, entry.key))


def _leave_to(repair: Repair, tag: int, change: _Change, entry: Entry) -> bool:
    """Pass a TCP change to the repair. True if an entry that it wrote must be removed."""
    if change is _Change.REPLACE and not entry.is_blocked:
        repair.add(tag, entry)
    elif change is not _Change.PROLONG:
        return repair.discard(tag, entry) and change is not _Change.LET_EXPIRE
    return False


def _may_override(change: _Change, entry: Entry, own: Entry | None) -> bool:
    """Whether a change may be made to this host's own entry, once the guest is here.

    No block is lifted, no timeout cut, and no closing undone.
    """
    if change is _Change.REPLACE:
        return not (own and own.is_blocked)
    if not own or own.state > max(entry.state, State.OPEN):
        return False
    return own.timeout < entry.timeout


def _early_change(before: Entry | None, entry: Entry, is_sure: bool) -> _Change | None:
    """The change to make while the guest runs on the source, which is then always right."""
    if entry.state is State.GONE:
        return _Change.REMOVE if before else None
    if before and before.says_the_same(entry):
        return _Change.PROLONG
    if before or is_sure:
        return _Change.REPLACE
    # A SYN that the guest has yet to answer has reached this host too, as a clone.
    return None if entry.key.protocol == TCP else _Change.ADD


def _late_change(before: Entry | None, entry: Entry, is_sure: bool) -> _Change | None:
    """The change to make once the guest is here.

    This host now knows better, except of what happened just before the pause.

    So an entry can still be added or blocked, but never removed or unblocked.
    """
    if entry.state is State.GONE:
        # One that has merely vanished may have gone with the source's whole zone.
        return _Change.LET_EXPIRE if before and entry.timeout else None
    if not before:
        return _Change.REPLACE if is_sure else None
    if before.is_blocked:
        return None
    return _Change.REPLACE if entry.is_blocked else _Change.PROLONG
