"""One notifier's undelivered events, and which of them to try next. Pure.

A port's events travel together, so that they arrive in order. Events that have
failed never share a batch with new ones. Any of them may be the cause, so their
batches halve with each call that fails whole, and double with each retry that does not.
"""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from neutron_ovn_migration.readiness.rule.pending import PendingEvent

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 2.0


@dataclass(eq=False)
class Delivery:
    """One event's place in one notifier's queue."""

    pending: PendingEvent
    port: str
    chassis: str
    posted: float
    #: Infinite while it is held for want of a view of SB.
    due: float
    tries: int = 0
    #: Why it last failed, if it has.
    failure: str | None = None


_Ports = OrderedDict[str, list[Delivery]]


class RetryQueue:
    """The deliveries of one notifier, by port: new ones, and those that have failed."""

    def __init__(self, lifetime: float, first_delay: float = 0) -> None:
        self._lifetime = lifetime
        self._first_delay = first_delay
        self._new, self._failed = _Ports(), _Ports()
        self._retry_size, self._retry_at = math.inf, -math.inf
        self._retries_first = False

    def __bool__(self) -> bool:
        return bool(self._new or self._failed)

    def __iter__(self) -> Iterator[Delivery]:
        for deliveries in (*self._new.values(), *self._failed.values()):
            yield from deliveries

    def __contains__(self, pending: PendingEvent) -> bool:
        deliveries = self._of(pending.event.port) if pending.event else []
        return any(delivery.pending is pending for delivery in deliveries)

    def has(self, delivery: Delivery) -> bool:
        return delivery in self._of(delivery.port)

    def add(self, pending: PendingEvent, now: float) -> None:
        if event := pending.event:
            due = now + self._first_delay
            delivery = Delivery(pending, event.port, event.chassis, now, due)
            self._home(event.port).setdefault(event.port, []).append(delivery)

    def take(self, now: float, size: float) -> list[Delivery]:
        """Pick up to `size` deliveries that are due, or more if they are all one port's."""
        kinds = [(self._new, size)]
        if now >= self._retry_at:
            # By turns, so that neither kind can starve the other.
            retries = (self._failed, min(size, self._retry_size))
            kinds.insert(0 if self._retries_first else 1, retries)
        for ports, most in kinds:
            batch: list[Delivery] = []
            for deliveries in ports.values():
                if any(delivery.due <= now for delivery in deliveries):
                    if batch and len(batch) + len(deliveries) > most:
                        break
                    batch += deliveries
            if batch:
                self._retries_first = ports is self._new
                return batch
        return []

    def next_due(self) -> float:
        new, failed = (
            min(
                (each.due for port in ports.values() for each in port), default=math.inf
            )
            for ports in (self._new, self._failed)
        )
        return min(new, max(failed, self._retry_at))

    def called(
        self, batch: Collection[Delivery], failed_whole: bool, now: float
    ) -> None:
        """Size the next retries by a call's result, before any is retried or dropped."""
        if failed_whole:
            self._retry_size = min(self._retry_size, len(batch) // 2)
            # This spares a receiver that is down a request for each event.
            self._retry_at = now + _FIRST_DELAY
        elif any(delivery.failure for delivery in batch):
            self._retry_size = 2.0 * max(self._retry_size, len(batch))

    def hold(self, delivery: Delivery) -> None:
        delivery.due = math.inf

    def follows_held(self, delivery: Delivery) -> bool:
        deliveries = self._of(delivery.port)
        return any(d.due == math.inf for d in deliveries[: deliveries.index(delivery)])

    def release(self, now: float) -> None:
        for delivery in self:
            if delivery.due == math.inf:
                delivery.due = now

    def last_try(self, now: float) -> None:
        """Make everything due, with no retry."""
        self._lifetime = 0
        self._retry_size, self._retry_at = math.inf, -math.inf
        for delivery in self:
            delivery.due = now

    def retry(self, delivery: Delivery, now: float) -> bool:
        """Schedule another try, or drop it if its time is up."""
        if now >= (give_up_at := delivery.posted + self._lifetime):
            self.drop(delivery)
            return False
        delay = min(_FIRST_DELAY * 2 ** min(delivery.tries, 10), _LONGEST_DELAY)
        delivery.tries = delivery.tries + 1
        delivery.due = min(now + delay, give_up_at)
        # This puts the port at the end of the queue.
        self._failed[delivery.port] = self._home(delivery.port).pop(delivery.port)
        return True

    def overdue(self, now: float) -> list[Delivery]:
        """The deliveries whose time is up, which a long queue keeps from their last try."""
        if not self._lifetime:
            return []
        oldest = now - self._lifetime - _LONGEST_DELAY
        failed = (each for port in self._failed.values() for each in port)
        return [d for d in failed if d.failure and d.posted < oldest and d.due < now]

    def drop(self, delivery: Delivery) -> None:
        deliveries = self._of(delivery.port)
        deliveries.remove(delivery)
        if not deliveries:
            del self._home(delivery.port)[delivery.port]

    def delivered(self, delivery: Delivery) -> list[Delivery]:
        """Drop a delivery, and drop and return its older ones, now out of order."""
        deliveries = self._of(delivery.port)
        older = deliveries[: deliveries.index(delivery)]
        for each in (*older, delivery):
            self.drop(each)
        return older

    def _home(self, port: str) -> _Ports:
        return self._failed if port in self._failed else self._new

    def _of(self, port: str) -> list[Delivery]:
        return self._home(port).get(port, [])
