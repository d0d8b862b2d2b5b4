"""The barrier against a model of OVN that knows when flows are really in."""

import copy
from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from neutron_ovn_migration import Outcome, Settings
from neutron_ovn_migration.ovn.state import Binding, Chassis, Observation, PeerStatus
from neutron_ovn_migration.readiness.rule.attempts import TRANSITIONS, State
from neutron_ovn_migration.readiness.rule.barrier import Barrier

PORTS = {"p": "a", "q": "a", "r": "b"}
CHASSIS = ("a", "b")
TIMEOUT = 50
#: The transitions that the runs have made.
TAKEN = set()
ports, chassis = st.sampled_from(sorted(PORTS)), st.sampled_from(CHASSIS)


@dataclass
class Southbound:
    generation: int = 3
    acks: dict = field(default_factory=lambda: dict.fromkeys(CHASSIS, 3))
    requested: set = field(default_factory=set)
    claimed: set = field(default_factory=set)
    # The truth, which the barrier never sees: commit numbers.
    claimed_at: dict = field(default_factory=dict)
    installed_up_to: dict = field(default_factory=lambda: dict.fromkeys(CHASSIS, 0))

    def stands(self, port):
        return port in self.requested and port in self.claimed

    def binding(self, port):
        name = PORTS[port]
        return Binding(
            row=port,
            port=port,
            requested={name: Chassis(name)} if port in self.requested else {},
            claimed=frozenset([name] if port in self.claimed else []),
        )

    def seen(self, chassis=(), ports=()):
        return Observation(
            generation=self.generation,
            acks={name: self.acks[name] for name in chassis},
            bindings=tuple(map(self.binding, ports)),
        )


