"""Lets one of many engines deliver each event, while the others stand by.

Neutron runs an engine in every API worker, and all reach the same outcome at
the same moment. The first to set a lease in NB delivers. The others wait until
the lease says `sent`, or take over when it has gone stale. Leases only prevent
repeats: without NB, or in any doubt, an engine delivers.
"""

import dataclasses
import os
import secrets
import time
from collections.abc import Mapping, Sequence

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.notifiers.base import Undelivered
from neutron_ovn_migration.ovn.leases import swap_leases
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds for which one try keeps the others waiting; above the longest back-off.
DURATION = 3.0
#: Seconds by which two workers may differ on when a wait began.
SLACK = 2.0
#: Seconds after which a lease has expired.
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
    expired = {
        key: text
        for key, text in swap_leases(databases, {}, {}).items()
        if not abs(now - _Lease.parse(text).at) < LIFETIME
    }
    if expired:
        swap_leases(databases, expired, {})


class Deferred(Undelivered):
    """Not a failure: another process has the lease, and we stand by."""


class DeliveryLease:
    """`name` is the notifier's, and is the same in every worker."""

    def __init__(self, name: str, databases: Databases) -> None:
        self._name, self._databases = name, databases
        self._holder = f"{os.getpid()}-{secrets.token_hex(4)}"
        # A lease that has served for one event cannot serve for the next attempt
        # too, whatever the servers' clocks say.
        self._used: dict[str, str] = {}

    def acquire(
        self, events: Sequence[MigrationEvent]
    ) -> tuple[Sequence[MigrationEvent], list[Undelivered]]:
        """Those for us to send, and those that another is sending. The rest are sent."""
        try:
            sending, leases = self._swap(events)
        except MigrationError as error:
            LOG.warning("Delivering, though other workers may too: %s", error)
            return events, []
        ours, deferred = [], list[Undelivered]()
        for event in events:
            text = leases.get(key := self._key(event), sending)
            if text == sending:
                ours.append(event)
            elif _Lease.parse(text).state == "sent":
                self._used[key] = text
            else:
                deferred.append(Deferred(event, "another worker has the lease"))
        return ours, deferred

    def _key(self, event: MigrationEvent) -> str:
        return f"{self._name}:{event.port}:{event.chassis}:{event.outcome}"

    def _swap(self, events: Sequence[MigrationEvent]) -> tuple[str, Mapping[str, str]]:
        sending = str(_Lease("sending", time.time(), self._holder))
        wanted = {self._key(event): event for event in events}
        leases = swap_leases(self._databases, {}, dict.fromkeys(wanted, sending))
        self._used = {k: v for k, v in self._used.items() if leases.get(k) == v}
        stale = {
            key: text
            for key, event in wanted.items()
            if (text := leases.get(key, sending)) != sending
            and not self._binds(event, text)
        }
        if stale:
            leases = swap_leases(self._databases, stale, dict.fromkeys(stale, sending))
        return sending, leases

    def _binds(self, event: MigrationEvent, text: str) -> bool:
        """Whether this lease keeps us from delivering the event."""
        lease = _Lease.parse(text)
        age = time.time() - lease.at
        if lease.state == "sending":
            return lease.holder != self._holder and abs(age) < DURATION
        return (
            lease.state == "sent"
            and text != self._used.get(self._key(event))
            and -SLACK < age < time.monotonic() - event._began + SLACK  # noqa: SLF001
        )

    def finish(self, events: Sequence[MigrationEvent]) -> None:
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
