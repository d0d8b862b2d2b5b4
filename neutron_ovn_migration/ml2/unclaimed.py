"""The waits that the engine cannot see: of ports that no destination has claimed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import NO_TAP, Outcome
from neutron_ovn_migration.core.settings import STATUS_ON_TIMEOUT, Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.delivery import event_for
from neutron_ovn_migration.ml2.held_events import LIVE
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict
from neutron_ovn_migration.openstack.apis import NovaApi
from neutron_ovn_migration.ovn.state import Binding
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds between looks at all bindings, for a request that never reaches SB.
_SWEEP_EVERY = 10
#: Seconds between looks at the ports that are known to migrate.
_LOOK_EVERY = 2
#: Seconds in which the worker that took the request of a port with no TAP tells Nova.
_NO_TAP_WITHIN = 10


@dataclass
class _Wait:
    host: str
    began: float
    is_over: bool = False
    timed_out: bool = False


class Unclaimed:
    def __init__(self, neutron: NeutronAdapter, settings: Settings) -> None:
        self._neutron, self._nova = neutron, NovaApi(neutron.compute)
        self._settings = settings
        self._waits: dict[str, _Wait] = {}
        self._requested: set[str] = set()
        self._sweep_at = self._look_at = 0.0
        #: Those whose claim Nova does not wait for, so that it needs no bump.
        self.not_held: frozenset[str] = frozenset()

    @property
    def timed_out(self) -> frozenset[str]:
        return frozenset(name for name, wait in self._waits.items() if wait.timed_out)

    def look(self, in_sb: Mapping[str, Binding], now: float) -> Iterator[PendingEvent]:
        """Gives the outcomes that are due."""
        for name in self._requested - in_sb.keys():  # A retry has a wait of its own.
            self._waits.pop(name, None)
        self.not_held &= in_sb.keys()
        if now < self._look_at and self._requested == in_sb.keys():
            return
        known = self._waits.keys() | in_sb.keys()
        ports = self._neutron.ports(known) if known else {}
        if now >= self._sweep_at:
            ports |= self._neutron.migrating_ports()
            self._sweep_at = now + _SWEEP_EVERY
        self._requested, self._look_at = set(in_sb), now + _LOOK_EVERY
        verdicts = {name: verdict(port) for name, port in ports.items()}
        self.not_held = frozenset(
            name
            for name, port in ports.items()
            if port.is_foreign or verdicts[name] is Verdict.LEGACY
        )
        self._waits = {
            name: wait
            if (wait := self._waits.get(name)) and wait.host == port.migrating_to
            else _Wait(port.migrating_to or "", now)
            for name, port in ports.items()
            if verdicts[name] in (Verdict.HOLD, Verdict.LEGACY)
        }
        for name, wait in self._waits.items():
            waited, no_tap = now - wait.began, verdicts[name] is Verdict.LEGACY
            limit = _NO_TAP_WITHIN if no_tap else self._settings.ready_timeout
            if name in in_sb and in_sb[name].standing:
                wait.began = now  # The engine has it, unless the claim is withdrawn.
            elif waited >= limit and not wait.is_over:
                if no_tap:
                    yield from self._release_if_lost(ports[name])
                else:
                    for outcome in self._time_out(ports[name], name in in_sb, waited):
                        wait.timed_out = True
                        yield outcome
                wait.is_over = True

    def _release_if_lost(self, port: NeutronPort) -> Iterator[PendingEvent]:
        """That worker may have died. A Nova that has its event has gone on to "running"."""
        try:
            if "preparing" not in self._nova.migration_statuses(port.device_id):
                return
        except MigrationError as error:
            LOG.info("Cannot tell whether Nova waits for port %s: %s", port.id, error)
            return
        event = event_for(self._neutron, port, Outcome.UNVERIFIED, NO_TAP, "completed")
        yield PendingEvent(event, late=True)

    def _time_out(
        self, port: NeutronPort, in_sb: bool, waited: float
    ) -> Iterator[PendingEvent]:
        ovn = self._neutron.ovn_port(port.id)
        if ovn and ovn.requested_chassis == port.migrating_to:
            return  # Somebody has finished it in OVN, so its guest has arrived.
        status = STATUS_ON_TIMEOUT[self._settings.on_timeout]
        why = f"host {port.migrating_to!r} has not claimed the port; " + (
            "is its ovn-controller running, and the TAP plugged?"
            if in_sb
            else "SB does not request it. Has it a chassis, and does ovn-northd run?"
        )
        # What a failed rollback leaves behind looks the same, and must not fail a reboot.
        try:
            server = self._nova.server(port.device_id)
            if not (server and server.task_state == LIVE):
                return
        except MigrationError as error:
            status, why = None, f"{why} Nova is not told, since {error}"
        reason = f"not ready after {waited:.1f} s: {why}"
        event = event_for(self._neutron, port, Outcome.TIMED_OUT, reason, status)
        yield PendingEvent(replace(event, waited=round(waited, 3)))
