"""Delivery: retries, order, and notifiers that misbehave."""

import threading
import time

import pytest

from neutron_ovn_migration import (
    BatchRejectedError,
    MigrationEvent,
    Notifier,
    Outcome,
    Settings,
    Undelivered,
)
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.readiness.delivery.dispatcher import (
    MAX_HUNG_CALLS,
    Dispatcher,
)
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.pending import PendingEvent


class Scripted(Notifier):
    def __init__(self, script):
        self.script, self.calls, self.taken = script, [], []

    def notify(self, events):
        self.calls.append(events)
        failed = self.script(events) or []
        self.taken += [e for e in events if e not in [f.event for f in failed]]
        return failed


def pending(port, outcome=Outcome.READY):
    status = "completed" if outcome is Outcome.READY else None
    return PendingEvent(
        MigrationEvent(
            port=port, chassis="c", outcome=outcome, reason="", status=status
        )
    )


@pytest.fixture
def deliver(cleanup):
    def start(script, *pending_events, refresh=lambda: True, **settings):
        notifier = Scripted(script)
        notifier.courier = Dispatcher(
            notifier, Settings(**settings), refresh, Reporter()
        )
        cleanup.callback(notifier.courier.ask_to_stop)
        notifier.courier.post(pending_events, time.monotonic())
        return notifier

    return start


def test_a_rejected_batch_loses_only_its_bad_event(deliver, caplog):
    def script(events):
        if any(event.port == "13" for event in events):
            raise BatchRejectedError("no")

    notifier = deliver(script, *(pending(str(n)) for n in range(40)))
    wait_until(lambda: len(notifier.taken) == 39)
    assert len(notifier.calls) <= 13
    assert "port '13', and a retry cannot help" in caplog.text


def test_only_the_failed_event_is_repeated(deliver):
    def script(events):
        return [Undelivered(events[0], "later")] if len(events) == 2 else None

    notifier = deliver(script, pending("p"), pending("q"))
    wait_until(lambda: len(notifier.taken) == 2)
    assert [[e.port for e in call] for call in notifier.calls] == [["p", "q"], ["p"]]


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_giving_up_is_loud_and_delivery_goes_on(deliver, caplog, error):
    def script(events):
        if events[0].port == "p":
            raise error

    notifier = deliver(script, pending("p"), delivery_timeout=0.3)
    wait_until(lambda: "port 'p' within delivery_timeout, giving up" in caplog.text)
    assert len(notifier.calls) > 1
    notifier.courier.post([pending("q")], time.monotonic())
    assert wait_until(lambda: notifier.taken)[0].port == "q"


def test_one_ports_events_arrive_in_order(deliver):
    down = threading.Event()
    down.set()

    def script(events):
        if down.is_set():
            raise OSError

    notifier = deliver(script, pending("p", Outcome.CANCELLED))
    wait_until(lambda: len(notifier.calls) >= 3)
    down.clear()
    notifier.courier.post([pending("p")], time.monotonic())
    wait_until(lambda: len(notifier.taken) == 2)
    assert [event.outcome for event in notifier.taken] == ["cancelled", "ready"]


def test_without_a_view_of_sb_only_what_frees_no_guest_goes_out(deliver):
    current = threading.Event()
    notifier = deliver(
        lambda events: None,
        pending("p"),
        pending("q", Outcome.TIMED_OUT),
        refresh=current.is_set,
    )
    assert [event.port for event in wait_until(lambda: notifier.taken)] == ["q"]
    current.set()
    notifier.courier.release(time.monotonic())
    wait_until(lambda: len(notifier.taken) == 2)


def test_hung_calls_are_bounded_and_then_reported(deliver, cleanup):
    release = threading.Event()
    cleanup.callback(release.set)
    notifier = deliver(
        lambda events: release.wait(60) and None,
        pending("p"),
        notifier_timeout=0.01,
    )

    def gave_up():
        notifier.courier.post([pending("q")], time.monotonic())
        notifier.courier.supervise(time.monotonic())
        return not notifier.courier.healthy

    wait_until(gave_up)
    assert len(notifier.calls) == MAX_HUNG_CALLS + 1
