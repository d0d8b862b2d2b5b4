"""Looks for guests: in libvirt's state, and else in their frames.

It seeks those that arrive, and those that may resume here after their announcement elsewhere.
"""

import math
import time
from collections.abc import Callable

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.libvirt import StatusFiles
from neutron_ovn_migration.chassis.migration import (
    Direction,
    GuestSigns,
    Migration,
    Stage,
)
from neutron_ovn_migration.chassis.switch.bridge import COUNTERS_LAST, Bridge
from neutron_ovn_migration.service.supervisor import Loop

#: Neither libvirt nor the switch tells us of a change, so they are asked this often.
_POLL = 0.1
#: Seconds after an activation elsewhere, by which libvirt has saved the pause here.
_PAUSED_WITHIN = 1
_Key = tuple[str, float]


class GuestWatcher:
    """Polls libvirt's files and the switch's counters for signs of each guest."""

    def __init__(
        self,
        host: Host,
        migrations: Callable[[], list[Migration]],
        on_change: Callable[[], None],
    ) -> None:
        self._host = host
        self._migrations = migrations
        self._on_change = on_change
        self._libvirt = StatusFiles(host.options.libvirt_run_dir)
        self._signs: dict[_Key, GuestSigns] = {}
        #: When each migration's counters on each ofport were last put in.
        self._counting: dict[tuple[_Key, int], float] = {}
        self.loop = Loop("look for guests", self._step)

    def signs(self, migration: Migration) -> GuestSigns | None:
        return self._signs.get(migration.key, migration.guest)

    def _step(self) -> float:
        going = {each.key: each for each in self._migrations() if each.ended_at is None}
        self._signs = {k: v for k, v in self._signs.items() if k in going}
        self._counting = {k: v for k, v in self._counting.items() if k[0] in going}
        now = time.monotonic()
        sought = [each for each in going.values() if _sought_from(each) <= now]
        if not sought:
            return min(map(_sought_from, going.values()), default=math.inf) - now
        ports = {each.port.name for each in sought}
        states = self._libvirt.states(ports, self._host.switch.interfaces())
        for each in sought:
            if state := states.get(each.port.name):
                self._note(each, GuestSigns(domain=state))
            elif each.key not in self._signs:
                self._note(each, GuestSigns())
        unknown = [
            each
            for each in sought
            # A pod has the guest's addresses, and speaks first.
            if self._signs[each.key] == GuestSigns() and not each.is_pods
        ]
        if unknown and self._host.can_ask_bridge:
            with self._host.bridge() as bridge:
                for each in unknown:
                    if self._has_sent(bridge, each):
                        self._note(each, GuestSigns(has_sent=True))
        return _POLL

    def _note(self, migration: Migration, signs: GuestSigns) -> None:
        if self._signs.get(migration.key) != signs:
            self._signs[migration.key] = signs
            self._on_change()

    def _has_sent(self, bridge: Bridge, migration: Migration) -> bool:
        for interface in migration.interfaces:
            ofport = interface.ofport
            now = time.monotonic()
            since = self._counting.get((migration.key, ofport))
            count = None if since is None else bridge.guest_frames(ofport)
            if count:
                return True
            if since is None or count is None or now > since + COUNTERS_LAST / 3:
                bridge.count_guest_frames(ofport, migration.port.mac, since is None)
                self._counting[migration.key, ofport] = now
        return False


def _sought_from(migration: Migration) -> float:
    is_found = migration.reached.keys() & {Stage.GUEST_RUNNING, Stage.GUEST_RESUMED}
    if is_found or not migration.interfaces:
        return math.inf
    if migration.direction is Direction.ARRIVING:
        return migration.began
    return migration.reached.get(Stage.ACTIVATED, math.inf) + _PAUSED_WITHIN
