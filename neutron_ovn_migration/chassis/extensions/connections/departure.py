"""The source's half: it streams a leaving port's entries, and then their changes."""

import collections
import math
from collections.abc import Mapping

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    Entry,
    Key,
    State,
    for_another_host,
)
from neutron_ovn_migration.chassis.extensions.connections.routes import Route
from neutron_ovn_migration.chassis.extensions.connections.tables.table import Reading
from neutron_ovn_migration.chassis.extensions.connections.wire import (
    RECORDS_PER_FRAME,
    Kind,
    Message,
    Record,
)

#: Frames that may be unacknowledged. The switch queues only 100 for an agent.
WINDOW = 32
_RESEND_AFTER = 0.2
#: Seconds for which a removal is held back. ovn-controller empties the zone when the
#: interface goes, which we may learn a little later, and that must not be passed on.
_REMOVAL_DELAY = 0.3
#: Seconds without a request after which the destination is taken for gone.
_FORGOTTEN_AFTER = 10

_Name = tuple[int, Key]


class Departure:
    """The sending end of one port's stream of entries."""

    def __init__(self, route: Route, nonce: bytes, limit: int, now: float) -> None:
        self.route = route
        self.nonce = nonce
        self._limit = limit
        self.is_too_large = self.has_ended = self.has_arrived = False
        #: How many entries cannot be carried. None before the first reading.
        self.left_out: int | None = None
        #: Each entry as it was last queued, and when it will then expire.
        self.told: dict[_Name, tuple[Entry, float]] = {}
        self._missing_since: dict[_Name, float] = {}
        self._queue: dict[_Name, Entry] = {}
        #: What is to follow the queue.
        self._closing: list[Kind] = []
        #: The entries of the first copy that have yet to be sent.
        self._backlog: set[_Name] = set()
        self._unanswered: collections.deque[Message] = collections.deque()
        self._next = 0
        self._resend_at = math.inf
        self._asked_at = now
        self._owes_answer = False

    @property
    def wants_readings(self) -> bool:
        return not (self.is_too_large or self.has_ended)

    def is_forgotten(self, now: float) -> bool:
        return now > self._asked_at + _FORGOTTEN_AFTER

    def asked(self, message: Message, now: float) -> None:
        self._asked_at = now
        self._owes_answer = True
        self.has_arrived = self.has_arrived or message.kind is Kind.ARRIVED
        while self._unanswered and self._unanswered[0].number < message.number:
            self._unanswered.popleft()
            self._resend_at = now + _RESEND_AFTER

    def see_all(self, readings: Mapping[int, Reading], now: float) -> None:
        """Take a reading of its zones, by their numbers."""
        mine = {tag: readings[zone.number] for tag, zone in self.route.zones.items()}
        count = sum(len(each.entries) for each in mine.values())
        if count > self._limit or len(self._queue) > 2 * self._limit:
            self.is_too_large = True
            self.told = {}
            self._queue = {}
            return
        left_out = sum(each.others for each in mine.values())
        present = set()
        for tag, reading in mine.items():
            for entry in reading.closed:
                self._note(tag, entry, now)
            for entry in reading.entries:
                present.add((tag, entry.key))
                if not self._note(tag, entry, now):
                    left_out += 1
        since = self._missing_since
        self._missing_since = {n: since.get(n, now) for n in self.told.keys() - present}
        for name, at in self._missing_since.items():
            if now >= at + _REMOVAL_DELAY:
                self._queue[name] = self.told.pop(name)[0]._replace(
                    state=State.GONE, timeout=0
                )
        if self.left_out is None:
            self._closing.append(Kind.COMPLETE)
            self._backlog = set(self._queue)
        self.left_out = left_out

    def see(self, zone: int, entry: Entry, now: float) -> None:
        """Take one entry that is new or has changed."""
        for tag, each in self.route.zones.items():
            if each.number == zone and len(self.told) <= self._limit:
                known = self.told.get((tag, entry.key))
                if known:  # An event may leave out a label that has not changed.
                    entry = entry._replace(label=entry.label or known[0].label)
                self._note(tag, entry, now)

    def end(self) -> None:
        """End the stream, since the zones are no longer the port's."""
        if not self.has_ended:
            self.has_ended = True
            self._closing.append(Kind.ENDED)

    def sign_of_life(self) -> Message:
        return self._message(Kind.ALIVE)

    def take_messages(self, now: float) -> list[Message]:
        owes_answer, self._owes_answer = self._owes_answer, False
        if self.is_too_large:
            return (
                [self._message(Kind.TOO_MANY, count=self._limit)] if owes_answer else []
            )
        due = []
        if self._unanswered and now >= self._resend_at:
            due = list(self._unanswered)
        while len(self._unanswered) < WINDOW and (message := self._next_message()):
            self._unanswered.append(message)
            self._next += 1
            due.append(message)
        if due and due[0] is self._unanswered[0]:
            self._resend_at = now + _RESEND_AFTER
        if owes_answer and not due:
            return [self.sign_of_life()]
        return due

    def _note(self, tag: int, found: Entry, now: float) -> bool:
        """Queue an entry that has changed, or whose copy would expire too early or late.

        Returns False for one that cannot be carried.
        """
        if not (entry := for_another_host(found)):
            return False
        name = (tag, entry.key)
        expires = now + entry.timeout
        if entry.state is State.GONE:
            if self.told.pop(name, None):
                self._queue[name] = entry._replace(timeout=max(entry.timeout, 1))
            return True
        if known := self.told.get(name):
            on_time = abs(expires - known[1]) < 2 + entry.timeout / 10
            if on_time and known[0].says_the_same(entry):
                return True
        self.told[name] = (entry, expires)
        self._queue.pop(name, None)
        self._queue[name] = entry
        return True

    def _next_message(self) -> Message | None:
        # A port that never rests must not keep the end of its first copy back.
        if self._closing[:1] == [Kind.COMPLETE] and not self._backlog:
            return self._message(self._closing.pop(0), count=self.left_out or 0)
        if self._queue:
            # The newest first, so that a backlog does not hold up a new connection.
            count = min(RECORDS_PER_FRAME, len(self._queue))
            items = [self._queue.popitem() for _ in range(count)]
            self._backlog.difference_update(name for name, _ in items)
            return self._message(Kind.ENTRIES, tuple((name[0], e) for name, e in items))
        return self._message(self._closing.pop(0)) if self._closing else None

    def _message(
        self, kind: Kind, records: tuple[Record, ...] = (), count: int = 0
    ) -> Message:
        return Message(kind, self.route.row, self.nonce, self._next, records, count)
