"""The barrier's records: each attempt, and those that wait for one chassis."""

import enum
import math
from dataclasses import dataclass, field

from neutron_ovn_migration.ovn.reports import Report, short_name
from neutron_ovn_migration.ovn.state import Binding, Chassis
from neutron_ovn_migration.readiness.rule.acks import Acknowledgement
from neutron_ovn_migration.readiness.rule.pending import PendingEvent

#: Seconds for which an agent that owes a report may show no sign of life.
AGENT_PATIENCE = 5
#: Seconds that an agent needs to put its key into the row of a chassis that registers anew.
AGENT_SIGNS_WITHIN = 1


class State(enum.Enum):
    """Where an attempt stands. TRANSITIONS has the steps between these."""

    #: Its claim has just been seen to stand.
    NEW = enum.auto()
    #: For an acknowledgement above its baseline, or for another of the outcomes.
    WAITING = enum.auto()
    #: The destination has acknowledged. This lasts `peer_grace` at most.
    WAITING_FOR_PEERS = enum.auto()
    #: Its wait has had its one outcome.
    ANNOUNCED = enum.auto()
    #: Its claim no longer stands.
    ENDED = enum.auto()


#: The way back to WAITING is for an acknowledgement that can no longer be trusted:
#: after a reconnect, a fall of the counter, or a request that NB has and SB does not show.
TRANSITIONS = {
    State.NEW: {State.WAITING},
    State.WAITING: {State.WAITING_FOR_PEERS, State.ANNOUNCED},
    State.WAITING_FOR_PEERS: {State.WAITING, State.ANNOUNCED},
    State.ANNOUNCED: {State.WAITING, State.ENDED},
    State.ENDED: set(),
}


@dataclass(eq=False)
class Attempt:
    """One unbroken stretch in which a destination's claim of a port stands."""

    binding: Binding
    chassis: Chassis
    state: State = State.NEW
    started: float = 0.0
    deadline: float = 0.0
    #: Whether it has timed out, and waits on for a late acknowledgement.
    overdue: bool = False
    baseline: int = 0
    #: The generation that ended its wait for the destination, if one has.
    acknowledged: int | None = None
    #: What the reason says of the chassis agent's part in that.
    remark: str = ""
    #: Its outcome, while it is ANNOUNCED.
    pending: PendingEvent | None = None


@dataclass
class Destination:
    """The attempts that wait for one chassis. One ack frees a whole baseline."""

    chassis: Chassis
    #: When its agent last showed life, or began to owe a report.
    heard_at: float
    #: Its Chassis_Private.nb_cfg, and the generation in its agent's report.
    ack: Acknowledgement = field(default_factory=Acknowledgement)
    reported: Acknowledgement = field(default_factory=Acknowledgement)
    report: Report = field(default_factory=Report)
    # The inner dictionaries are sets that keep their order.
    by_baseline: dict[int, dict[Attempt, None]] = field(default_factory=dict)

    def see_report(self, report: Report, generation: int, now: float) -> None:
        if report != self.report:
            self.report = report
            self.heard_at = now
        self.reported.see(report.generation, generation)

    def is_silent(self, generation: int, now: float) -> bool:
        """Whether its agent, if it has one, must be taken for dead."""
        owes = self.reported.value != generation
        return owes and now >= self.heard_at + AGENT_PATIENCE

    def is_preparing(self, attempt: Attempt, now: float) -> bool:
        if now >= min(attempt.deadline, self.heard_at + AGENT_PATIENCE):
            return False
        return short_name(attempt.binding.row) in self.report.preparing

    def may_yet_show_an_agent(self, now: float) -> bool:
        has_row = self.ack.value is not None
        return now < self.heard_at + (AGENT_SIGNS_WITHIN if has_row else AGENT_PATIENCE)

    def lose_sight(self, now: float) -> None:
        self.ack.lose_sight()
        self.reported.lose_sight()
        self.report = Report()
        self.heard_at = now

    def add(self, attempt: Attempt, baseline: int) -> None:
        attempt.baseline = baseline
        self.by_baseline.setdefault(baseline, {})[attempt] = None

    def remove(self, attempt: Attempt) -> None:
        peers = self.by_baseline[attempt.baseline]
        del peers[attempt]
        if not peers:
            del self.by_baseline[attempt.baseline]

    def below(self, limit: float = math.inf) -> list[Attempt]:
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
