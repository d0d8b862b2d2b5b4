"""What each server has suffered, from its ports' timelines, and a period's totals."""

import collections
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from neutron_ovn_migration.diagnosis.timelines import Migration
from neutron_ovn_migration.ovn.reports import Arrival, of_all_ports
from neutron_ovn_migration.readiness.rule.timeline import ending_of

#: From the worst to the best. A server has the worst of its ports'.
_ENDINGS = ("broken", "rolled back", "ended", "unfinished", "finished")
_OUTCOMES = ("timed_out", "cancelled", "unverified", None, "ready")


@dataclass(frozen=True, kw_only=True)
class ServerMigration:
    """One move of a server, over all of its ports."""

    #: Its ID; empty for a port that has no server, or in an older log.
    server: str
    ports: list[str]
    #: Seconds since the epoch.
    began: float
    source: str
    destination: str
    ending: str
    #: How the wait for the flows ended.
    outcome: str | None
    seconds: float | None
    #: As an Arrival has them.
    gap: float | None
    carried: int | None
    lost: int | None
    why: str

    @property
    def label(self) -> str:
        return self.server or self.ports[0]


@dataclass(frozen=True)
class Spread:
    """The median and the worst of one figure over a period."""

    count: int
    median: float
    worst: float
    #: The server, or else the port, that had the worst.
    worst_of: str


@dataclass(frozen=True, kw_only=True)
class Totals:
    """A period's migrations, added up."""

    migrations: int
    endings: dict[str, int]
    #: Of the migrations in which they were counted.
    carried: int
    lost: int
    #: Migrations that finished, and whose lost connections were not counted.
    uncounted: int
    gap: Spread | None
    seconds: Spread | None


def by_server(migrations: Sequence[Migration]) -> list[ServerMigration]:
    """Group ports' migrations by server. A port that comes again begins the next move."""
    groups: list[list[Migration]] = []
    latest: dict[str, list[Migration]] = {}
    for migration in sorted(migrations, key=lambda each: each.began):
        group = latest.get(migration.server) if migration.server else None
        if group and (retried := _retried(migration, group)):
            group.remove(retried)
        elif not (group and _belongs(migration, group)):
            groups.append(group := [])
            latest[migration.server] = group
        group.append(migration)
    return list(map(_joined, groups))


def totals(rows: Sequence[ServerMigration]) -> Totals:
    moved = [row for row in rows if row.ending in ("finished", "broken")]
    return Totals(
        migrations=len(rows),
        endings=dict(collections.Counter(row.ending for row in rows).most_common()),
        carried=sum(row.carried or 0 for row in rows),
        lost=sum(row.lost or 0 for row in rows),
        uncounted=sum(row.lost is None for row in moved),
        gap=_spread([(r.gap, r.label) for r in moved if r.gap is not None]),
        seconds=_spread([(r.seconds, r.label) for r in moved if r.seconds is not None]),
    )


def _retried(migration: Migration, group: list[Migration]) -> Migration | None:
    if "requested" in migration.stages:
        return None
    same = (each for each in group if each.port == migration.port)
    return next((each for each in same if each.was_withdrawn), None)


def _belongs(migration: Migration, group: list[Migration]) -> bool:
    ends = [each.stages.get("ended") for each in group]
    is_over = all(end and end < migration.began for end in ends)
    is_again = any(each.port == migration.port for each in group)
    return migration.chassis == group[0].chassis and not (is_over or is_again)


def _joined(ports: list[Migration]) -> ServerMigration:
    first = ports[0]
    ends = [each.stages.get("ended") for each in ports]
    arrival = of_all_ports([each.arrival for each in ports]) or Arrival(at=0)
    reasons = [each.reason for each in ports if each.outcome == "timed_out"]
    return ServerMigration(
        server=first.server,
        ports=sorted(each.port for each in ports),
        began=first.began,
        source=first.source_host or first.source,
        destination=first.host or first.chassis,
        ending=min(map(_ending, ports), key=_ENDINGS.index),
        outcome=min((each.outcome for each in ports), key=_OUTCOMES.index),
        seconds=round(max(filter(None, ends)) - first.began, 3) if all(ends) else None,
        gap=arrival.gap,
        carried=arrival.carried,
        lost=arrival.lost,
        why=arrival.problem or next(iter(reasons), ""),
    )


def _ending(port: Migration) -> str:
    if port.arrival:
        return "broken" if port.arrival.is_broken else "finished"
    return ending_of(port.ending) if "ended" in port.stages else "unfinished"


def _spread(samples: list[tuple[float, str]]) -> Spread | None:
    if not samples:
        return None
    median = round(statistics.median(value for value, _ in samples), 3)
    return Spread(len(samples), median, *max(samples))