class Migrations(RuleBasedStateMachine):
    grace = 0

    def __init__(self):
        super().__init__()
        self.barrier = Barrier(Settings(ready_timeout=TIMEOUT, peer_grace=self.grace))
        self.query = None
        self.now, self.commits, self.nb = 0.0, 0, 3
        self.sb, self.replica = Southbound(), Southbound()
        self.backlog = {name: [] for name in CHASSIS}  # (generation, commit, count)
        self.count = 0  # Rises when the counter is restored.
        self.reported_count = dict.fromkeys(CHASSIS, 0)
        self.in_flight, self.bumps = [], []
        self.connected = False
        self.waits = {}  # Each port's open wait, by its deadline.
        self.owed_cancellations = []
        self.announced, self.states = [], {}
        self.reconnect()

    def commit(self, port=None, chassis=None):
        self.commits += 1
        if self.connected:
            self.in_flight.append((copy.deepcopy(self.sb), port, chassis))

    def drop_old_count(self):
        # The one case that no rule can decide: a report from before a restore
        # that reaches a wait which did not witness the restore.
        for name, backlog in self.backlog.items():
            self.backlog[name] = [entry for entry in backlog if entry[2] == self.count]

    # OVN and its other clients.

    @rule(port=ports, request=st.booleans(), claim=st.booleans())
    def change_port(self, port, request, claim):
        stood = self.sb.stands(port)
        (self.sb.requested.add if request else self.sb.requested.discard)(port)
        (self.sb.claimed.add if claim else self.sb.claimed.discard)(port)
        if self.sb.stands(port) and not stood:
            self.sb.claimed_at[port] = self.commits + 1
            self.drop_old_count()
        self.commit(port=port)

    @rule(port=ports)
    def start_migration(self, port):
        self.change_port(port, False, False)
        self.change_port(port, True, True)

    @rule()
    def stranger_bumps(self):
        self.nb += 1
        self.northd_runs()

    @rule(lost=st.booleans())
    def bump_arrives(self, lost):
        for baseline in self.bumps:
            self.nb += not lost and self.nb <= baseline
        self.bumps = []

    @rule()
    def northd_runs(self):
        if self.nb == self.sb.generation:
            return
        if self.nb < self.sb.generation:
            for name in CHASSIS:
                # Likewise for a chassis that has yet to pass an earlier restore.
                if self.reported_count[name] != self.count:
                    self.backlog[name] = []
            self.count += 1
            if not self.connected:
                self.drop_old_count()
        self.sb.generation = self.nb
        self.commit()
        for backlog in self.backlog.values():
            backlog.append((self.nb, self.commits, self.count))

    @rule(by=st.integers(1, 3))
    def restore(self, by):
        self.nb = max(self.sb.generation - by, 0)
        self.northd_runs()

    @rule(name=chassis, steps=st.integers(1, 3))
    def chassis_reports(self, name, steps):
        if done := self.backlog[name][:steps]:
            del self.backlog[name][:steps]
            self.sb.acks[name], self.sb.installed_up_to[name], count = done[-1]
            self.reported_count[name] = count
            self.commit(chassis=name)

    # The engine.

    @rule()
    def disconnect(self):
        self.connected, self.in_flight = False, []
        self.drop_old_count()
        self.barrier.suspend()

    @rule()
    def reconnect(self):
        if self.connected:
            return
        self.connected, self.replica = True, copy.deepcopy(self.sb)
        visible = [port for port in PORTS if self.sb.stands(port)]
        for port in PORTS:
            self.expect(port, starts=True)
        self.barrier.resume(self.sb.seen(CHASSIS, visible), lambda _: False, self.now)
        self.decide()

    @rule()
    def lose_the_connection_briefly(self):
        self.disconnect()
        self.reconnect()

    @rule(size=st.integers(1, 20), seconds=st.sampled_from([0, 0.6, 0.6, 0.6, 20]))
    def batch(self, size, seconds):
        self.now += seconds
        watchers = self.barrier.watches
        for state, port, name in self.in_flight[:size]:
            stood = port and self.replica.stands(port)
            self.replica = state
            if port:
                self.expect(port, starts=not stood)
                self.barrier.observe(state.seen([PORTS[port]], [port]), self.now)
            elif name:
                fired = {
                    w for w in watchers if w[0] == name and state.acks[name] >= w[1]
                }
                watchers -= fired
                self.barrier.observe(state.seen([name] if fired else []), self.now)
            else:
                self.barrier.observe(state.seen(), self.now)
        del self.in_flight[:size]
        if self.connected:
            self.barrier.observe(self.replica.seen(CHASSIS), self.now)
        self.decide()

    @rule(name=chassis)
    def round_trip(self, name):
        """Several steps at once, so that short runs reach `ready` often."""
        self.batch(100, 0.6)
        self.bump_arrives(lost=False)
        self.northd_runs()
        self.chassis_reports(name, 1)
        self.batch(100, 0)

    def expect(self, port, starts):
        if not self.replica.stands(port):
            if self.waits.pop(port, None) is not None:
                self.owed_cancellations.append(port)
        elif starts:
            self.waits.setdefault(port, self.now + TIMEOUT)

    def decide(self):
        for pending in self.barrier.decide(self.now):
            event, truth = pending.event, self.replica
            if event.outcome is Outcome.CANCELLED:
                self.owed_cancellations.remove(event.port)
                continue
            deadline = self.waits.pop(event.port)  # A second outcome fails here.
            if event.outcome is Outcome.TIMED_OUT:
                assert self.now >= deadline
                continue
            assert event.outcome is Outcome.READY
            assert self.connected
            assert truth.stands(event.port)
            assert truth.installed_up_to[event.chassis] > truth.claimed_at[event.port]
            self.announced.append((pending, truth.claimed_at[event.port]))
        assert not self.owed_cancellations
        assert all(self.now < deadline for deadline in self.waits.values())
        if (baseline := self.barrier.take_bump(self.now)) is not None:
            self.bumps.append(baseline)
        self.query = self.barrier.take_peer_query(self.now) or self.query

    @invariant()
    def each_attempt_takes_legal_steps_and_is_indexed_by_its_state(self):
        barrier = self.barrier
        for attempt, before, after in barrier.take_transitions():
            assert self.states.get(attempt, State.NEW) is before
            assert after in TRANSITIONS[before]
            self.states[attempt] = after
            TAKEN.add((before, after))

        def those(*states):
            return {each for each in self.states if each.state in states}

        assert all(each.state is state for each, state in self.states.items())
        waiting = {a for d in barrier._destinations.values() for a in d.below()}
        assert waiting == those(State.WAITING)
        assert barrier._waiting_for_peers.keys() == those(State.WAITING_FOR_PEERS)
        assert barrier._waiting.keys() == those(State.WAITING, State.WAITING_FOR_PEERS)
        standing = {a for row in barrier._attempts.values() for a in row.values()}
        assert standing == self.states.keys() - those(State.ENDED)

    @invariant()
    def no_announcement_outlives_its_attempt(self):
        for pending, claimed_at in self.announced:
            if pending.event and pending.event.status:
                assert self.replica.stands(pending.event.port)
                assert self.replica.claimed_at[pending.event.port] == claimed_at

    def teardown(self):
        """Once all is well again, every wait ends without needing its deadline."""
        self.reconnect()
        started = self.now
        for _ in range(40):
            for name in CHASSIS:
                self.chassis_reports(name, 1000)
            self.round_trip("a")
            if not self.waits:
                break
        assert not self.waits
        assert self.now - started < TIMEOUT
        assert not self.barrier.watches


class WithPeers(Migrations):
    grace = 2

    @rule(port=ports)
    def reach_the_peers(self, port):
        """Several steps at once again."""
        self.start_migration(port)
        for _ in range(2):
            self.round_trip(PORTS[port])

    @rule(fails=st.booleans())
    def sb_answers(self, fails):
        if query := self.query:
            behind = {c: n for c, n in self.sb.acks.items() if n <= query.baseline}
            status = PeerStatus(query, behind, dict.fromkeys(PORTS, frozenset(CHASSIS)))
            self.query = None
            self.barrier.peers_answered(query, None if fails else status, self.now)
            self.decide()


SETTINGS = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    stateful_step_count=40,
    suppress_health_check=list(HealthCheck),
)


def test_without_peers():
    run_state_machine_as_test(Migrations, settings=SETTINGS)


def test_with_peers_every_legal_transition_is_taken():
    TAKEN.clear()
    run_state_machine_as_test(WithPeers, settings=SETTINGS)
    assert {(a, b) for a, legal in TRANSITIONS.items() for b in legal} == TAKEN
