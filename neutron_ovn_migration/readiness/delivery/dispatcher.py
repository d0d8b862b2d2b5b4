"""Delivers to one notifier on its own thread, and retries."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.notifiers.base import (
    BatchRejectedError,
    Deferred,
    DeliveryError,
    Notifier,
    Undelivered,
)
from neutron_ovn_migration.readiness.delivery.retry_queue import Delivery, RetryQueue
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.readiness.rule.timeline import Step

LOG = logging.getLogger(__name__)

#: Python cannot end a hung thread, so only this many are left behind.
MAX_HUNG_CALLS = 8


class Dispatcher:
    def __init__(
        self,
        notifier: Notifier,
        settings: Settings,
        refresh: Callable[[], bool],
        reporter: Reporter,
    ) -> None:
        """`refresh` brings pending_events up to date, or returns False."""
        self._notifier, self._settings, self._refresh = notifier, settings, refresh
        self._reporter = reporter
        self._name = str(notifier)
        self._changed = threading.Condition()
        self._bag = RetryQueue(settings.delivery_timeout)
        self._stopping = self._holding = False
        self._hung: list[threading.Thread] = []
        self._in_hand: dict[Delivery, MigrationEvent] = {}
        self._hung_at = math.inf
        with self._changed:
            self._hire()

    @property
    def healthy(self) -> bool:
        return time.monotonic() < self._hung_at or len(self._hung) < MAX_HUNG_CALLS

    def holds(self, pending: PendingEvent) -> bool:
        with self._changed:
            return pending in self._bag

    def post(self, pending_events: Iterable[PendingEvent], now: float) -> None:
        with self._changed:
            for pending in pending_events:
                self._bag.add(pending, now)
            self._changed.notify_all()

    def release(self, now: float) -> None:
        """SB is in view: try what was held back."""
        with self._changed:
            if self._holding:
                self._holding = False
                self._bag.wake_postponed(now)
                self._changed.notify_all()

    def supervise(self, now: float) -> None:
        """Leave a hung call behind, and go on with a new thread."""
        with self._changed:
            if now < self._hung_at:
                return
            self._hung = [thread for thread in self._hung if thread.is_alive()]
            if len(self._hung) >= MAX_HUNG_CALLS:
                return
            self._hung.append(self._worker)
            why = f"no answer in notifier_timeout ({self._settings.notifier_timeout} s)"
            for letter, event in self._in_hand.items():
                self._fail(letter, Undelivered(event, why))
            self._hire()

    def ask_to_stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def join(self, deadline: float) -> None:
        if self._worker is not threading.current_thread():
            self._worker.join(max(deadline - time.monotonic(), 0))

    def _hire(self) -> None:
        self._hung_at = math.inf
        self._worker = threading.Thread(
            target=self._run, name=f"ovn-migration-{self._name}", daemon=True
        )
        self._worker.start()

    def _on_duty(self) -> bool:
        return self._worker is threading.current_thread() and not self._stopping

    def _run(self) -> None:
        while batch := self._take():
            self._deliver(batch)
        if self._worker is threading.current_thread():
            try:
                self._notifier.close()
            except Exception:
                LOG.exception("%s failed to close", self._name)

    def _take(self) -> list[Delivery]:
        with self._changed:
            while self._on_duty():
                now = time.monotonic()
                if batch := self._bag.due(now, self._notifier.batch_size):
                    return batch
                self._changed.wait(min(self._bag.next_due() - now, 60))
            return []

    def _deliver(self, batch: list[Delivery]) -> None:
        sending = self._still_true(batch)
        if not sending:
            return
        failed: Sequence[Undelivered]
        events = list(sending.values())
        try:
            failed = self._call(sending)
        except BatchRejectedError as error:
            if half := len(sending) // 2:
                self._deliver(list(sending)[:half])
                self._deliver(list(sending)[half:])
                return
            failed = [Undelivered(events[0], str(error), retry=False)]
        except DeliveryError as error:
            failed = [Undelivered(event, str(error)) for event in events]
        except BaseException as error:  # Even SystemExit must not end delivery.
            if not all(letter.reported for letter in sending):
                LOG.exception("%s raised", self._name)
            failed = [Undelivered(event, type(error).__name__) for event in events]
        self._settle(sending, {failure.event: failure for failure in failed})

    def _still_true(self, batch: list[Delivery]) -> dict[Delivery, MigrationEvent]:
        current = self._refresh()
        sending = {}
        with self._changed:
            for letter in batch if self._on_duty() else ():
                event = letter.pending.event
                if event is None:
                    self._bag.drop(letter)
                elif event.status and not current:
                    # It would act on a guest, and we cannot see the claim.
                    self._bag.postpone(letter, math.inf)
                    self._holding = True
                else:
                    sending[letter] = event
        return sending

    def _call(self, sending: dict[Delivery, MigrationEvent]) -> list[Undelivered]:
        with self._changed:
            self._in_hand = sending
            self._hung_at = time.monotonic() + self._settings.notifier_timeout
        try:
            failed = list(self._notifier.notify(list(sending.values())) or ())
        finally:
            with self._changed:
                if self._worker is threading.current_thread():
                    self._hung_at = math.inf
        if not all(isinstance(failure, Undelivered) for failure in failed):
            raise TypeError("notify() must return None or a list of Undelivered")
        return failed

    def _settle(
        self,
        sent: dict[Delivery, MigrationEvent],
        failed: dict[MigrationEvent, Undelivered],
    ) -> None:
        with self._changed:
            for letter, event in sent.items():
                if event in failed:
                    self._fail(letter, failed[event])
                else:
                    self._bag.delivered(letter)
                    seconds = time.monotonic() - letter.posted
                    self._reporter.steps(
                        [Step(*letter.key, "notified", seconds, self._name)]
                    )

    def _fail(self, letter: Delivery, failure: Undelivered) -> None:
        subject = f"{self._name} did not deliver for port {failure.event.port!r}"
        why = failure.reason
        final = not (failure.retry and self._bag.retry(letter, time.monotonic()))
        if final or not isinstance(failure, Deferred):
            self._reporter.delivery_failed(self._name, final)
        if not failure.retry:
            self._bag.drop(letter)
            LOG.error("%s, and a retry cannot help: %s", subject, why)
        elif final:
            LOG.error("%s within delivery_timeout, giving up: %s", subject, why)
        elif not letter.reported and not isinstance(failure, Deferred):
            letter.reported = True
            LOG.warning("%s, retrying: %s", subject, why)
