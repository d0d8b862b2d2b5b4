"""Measures what each migration has cost its guest, for the log and for SB.

The source counts the guest's frames, and says in SB when the last one came. The
destination adds when the guest was back, and what became of its connections.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Mapping

import msgspec

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import (
    Direction,
    DomainState,
    Migration,
    Stage,
)
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn import lookups, reports
from neutron_ovn_migration.ovn.reports import Arrival
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.timeline import measured

#: Seconds between counts of a leaving guest's frames, which is the gap's resolution.
_COUNT_EVERY = 0.1
_ASK_EVERY = 0.5
#: Seconds after the finish in which the source's word may come.
_LEFT_WITHIN = 5
#: Seconds for which OVN may leave a port undone before that is worth a word.
_UNDONE_FOR = 3
#: Seconds for which a key stays in SB.
_KEPT_FOR = 60


@dataclasses.dataclass
class _Leaving:
    #: The time of day after which the guest has sent its last frame, or first ran here.
    sent_after: float
    counted_at: float = 0
    count: int | None = None


@dataclasses.dataclass
class _Arriving:
    migration: Migration
    #: The UUID of the source's chassis.
    holders: tuple[str, ...] = ()
    #: Whether it had an activation strategy, which its finish may remove.
    was_blocked: bool = False
    left_at: float | None = None
    ask_at: float = 0
    problem: str = ""


class MeasureMigrations(Extension):
    """Times each guest's silence, and reports it once the migration is finished."""

    job = "measure migrations"

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._known: set[tuple[str, float]] = set()
        self._leaving: dict[tuple[str, float], _Leaving] = {}
        self._arriving: dict[tuple[str, float], _Arriving] = {}
        #: The keys for SB, each with its value and its expiry.
        self._said: dict[str, tuple[str, float]] = {}
        self._count_at = self._write_at = 0.0

    def stop(self) -> None:
        if self._said:
            self.host.chassis.set_external_ids(dict.fromkeys(self._said))

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        current = {each.key: each for each in migrations.values()}
        for key in current.keys() - self._known:
            self._begin(current[key])
        self._known = set(current)
        self._follow_departures(current)
        self._follow_arrivals(current)
        self._write()
        if self._leaving:
            return _COUNT_EVERY
        return _ASK_EVERY if self._arriving or self._said else math.inf

    def _begin(self, migration: Migration) -> None:
        name = reports.short_name(migration.port.row)
        self._said.pop(reports.LEFT + name, None)
        if migration.direction is Direction.ARRIVING:
            self._said.pop(reports.ARRIVED + name, None)
            self._arriving[migration.key] = _Arriving(migration)
        elif migration.interfaces and Stage.ACTIVATED not in migration.reached:
            self._leaving[migration.key] = _Leaving(time.time())

    def _follow_departures(
        self, current: Mapping[tuple[str, float], Migration]
    ) -> None:
        counted = []
        for key, leaving in list(self._leaving.items()):
            migration = current.get(key)
            if not migration or migration.ended_at is not None:
                del self._leaving[key]
                if migration and Stage.FINISHED in migration.reached:
                    self._say(reports.LEFT, migration, f"{leaving.sent_after:.3f}")
            elif migration.interfaces and Stage.ACTIVATED not in migration.reached:
                counted.append((migration.interfaces[0].ofport, leaving))
        if counted and self.host.can_ask_bridge and time.monotonic() >= self._count_at:
            self._count_at = time.monotonic() + _COUNT_EVERY / 2
            # A count that is missed only makes the bound looser.
            with contextlib.suppress(UnreachableError), self.host.bridge() as bridge:
                for ofport, leaving in counted:
                    asked_at = time.time()
                    _note_count(leaving, bridge.channel.received(ofport), asked_at)

    def _follow_arrivals(self, current: Mapping[tuple[str, float], Migration]) -> None:
        now = time.monotonic()
        for key, arriving in list(self._arriving.items()):
            migration = arriving.migration = current.get(key, arriving.migration)
            arriving.was_blocked |= bool(migration.port.strategy)
            if not migration.port.resident:
                arriving.holders = arriving.holders or migration.port.holders
            if Stage.FINISHED not in migration.reached:
                if key not in current:
                    del self._arriving[key]
            elif self._is_complete(arriving, now - migration.reached[Stage.FINISHED]):
                del self._arriving[key]
                self._report(arriving)
        for key in list(self.tracker.carried):
            if key not in self._arriving and key[1] < now - _KEPT_FOR:
                del self.tracker.carried[key]

    def _is_complete(self, arriving: _Arriving, age: float) -> bool:
        migration = arriving.migration
        if age < _LEFT_WITHIN and arriving.left_at is None and arriving.holders:
            with contextlib.suppress(UnreachableError):
                self._ask_source(arriving)
            return False
        if (undone := migration.left_undone) and age >= _UNDONE_FOR:
            arriving.problem = f"{age:.0f} s after the finish, {undone}"
        is_carrying = reports.CONNECTIONS in self.host.abilities
        lacks_tally = is_carrying and migration.key not in self.tracker.carried
        return age >= reports.MEASURED_WITHIN - 1 or not (undone or lacks_tally)

    def _ask_source(self, arriving: _Arriving) -> None:
        if time.monotonic() < arriving.ask_at:
            return
        arriving.ask_at = time.monotonic() + _ASK_EVERY
        migration = arriving.migration
        source = lookups.peer(
            self.host.chassis.client, arriving.holders, migration.other
        )
        said = source.external_ids if source else {}
        if reports.VERSION not in said:
            arriving.holders = ()  # It has no agent that would say.
        elif text := said.get(reports.LEFT + reports.short_name(migration.port.row)):
            with contextlib.suppress(ValueError):
                arriving.left_at = float(text)

    def _report(self, arriving: _Arriving) -> None:
        migration = arriving.migration
        gap = None
        at = time.time() - (time.monotonic() - _back_at(arriving))
        guest = migration.guest
        is_paused = guest and guest.domain is DomainState.PAUSED
        # The hosts' clocks can be too far apart to tell.
        if arriving.left_at and 0 < arriving.left_at <= at and not is_paused:
            gap = round(at - arriving.left_at, 3)
        carried, lost = self.tracker.carried.get(migration.key, (None, None))
        arrival = Arrival(
            at=round(at, 3),
            gap=gap,
            carried=carried,
            lost=lost,
            problem=arriving.problem,
            mended=bool(arriving.problem) and not migration.left_undone,
        )
        self._say(reports.ARRIVED, migration, msgspec.json.encode(arrival).decode())
        route = {
            "server": migration.port.external_ids.get("neutron:device_id", ""),
            "source_host": migration.other,
        }
        host = self.host.switch.setting("hostname")
        step = measured(
            migration.port.name, self.host.chassis.name, host, arrival, route
        )
        Reporter().steps([step])

    def _say(self, prefix: str, migration: Migration, value: str) -> None:
        key = prefix + reports.short_name(migration.port.row)
        self._said[key] = (value, time.monotonic() + _KEPT_FOR)
        self._write_at = 0

    def _write(self) -> None:
        """Bring our keys in SB up to date, and delete those that an earlier agent left."""
        now = time.monotonic()
        state = self.host.chassis.state()
        self._said = {k: each for k, each in self._said.items() if now < each[1]}
        if not state or now < self._write_at:
            return
        prefixes = (reports.LEFT, reports.ARRIVED)
        found = state.external_ids
        wanted: dict[str, str | None] = {
            k: None for k in found if k.startswith(prefixes)
        }
        wanted |= {key: value for key, (value, _) in self._said.items()}
        if changes := {k: v for k, v in wanted.items() if found.get(k) != v}:
            self._write_at = now + 1  # For SB's copy to show it.
            self.host.chassis.set_external_ids(changes)


def _note_count(leaving: _Leaving, count: int | None, asked_at: float) -> None:
    if count is None:
        return
    if leaving.count is not None and count > leaving.count:
        leaving.sent_after = leaving.counted_at
    leaving.count = count
    leaving.counted_at = asked_at


def _back_at(arriving: _Arriving) -> float:
    """When the guest ran here, with its flows in and its port open."""
    migration = arriving.migration
    reached = migration.reached
    finished = migration.reached[Stage.FINISHED]
    times = [reached.get(Stage.GUEST_RUNNING, finished)]
    if migration.first_proved_at < math.inf:
        times.append(migration.first_proved_at)
    if arriving.was_blocked:
        times.append(reached.get(Stage.ACTIVATED, finished))
    return max(times)
