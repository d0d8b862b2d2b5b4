"""Judges a campaign's history. It imports nothing of the product's.

Nova knows only an event's server, port and time, so those match it with an attempt. Each
attempt plugs a new interface, and a monitor on the destination's switch sees OVN's flow
for that interface arrive in table 0.
"""

import collections
import math
import time
from dataclasses import dataclass, field

#: Seconds by which one of the harness's threads may note a thing later than another.
SLACK = 0.3
#: Seconds for an event that was already on its way.
ON_THE_WIRE = 1
#: A destination had its flows in time if they came this long before a failure.
IN_TIME = 5
#: With no fault, an event comes within this long of the flow.
LATE = 15
#: The engine's default, before which it may fail no migration.
READY_TIMEOUT = 120
#: Seconds after the recovery from a fault by which the driver must hold events again.
CLOSES_WITHIN = 30
#: These faults touch no switch, no agent and no database's service.
HARMLESS_TO_TRAFFIC = frozenset({"fail_nova", "compact"})
#: Under these alone, the driver must not fail open.
MERELY_SLOW = frozenset({"busy_nb", "busy_sb"})
#: The sender of the events that are Neutron's own.
NEUTRON = "neutron"
#: A kind of connection that is silent until OVN has moved the floating IP.
IDLE = "floating IP, idle"
#: The kinds of connection that survive a migration on stock OVN.
KEPT_ON_STOCK = frozenset({"TCP in", "TCP out, guest first", IDLE})
#: These findings are no fault of ours.
HARMLESS = frozenset({"early while open", "failed with no flows"})


@dataclass
class Attempt:
    """One try at migrating one port. Its times are on the monotonic clock."""

    port: str
    server: str
    source: str
    destination: str
    #: When its guest began to open connections, and when it had tried them all again.
    opened: float
    closed: float = math.inf
    #: When Nova began to listen, and when the manager had taken the call that ended it.
    began: float = math.inf
    ended: float = math.inf
    #: When the destination's switch first had its flow.
    flow: float = math.inf
    #: By each sender of ours, when that one should have known of the end.
    known_to: dict[str, float] = field(default_factory=dict)
    #: Whether Nova waited in vain to the end of its patience, and whether the guest moved.
    given_up: bool = False
    moved: bool = False
    #: The kinds of connection that it had, and those of them that did not go on.
    connections: frozenset[str] = frozenset()
    lost: set[str] = field(default_factory=set)
    #: Whether its guest received a datagram that no rule allows.
    let_in: bool = False


@dataclass(frozen=True)
class Delivery:
    """A `network-vif-plugged` that reached Nova."""

    port: str
    server: str
    status: str
    sender: str
    at: float
    accepted: bool


@dataclass
class Strike:
    """Faults that struck together. It lasts until the cloud has had time to recover."""

    names: frozenset[str]
    start: float
    stop: float = math.inf


@dataclass
class History:
    """What a campaign has seen. A spell is a start and an end."""

    attempts: dict[int, Attempt] = field(default_factory=dict)
    deliveries: list[Delivery] = field(default_factory=list)
    strikes: list[Strike] = field(default_factory=list)
    #: By sender, the spells in which it was frozen.
    frozen: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    #: The spells in which the driver said that it had failed open.
    failed_open: list[tuple[float, float]] = field(default_factory=list)

    def faults_between(self, start, stop):
        during = (s.names for s in self.strikes if s.start < stop and start < s.stop)
        return frozenset().union(*during)

    def met_a_fault(self, attempt):
        return bool(self.faults_between(attempt.opened, attempt.closed))

    def met_a_network_fault(self, attempt):
        met = self.faults_between(attempt.opened, attempt.closed)
        return bool(met - HARMLESS_TO_TRAFFIC)


def judge(history):
    """The attempts' numbers, by what went wrong."""
    attempts, findings = history.attempts.copy(), collections.defaultdict(list)
    deliveries = _by_attempt(attempts, history.deliveries)
    for number, attempt in sorted(attempts.items()):
        kinds = {
            *_of_events(history, attempt, deliveries[number]),
            *_of_traffic(history, attempt),
        }
        for kind in kinds:
            findings[kind].append(number)
    for start, stop in history.failed_open:
        has_cause = (
            history.faults_between(start, start) - MERELY_SLOW - HARMLESS_TO_TRAFFIC
        )
        ended = min(stop, time.monotonic())
        if not (has_cause and history.faults_between(ended - CLOSES_WITHIN, ended)):
            findings["open in vain"] += [
                n
                for n, each in attempts.items()
                if each.opened < stop and start < each.closed
            ]
    return dict(findings)


def _by_attempt(attempts, deliveries):
    of_port, found = collections.defaultdict(list), collections.defaultdict(list)
    for number, attempt in sorted(attempts.items()):
        of_port[attempt.port].append(number)
    for each in deliveries:
        begun = [n for n in of_port[each.port] if attempts[n].began <= each.at]
        named = [n for n in begun if attempts[n].server == each.server]
        if begun:  # Else it is of the server's boot.
            found[(named or begun)[-1]].append(each)
    return found


def _of_events(history, attempt, deliveries):
    if attempt.given_up:
        yield "lost"
    heard = min((each.at for each in deliveries), default=-math.inf)
    is_late = attempt.flow + LATE < heard <= attempt.ended
    if is_late and not history.met_a_fault(attempt):
        yield "late"
    for each in deliveries:
        if each.server != attempt.server:
            yield "stale"
        elif each.at > attempt.ended:
            if each.sender != NEUTRON and _is_stale(history, attempt, each):
                yield "stale"
        elif each.status == "failed":
            is_due = each.at > attempt.began + READY_TIMEOUT
            in_vain = attempt.flow + IN_TIME < each.at or not is_due
            yield "failed in vain" if in_vain else "failed with no flows"
        elif attempt.flow > each.at + SLACK:
            spells = history.failed_open if each.sender == NEUTRON else ()
            is_open = any(a <= each.at <= b + ON_THE_WIRE for a, b in spells)
            yield "early while open" if is_open else "early"


def _is_stale(history, attempt, delivery):
    known = attempt.known_to.get(delivery.sender, math.inf)
    asleep = sum(
        max(min(stop, delivery.at) - max(start, known), 0)
        for start, stop in history.frozen.get(delivery.sender, ())
    )
    return delivery.at - asleep > known + ON_THE_WIRE


def _of_traffic(history, attempt):
    if attempt.let_in:
        yield "let in"
    if not history.met_a_network_fault(attempt):
        if attempt.lost:
            yield "connection lost"
    elif attempt.lost & KEPT_ON_STOCK:
        yield "worse than stock"
