"""Lets one of many engines deliver each event, while the others stand by.

Neutron runs an engine in every API worker, and all reach the same outcome at
the same moment. The first to set a mark in NB delivers. The others wait until
the mark says `sent`, or take over when it has gone stale. Marks only prevent
repeats: without NB, or in any doubt, an engine delivers.
"""

import dataclasses
import logging
import os
import secrets
import time
from collections.abc import Mapping, Sequence

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.notifiers.base import Deferred, Notifier, Undelivered
from neutron_ovn_migration.ovn.leases import swap_leases
from neutron_ovn_migration.ovsdb.remotes import Databases

LOG = logging.getLogger(__name__)

#: Seconds for which one try keeps the others waiting; above the longest back-off.
TURN = 3.0
#: Seconds by which two workers may differ on when a wait began.
SLACK = 2.0
#: Seconds after which a mark is litter.
LIFETIME = 60.0


@dataclasses.dataclass(frozen=True)
class _Lease:
    """Stored as `STATE SECONDS_SINCE_EPOCH HOLDER`."""

    state: str
    at: float
    holder: str

    @classmethod
    def parse(cls, text: str) -> "_Lease":
        try:
            state, at, holder = text.split()[:3]
            return cls(state, float(at), holder)
        except ValueError:
            return cls("", 0, "")

    def __str__(self) -> str:
        return f"{self.state} {self.at:.3f} {self.holder}"


def expire_leases(databases: Databases) -> None:
    now = time.time()
    litter = {
        key: text
        for key, text in swap_leases(databases, {}, {}).items()
        if not abs(now - _Lease.parse(text).at) < LIFETIME
    }
    if litter:
        swap_leases(databases, litter, {})


class DeliveryLease(Notifier):
    def __init__(self, name: str, notifier: Notifier, databases: Databases) -> None:
        self._name, self._notifier, self._databases = name, notifier, databases
        self.batch_size = notifier.batch_size
        self._holder = f"{os.getpid()}-{secrets.token_hex(4)}"
        # A mark that has served for one event cannot serve for the next attempt
        # too, whatever the servers' clocks say.
        self._used: dict[str, str] = {}

    def __str__(self) -> str:
        return str(self._notifier)

    def notify(self, events: Sequence[MigrationEvent]) -> Sequence[Undelivered] | None:
        try:
            turn, marks = self._take_turns(events)
        except MigrationError as error:
            LOG.warning("Delivering, though other workers may too: %s", error)
            return self._notifier.notify(events)
        ours, failed = [], list[Undelivered]()
        for event in events:
            text = marks.get(key := self._key(event), turn)
            if text == turn:
                ours.append(event)
            elif _Lease.parse(text).state == "sent":
                self._used[key] = text
            else:
                failed.append(Deferred(event, "another worker has the turn"))
        if ours:
            failed += self._notifier.notify(ours) or ()
            unfinished = {failure.event for failure in failed if failure.retry}
            self._finish([e for e in ours if e not in unfinished])
        return failed

    def close(self) -> None:
        self._notifier.close()

    def _key(self, event: MigrationEvent) -> str:
        return f"{self._name}:{event.port}:{event.chassis}:{event.outcome}"

    def _take_turns(
        self, events: Sequence[MigrationEvent]
    ) -> tuple[str, Mapping[str, str]]:
        turn = str(_Lease("sending", time.time(), self._holder))
        wanted = {self._key(event): event for event in events}
        marks = swap_leases(self._databases, {}, dict.fromkeys(wanted, turn))
        self._used = {k: v for k, v in self._used.items() if marks.get(k) == v}
        stale = {
            key: text
            for key, event in wanted.items()
            if (text := marks.get(key, turn)) != turn and not self._binds(event, text)
        }
        if stale:
            marks = swap_leases(self._databases, stale, dict.fromkeys(stale, turn))
        return turn, marks

    def _binds(self, event: MigrationEvent, text: str) -> bool:
        """Whether this mark keeps us from delivering the event."""
        mark = _Lease.parse(text)
        age = time.time() - mark.at
        if mark.state == "sending":
            return mark.holder != self._holder and abs(age) < TURN
        return (
            mark.state == "sent"
            and text != self._used.get(self._key(event))
            and -SLACK < age < time.monotonic() - event._began + SLACK
        )

    def _finish(self, events: Sequence[MigrationEvent]) -> None:
        keys = [self._key(event) for event in events]
        if not keys:
            return
        sent = dict.fromkeys(keys, str(_Lease("sent", time.time(), self._holder)))
        self._used |= sent
        try:
            # Even if another worker has taken over, or slow tries would never end.
            swap_leases(self._databases, {}, sent, clear=sent)
        except MigrationError as error:
            LOG.warning("Delivered, but other workers may repeat it: %s", error)
