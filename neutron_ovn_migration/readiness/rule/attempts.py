"""The barrier's records: each attempt, and those that wait for one chassis."""

import math
from dataclasses import dataclass, field

from neutron_ovn_migration.ovn.state import Binding, Chassis
from neutron_ovn_migration.readiness.rule.acks import Acknowledgement
from neutron_ovn_migration.readiness.rule.pending import PendingEvent


@dataclass(eq=False)
class Attempt:
    binding: Binding
    chassis: Chassis
    started: float = 0.0
    baseline: int = 0
    #: The generation that let it start to linger.
    acknowledged: int = 0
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
