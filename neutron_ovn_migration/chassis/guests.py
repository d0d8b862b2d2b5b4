"""Looks for the guests of arriving ports: in libvirt's state, and else in their frames."""

import math
import time
from collections.abc import Callable

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.libvirt import StatusFiles
from neutron_ovn_migration.chassis.migration import GuestSigns, Migration, Stage
from neutron_ovn_migration.chassis.switch.bridge import COUNTERS_LAST, Bridge
from neutron_ovn_migration.service.supervisor import Loop

#: Neither libvirt nor the switch tells us of a change, so they are asked this often.
_POLL = 0.1
_Key = tuple[str, float]


class GuestWatcher:
    def __init__(
        self,
        host: Host,
        arriving: Callable[[], list[Migration]],
        on_change: Callable[[], None],
    ) -> None:
        self._host, self._arriving, self._on_change = host, arriving, on_change
        self._libvirt = StatusFiles(host.options.libvirt_run_dir)
        self._signs: dict[_Key, GuestSigns] = {}
        #: When each migration's counters on each ofport were last put in.
        self._counting: dict[tuple[_Key, int], float] = {}
        self.loop = Loop("look for arriving guests", self._step)

    def signs(self, migration: Migration) -> GuestSigns | None:
        return self._signs.get(migration.key, migration.guest)

    def _step(self) -> float:
        arriving = {each.key: each for each in self._arriving()}
        self._signs = {k: v for k, v in self._signs.items() if k in arriving}
        self._counting = {k: v for k, v in self._counting.items() if k[0] in arriving}
        sought = [
            each
            for each in arriving.values()
            if each.interfaces and Stage.GUEST_RUNNING not in each.reached
        ]
        if not sought:
            return math.inf
        ports = {each.port.name for each in sought}
        states = self._libvirt.states(ports, self._host.switch.interfaces())
        for each in sought:
            if state := states.get(each.port.name):
                self._note(each, GuestSigns(domain=state))
            elif each.key not in self._signs:
                self._note(each, GuestSigns())
        unknown = [each for each in sought if self._signs[each.key] == GuestSigns()]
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
            if interface.is_pods:  # A pod has the guest's addresses, and speaks first.
                continue
            ofport, now = interface.ofport, time.monotonic()
            since = self._counting.get((migration.key, ofport))
            count = None if since is None else bridge.guest_frames(ofport)
            if count:
                return True
            if since is None or count is None or now > since + COUNTERS_LAST / 3:
                bridge.count_guest_frames(ofport, migration.port.mac, since is None)
                self._counting[migration.key, ofport] = now
        return False
