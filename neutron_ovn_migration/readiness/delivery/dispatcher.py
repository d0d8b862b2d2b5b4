"""Delivers to one notifier on its own thread, and retries.

A try has three stages: the notifier's preparation, the last check, and the call.
Whatever may be slow comes before the check.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.notifiers.base import (
    BatchRejectedError,
    DeliveryError,
    PreparingNotifier,
    Undelivered,
)
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.delivery.retry_queue import Delivery, RetryQueue
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.readiness.rule.timeline import Step
from neutron_ovn_migration.service.logs import LogWriter, get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

#: Python cannot end a hung thread, so only this many are left behind.
MAX_HUNG_CALLS = 8
#: Seconds after which a vital receiver's call counts as getting nowhere.
_SLOW_CALL = 5

_Batch = dict[Delivery, MigrationEvent]


class Dispatcher:
    """The queue and the thread of one notifier.

    `refresh` brings pending events up to date, or returns False.
    """

    def __init__(
        self,
        receiver: Receiver,
        settings: Settings,
        refresh: Callable[[], bool],
        reporter: Reporter,
        in_timeline: bool = True,
    ) -> None:
        self._in_timeline = in_timeline
        self._receiver = receiver
        self._notifier = receiver.notifier
        self._timeout = settings.notifier_timeout
        self._refresh = refresh
        self._name = str(receiver.notifier)
        self._reporter = reporter
        self._changed = threading.Condition()  # Guards all that follows.
        self._queue = RetryQueue(settings.delivery_timeout, receiver.delay)
        self._in_flight: _Batch = {}
        self._holding = self._draining = self._unreachable = False
        self.loop = Loop(
            f"deliver to {self._name}",
            self._step,
            self._timeout + 1,  # By then `replace_if_hung` has had its turn.
            on_stop=self._notifier.close,
        )

    def why_not_delivering(self) -> str | None:
        """Why a vital receiver is not reached. An error in its answer is not our fault."""
        if not self._receiver.vital:
            return None
        with self._changed:
            unreachable = self._unreachable and next(iter(self._queue), None)
        if unreachable or self.loop.busy_for > _SLOW_CALL:
            return f"{self._name} gets no answer"
        return self.loop.problem()

    def holds(self, pending: PendingEvent) -> bool:
        with self._changed:
            return pending in self._queue

    def post(self, outcomes: Iterable[PendingEvent], now: float) -> None:
        """Queue these outcomes. The caller wakes the loop afterwards."""
        with self._changed:
            for pending in outcomes:
                if self._receiver.late or not pending.late:
                    self._queue.add(pending, now)

    def release(self, now: float) -> None:
        """Try what was held back, now that SB is in view."""
        with self._changed:
            if self._holding:
                self._holding = False
                self._queue.release(now)
                self.loop.wake()

    def replace_if_hung(self, logs: LogWriter) -> None:
        """Leave a hung call behind, and go on with a new thread."""
        with self._changed:
            if self.loop.busy_for <= self._timeout or self.loop.stopping:
                return
            if self.loop.abandoned < MAX_HUNG_CALLS:
                why = f"no answer in notifier_timeout ({self._timeout} s)"
                self._settle(self._in_flight, _all(self._in_flight, why))
                self.loop.spawn(logs)

    def begin_to_stop(self) -> None:
        with self._changed:
            self._draining = True
            self._queue.last_try(time.monotonic())
        self.loop.wake()

    def await_last_tries(self, deadline: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self.loop.is_current or self._queue.next_due() == math.inf,
                deadline - time.monotonic(),
            )

    def stop(self) -> None:
        """Stop, and log what is dropped. A notifier may be stopping its own engine."""
        with self._changed:
            self.loop.stop()
            own_call = self._in_flight if self.loop.is_current else {}
            for delivery in list(self._queue):
                if delivery not in own_call:
                    self._queue.drop(delivery)
                    self._log_loss(delivery, " before the stop, so it is dropped")

    def _step(self) -> float:
        size = self._notifier.batch_size
        now = time.monotonic()
        with self._changed:
            for delivery in self._queue.overdue(now):
                self._queue.drop(delivery)
                self._log_loss(delivery, " within delivery_timeout, giving up")
            if not (due := self._queue.take(now, size)):
                self._changed.notify_all()
                return self._queue.next_due() - now
        size = int(max(min(size, len(due)), 1))
        for start in range(0, len(due), size):
            self._try(due[start : start + size])
        return 0

    def _try(self, deliveries: list[Delivery]) -> None:
        if not self.loop.is_current:
            return
        self.loop.beat()
        with self._changed:
            batch = self._in_flight = self._unchanged(deliveries, {})
        if not batch:
            return
        try:
            failed = self._pass_stages(batch)
            self._unreachable = False
        except BatchRejectedError as error:
            if half := len(batch) // 2:
                self._try(list(batch)[:half])
                self._try(list(batch)[half:])
                return
            failed = _all(batch, str(error), retry=False)
        except DeliveryError as error:
            failed = _all(batch, str(error))
            self._unreachable = True
        except BaseException as error:  # Even SystemExit must not end delivery.
            if self._receiver.vital:
                self.loop.report(error)
            elif not all(delivery.failure for delivery in batch):
                LOG.exception("%s raised", self._name)
            failed = _all(batch, type(error).__name__)
        with self._changed:
            # Of a call that was left behind, only a success is news.
            if self.loop.is_current or not failed:
                self._settle(batch, failed)

    def _pass_stages(self, batch: _Batch) -> list[Undelivered]:
        """Prepare, check and notify. What the check holds back is taken out of `batch`."""
        wanted: Sequence[MigrationEvent] = list(batch.values())
        if isinstance(self._notifier, PreparingNotifier):
            wanted = self._notifier.prepare(wanted)
        current = not any(event.status for event in wanted) or self._refresh()
        with self._changed:
            still = self._unchanged(list(batch), batch, current)
            batch.clear()
            batch |= still
        true = set(still.values())
        wanted = [event for event in wanted if event in true]
        if self.loop.is_current:
            self.loop.beat()
        failed = _checked(self._notifier.notify(wanted)) if wanted else []
        if self._in_timeline:
            self._report_taken(batch, set(wanted) - {each.event for each in failed})
        return failed

    def _report_taken(self, batch: _Batch, taken: set[MigrationEvent]) -> None:
        now = time.monotonic()
        self._reporter.steps(
            Step(e.port, e.chassis, "notified", now - d.posted, self._name, e.hostname)
            for d, e in batch.items()
            if e in taken
        )

    def _unchanged(
        self, deliveries: list[Delivery], before: _Batch, current: bool = True
    ) -> _Batch:
        """Pick the deliveries that may go now, in order for each port."""
        batch = {}
        changed = set()
        on_duty = self.loop.is_current and not self.loop.stopping
        for delivery in filter(self._queue.has, deliveries if on_duty else ()):
            event = delivery.pending.event
            port = delivery.port
            if event is None:
                self._queue.drop(delivery)
            elif port in changed or event is not before.get(delivery, event):
                changed.add(port)  # It is due, and needs the stages again.
            elif (event.status and not current) or self._queue.follows_held(delivery):
                # It would act on a guest, and we cannot see the claim.
                self._queue.hold(delivery)
                self._holding = True
            else:
                batch[delivery] = event
        return batch

    def _settle(self, batch: _Batch, failures: list[Undelivered]) -> None:
        failed = {failure.event: failure for failure in failures}
        now = time.monotonic()
        if batch and not self._draining:
            self._queue.called(batch, failed.keys() >= {*batch.values()}, now)
        for delivery, event in batch.items():
            if not self._queue.has(delivery):
                continue
            if event in failed:
                self._fail(delivery, failed[event], now)
                continue
            for older in self._queue.delivered(delivery):
                self._log_loss(older, " before a newer event, so it is dropped")
        if batch is self._in_flight:
            self._in_flight = {}

    def _fail(self, delivery: Delivery, failure: Undelivered, now: float) -> None:
        first = not delivery.failure
        delivery.failure = str(failure.reason) or "no reason was given"
        if not failure.retry:
            self._queue.drop(delivery)
            self._log_loss(delivery, ", and a retry cannot help")
        elif not self._queue.retry(delivery, now):
            when = "before the stop" if self._draining else "within delivery_timeout"
            self._log_loss(delivery, f" {when}, giving up")
        else:
            self._reporter.delivery_failed(self._name, final=False)
            if first:
                LOG.warning(
                    "%s did not deliver for port %r, retrying: %s",
                    self._name,
                    delivery.port,
                    failure.reason,
                )

    def _log_loss(self, delivery: Delivery, why: str) -> None:
        if event := delivery.pending.event:
            self._reporter.delivery_failed(self._name, final=True)
            LOG.error(
                "%s did not deliver for port %r%s: %s (the outcome was %s, on %r)",
                self._name,
                event.port,
                why,
                delivery.failure or "it was not taken",
                event.outcome,
                event.chassis,
            )


def _all(batch: _Batch, reason: str, retry: bool = True) -> list[Undelivered]:
    return [Undelivered(event, reason, retry) for event in batch.values()]


def _checked(returned: Iterable[Undelivered] | None) -> list[Undelivered]:
    failed = list(returned or ())
    for each in failed:
        if not (
            isinstance(each, Undelivered) and isinstance(each.event, MigrationEvent)
        ):
            raise TypeError(
                "notify() must return None, or an Undelivered for each event"
            )
    return failed
