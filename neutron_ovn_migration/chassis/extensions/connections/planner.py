"""Works out, from SB and the local database, whose connections go where."""

import math
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.extensions.connections.arrival import LATE_FOR
from neutron_ovn_migration.chassis.extensions.connections.carrier import Coming, Plan
from neutron_ovn_migration.chassis.extensions.connections.progress import Progress
from neutron_ovn_migration.chassis.extensions.connections.routes import (
    Route,
    Zone,
)
from neutron_ovn_migration.chassis.extensions.connections.wire import VERSION
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Direction, Migration, Stage
from neutron_ovn_migration.chassis.switch.nat import FloatingIp, Translation
from neutron_ovn_migration.ovn import lookups, reports
from neutron_ovn_migration.ovn.addresses import ranges_in

_SETTLED = {Stage.GUEST_ARRIVED, Stage.FINISHED}
_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 30
_HERE = {Stage.ACTIVATED, *_SETTLED}


@dataclass
class _Known:
    """What has been learnt about one migration."""

    other: str
    #: The other host, once it is seen to carry connections; and else why it is not.
    peer: lookups.Peer | None = None
    obstacle: str | None = None
    ask_at: float = 0
    #: When its guest was last known to be elsewhere.
    absent_at: float = -math.inf
    has_begun: bool = False
    #: All that were ever found, since a search of an emptied switch finds none.
    floating_ips: dict[Translation, FloatingIp] = field(default_factory=dict)
    has_all_floating_ips: bool = False


class Planner:
    """Turns the tracker's records into a Plan, and finds each one's other chassis."""

    def __init__(self, host: Host, progress: Progress) -> None:
        self._host = host
        self._progress = progress
        self._known: dict[tuple[str, float], _Known] = {}

    def plan(self, migrations: Mapping[str, Migration]) -> Plan:
        keys = {each.key for each in migrations.values()}
        self._known = {key: each for key, each in self._known.items() if key in keys}
        coming = {}
        leaving = {}
        rolled_back = set()
        for migration in migrations.values():
            if Stage.ROLLED_BACK in migration.reached:
                rolled_back.add(uuid.UUID(migration.port.row).bytes)
                continue
            known = self._learn(migration)
            if migration.direction is Direction.ARRIVING:
                if found := self._coming(migration, known):
                    coming[found.route.row] = found
            elif migration.ended_at is None and (
                route := self._route(migration, known)
            ):
                leaving[route.row] = route
        return Plan(coming, leaving, rolled_back)

    @property
    def pause(self) -> float:
        """The seconds until SB is next to be asked for a peer, or else 1."""
        now = time.monotonic()
        due = [each.ask_at - now for each in self._known.values() if not each.peer]
        return min([1, *(seconds for seconds in due if seconds > 0)])

    def is_current(self, route: Route) -> bool:
        """Whether the route's port is still plugged, and its zones have the same numbers."""
        switch = self._host.switch
        if not switch.plugged(route.port):
            return False
        return all(
            switch.zone(each.port) == each.number for each in route.zones.values()
        )

    def _learn(self, migration: Migration) -> _Known:
        known = self._known.get(migration.key)
        now = time.monotonic()
        if not known or known.other != migration.other:
            known = self._known[migration.key] = _Known(migration.other)
        is_due = not known.peer and now >= known.ask_at and migration.ended_at is None
        if is_due and self._host.chassis.connected:
            self._look_for_peer(migration, known)
            pause = min(max(now - migration.began, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            is_source = migration.direction is Direction.LEAVING
            if migration.port.destinations if is_source else migration.port.holders:
                known.ask_at = time.monotonic() + pause  # Else SB was not asked.
        return known

    def _look_for_peer(self, migration: Migration, known: _Known) -> None:
        sb = self._host.chassis.client
        port = migration.port
        if migration.direction is Direction.LEAVING:
            # ovn-northd may fill that column a moment after the option.
            peer = lookups.peer(sb, port.destinations, migration.other)
        elif not (peer := lookups.peer(sb, port.holders, migration.other)):
            known.obstacle = "no other chassis holds the port"
        elif peer.external_ids.get(reports.CONNECTIONS) != str(VERSION):
            known.obstacle = "it has no agent that carries them"
            peer = None
        known.peer = peer

    def _coming(self, migration: Migration, known: _Known) -> Coming | None:
        reached = migration.reached.keys()
        now = time.monotonic()
        known.floating_ips |= {each.rule: each for each in migration.floating_ips}
        if migration.has_all_floating_ips:
            known.has_all_floating_ips = True
        is_here = bool(reached & _HERE)
        if not is_here and (migration.guest or not migration.interfaces):
            known.absent_at = now
        # After our restart the guest may long have been here, and know better.
        if not known.has_begun and now > known.absent_at + LATE_FOR:
            return None
        if Stage.CLAIMED in reached and (why := self._obstacle(known)):
            self._progress.hinder(migration.key, migration.other, why)
        if not (route := self._route(migration, known)):
            return None
        known.has_begun = known.has_begun or Stage.CLAIMED in reached
        if not known.has_begun:
            return None
        floating_ips = None
        if known.has_all_floating_ips:
            floating_ips = tuple(known.floating_ips.values())
        return Coming(route, is_here, bool(reached & _SETTLED), floating_ips)

    def _obstacle(self, known: _Known) -> str | None:
        if known.has_begun:
            return None
        if not known.peer:
            return known.obstacle
        if not self._host.switch.tunnels(known.peer.name):
            return "this host has no tunnel port for it"
        return None

    def _route(self, migration: Migration, known: _Known) -> Route | None:
        switch = self._host.switch
        port = migration.port
        if not known.peer or not (tunnels := switch.tunnels(known.peer.name)):
            return None
        zones = {
            each.tag: Zone(
                each.name, number, ranges_in(each.addresses + each.port_security)
            )
            for each in migration.with_subports
            if (number := switch.zone(each.name))
        }
        if not (migration.has_all_children and migration.interfaces and 0 in zones):
            return None
        ofports = tuple(each.ofport for each in migration.interfaces)
        row = uuid.UUID(port.row).bytes
        return Route(
            port=port.name,
            row=row,
            began=migration.began,
            peer=known.peer.name,
            tunnels=tunnels,
            ofports=ofports,
            zones=zones,
            is_pods=migration.is_pods,
        )
