"""The readiness barrier: a state machine with no I/O and no clock.

ovn-controller claims a port before it has installed the port's flows, but it
copies a generation into Chassis_Private.nb_cfg only after the switch has every
flow that this generation implies. So an acknowledged generation that is newer
than the claim proves that the flows are in.

A claim *stands* while its chassis is in both `additional_chassis` and
`requested_additional_chassis`. Each unbroken stretch in which we see it stand
is one *attempt*. Its *baseline* is SB_Global.nb_cfg at the start: any greater
value was committed after the claim, whoever asked for it. An attempt is

    waiting     until one of these ends the wait, in this order:
                  cancelled    the claim no longer stands;
                  unverified   no acknowledgement can come, or none is wanted;
                  ready        baseline < acknowledgement <= SB_Global.nb_cfg;
                  timed_out    its deadline has passed.
                It takes a new baseline when the counter falls, after a
                reconnect, and when SB reaches a doubted acknowledgement.

    announced   until the claim goes. After a reconnect it waits again, unless
                the guest has arrived: a claim withdrawn and made again while
                we were away looks unchanged.

The caller passes in what it saw, in order (`observe`), and once per batch calls
`decide`, installs `watches`, and only then makes the bump from `take_bump`.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from neutron_ovn_migration.core.acks import Acknowledgement
from neutron_ovn_migration.core.outcomes import Announcement, MigrationEvent, Outcome
from neutron_ovn_migration.core.pacing import Pacer
from neutron_ovn_migration.core.settings import STATUS_ON_TIMEOUT, Settings
from neutron_ovn_migration.core.state import Binding, Chassis, Observation

_Undelivered = Callable[[Announcement], bool]


@dataclass(eq=False)
class _Attempt:
    binding: Binding
    chassis: Chassis
    started: float = 0.0
    baseline: int = 0
    announcement: Announcement | None = None


@dataclass
class _Destination:
    """The attempts that wait for one chassis. One ack frees a whole baseline."""

    chassis: Chassis
    ack: Acknowledgement = field(default_factory=Acknowledgement)
    # The inner dictionaries are sets that keep their order.
    by_baseline: dict[int, dict[_Attempt, None]] = field(default_factory=dict)

    def add(self, attempt: _Attempt, baseline: int) -> None:
        attempt.baseline = baseline
        self.by_baseline.setdefault(baseline, {})[attempt] = None

    def remove(self, attempt: _Attempt) -> None:
        peers = self.by_baseline[attempt.baseline]
        del peers[attempt]
        if not peers:
            del self.by_baseline[attempt.baseline]

    def below(self, limit: float = math.inf) -> list[_Attempt]:
        return [
            attempt
            for baseline, attempts in self.by_baseline.items()
            if baseline < limit
            for attempt in attempts
        ]

    def rebase(self, baseline: int, below: float = math.inf) -> None:
        for attempt in self.below(below):
            self.remove(attempt)
            self.add(attempt, baseline)


class Barrier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pacer = Pacer(settings.bump_interval)
        self._connected = False
        self._generation = 0
        self._acks_enabled = True
        self._attempts: dict[str, dict[str, _Attempt]] = {}  # by row and chassis
        self._destinations: dict[str, _Destination] = {}
        # All waits are equally long, so oldest first is also deadline order.
        self._waiting: OrderedDict[_Attempt, None] = OrderedDict()
        self._outbox: list[Announcement] = []

    # What the caller saw.

    def observe(self, seen: Observation, now: float) -> None:
        self._see_generation(seen.generation, now)
        self._acks_enabled = seen.acks_enabled
        for binding in seen.bindings:
            self._see_binding(binding, now)
        for name, value in seen.acks.items():
            if destination := self._destinations.get(name):
                destination.ack.see(value, seen.generation)

    def suspend(self) -> None:
        """SB is out of reach: free nothing until `resume`."""
        self._connected = False

    def resume(
        self, everything: Observation, undelivered: _Undelivered, now: float
    ) -> None:
        """Start again from a whole copy of SB, after start-up or a reconnect."""
        self._connected = True
        self._see_generation(everything.generation, now)
        for destination in self._destinations.values():
            destination.ack.lose_sight()
            destination.rebase(everything.generation)
        present = {binding.row for binding in everything.bindings}
        for row in self._attempts.keys() - present:
            self._see_binding(Binding(row=row, port=""), now)
        for binding in everything.bindings:
            self._see_binding(binding, now)
            for attempt in self._attempts.get(binding.row, {}).values():
                self._reconsider(attempt, undelivered, now)
        self.observe(everything, now)

    def bump_answered(self, baseline: int, committed: bool) -> None:
        self._pacer.answered(baseline, committed)

    # What the caller must do.

    def decide(self, now: float) -> list[Announcement]:
        """End every wait that can end, and return the new outcomes."""
        if self._connected:
            for destination in list(self._destinations.values()):
                self._judge(destination, now)
        return self.expire(now)

    def expire(self, now: float) -> list[Announcement]:
        """As `decide`, for when SB's latest news cannot be read: free nothing."""
        while now >= self._next_deadline():
            self._time_out(next(iter(self._waiting)), now)
        announcements, self._outbox = self._outbox, []
        return announcements

    def expire_all(self, now: float) -> None:
        """Time out every wait ahead of its deadline."""
        for attempt in list(self._waiting):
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

    def take_bump(self, now: float) -> int | None:
        """If a bump is due, the baseline that NB must now rise above."""
        if now < self._next_bump():
            return None
        self._pacer.asked(self._generation, now)
        return self._generation

    def wake_at(self) -> float:
        """When to call again if nothing happens. May be infinite."""
        return min(self._next_deadline(), self._next_bump())

    # Transitions.

    def _see_generation(self, generation: int, now: float) -> None:
        previous, self._generation = self._generation, generation
        if generation == previous:
            return
        needed = generation > previous and any(
            previous in destination.by_baseline
            for destination in self._destinations.values()
        )
        self._pacer.generation_changed(needed, now)
        if generation < previous:
            for destination in self._destinations.values():
                destination.ack.counter_fell(max(destination.by_baseline))
                destination.rebase(generation)

    def _see_binding(self, binding: Binding, now: float) -> None:
        before = self._attempts.pop(binding.row, {})
        for name in binding.standing:
            attempt = before.pop(name, None)
            if attempt is None:
                attempt = _Attempt(binding, binding.requested[name])
                self._begin_wait(attempt, now)
            attempt.binding = binding
            self._attempts.setdefault(binding.row, {})[name] = attempt
        for name, attempt in before.items():
            why = binding.why_not_standing(name)
            if attempt.announcement:
                attempt.announcement.withdraw(why)
            else:
                self._end_wait(attempt, Outcome.CANCELLED, why, now)

    def _reconsider(
        self, attempt: _Attempt, undelivered: _Undelivered, now: float
    ) -> None:
        announcement = attempt.announcement
        if not announcement or not announcement.event:
            return
        arrived = attempt.chassis.name in attempt.binding.activated
        if arrived and not (announcement.event.status and undelivered(announcement)):
            return
        announcement.supersede()
        self._begin_wait(attempt, now)

    def _judge(self, destination: _Destination, now: float) -> None:
        if why := self._why_unverifiable(destination.chassis):
            for attempt in destination.below():
                self._end_wait(attempt, Outcome.UNVERIFIED, why, now)
            return
        value = destination.ack.value
        if value is None or value > self._generation:
            return
        if not destination.ack.trusted:
            destination.rebase(self._generation, below=value)
            return
        name = destination.chassis.name
        why = f"chassis {name!r} acknowledged generation {value}, newer than its claim"
        for attempt in destination.below(value):
            self._end_wait(attempt, Outcome.READY, why, now)

    def _why_unverifiable(self, chassis: Chassis) -> str | None:
        if not self._settings.ovs_create_tap:
            return "ovs_create_tap is off, so the claim comes only with the guest"
        if chassis.datapath_type in self._settings.skip_datapath_types:
            return f"datapath type {chassis.datapath_type!r} is in skip_datapath_types"
        if not self._acks_enabled:
            return "enable_chassis_nb_cfg_update=false, so no chassis acknowledges"
        return None

    def _time_out(self, attempt: _Attempt, now: float) -> None:
        laggard, why = self._blame(attempt)
        why = f"not ready after {now - attempt.started:.1f} s: {why}"
        self._end_wait(attempt, Outcome.TIMED_OUT, why, now, laggard)

    def _blame(self, attempt: _Attempt) -> tuple[str | None, str]:
        name = attempt.chassis.name
        value = self._destinations[name].ack.value
        if not self._connected:
            return "southbound", "the Southbound database is out of reach"
        if value is None:
            return "chassis", f"chassis {name!r} has no Chassis_Private row"
        if self._generation <= attempt.baseline:
            return self._pacer.blame(attempt.baseline)
        return "chassis", (
            f"chassis {name!r} lags: its ovn-controller reports generation {value}, "
            f"while SB is at {self._generation}"
        )

    def _begin_wait(self, attempt: _Attempt, now: float) -> None:
        attempt.started, attempt.announcement = now, None
        name = attempt.chassis.name
        if name not in self._destinations:
            self._destinations[name] = _Destination(attempt.chassis)
        self._destinations[name].add(attempt, self._generation)
        self._waiting[attempt] = None

    def _end_wait(
        self,
        attempt: _Attempt,
        outcome: Outcome,
        reason: str,
        now: float,
        laggard: str | None = None,
    ) -> None:
        name = attempt.chassis.name
        del self._waiting[attempt]
        self._destinations[name].remove(attempt)
        if not self._destinations[name].by_baseline:
            del self._destinations[name]
        attempt.announcement = Announcement(
            MigrationEvent(
                port=attempt.binding.port,
                chassis=name,
                outcome=outcome,
                reason=reason,
                status=self._status(outcome),
                laggard=laggard,
                hostname=attempt.chassis.hostname,
                source=attempt.binding.chassis,
                device_id=attempt.binding.device_id,
                device_owner=attempt.binding.device_owner,
                waited=round(now - attempt.started, 3),
                _began=attempt.started,
            )
        )
        self._outbox.append(attempt.announcement)

    def _status(self, outcome: Outcome) -> str | None:
        if outcome is Outcome.TIMED_OUT:
            return STATUS_ON_TIMEOUT[self._settings.on_timeout]
        return None if outcome is Outcome.CANCELLED else "completed"

    def _next_deadline(self) -> float:
        oldest = next(iter(self._waiting), None)
        return oldest.started + self._settings.ready_timeout if oldest else math.inf

    def _next_bump(self) -> float:
        # A bump before the destination's row is visible would be wasted: its
        # answer could be the first value that we see, which proves nothing.
        needed = self._connected and any(
            destination.ack.value is not None
            and self._generation in destination.by_baseline
            for destination in self._destinations.values()
        )
        return self._pacer.due(self._generation) if needed else math.inf
