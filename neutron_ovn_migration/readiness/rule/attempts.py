"""The barrier's records: each attempt, and those that wait for one chassis."""

import enum
import math
from dataclasses import dataclass, field

from neutron_ovn_migration.ovn.state import Binding, Chassis
from neutron_ovn_migration.readiness.rule.acks import Acknowledgement
from neutron_ovn_migration.readiness.rule.pending import PendingEvent


class State(enum.Enum):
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
#: after a reconnect, a fall of the counter, or a request that a relay has yet to show.
TRANSITIONS = {
    State.NEW: {State.WAITING},
    State.WAITING: {State.WAITING_FOR_PEERS, State.ANNOUNCED},
    State.WAITING_FOR_PEERS: {State.WAITING, State.ANNOUNCED},
    State.ANNOUNCED: {State.WAITING, State.ENDED},
    State.ENDED: set(),
}


@dataclass(eq=False)
class Attempt:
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
    #: Its outcome, while it is ANNOUNCED.
    pending: PendingEvent | None = None


@dataclass
class Destination:
    """The attempts that wait for one chassis. One ack frees a whole baseline."""

    chassis: Chassis
    ack: Acknowledgement = field(default_factory=Acknowledgement)
    # The inner dictionaries are sets that keep their order.
    by_baseline: dict[int, dict[Attempt, None]] = field(default_factory=dict)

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
