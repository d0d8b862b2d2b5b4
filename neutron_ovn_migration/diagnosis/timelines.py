"""Rebuild migrations from the `timeline` lines of any number of logs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from neutron_ovn_migration.diagnosis import logfiles
from neutron_ovn_migration.ovn.reports import Arrival, Count, Seconds
from neutron_ovn_migration.readiness.rule.timeline import EVACUATION, MEASURED

MARKER = "timeline {"
_OUTCOMES = ("acknowledged", "unverified", "cancelled", "timed_out")
#: The driver's and the engine service's names for Nova's notifier.
_NOVA = ("TellNova", "NovaNotifier")
#: Seconds by which northd may follow the driver's word that a request is an evacuation.
_REQUEST_WITHIN = 60
#: Seconds by which an agent's time may differ from the engine's.
_CLOCKS_DIFFER = 20


@dataclass(frozen=True, slots=True)
class Line:
    """One `timeline` line of a log."""

    port: str
    chassis: str
    stage: str
    at: Seconds
    detail: str = ""
    host: str = ""
    server: str = ""
    source: str = ""
    source_host: str = ""
    agent: str = ""
    gap: Seconds | None = None
    carried: Count | None = None
    lost: Count | None = None
    problem: str = ""
    mended: bool = False


@dataclass
class Migration:
    """One port's attempt to move. `stages` has the first time that it reached each."""

    port: str
    chassis: str
    stages: dict[str, float] = field(default_factory=dict)
    #: How the wait ended, or None if it has not.
    outcome: str | None = None
    reason: str = ""
    ending: str = ""
    #: The destination's host name. Older logs have none.
    host: str = ""
    server: str = ""
    source: str = ""
    source_host: str = ""
    #: The last report of the destination's agent before the ending.
    agent: str = ""
    #: What the agents have measured.
    arrival: Arrival | None = None

    @property
    def began(self) -> float:
        return min(self.stages.values())

    @property
    def was_withdrawn(self) -> bool:
        """Whether its claim went, and its request stayed."""
        return self.outcome == "cancelled" and "ended" not in self.stages


def read_log(path: str) -> Iterator[Line]:
    return read_lines(logfiles.lines(path))


def read_lines(text: Iterable[str]) -> Iterator[Line]:
    for line in text:
        if MARKER not in line:
            continue
        try:
            line = line[: line.rindex("}") + 1]  # An older oslo.log adds a colour code.
            if (record := line.lstrip("\ufeff \t")).startswith("{"):  # oslo.log's JSON.
                line = msgspec.json.decode(record, type=_JsonRecord).message
            body = line[line.index(MARKER) + len(MARKER) - 1 : line.rindex("}") + 1]
            yield msgspec.json.decode(body, type=Line)
        except (ValueError, RecursionError, msgspec.DecodeError):
            continue  # A line cut off by a crash, or somebody else's.


@dataclass
class _JsonRecord:
    message: str


def migrations(lines: Iterable[Line]) -> list[Migration]:
    found: list[Migration] = []
    current: dict[tuple[str, str], Migration] = {}
    # For each current migration, when each notifier first took its event.
    notified: dict[tuple[str, str], dict[str, float]] = {}
    evacuations = []
    for line in sorted(lines, key=lambda line: line.at):
        if line.stage == EVACUATION:
            evacuations.append(line)
            continue
        migration = current.get(key := (line.port, line.chassis))
        if migration is None or _starts_another(migration, line):
            migration = current[key] = _after(migration, line)
            notified[key] = {}
            found.append(migration)
        migration.host = migration.host or line.host
        migration.server = migration.server or line.server
        migration.source = migration.source or line.source
        migration.source_host = migration.source_host or line.source_host
        if line.stage == MEASURED:
            migration.stages.setdefault(MEASURED, line.at)
            migration.arrival = Arrival(
                at=line.at,
                gap=line.gap,
                carried=line.carried,
                lost=line.lost,
                problem=line.problem,
                mended=line.mended,
            )
        elif line.stage == "notified":
            # When Nova first had it, or else when the last notifier did.
            times = notified[key]
            times.setdefault(line.detail, line.at)
            by_nova = (times[name] for name in _NOVA if name in times)
            migration.stages["notified"] = min(by_nova, default=max(times.values()))
        elif line.stage not in migration.stages:
            migration.stages[line.stage] = line.at
            if line.stage in _OUTCOMES:
                ready = line.stage == "acknowledged"
                migration.outcome = "ready" if ready else line.stage
                migration.reason = line.detail
            elif line.stage == "ended":
                migration.ending = line.detail
                migration.agent = line.agent
    return _without(evacuations, found)


def _after(before: Migration | None, line: Line) -> Migration:
    """Begin a new attempt. After a withdrawn claim, it keeps the request's route."""
    migration = Migration(line.port, line.chassis)
    if before and before.was_withdrawn and line.stage == "claimed":
        migration.server = before.server
        migration.source = before.source
        migration.source_host = before.source_host
    return migration


def _without(evacuations: list[Line], found: list[Migration]) -> list[Migration]:
    """Leave out the migration that is nearest to each evacuation."""
    by_port: dict[str, list[tuple[int, Migration]]] = {}
    for index, migration in enumerate(found):
        by_port.setdefault(migration.port, []).append((index, migration))
    dropped = set()
    for line in evacuations:
        near = [
            (abs(migration.began - line.at), index)
            for index, migration in by_port.get(line.port, ())
            if line.host in (migration.host, migration.chassis)
        ]
        if near and min(near)[0] < _REQUEST_WITHIN:
            dropped.add(min(near)[1])
    return [migration for index, migration in enumerate(found) if index not in dropped]


def _starts_another(migration: Migration, line: Line) -> bool:
    if line.stage == "held":  # A chassis agent's log has no end of a migration.
        return bool(migration.stages.keys() & {"held", "ended", MEASURED})
    if line.stage == MEASURED:  # The engine's line and the agent's have the same time.
        is_late = line.at > migration.stages.get("ended", math.inf) + _CLOCKS_DIFFER
        return is_late or migration.stages.get(MEASURED, line.at) != line.at
    if line.stage not in ("requested", "claimed"):
        return False
    if line.at > migration.stages.get(MEASURED, math.inf) + _CLOCKS_DIFFER:
        return True  # The log with the first one's end is missing.
    over = min(migration.stages.get(s, math.inf) for s in ("ended", "cancelled"))
    return line.at >= over and ("ended" in migration.stages or line.stage == "claimed")
