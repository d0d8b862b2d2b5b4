"""Serves a migrating port's distributed floating IPs, wherever OVN does not yet.

OVN moves them only at the manager's finish. Until then the guest's packets would leave
with the router's address, and the far end would reset its connections.
The flows outlast a stop, so that an agent which is restarted takes them over.
"""

import math
import time
from collections.abc import Mapping

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Direction, Migration, Stage
from neutron_ovn_migration.chassis.switch import pipeline
from neutron_ovn_migration.chassis.switch.messages import ALL_TABLES, Flow
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

_RENEW_EVERY = pipeline.FLOWS_LAST / 3
#: ovn-controller empties the switch when it starts.
_COUNT_EVERY = 0.25


class ServeFloatingIps(Extension):
    """Keeps our stand-in flows for floating IPs in the switch."""

    job = "serve floating IPs"
    options = (
        cfg.BoolOpt(
            "serve_floating_ips",
            default=True,
            help="Serve an arriving port's distributed floating IPs until OVN does.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._installed: frozenset[Flow] = frozenset()
        self._renew_at = self._count_at = 0.0
        self._logged: set[tuple[object, ...]] = set()
        host.abilities[reports.FLOATING_IPS] = self._ability

    def _ability(self) -> str | None:
        return "served" if self.host.can_ask_bridge else None

    def is_prepared(self, migration: Migration) -> bool:
        if not self.host.can_ask_bridge:
            return True
        return migration.has_all_floating_ips and _flows(migration) <= self._installed

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        wanted = frozenset().union(*map(_flows, migrations.values()))
        if not (wanted or self._installed):
            return math.inf
        now = time.monotonic()
        if wanted != self._installed or now >= self._renew_at or self._are_lost(now):
            self._install(wanted)
            self.tracker.loop.wake()
        self._log(migrations)
        return _COUNT_EVERY

    def _are_lost(self, now: float) -> bool:
        if now < self._count_at:
            return False
        self._count_at = now + _COUNT_EVERY
        with self.host.bridge() as bridge:
            found = bridge.channel.count(ALL_TABLES, pipeline.COOKIE, b"")[1]
        return found < len(self._installed)

    def _install(self, flows: frozenset[Flow]) -> None:
        with self.host.bridge() as bridge:
            bridge.channel.bundle(self._installed - flows, flows)
        self._installed = flows
        self._renew_at = time.monotonic() + _RENEW_EVERY

    def _log(self, migrations: Mapping[str, Migration]) -> None:
        now = {
            (each.key, address.ip, address.obstacle): address
            for each in migrations.values()
            if each.has_all_floating_ips and each.is_arriving
            for address in each.floating_ips
        }
        for address in (now[key] for key in now.keys() - self._logged):
            if address.obstacle:
                LOG.warning(
                    "Floating IP %s of port %r will be silent from the guest's arrival "
                    "until the migration is finished, since %s",
                    address.ip,
                    address.port,
                    address.obstacle,
                )
            else:
                LOG.info("Serving floating IP %s of port %r", address.ip, address.port)
        # A port's addresses are sought anew whenever its flows are proved again.
        sought = {m.key for m in migrations.values() if not m.has_all_floating_ips}
        self._logged = {each for each in self._logged if each[0] in sought}.union(now)


def _flows(migration: Migration) -> set[Flow]:
    """The flows that a migration's floating IPs need now.

    They stay in beside OVN's own, which the other host can take away for a moment.
    """
    flows: set[Flow] = set()
    for address in migration.floating_ips:
        flows.update(address.flows)
        if migration.has_guest:
            flows.update(address.flows_with_guest)
        elif (
            migration.direction is Direction.ARRIVING
            or Stage.ACTIVATED in migration.reached
        ):
            flows.update(address.flows_without_guest)
    return flows
