"""How far each arriving port's connections have come, for the barrier and the log."""

import math
import time
from collections.abc import Callable, Container
from dataclasses import dataclass

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.extensions.connections.arrival import (
    SILENT,
    Arrival,
    Tally,
)
from neutron_ovn_migration.chassis.extensions.connections.routes import Route
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds after the flows for which a source that has yet to answer is waited for.
_ANSWER_WITHIN = 1


@dataclass
class _Record:
    was_answered: bool = False
    is_complete: bool = False
    #: Why its connections stay behind, as it was last logged.
    obstacle: str | None = None
    #: Whether a new copy could only be older than what this host has.
    is_spent: bool = False


class Progress:
    """Records each arrival's state, and logs and counts how it ends."""

    def __init__(
        self,
        registry: prometheus.CollectorRegistry,
        carried: dict[tuple[str, float], tuple[int, int | None]],
        on_change: Callable[[], None],
    ) -> None:
        self._carried = carried
        self._on_change = on_change
        #: Whether this host's datapath turned the last arrival down.
        self.cannot_write = False
        self._records: dict[tuple[str, float], _Record] = {}
        self._connections = prometheus.Counter(
            "connections",
            "Connections of the ports that have arrived.",
            ["outcome"],
            PREFIX,
            registry=registry,
        )

    def keep_only(self, keys: Container[tuple[str, float]]) -> None:
        for key in list(self._records):
            if key not in keys:
                del self._records[key]

    def is_prepared(self, migration: Migration) -> bool:
        """Whether the first full copy is in, or waiting for it would not help."""
        record = self._records.get(migration.key) or _Record()
        if record.is_complete or record.obstacle or record.is_spent:
            return True
        since = migration.first_proved_at
        if record.was_answered or time.monotonic() < since + _ANSWER_WITHIN:
            return False
        self.hinder(migration.key, migration.other, SILENT)
        return True

    def hinder(self, key: tuple[str, float], source: str, why: str) -> None:
        """Record and log why a port's connections stay behind, unless a cause is known."""
        record = self._records.setdefault(key, _Record())
        if not record.obstacle or (record.obstacle == SILENT and why != SILENT):
            record.obstacle = why
            self._carried[key] = (0, None)
            LOG.warning(
                "The connections of port %r stay on %r: %s", key[0], source, why
            )
            self._on_change()

    def give_up(self, route: Route, why: str) -> None:
        self._of(route).is_spent = self.cannot_write = True
        self.hinder((route.port, route.began), route.peer, why)

    def see(self, arrival: Arrival, await_switch: Callable[[], None]) -> None:
        route = arrival.route
        record = self._of(arrival.route)
        record.was_answered = arrival.was_answered
        self.cannot_write = False
        record.is_spent = arrival.arrived_at < math.inf
        record.is_complete = record.is_complete and arrival.is_complete
        if arrival.obstacle:
            self.hinder((route.port, route.began), route.peer, arrival.obstacle)
        elif arrival.is_complete and not record.is_complete:
            await_switch()
            record.is_complete = True
            record.obstacle = None
            self._carried.pop((route.port, route.began), None)
            LOG.info(
                "Port %r has a full copy of its connections on %r",
                route.port,
                route.peer,
            )
            self._on_change()

    def is_spent(self, route: Route) -> bool:
        return self._of(route).is_spent

    def finish(self, arrival: Arrival, tally: Tally) -> None:
        if arrival.obstacle or not arrival.was_answered:
            return  # The log has said why none came.
        LOG.info(
            "Port %r: carried %d connections from %r, and could not carry %d%s",
            arrival.route.port,
            tally.carried,
            arrival.route.peer,
            tally.left_out,
            "" if arrival.is_complete else "; the guest came before the rest",
        )
        lost = tally.left_out if arrival.is_complete else None
        self._carried[arrival.route.port, arrival.route.began] = (tally.carried, lost)
        self._connections.labels("carried").inc(tally.carried)
        self._connections.labels("left_out").inc(tally.left_out)

    def _of(self, route: Route) -> _Record:
        return self._records.setdefault((route.port, route.began), _Record())
