"""Tells diagnosis, through SB, what only this host can see, and answers its roll call.

It writes when what it sees has changed, so a host at rest costs SB nothing.
"""

import collections
import dataclasses
import os
import time
from collections.abc import Mapping
from importlib import metadata

import msgspec

from neutron_ovn_migration.chassis.extension import Extension, installed
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.hypervisor import Hypervisor, Interface, Liveness
from neutron_ovn_migration.chassis.migration import Direction, Migration, direction_of
from neutron_ovn_migration.chassis.survey import survey
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn import reports as keys
from neutron_ovn_migration.ovn.state import OwnPort
from neutron_ovn_migration.ovsdb.client import NoAnswerError

_LOOK_EVERY = 5
#: Seconds before the look that confirms a change.
_CONFIRM_AFTER = 1
#: A report has at most so many interfaces, and so many tunnels.
_MOST_LISTED = 10
#: systemd has this file from a `shutdown -r +1` until the shutdown.
_SHUTDOWN = "/run/systemd/shutdown/scheduled"


class ReportHealth(Extension):
    """Surveys the host, and writes the result to Chassis_Private.external_ids."""

    job = "report the host's health"

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        jobs = (
            kind.options[0].dest
            for kind in installed()
            if kind.options and kind.is_enabled(host.options)
        )
        self._about = {
            keys.VERSION: metadata.version("neutron-ovn-migration"),
            keys.JOBS: " ".join(sorted(jobs)),
        }
        self._seen: str | None = None
        self._ovn_version: str | None = None
        self._due = 0.0
        self._answered = ""

    def stop(self) -> None:
        gone = (*self._about, keys.SURVEY, keys.OVN_VERSION, keys.ROLL_CALL)
        self.host.chassis.set_external_ids(dict.fromkeys(gone))

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        if not (state := self.host.chassis.state()):
            return 1
        found = state.external_ids
        now = time.monotonic()
        call = found.get(keys.ROLL_CALL, self._answered)
        is_called = call != self._answered
        is_new = keys.VERSION not in found  # As after the chassis has registered anew.
        due = self._due - _LOOK_EVERY + _CONFIRM_AFTER if is_new else self._due
        if now < due and not is_called:
            return due - now
        before, self._seen = self._seen, self._look()
        if self._seen != before and not (is_called or is_new):
            self._due = time.monotonic() + _CONFIRM_AFTER  # It may be passing.
            return _CONFIRM_AFTER
        wanted = {
            **self._about,
            keys.SURVEY: self._seen,
            keys.OVN_VERSION: self._ovn_version,
            keys.ROLL_CALL: None,
        }
        if any(found.get(key) != value for key, value in wanted.items()):
            self.host.chassis.set_external_ids(wanted)
        self._due = time.monotonic() + _LOOK_EVERY
        self._answered = call
        return _LOOK_EVERY

    def _look(self) -> str | None:
        host = self.host
        controller = self._ask_controller()
        if not host.switch.replica.connected:
            return None
        try:
            whole = survey(host.ovs, host.run_dir if host.can_ask_bridge else None)
        except UnreachableError:
            return None
        broken = [each for each in whole.tunnels if each.error or each.bfd_up is False]
        part = dataclasses.replace(
            whole,
            controller=controller,
            will_shut_down=os.path.exists(_SHUTDOWN),
            interfaces=tuple(_suspects(whole, host.chassis.ports() or {})),
            tunnels=tuple(broken[:_MOST_LISTED]),
        )
        return msgspec.json.encode(part).decode()

    def _ask_controller(self) -> Liveness:
        """Ask whether ovn-controller answers, and note its version.

        An upgrade of OVN does not restart the agent, so the version is asked each time.
        """
        if not self.host.controller.was_seen:
            return "unknown"
        try:
            self._ovn_version = self.host.controller.version()
        except NoAnswerError:
            return "silent"
        except UnreachableError:
            return "gone"
        return "answers"


def _suspects(whole: Hypervisor, ports: Mapping[str, OwnPort]) -> list[Interface]:
    """The interfaces of this host's ports that diagnosis should judge."""
    counts = collections.Counter(each.port for each in whole.interfaces)
    found = [
        each
        for each in whole.interfaces
        if (port := ports.get(each.port))
        and direction_of(port) is not Direction.LEAVING
        and (counts[each.port] > 1 or _looks_wrong(each, port))
    ]
    # A stopped guest has no device, and must not crowd the others out.
    return sorted(found, key=lambda each: bool(each.error))[:_MOST_LISTED]


def _looks_wrong(interface: Interface, port: OwnPort) -> bool:
    if not port.claimed:
        return True
    if port.resident and interface.link_state == "down":
        return True
    known = " ".join(port.addresses + port.port_security).lower()
    if interface.attached_mac and interface.attached_mac not in known:
        return True
    needed = keys.number_in(port.external_ids, "neutron:mtu")
    return bool(interface.mtu and interface.mtu < needed)
