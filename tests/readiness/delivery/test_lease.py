"""Many workers, one delivery, on a real NB."""

import time

import pytest

from neutron_ovn_migration import (
    MigrationEvent,
    Outcome,
    Settings,
    UnreachableError,
)
from neutron_ovn_migration.notifiers.base import CallableNotifier
from neutron_ovn_migration.ovn.leases import swap_leases
from neutron_ovn_migration.readiness.delivery import lease
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.runner import EngineRunner
from tests.support.inbox import QUIET, Inbox
from tests.support.steps import claim

KEY = "x:p:dst:ready"


def event():
    return MigrationEvent(
        port="p",
        chassis="dst",
        outcome=Outcome.READY,
        reason="",
        _began=time.monotonic(),
    )


@pytest.fixture
def worker(sim):
    return lambda: lease.DeliveryLease("x", sim.databases)


@pytest.fixture
def engine(sim, cleanup):
    """One with a lease for `notifier`. Returns all that it announces."""

    def start(notifier, its_lease):
        own = Inbox()
        leased = Receiver(CallableNotifier(notifier), lease=its_lease)
        settings = Settings(bump_interval=0, peer_grace=0)
        runner = EngineRunner(sim.databases, [leased, Receiver.of(own)], settings)
        cleanup.callback(runner.stop)
        return own

    return start


def test_of_five_engines_one_delivers_each_attempt(sim, engine, worker):
    inbox = Inbox()
    own_views = [engine(inbox, worker()) for _ in range(5)]
    with sim.simulated.acknowledging():
        for attempt in (1, 2):
            claim(sim, "p")
            for view in own_views:
                view.wait(attempt)
            assert inbox.holds_only(*[("p", "ready")] * attempt)
            sim.simulated.withdraw("p")


@pytest.mark.parametrize("nb_answers", [True, False])
def test_a_rollback_while_the_lease_is_taken_is_not_overtaken(
    sim, engine, worker, monkeypatch, nb_answers
):
    inbox, slow = Inbox(), worker()
    swap = slow._swap

    def after_a_rollback(events):
        if events[0].outcome == "ready":
            sim.simulated.withdraw("p")
            time.sleep(QUIET)
        if not nb_answers:
            raise UnreachableError("no NB")
        return swap(events)

    monkeypatch.setattr(slow, "_swap", after_a_rollback)
    engine(inbox, slow)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.holds_only(("p", "cancelled"))


def test_the_others_stand_by_and_then_take_over(worker, monkeypatch):
    first, second, now = worker(), worker(), event()
    assert first.acquire([now]) == ([now], [])
    ours, (deferred,) = second.acquire([now])
    assert (ours, type(deferred)) == ([], lease.Deferred)
    monkeypatch.setattr(lease, "DURATION", 0)
    assert second.acquire([now]) == ([now], [])
    second.finish([now])
    assert first.acquire([now]) == ([], [])


@pytest.mark.parametrize(
    "value",
    ["sent {past} w", "sent {future} w", "sending {future} w", "sent nan w", "?", ""],
)
def test_an_old_or_odd_lease_loses_nothing(sim, worker, value):
    text = value.format(past=time.time() - 10, future=time.time() + 10)
    swap_leases(sim.databases, {}, {KEY: text})
    assert worker().acquire([now := event()]) == ([now], [])


def test_without_nb_it_delivers(sim, worker):
    sim.nb.leader().kill()
    assert worker().acquire([now := event()]) == ([now], [])


def test_only_our_own_old_leases_expire(sim, worker):
    sim.nbctl("set", "NB_Global", ".", "external_ids:theirs=1")
    swap_leases(sim.databases, {}, {"old": "sent 1 w"})
    worker().acquire([event()])
    lease.expire_leases(sim.databases)
    (row,) = sim.nb.rows("NB_Global", ["external_ids"])
    assert set(dict(row["external_ids"][1])) == {"theirs", f"ovn-migration:{KEY}"}
