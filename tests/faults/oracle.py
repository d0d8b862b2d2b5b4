"""Judges a campaign's history. It imports nothing of the product's.

Each attempt has a server ID of its own, which Nova's event carries, and an ACL of
its own, whose flow a monitor on the destination's switch sees arrive.
"""

import math
from dataclasses import dataclass, field

#: Seconds by which one of the harness's threads may note a thing later than another.
SLACK = 0.3
#: Seconds for an event that was already on its way.
ON_THE_WIRE = 1
#: Seconds for which a replica may trust a server that has fallen silent.
UNAWARE = 4


@dataclass
class Attempt:
    server: str
    destination: str
    #: Whether the manager waited for it to the end of its patience.
    awaited: bool = False
    #: When the manager saw that SB no longer had it.
    over: float = math.inf


@dataclass(frozen=True)
class Delivery:
    server: str
    replica: int
    at: float
    accepted: bool


@dataclass
class History:
    #: By the ACL's TCP port.
    attempts: dict[int, Attempt] = field(default_factory=dict)
    #: When each chassis's switch first had each attempt's flow.
    flows: dict[tuple[str, int], float] = field(default_factory=dict)
    deliveries: list[Delivery] = field(default_factory=list)
    #: When each replica was first sent the end of each server's migration.
    endings: dict[tuple[int, str], float] = field(default_factory=dict)
    #: Each replica's frozen spells.
    frozen: list[tuple[int, float, float]] = field(default_factory=list)
    #: Each replica's spells with its links to SB cut.
    cut_off: list[tuple[int, float, float]] = field(default_factory=list)


def _should_know(history, attempt, replica):
    """When a replica was sent an attempt's end, or knew that it might have missed it."""
    return min(
        history.endings.get((replica, attempt.server), math.inf),
        attempt.over + UNAWARE,
        *(
            max(start, attempt.over)
            for which, start, stop in history.cut_off
            if which == replica and stop > attempt.over
        ),
    )


def judge(history):
    """The numbers of the attempts that were early, lost, or told after their end."""
    numbers = {a.server[8:]: number for number, a in history.attempts.items()}
    early, stale, heard = set(), set(), set()
    for delivery in history.deliveries:
        if (number := numbers.get(delivery.server[8:])) is None:
            raise AssertionError(f"an event for a server of no attempt: {delivery}")
        attempt = history.attempts[number]
        if delivery.server != attempt.server:  # The ID that the port got at the end.
            stale.add(number)
            continue
        if delivery.accepted:
            heard.add(number)
        flow = history.flows.get((attempt.destination, number), math.inf)
        if flow > delivery.at + SLACK:
            early.add(number)
        ended = _should_know(history, attempt, delivery.replica)
        asleep = sum(
            max(min(stop, delivery.at) - max(start, ended), 0)
            for replica, start, stop in history.frozen
            if replica == delivery.replica
        )
        if delivery.at - asleep > ended + ON_THE_WIRE:
            stale.add(number)
    lost = {n for n, attempt in history.attempts.items() if attempt.awaited} - heard
    return {"early": sorted(early), "lost": sorted(lost), "stale": sorted(stale)}
