"""Carries a migrating port's connection tracking from its source to its destination.

The destination asks (`arrival`) and the source answers (`departure`), in frames (`wire`)
through OVN's own tunnel. The `planner` says for which ports, and the `carrier` runs them.
`copy` decides what is believed, and `tables` reads and writes the datapath.
"""

import contextlib
import math
import socket
from collections.abc import Mapping

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.extensions.connections.carrier import Carrier, Plan
from neutron_ovn_migration.chassis.extensions.connections.planner import Planner
from neutron_ovn_migration.chassis.extensions.connections.progress import Progress
from neutron_ovn_migration.chassis.extensions.connections.tables.kernel import (
    KernelTable,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.switch import (
    SwitchTable,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.table import Table
from neutron_ovn_migration.chassis.extensions.connections.wire import VERSION
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.chassis.switch.openflow import Channel
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.service.supervisor import Loop


class CarryConnections(Extension):
    """Plans on the extension's thread, and runs a Carrier on a second one."""

    job = "carry connections"
    options = (
        cfg.BoolOpt(
            "carry_connections",
            default=True,
            help="Hand a migrating port's connection tracking to its destination, and "
            "take it from its source.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._progress = Progress(host.registry, tracker.carried, tracker.loop.wake)
        self._planner = Planner(host, self._progress)
        self._plan = Plan({}, {}, set())
        self._loop = Loop("exchange connections", self._carry)
        host.abilities[reports.CONNECTIONS] = self._version

    def start(self) -> None:
        self.host.supervisor.start(self._loop)

    def is_prepared(self, migration: Migration) -> bool:
        return not self.host.can_ask_bridge or self._progress.is_prepared(migration)

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        self._plan = self._planner.plan(migrations)
        self._progress.keep_only({each.key for each in migrations.values()})
        self._loop.wake()
        return self._planner.pause

    def _version(self) -> str | None:
        is_able = self.host.can_ask_bridge and not self._progress.cannot_write
        return str(VERSION) if is_able else None

    def _carry(self) -> float:
        """Run one session with the switch, for as long as anything migrates."""
        if not (self._has_work() and self.host.can_ask_bridge):
            return math.inf
        with (
            self.host.bridge() as bridge,
            contextlib.closing(self._table(bridge.channel)) as table,
        ):
            carrier = Carrier(
                bridge.channel, table, self._progress, self._planner.is_current
            )
            while not self._loop.stopping and (self._has_work() or not carrier.is_idle):
                self._loop.beat()
                carrier.step(self._plan)
            carrier.stop()
        return 0

    def _has_work(self) -> bool:
        routes = (each.route for each in self._plan.coming.values())
        return bool(self._plan.leaving) or not all(map(self._progress.is_spent, routes))

    def _table(self, channel: Channel) -> Table:
        """The kernel's table if we share the switch's namespace, or else the switch's."""
        datapath_type, ifindex = self.host.switch.datapath
        with contextlib.suppress(OSError):
            is_ours = socket.if_nametoindex(self.host.switch.bridge) == ifindex
            if is_ours and datapath_type == "system":
                return KernelTable()
        return SwitchTable(channel, self.host.vswitchd(), datapath_type)
