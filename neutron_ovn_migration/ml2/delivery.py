"""What the driver does with an outcome: tell Nova, and bring the port up."""

import dataclasses
import math
import time
from collections.abc import Sequence

from neutron_ovn_migration.core.outcomes import NO_TAP, MigrationEvent, Outcome
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict
from neutron_ovn_migration.notifiers.base import (
    Notifier,
    PreparingNotifier,
    Undelivered,
)
from neutron_ovn_migration.notifiers.nova import NovaNotifier
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)


_BRING_UP_WITHIN = 60
#: Seconds between tries. The first are short, so that Neutron's work on the port is
#: over before the cut-over, where it would delay the activation.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.03, 0.5


class NovaEventSender(PreparingNotifier):
    """Sends at once, past Neutron's batching, and with Neutron's credentials."""

    batch_size = NovaNotifier.batch_size

    def __init__(self, neutron: NeutronAdapter) -> None:
        self._neutron, self._nova = neutron, NovaNotifier(neutron.compute)
        self._failures: dict[MigrationEvent, list[MigrationEvent]] = {}

    def __str__(self) -> str:
        return "TellNova"  # Timelines have it.

    def prepare(self, events: Sequence[MigrationEvent]) -> Sequence[MigrationEvent]:
        wanted = self._still_wanted([event for event in events if event.status])
        self._failures = {
            e: self._with_siblings(e) for e in wanted if e.status == "failed"
        }
        return self._nova.prepare(wanted)

    def notify(self, events: Sequence[MigrationEvent]) -> Sequence[Undelivered]:
        causes, failing = {}, set()
        for event in events:
            if event.status != "failed":
                causes[event] = event
            elif event.device_id not in failing:
                failing.add(event.device_id)
                causes |= dict.fromkeys(self._failures[event], event)
        return [
            dataclasses.replace(failure, event=causes[failure.event])
            for failure in self._nova.notify(list(causes))
        ]

    def _still_wanted(self, events: list[MigrationEvent]) -> list[MigrationEvent]:
        """Neutron hears of a rollback before OVN does."""
        try:
            ports = (
                self._neutron.ports({event.port for event in events}) if events else {}
            )
        except Exception:
            LOG.exception("Cannot read Neutron's database, so OVN's word stands")
            return events
        return [
            event
            for event in events
            if event.port in ports
            and ports[event.port].migrating_to in (event.hostname, event.chassis)
            and not ports[event.port].is_foreign
            # Such a port was let go at the request, and its claim came with the guest.
            and (
                event.reason == NO_TAP
                or verdict(ports[event.port]) is not Verdict.LEGACY
            )
        ]

    def _with_siblings(self, event: MigrationEvent) -> list[MigrationEvent]:
        """Nova waits for a server's ports in order, so one failure may go unread."""
        if not event.device_id:
            return [event]
        siblings = self._neutron.ports_of(event.device_id).values()
        return [event] + [
            dataclasses.replace(event, port=port.id, device_owner=port.device_owner)
            for port in siblings
            if port.id != event.port
        ]


class PortStatusUpdater(Notifier):
    """Makes the port ACTIVE when its guest may move, as Neutron would.

    That can take a slow Neutron longer than `notifier_timeout`, and a repeat would
    only add to its load. So one loop does it, a port at a time.
    """

    def __init__(self, neutron: NeutronAdapter) -> None:
        self._neutron = neutron
        self._due: dict[str, float] = {}  # Until when it is tried.
        self._pause = _FIRST_PAUSE
        self.loop = Loop("bring ports up", self._step, patience=math.inf)

    def __str__(self) -> str:
        return "BringUp"  # Timelines have it.

    def notify(self, events: Sequence[MigrationEvent]) -> None:
        for event in events:
            if event.status == "completed":
                self._due[event.port] = time.monotonic() + _BRING_UP_WITHIN
        self._pause = _FIRST_PAUSE
        self.loop.wake()

    def _step(self) -> float:
        for name in list(self._due):
            until = self._due.pop(name)
            try:
                port = self._neutron.ports([name]).get(name)
                if not port or port.status == "ACTIVE" or port.is_foreign:
                    continue
                # Setting `migrating_to` unbinds it for a moment, and Neutron would spin.
                if port.active.bound:
                    self._neutron.bring_up(name)
                    continue
            except Exception as error:
                self.loop.report(error)
            if time.monotonic() < until:
                self._due[name] = until
        pause, self._pause = self._pause, min(1.5 * self._pause, _LONGEST_PAUSE)
        return pause if self._due else math.inf


def event_for(
    neutron: NeutronAdapter,
    port: NeutronPort,
    outcome: Outcome,
    reason: str,
    status: str | None,
) -> MigrationEvent:
    """For a port with no claim, of which the engine knows nothing."""
    host = port.migrating_to or ""
    return MigrationEvent(
        port=port.id,
        chassis=neutron.chassis_on(host) or host,
        hostname=host,
        outcome=outcome,
        reason=reason,
        status=status,
        source=neutron.chassis_on(port.active.host),
        device_id=port.device_id,
        device_owner=port.device_owner,
    )
