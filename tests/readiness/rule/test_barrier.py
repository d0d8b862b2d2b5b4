"""The barrier's rules, one at a time, on a clock of our own."""

import math

import pytest

from neutron_ovn_migration import Settings
from neutron_ovn_migration.ovn.state import Binding, Chassis, Observation, PeerStatus
from neutron_ovn_migration.readiness.rule.barrier import Barrier
from neutron_ovn_migration.readiness.rule.hints import Hints


class Driver:
    """A barrier whose destination "dst" and counter both start at 10."""

    def __init__(self, **settings):
        self.barrier = Barrier(Settings(peer_grace=0, **settings))
        self.now, self.generation, self.ack = 0.0, 10, 10
        self.bindings, self.announced = {}, []
        self.reconnect()

    def _seen(self, *bindings):
        return Observation(
            generation=self.generation, acks={"dst": self.ack}, bindings=bindings
        )

    def _decide(self):
        new = self.barrier.decide(self.now)
        self.announced += new
        return [(a.event.port, a.event.outcome.value) for a in new]

    def see(self, **changes):
        vars(self).update(changes)
        self.barrier.observe(self._seen(), self.now)
        return self._decide()

    def port(self, name="p", requested=True, claimed=True, **columns):
        self.bindings[name] = Binding(
            row=name,
            port=name,
            requested={"dst": Chassis("dst")} if requested else {},
            claimed=frozenset(["dst"] if claimed else []),
            **columns,
        )
        self.barrier.observe(self._seen(self.bindings[name]), self.now)
        return self._decide()

    def reconnect(self, undelivered=False):
        self.barrier.suspend()
        everything = self._seen(*self.bindings.values())
        self.barrier.resume(everything, lambda _: undelivered, self.now)
        return self._decide()

    def bump(self):
        return self.barrier.take_bump(self.now)

    def make_ready(self, **columns):
        self.port(**columns)
        self.see(generation=self.generation + 1)
        assert self.see(ack=self.generation) == [("p", "ready")]
        return self.announced[-1]


def test_one_watcher_and_one_bump_serve_all_ports_of_a_baseline():
    d = Driver()
    for name in "pqr":
        d.port(name)
    assert d.barrier.watches == {("dst", 11)}
    assert (d.bump(), d.bump()) == (10, None)
    d.see(generation=11)
    d.port("late")
    assert d.see(ack=11) == [("p", "ready"), ("q", "ready"), ("r", "ready")]
    assert d.barrier.watches == {("dst", 12)}


def test_no_bump_before_the_destinations_row_is_visible():
    d = Driver()
    d.see(ack=None)
    d.port()
    assert d.bump() is None
    d.see(ack=10)
    assert d.bump() == 10


def test_a_value_that_was_there_at_first_sight_proves_nothing():
    d = Driver()
    d.see(ack=None)
    d.port()
    assert d.see(generation=11, ack=11) == []
    d.see(now=1)
    assert d.bump() == 11
    assert d.see(generation=12, ack=12) == [("p", "ready")]


def test_a_late_report_from_before_a_restore_frees_nothing():
    d = Driver()
    d.see(ack=7)  # 8, 9 and 10 are still on their way.
    d.port()
    d.see(generation=8)
    d.see(generation=9)
    assert d.see(ack=9) == []
    assert d.see(generation=11, ack=11) == [("p", "ready")]


def test_nor_does_one_from_between_two_restores():
    d = Driver()
    d.see(generation=6)
    d.port()
    d.see(generation=5)
    d.see(generation=6)
    assert d.see(ack=6) == []
    assert d.see(generation=7, ack=7) == [("p", "ready")]


def test_the_interval_runs_from_a_generation_that_a_stranger_made():
    d = Driver(bump_interval=2)
    d.port()
    d.see(now=5, generation=11)
    d.port("q")
    assert d.bump() is None
    assert d.barrier.wake_at() == 7


def test_a_generation_that_no_wait_needed_delays_nothing():
    d = Driver(bump_interval=2)
    d.see(now=5, generation=11)
    d.port()
    assert d.bump() == 11


@pytest.mark.parametrize("interval", [0, 60])
def test_a_bump_is_repeated_twice_a_second_whatever_the_interval(interval):
    d = Driver(bump_interval=interval)
    d.port()
    assert d.bump() == 10
    assert d.barrier.wake_at() == 0.5


def test_an_idle_barrier_sleeps_and_holds_nothing():
    d = Driver()
    d.make_ready()
    d.port(requested=False, claimed=False)
    assert d.barrier.wake_at() == math.inf
    assert not any((d.barrier._attempts, d.barrier._destinations, d.barrier._waiting))


def test_a_pending_wait_keeps_its_deadline_across_a_reconnect():
    d = Driver()
    d.port()
    d.see(now=100)
    d.reconnect()
    assert d.see(now=119.9) == []
    assert d.see(now=120) == [("p", "timed_out")]


@pytest.mark.parametrize(
    ("activated", "undelivered", "waits_again"),
    [(False, False, True), (True, False, False), (True, True, True)],
)
def test_an_announced_claim_after_a_reconnect(activated, undelivered, waits_again):
    d = Driver()
    first = d.make_ready(activated=frozenset(["dst"] if activated else []))
    d.reconnect(undelivered)
    assert bool(d.barrier.watches) == waits_again
    assert (first.event is None) == waits_again


@pytest.mark.parametrize("on_timeout", ["fail", "release"])
def test_an_undelivered_timeout_cannot_hit_a_retry_hidden_by_a_reconnect(on_timeout):
    d = Driver(on_timeout=on_timeout)
    d.port()
    d.see(now=120)
    d.reconnect(undelivered=True)
    assert d.announced[0].event is None
    assert d.see(generation=11, ack=11) == [("p", "ready")]


