"""Judges what Nova heard. It imports nothing of the product's.

Nova knows only the port and the time, so that is how an event is matched with an
attempt. Each attempt plugs a new interface, and a monitor on the destination's switch
sees that interface's flow arrive in table 0.
"""

import collections
import datetime
import math
import re
import time
from dataclasses import dataclass, field

from tests.faults.oracle import ON_THE_WIRE, SLACK

#: A destination had its flows in time if they came this long before the failure.
IN_TIME = 5
_SPELL = re.compile(
    r"^(\S+ \S+) (\d+) .* ovn-migration has (no working engine|a working engine again)",
    re.MULTILINE,
)


@dataclass
class Attempt:
    port: str
    destination: str
    #: When Nova began to listen.
    began: float
    #: When Neutron answered the call that ended it.
    ended: float = math.inf
    #: Whether Nova waited for it to the end of its patience.
    awaited: bool = False


@dataclass(frozen=True)
class Delivery:
    port: str
    status: str
    at: float
    accepted: bool
    from_the_driver: bool


@dataclass
class History:
    attempts: dict[int, Attempt] = field(default_factory=dict)
    #: When each chassis's switch first had each attempt's flow.
    flows: dict[tuple[str, int], float] = field(default_factory=dict)
    #: By port.
    deliveries: dict[str, list[Delivery]] = field(default_factory=dict)
    #: The spells in which a worker was frozen.
    frozen: list[tuple[float, float]] = field(default_factory=list)
    #: When each worker was killed or stopped, by PID.
    deaths: dict[int, float] = field(default_factory=dict)


def open_spells(history, log):
    """When any worker said that it had failed open."""
    offset, opened, spells = time.time() - time.monotonic(), {}, []
    for stamp, pid, state in _SPELL.findall(log):
        at = datetime.datetime.fromisoformat(stamp).timestamp() - offset
        if state.startswith("no"):
            opened.setdefault(int(pid), at)
        elif int(pid) in opened:
            spells.append((opened.pop(int(pid)), at))
    spells += [(at, history.deaths.get(pid, math.inf)) for pid, at in opened.items()]
    merged = []
    for start, stop in sorted(spells):
        if merged and start <= merged[-1][1]:
            start, before = merged.pop()
            stop = max(stop, before)
        merged.append((start, stop))
    return merged


def judge(history, log):
    """The attempts' numbers, by what went wrong."""
    spells, verdict = open_spells(history, log), collections.defaultdict(list)
    following = {}
    for number, attempt in sorted(history.attempts.copy().items(), reverse=True):
        until = following.get(attempt.port, math.inf)
        following[attempt.port] = attempt.began
        deliveries = history.deliveries[attempt.port]
        own = [each for each in deliveries if attempt.began <= each.at < until]
        flow = history.flows.get((attempt.destination, number), math.inf)
        for kind in set(_faults(history, spells, attempt, flow, own)):
            verdict[kind].append(number)
    return dict(verdict)


def _faults(history, spells, attempt, flow, deliveries):
    if attempt.awaited and not any(d.accepted for d in deliveries):
        yield "lost"
    for each in deliveries:
        if each.at > attempt.ended:
            asleep = sum(
                max(min(stop, each.at) - max(start, attempt.ended), 0)
                for start, stop in history.frozen
            )
            if each.from_the_driver and each.at - asleep > attempt.ended + ON_THE_WIRE:
                yield "stale"
        elif each.status == "failed":
            yield (
                "failed in vain" if flow + IN_TIME < each.at else "failed with no flows"
            )
        elif flow > each.at + SLACK:
            is_open = any(a <= each.at <= b + ON_THE_WIRE for a, b in spells)
            yield (
                "early while open" if is_open and not each.from_the_driver else "early"
            )
