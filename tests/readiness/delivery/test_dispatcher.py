"""Delivery: retries, order, and notifiers that misbehave."""

import threading
import time

import pytest

from neutron_ovn_migration import (
    BatchRejectedError,
    DeliveryError,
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
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.service.supervisor import Supervisor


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
    def start(script, *events, refresh=lambda: True, delay=0, **settings):
        notifier, supervisor = Scripted(script), Supervisor()
        dispatcher = notifier.dispatcher = Dispatcher(
            Receiver(notifier, delay), Settings(**settings), refresh, Reporter()
        )

        def post(*more):
            dispatcher.post(more, time.monotonic())
            dispatcher.loop.wake()

        notifier.post, notifier.supervisor = post, supervisor
        post(*events)
        supervisor.start(dispatcher.loop)
        cleanup.callback(supervisor.stop)
        return notifier

    return start


def test_a_rejected_batch_loses_only_its_bad_event(deliver, caplog):
    def script(events):
        if any(event.port == "13" for event in events):
            raise BatchRejectedError("no")

    notifier = deliver(script, *(pending(str(n)) for n in range(40)))
    wait_until(lambda: len(notifier.taken) == 39)
    assert len(notifier.calls) <= 13
    wait_until(lambda: "port '13', and a retry cannot help" in caplog.text)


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
    notifier.post(pending("q"))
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
    notifier.post(pending("p"))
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
    notifier.dispatcher.release(time.monotonic())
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
        notifier.post(pending("q"))
        notifier.dispatcher.replace_if_hung(notifier.supervisor.logs)
        return not notifier.supervisor.healthy

    wait_until(gave_up)
    assert len(notifier.calls) == MAX_HUNG_CALLS + 1


@pytest.mark.parametrize("bad", [{"7"}, {"0", "19"}, set(map(str, range(0, 20, 2)))])
def test_events_that_fail_every_batch_cost_no_other(deliver, bad):
    def script(events):
        if bad & {event.port for event in events}:
            raise DeliveryError("500")

    notifier = deliver(script, *(pending(str(n)) for n in range(20)))
    wait_until(lambda: len(notifier.taken) == 20 - len(bad), timeout=40)
    notifier.post(pending("new"))
    wait_until(lambda: notifier.taken[-1].port == "new")
    assert [len(c) for c in notifier.calls if c[-1].port == "new"] == [1]


def test_a_receiver_that_is_down_is_spared_and_then_gets_whole_batches(deliver):
    up = threading.Event()

    def script(events):
        if not up.is_set():
            raise DeliveryError("503")

    began = time.monotonic()
    notifier = deliver(script, *(pending(str(n)) for n in range(1000)))
    wait_until(lambda: len(notifier.calls) > 25)
    refused = len(notifier.calls)
    assert refused <= 10 + 1 + (time.monotonic() - began) * 10
    up.set()
    wait_until(lambda: len(notifier.taken) == 1000)
    assert len(notifier.calls) - refused < 25


def test_a_long_queue_gives_up_on_time(deliver, caplog):
    def script(events):
        raise DeliveryError("503")

    notifier = deliver(
        script, *(pending(str(n)) for n in range(900)), delivery_timeout=1
    )
    wait_until(lambda: caplog.text.count("giving up") == 900)
    assert len(notifier.calls) < 100


def test_an_event_that_a_newer_one_overtakes_is_logged(deliver, caplog):
    def script(events):
        return [Undelivered(e, "not that") for e in events if e.outcome == "cancelled"]

    notifier = deliver(script, pending("p", Outcome.CANCELLED), pending("p"))
    wait_until(lambda: "port 'p' before a newer event" in caplog.text)
    assert [event.outcome for event in notifier.taken] == ["ready"]


def test_a_first_delay_comes_before_the_last_check(deliver):
    notifier = deliver(lambda events: None, event := pending("p"), delay=0.5)
    time.sleep(0.1)
    event.withdraw("rolled back")
    assert [e.outcome for e in wait_until(lambda: notifier.taken)] == ["cancelled"]


def test_new_events_that_get_through_do_not_keep_a_failing_batch_together(deliver):
    def script(events):
        if any(event.port == "7" for event in events):
            raise DeliveryError("500")

    notifier = deliver(script, *(pending(str(n)) for n in range(20)))

    def the_others_arrived():
        notifier.post(pending("new"))
        return sum(event.port != "new" for event in notifier.taken) == 19

    wait_until(the_others_arrived, timeout=30)


def test_a_later_event_does_not_overtake_one_that_is_held(deliver, monkeypatch):
    monkeypatch.setattr(Scripted, "batch_size", 1)
    current, events = threading.Event(), [pending("p"), pending("p", Outcome.TIMED_OUT)]
    notifier = deliver(lambda events: None, *events, refresh=current.is_set)
    time.sleep(0.3)
    current.set()
    notifier.dispatcher.release(time.monotonic())
    wait_until(lambda: len(notifier.taken) == 2, timeout=10)
    assert [event.outcome for event in notifier.taken] == ["ready", "timed_out"]