def test_an_announcement_turns_into_a_cancellation_when_the_claim_goes():
    d = Driver()
    pending = d.make_ready()
    assert d.port(requested=False) == []
    assert (pending.event.outcome, pending.event.status) == (
        "cancelled",
        None,
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"requested": False}, "rolled back"),
        ({"claimed": False}, "withdrew its claim"),
        ({"requested": False, "requested_chassis": "dst"}, "finished"),
        ({"requested": False, "claimed": False}, "deleted"),
    ],
)
def test_a_cancellation_says_why(change, reason):
    d = Driver()
    d.port()
    assert d.port(**change) == [("p", "cancelled")]
    assert reason in d.announced[0].event.reason


def test_a_silent_destination_gets_a_newer_generation_now_and_then():
    d = Driver()
    d.port()
    assert d.bump() == 10
    d.see(generation=11)
    d.see(now=14)
    assert d.bump() is None
    d.see(now=15)
    assert d.bump() == 11
    assert d.see(generation=12, ack=11) == [("p", "ready")]


@pytest.mark.parametrize(("ours", "due"), [(True, 0.6), (False, 0.9)])
def test_the_interval_runs_from_nbs_answer_or_else_from_sbs_news(ours, due):
    d = Driver()
    d.port()
    if ours:
        d.barrier.bump_answered(d.bump(), True, 0.1)
    d.see(now=0.4, generation=11)
    d.port("q")
    assert d.barrier.wake_at() == pytest.approx(due)


def test_a_northd_that_sleeps_on_the_bump_gets_a_real_change_now_and_then():
    d = Driver()
    d.port()
    asked = []
    for now in (0, 14, 15, 16, 29, 30, 100):
        d.see(now=now)
        d.barrier.bump_answered(above := d.bump(), True, now)
        asked.append(above)
    assert asked == [10, 10, 11, 11, 11, 12, 13]
    assert d.see(generation=14, ack=14) == [("p", "ready")]


def test_queries_about_a_lagging_peer_back_off_until_another_port_joins():
    d = Driver()
    d.barrier = Barrier(Settings(peer_grace=60))
    d.reconnect()

    def pauses(port, count):
        d.port(port)
        d.see(generation=d.generation + 1)
        d.see(ack=d.generation)
        for _ in range(count):
            query = d.barrier.take_peer_query(d.now)
            near = dict.fromkeys(query.ports, frozenset(["slow"]))
            d.barrier.peers_answered(query, PeerStatus(query, {"slow": 0}, near), d.now)
            yield d.barrier.wake_at() - d.now
            d.see(now=d.barrier.wake_at())

    first = list(pauses("p", 10))
    assert (first[0], first[-1]) == pytest.approx((0.02, 0.25))
    assert list(pauses("q", 10)) == pytest.approx(first)


@pytest.mark.parametrize("undelivered", [True, False])
def test_behind_a_relay_only_a_generation_above_nbs_floor_counts(undelivered):
    d = Driver(bump_interval=0)

    def floors(**by_port):
        d.barrier.see_floors(by_port, lambda _: undelivered, d.now)
        return d.see()

    floors()
    d.port()
    assert d.see(generation=11, ack=11) == []
    assert floors(p=12) == []
    assert d.see(generation=12, ack=12) == []
    assert d.bump() == 12
    assert d.see(generation=13, ack=13) == [("p", "ready")]
    assert floors(p=13) == []  # NB has seen a rollback and a retry.
    assert (d.announced[0].event is None, d.barrier.waiting) == (
        undelivered,
        undelivered,
    )


def test_beside_neutron_a_repeat_bump_waits_for_agent_down_time():
    d = Driver()
    d.barrier = Barrier(Settings(peer_grace=0), repeat_after=75)
    d.reconnect()
    d.port()
    assert d.bump() == 10
    d.see(generation=11)
    assert d.barrier.wake_at() == 75


@pytest.mark.parametrize(
    ("acknowledged_at", "late"), [(130, True), (719, True), (800, False)]
)
def test_a_late_acknowledgement_is_passed_on_for_a_while(acknowledged_at, late):
    d = Driver()
    d.barrier = Barrier(Settings(peer_grace=0), late_for=600)
    d.reconnect()
    d.port()
    d.see(generation=11)
    for now in range(120, acknowledged_at, 10):
        d.see(now=now)
    d.see(now=acknowledged_at, ack=11)
    assert [(each.event.outcome, each.late) for each in d.announced] == [
        ("timed_out", False),
        *[("ready", True)] * late,
    ]
    assert d.barrier.wake_at() == math.inf


def test_a_wait_that_has_timed_out_is_not_cancelled_too():
    d = Driver()
    d.barrier = Barrier(Settings(peer_grace=0), late_for=600)
    d.reconnect()
    d.port()
    assert d.see(now=120) == [("p", "timed_out")]
    assert d.port(requested=False) == []


def test_a_retry_after_a_timeout_is_not_late():
    d = Driver()
    d.barrier = Barrier(Settings(peer_grace=0), late_for=600)
    d.reconnect()
    d.port()
    d.see(generation=11)
    assert d.see(now=120) == [("p", "timed_out")]
    d.barrier.see_renewed({"p": ["dst"]}, lambda _: False, d.now)
    assert d.see(ack=11) == [("p", "ready")]
    assert not d.announced[-1].late


def test_what_comes_of_a_claim_after_its_ports_timeout_is_late():
    d = Driver()
    d.barrier = Barrier(Settings(peer_grace=0), hints=Hints(timed_out={"p"}))
    d.reconnect()
    d.port()
    d.see(generation=11)
    d.see(ack=11)
    assert [(each.event.outcome, each.late) for each in d.announced] == [
        ("ready", True)
    ]
