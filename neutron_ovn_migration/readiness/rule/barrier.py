"""The readiness barrier: a state machine with no I/O and no clock.

ovn-controller claims a port before it has installed the port's flows, but it
copies a generation into Chassis_Private.nb_cfg only after the switch has every
flow that this generation implies. So an acknowledged generation that is newer
than the claim proves that the flows are in.

A claim *stands* while its chassis is in both `additional_chassis` and
`requested_additional_chassis`. Each unbroken stretch in which we see it stand
is one *attempt*. Its *baseline* is SB_Global.nb_cfg at the start: any greater
value was committed after the claim, whoever asked for it. Its wait ends with the
first of these that holds:

    cancelled    the claim no longer stands;
    unverified   no acknowledgement can come, or none is wanted;
    ready        baseline < acknowledgement <= SB_Global.nb_cfg, and its peers are
                 above the baseline too, or have had their time;
    timed_out    its deadline has passed.

Where the destination has a chassis agent, the acknowledgement is that agent's report,
which also survives a restart of the switch. If the agent falls silent, it is
Chassis_Private.nb_cfg again. A port that the agent is still preparing waits for that
too, but never times out for it.

It takes a new baseline when the counter falls, after a reconnect, and when SB
reaches a doubted acknowledgement. After a reconnect an announced attempt waits
again, unless the guest has arrived: a claim withdrawn and made again while we
were away looks unchanged. So it does when NB shows a retry that SB has hidden.
`attempts.py` has the states and their transitions.

The caller passes in what it saw, in order (`observe`), and once per batch calls
`decide`, installs `watches`, and only then makes the bump from `take_bump`. It
answers each `take_peer_query` through `peers_answered`.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping

from neutron_ovn_migration.core.outcomes import (
    NO_TAP,
    SILENT_AGENT,
    MigrationEvent,
    Outcome,
)
from neutron_ovn_migration.core.settings import STATUS_ON_TIMEOUT, Settings
from neutron_ovn_migration.ovn.state import (
    Binding,
    Observation,
    PeerQuery,
    PeerStatus,
)
from neutron_ovn_migration.readiness.rule.attempts import (
    TRANSITIONS,
    Attempt,
    Destination,
    State,
)
from neutron_ovn_migration.readiness.rule.hints import Hints
from neutron_ovn_migration.readiness.rule.pacing import RateLimiter
from neutron_ovn_migration.readiness.rule.peers import Peers
from neutron_ovn_migration.readiness.rule.pending import PendingEvent

_Undelivered = Callable[[PendingEvent], bool]
_NAMED = 10
_OUT_OF_REACH = "the Southbound database is out of reach"


class Barrier:
    """Decides when each claimed port may go.

    After a timeout that says nothing to the guest, it waits on for `late_for` seconds.
    """

    def __init__(
        self,
        settings: Settings,
        repeat_after: float | None = None,
        late_for: float = 0,
        hints: Hints | None = None,
    ) -> None:
        self._settings = settings
        self._late_for = late_for
        self._limiter = RateLimiter(settings.bump_interval, repeat_after)
        self._hints = hints or Hints()
        self._connected, self._why_suspended = False, _OUT_OF_REACH
        self._generation = 0
        self._acks_enabled = True
        self._attempts: dict[str, dict[str, Attempt]] = {}  # by row and chassis
        self._destinations: dict[str, Destination] = {}
        # All waits are equally long, so oldest first is also deadline order.
        self._waiting: OrderedDict[Attempt, None] = OrderedDict()
        #: Until when each attempt waits for its peers.
        self._waiting_for_peers: OrderedDict[Attempt, float] = OrderedDict()
        self._peers = Peers()
        self._query: PeerQuery | None = None
        self._peers_have_news = False
        self._floors: Mapping[str, int] | None = None
        self._outbox: list[PendingEvent] = []
        self._transitions: list[tuple[Attempt, State, State]] = []

    # What the caller saw.

    def observe(self, seen: Observation, now: float) -> None:
        self._see_generation(seen.generation, now)
        self._acks_enabled = seen.acks_enabled
        for binding in seen.bindings:
            self._see_binding(binding, now)
        for name, value in seen.acks.items():
            if not (destination := self._destinations.get(name)):
                continue
            if value is None and destination.ack.value is not None:
                destination.lose_sight(now)
            destination.ack.see(value, seen.generation)
            if report := seen.reports.get(name):
                destination.see_report(report, seen.generation, now)

    def suspend(self, why: str = _OUT_OF_REACH) -> None:
        """Free nothing until `resume`."""
        self._connected, self._why_suspended = False, why

    def resume(
        self, everything: Observation, undelivered: _Undelivered, now: float
    ) -> None:
        """Start again from a whole copy of SB, after start-up or a reconnect."""
        self._connected, self._why_suspended = True, _OUT_OF_REACH
        self._stop_waiting_for_peers(now)
        self._see_generation(everything.generation, now)
        for destination in self._destinations.values():
            destination.lose_sight(now)
            destination.rebase(everything.generation)
        present = {binding.row for binding in everything.bindings}
        for row in self._attempts.keys() - present:
            self._see_binding(Binding(row=row, port=""), now)
        for binding in everything.bindings:
            self._see_binding(binding, now)
            for attempt in self._attempts.get(binding.row, {}).values():
                self._reconsider(attempt, undelivered, now)
        self.observe(everything, now)

    def see_floors(
        self, floors: Mapping[str, int] | None, undelivered: _Undelivered, now: float
    ) -> None:
        """Take what each port's acknowledgement must exceed behind a relay; else None."""
        if floors == self._floors:
            return
        self._floors = floors
        for attempts in self._attempts.values():
            for attempt in attempts.values():
                value = attempt.acknowledged
                pending = attempt.pending
                outdated = value is not None and value <= self._floor(attempt)
                if outdated and (pending is None or undelivered(pending)):
                    self._set_state(attempt, State.WAITING, now)

    def see_renewed(
        self,
        destinations: Mapping[str, Collection[str]],
        undelivered: _Undelivered,
        now: float,
    ) -> None:
        """Take the requests that NB has had anew, by port. SB may never show them."""
        if not destinations:
            return
        for attempts in self._attempts.values():
            for attempt in attempts.values():
                entries = destinations.get(attempt.binding.port, ())
                if any(map(attempt.chassis.is_named, entries)):
                    attempt.overdue = False
                    self._reconsider(attempt, undelivered, now)

    def bump_answered(self, baseline: int, committed: bool, now: float) -> None:
        self._limiter.answered(baseline, committed, now)

    def peers_answered(
        self, query: PeerQuery, status: PeerStatus | None, now: float
    ) -> None:
        """Take the answer to a peer query, which is None if SB could not be asked."""
        if query is self._query:
            self._peers.answered(status, now)
            self._peers_have_news = True

    # What the caller must do.

    def decide(self, now: float) -> list[PendingEvent]:
        """End every wait that can end, and return the new outcomes."""
        if self._connected:
            for destination in list(self._destinations.values()):
                self._judge(destination, now)
            self._judge_peers(now)
        return self.expire(now)

    def expire(self, now: float) -> list[PendingEvent]:
        """End overdue waits and return the new outcomes, for when SB cannot be read."""
        while now >= self.next_deadline():
            self._time_out(next(iter(self._waiting)), now)
        outcomes, self._outbox = self._outbox, []
        return outcomes

    def expire_all(self, now: float) -> None:
        """Bring every deadline forward to now."""
        if self._connected:
            for destination in list(self._destinations.values()):
                if destination.report.preparing:
                    self._judge(destination, now, patient=False)
        for attempt in list(self._waiting):
            if self._connected and attempt.state is State.WAITING_FOR_PEERS:
                self._let_go(attempt, self._lagging_peers(attempt), now)
            else:
                self._time_out(attempt, now)

    @property
    def watches(self) -> set[tuple[str, int]]:
        """Each chassis with the generation that some port needs it to reach."""
        return {
            (name, baseline + 1)
            for name, destination in self._destinations.items()
            for baseline in destination.by_baseline
        }

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def outcomes(self) -> dict[tuple[str, str], Outcome]:
        """The outcome of each claim that stands and has one, by port and chassis."""
        return {
            (attempt.binding.port, name): attempt.pending.event.outcome
            for attempts in self._attempts.values()
            for name, attempt in attempts.items()
            if self._connected and attempt.pending and attempt.pending.event
        }

    def take_bump(self, now: float) -> int | None:
        """If a bump is due, the baseline that NB must now rise above."""
        if now < self._next_bump():
            return None
        return self._limiter.ask(self._generation, now)

    def take_peer_query(self, now: float) -> PeerQuery | None:
        if now < self._next_query():
            return None
        self._peers.asked()
        self._query = PeerQuery(
            max(attempt.baseline for attempt in self._waiting_for_peers),
            self._generation,
            {a.binding.port: a.binding.row for a in self._waiting_for_peers},
        )
        return self._query

    def take_transitions(self) -> list[tuple[Attempt, State, State]]:
        """Return the changes of state since the last call, for the log."""
        transitions, self._transitions = self._transitions, []
        return transitions

    def wake_at(self) -> float:
        """When to call again if nothing happens. May be infinite."""
        graces = self._waiting_for_peers.values() if self._connected else ()
        return min(
            self.next_deadline(),
            self._next_bump(),
            self._next_query(),
            next(iter(graces), math.inf),
        )

    # Transitions.

    def _set_state(self, attempt: Attempt, state: State, now: float) -> None:
        """Change a state, and the indexes that follow from it. Nothing else does so."""
        before = attempt.state
        name = attempt.chassis.name
        assert state in TRANSITIONS[before], f"{before.name} to {state.name}"
        attempt.state = state
        self._transitions.append((attempt, before, state))
        if before is State.WAITING:
            self._destinations[name].remove(attempt)
            if not self._destinations[name].by_baseline:
                del self._destinations[name]
        elif before is State.WAITING_FOR_PEERS:
            del self._waiting_for_peers[attempt]
        elif state is State.WAITING:  # A new wait, with a deadline of its own.
            if attempt.pending:
                attempt.pending.supersede()
            attempt.started = now
            attempt.baseline = self._generation
            attempt.deadline = now + self._settings.ready_timeout
            self._waiting[attempt] = None

        if state is State.WAITING:
            attempt.acknowledged = attempt.pending = None
            if name not in self._destinations:
                self._destinations[name] = Destination(attempt.chassis, now)
            self._destinations[name].add(attempt, attempt.baseline)
        elif state is State.WAITING_FOR_PEERS:
            self._waiting_for_peers[attempt] = now + self._settings.peer_grace
            self._peers_have_news = True
            self._peers.port_joined(now)
        elif state is State.ANNOUNCED:
            del self._waiting[attempt]

    def _see_generation(self, generation: int, now: float) -> None:
        previous, self._generation = self._generation, generation
        if generation == previous:
            return
        needed = generation > previous and any(
            previous in destination.by_baseline
            for destination in self._destinations.values()
        )
        self._limiter.generation_changed(needed, now)
        for destination in self._destinations.values():
            if destination.reported.value == previous:
                destination.heard_at = now
        if generation < previous:
            self._stop_waiting_for_peers(now)
            for destination in self._destinations.values():
                for ack in (destination.ack, destination.reported):
                    ack.counter_fell(max(destination.by_baseline))
                destination.rebase(generation)

    def _see_binding(self, binding: Binding, now: float) -> None:
        before = self._attempts.pop(binding.row, {})
        for name in binding.standing:
            attempt = before.pop(name, None)
            if attempt is None:
                if binding.port in self._hints.ignored:
                    continue
                attempt = Attempt(binding, binding.requested[name])
                attempt.overdue = binding.port in self._hints.timed_out
                self._set_state(attempt, State.WAITING, now)
            attempt.binding = binding
            self._attempts.setdefault(binding.row, {})[name] = attempt
        for name, attempt in before.items():
            why = binding.why_not_standing(name)
            if attempt.pending:
                attempt.pending.withdraw(why)
            else:
                self._end_wait(attempt, Outcome.CANCELLED, why, now)
            self._set_state(attempt, State.ENDED, now)

    def _reconsider(
        self, attempt: Attempt, undelivered: _Undelivered, now: float
    ) -> None:
        pending = attempt.pending
        if not pending or not pending.event:
            return
        arrived = attempt.chassis.name in attempt.binding.activated
        if arrived and not (pending.event.status and undelivered(pending)):
            return
        self._set_state(attempt, State.WAITING, now)

    def _judge(
        self, destination: Destination, now: float, patient: bool = True
    ) -> None:
        if without_tap := self._hints.without_tap:
            for attempt in destination.below():
                if without_tap.get(attempt.binding.port) == attempt.chassis.hostname:
                    self._end_wait(attempt, Outcome.UNVERIFIED, NO_TAP, now)
            if not destination.by_baseline:
                return
        ack, remark = destination.ack, ""
        if self._goes_by_agent(destination, now):
            ack, remark = destination.reported, ", through its chassis agent"
        elif destination.report.promised:
            remark = f"; {SILENT_AGENT}"
        if why := self._why_unverifiable(destination, now):
            for attempt in destination.below():
                self._end_wait(attempt, Outcome.UNVERIFIED, why, now)
            return
        if ack is destination.ack and not self._acks_enabled:
            return
        value = ack.value
        if value is None or value > self._generation:
            return
        if not ack.trusted:
            destination.rebase(self._generation, below=value)
            return
        # With acknowledgements off, only a destination ever answers.
        waits_for_peers = self._settings.peer_grace and self._acks_enabled
        for attempt in destination.below(value):
            if value > (floor := self._floor(attempt)):
                if patient and destination.is_preparing(attempt, now):
                    continue
                attempt.acknowledged = value
                attempt.remark = remark
                if waits_for_peers:
                    self._set_state(attempt, State.WAITING_FOR_PEERS, now)
                else:
                    self._let_go(attempt, [], now)
            elif floor < math.inf:
                destination.remove(attempt)
                destination.add(attempt, value)

    def _goes_by_agent(self, destination: Destination, now: float) -> bool:
        silent = destination.is_silent(self._generation, now)
        return destination.report.promised and not silent

    def _floor(self, attempt: Attempt) -> float:
        if self._floors is None:
            return -math.inf
        return self._floors.get(attempt.binding.port, math.inf)

    def _judge_peers(self, now: float) -> None:
        news, self._peers_have_news = self._peers_have_news, False
        for attempt, until in list(self._waiting_for_peers.items()):
            overdue = now >= min(until, attempt.deadline)
            if not (news or overdue):
                continue
            lagging = self._lagging_peers(attempt)
            if overdue or (
                lagging is not None
                and all(self._peers.is_dead(n, now) for n in lagging)
            ):
                self._let_go(attempt, lagging, now)

    def _lagging_peers(self, attempt: Attempt) -> list[str] | None:
        binding = attempt.binding
        found = self._peers.lagging(binding.port, binding.chassis, attempt.baseline)
        return found and [name for name in found if name != attempt.chassis.name]

    def _let_go(self, attempt: Attempt, lagging: list[str] | None, now: float) -> None:
        why = (
            f"chassis {attempt.chassis} acknowledged generation "
            f"{attempt.acknowledged}, newer than its claim{attempt.remark}"
        )
        if lagging is None:
            why += "; SB did not say in time whether its peers have"
        elif lagging:
            more = f" and {len(lagging) - _NAMED} more" if lagging[_NAMED:] else ""
            names = ", ".join(map(self._peers.named, lagging[:_NAMED]))
            why += f"; these peers lag: {names}{more}"
        self._end_wait(attempt, Outcome.READY, why, now, peers=tuple(lagging or ()))

    def _stop_waiting_for_peers(self, now: float) -> None:
        """Send those attempts back to WAITING. The caller gives them new baselines."""
        self._peers.forget()
        self._query = None
        for attempt in list(self._waiting_for_peers):
            self._set_state(attempt, State.WAITING, now)

    def _why_unverifiable(self, destination: Destination, now: float) -> str | None:
        chassis = destination.chassis
        if not self._settings.ovs_create_tap:
            return NO_TAP
        if chassis.datapath_type in self._settings.skip_datapath_types:
            return f"datapath type {chassis.datapath_type!r} is in skip_datapath_types"
        if self._acks_enabled or self._goes_by_agent(destination, now):
            return None
        why = "enable_chassis_nb_cfg_update=false, so no chassis acknowledges"
        if destination.report.promised:
            return f"{why}, and {SILENT_AGENT}"
        return None if destination.may_yet_show_an_agent(now) else why

    def _time_out(self, attempt: Attempt, now: float) -> None:
        laggard, why = self._timeout_cause(attempt, now)
        why = f"not ready after {now - attempt.started:.1f} s: {why}"
        ready_timeout = self._settings.ready_timeout
        silent = self._settings.on_timeout == "log"
        if not (
            silent
            and self._late_for
            and now < attempt.started + ready_timeout + self._late_for
        ):
            self._end_wait(attempt, Outcome.TIMED_OUT, why, now, laggard)
            return
        if not attempt.overdue:
            event = self._event(attempt, Outcome.TIMED_OUT, why, now, laggard, ())
            self._outbox.append(PendingEvent(event))
        attempt.overdue = True
        attempt.deadline = now + ready_timeout
        self._waiting.move_to_end(attempt)

    def _timeout_cause(self, attempt: Attempt, now: float) -> tuple[str | None, str]:
        chassis = attempt.chassis
        if not self._connected or attempt.state is State.WAITING_FOR_PEERS:
            return "southbound", self._why_suspended
        destination = self._destinations[chassis.name]
        value = destination.ack.value
        if value is None:
            return "chassis", f"chassis {chassis} has no Chassis_Private row"
        if self._generation <= attempt.baseline:
            laggard, why = self._limiter.timeout_cause(attempt.baseline)
            if laggard == "northd" and self._floors is not None:
                why += "; or else SB's relay lags"
            return laggard, why
        if self._floor(attempt) > self._generation:
            return "southbound", "SB's relay shows a request that NB does not confirm"
        if self._goes_by_agent(destination, now):
            why = destination.report.waiting.partition(" ")[2] or "no reason yet"
            return "chassis", (
                f"chassis {chassis} lags: its chassis agent holds generation "
                f"{self._generation} back: {why}"
            )
        return "chassis", (
            f"chassis {chassis} lags: its ovn-controller reports generation {value}, "
            f"while SB is at {self._generation}"
        )

    def _end_wait(
        self,
        attempt: Attempt,
        outcome: Outcome,
        reason: str,
        now: float,
        laggard: str | None = None,
        peers: tuple[str, ...] = (),
    ) -> None:
        self._set_state(attempt, State.ANNOUNCED, now)
        event = self._event(attempt, outcome, reason, now, laggard, peers)
        attempt.pending = PendingEvent(event, late=attempt.overdue)
        if event.status or not attempt.overdue:
            self._outbox.append(attempt.pending)

    def _event(
        self,
        attempt: Attempt,
        outcome: Outcome,
        reason: str,
        now: float,
        laggard: str | None,
        peers: tuple[str, ...],
    ) -> MigrationEvent:
        return MigrationEvent(
            port=attempt.binding.port,
            chassis=attempt.chassis.name,
            outcome=outcome,
            reason=reason,
            status=self._status(outcome),
            laggard=laggard,
            lagging_peers=peers,
            hostname=attempt.chassis.hostname,
            source=attempt.binding.chassis,
            device_id=attempt.binding.device_id,
            device_owner=attempt.binding.device_owner,
            waited=round(now - attempt.started, 3),
        )

    def _status(self, outcome: Outcome) -> str | None:
        if outcome is Outcome.TIMED_OUT:
            return STATUS_ON_TIMEOUT[self._settings.on_timeout]
        return None if outcome is Outcome.CANCELLED else "completed"

    def next_deadline(self) -> float:
        oldest = next(iter(self._waiting), None)
        return oldest.deadline if oldest else math.inf

    def _next_query(self) -> float:
        return (
            self._peers.ask_at
            if self._connected and self._waiting_for_peers
            else math.inf
        )

    def _next_bump(self) -> float:
        # A bump before the destination's row is visible would be wasted: its
        # answer could be the first value that we see, which proves nothing.
        visible = [d for d in self._destinations.values() if d.ack.value is not None]
        visible = [d for d in visible if self._acks_enabled or d.report.promised]
        if not (self._connected and visible):
            return math.inf
        if any(self._generation in destination.by_baseline for destination in visible):
            return self._limiter.due(self._generation)
        return self._limiter.repeat_due(self._generation)
