"""Finishes an arrival that OVN has left undone.

At the manager's finish both hosts write the binding's `chassis`. If the source's release
lands last, the port is on no host until a busy ovn-controller gets to it again. That
race can also make ovn-controller miss a change, and leave the port unbound, or its
floating IP without flows, until a recompute.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import (
    Direction,
    Migration,
    Stage,
    direction_of,
)
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds for which an idle ovn-controller is left to itself before each recompute.
_PATIENCE = (3, 10, 60)
_LOOK_EVERY = 0.5


@dataclass
class _Fault:
    row: str
    #: Since when ovn-controller has been idle, and has not mended it.
    since: float
    is_reported: bool = False
    recomputes: int = 0


class FinishArrivals(Extension):
    """Binds a port that was released late, and has ovn-controller recompute if need be."""

    job = "finish arrivals"
    options = (
        cfg.BoolOpt(
            "finish_arrivals",
            default=True,
            help="See that a port which has moved here is bound, and that its floating "
            "IPs have their flows. If not, bind it or have ovn-controller recompute.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._faults: dict[tuple[str, float], _Fault] = {}
        self._reclaimed: set[tuple[str, float]] = set()
        #: What the agent before a restart reported. Those get one recompute.
        self._inherited: list[str] = []
        self._look_at = 0.0
        host.abilities[reports.UNFINISHED] = self._report

    def start(self) -> None:
        if state := self.host.chassis.state():
            self._inherited = state.external_ids.get(reports.UNFINISHED, "").split()

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        now = time.monotonic()
        before = self._faults
        undone = {each.key: each for each in migrations.values() if each.left_undone}
        self._reclaimed &= {each.key for each in migrations.values()}
        for migration in undone.values():
            self._reclaim(migration)
        self._faults = {
            key: before.get(key) or _Fault(each.port.row, now)
            for key, each in undone.items()
        }
        for key in before.keys() - undone.keys():
            if before[key].is_reported:
                LOG.info("Port %r is no longer left undone", key[0])
        if not (undone or self._inherited):
            return math.inf
        is_late = self._inherited or any(
            now >= f.since + 1 for f in self._faults.values()
        )
        if is_late and now >= self._look_at:
            self._mend(undone)
            self._look_at = time.monotonic() + _LOOK_EVERY
        return _LOOK_EVERY

    def _reclaim(self, migration: Migration) -> None:
        """Undo the source's late release, as ovn-controller will when it has the time."""
        was_released = (
            Stage.FINISHED in migration.reached and not migration.port.claimed
        )
        if was_released and migration.key not in self._reclaimed:
            if self.host.chassis.reclaim(migration.port):
                LOG.info(
                    "Bound port %r again, after a late release", migration.port.name
                )
            self._reclaimed.add(migration.key)

    def _mend(self, undone: Mapping[tuple[str, float], Migration]) -> None:
        controller = self.host.controller
        is_busy = controller.why_busy()
        now = time.monotonic()
        due = []
        for key, fault in self._faults.items():
            if is_busy:
                fault.since = now
            if not fault.is_reported and now >= fault.since + _PATIENCE[0]:
                fault.is_reported = True
                LOG.warning(
                    "Port %r has moved here, but %s", key[0], undone[key].left_undone
                )
            waits = _PATIENCE[fault.recomputes :]
            if waits and now >= fault.since + waits[0]:
                due.append(fault)
        is_owed = due or (self._inherited and not is_busy)
        if is_owed and controller.was_seen and not self._is_expecting():
            LOG.warning(
                "Having ovn-controller recompute, since no port is on its way here"
            )
            controller.recompute()
            self._inherited = []
            for fault in due:
                fault.recomputes = fault.recomputes + 1
                fault.since = now

    def _is_expecting(self) -> bool:
        """Whether a port may be on its way here. A recompute would remove its flows."""
        ports = self.host.chassis.ports()
        return ports is None or Direction.ARRIVING in map(direction_of, ports.values())

    def _report(self) -> str:
        rows = [each.row for each in self._faults.values() if each.is_reported]
        return " ".join(sorted({*map(reports.short_name, rows), *self._inherited}))
