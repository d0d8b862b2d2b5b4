"""Many workers, one delivery, on a real NB."""

import time

import pytest

from neutron_ovn_migration import DeliveryError, MigrationEvent, Outcome
from neutron_ovn_migration.notifiers.base import CallableNotifier, Deferred
from neutron_ovn_migration.ovn.leases import swap_leases
from neutron_ovn_migration.readiness.delivery import lease
from tests.support.inbox import Inbox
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
def inbox():
    return Inbox()


@pytest.fixture
def worker(sim, inbox):
    return lambda: lease.DeliveryLease("x", CallableNotifier(inbox), sim.databases)


def test_of_five_engines_one_delivers_each_attempt(sim, watch, worker, inbox):
    own_views = [watch(sim, worker(), bump_interval=0) for _ in range(5)]
    with sim.simulated.acknowledging():
        for attempt in (1, 2):
            claim(sim, "p")
            for view in own_views:
                view.wait(attempt)
            assert inbox.holds_only(*[("p", "ready")] * attempt)
            sim.simulated.withdraw("p")


def test_the_others_stand_by_and_then_take_over(worker, inbox, monkeypatch):
    first, second, now = worker(), worker(), event()

    def dies(events):
        raise DeliveryError

    monkeypatch.setattr(first._notifier, "notify", dies)
    with pytest.raises(DeliveryError):
        first.notify([now])
    assert [type(failure) for failure in second.notify([now])] == [Deferred]
    monkeypatch.setattr(lease, "TURN", 0)
    assert not second.notify([now])
    assert not first.notify([now])
    assert inbox.events == [now]


@pytest.mark.parametrize(
    "mark",
    ["sent {past} w", "sent {future} w", "sending {future} w", "sent nan w", "?", ""],
)
def test_an_old_or_odd_mark_loses_nothing(sim, worker, inbox, mark):
    text = mark.format(past=time.time() - 10, future=time.time() + 10)
    swap_leases(sim.databases, {}, {KEY: text})
    assert not worker().notify([event()])
    assert len(inbox.events) == 1


def test_without_nb_it_delivers(sim, worker, inbox):
    sim.nb.leader().kill()
    assert not worker().notify([event()])
    assert len(inbox.events) == 1


def test_tidying_takes_only_our_own_old_marks(sim, worker):
    sim.nbctl("set", "NB_Global", ".", "external_ids:theirs=1")
    swap_leases(sim.databases, {}, {"old": "sent 1 w"})
    worker().notify([event()])
    lease.expire_leases(sim.databases)
    (row,) = sim.nb.rows("NB_Global", ["external_ids"])
    assert set(dict(row["external_ids"][1])) == {"theirs", f"ovn-migration:{KEY}"}
