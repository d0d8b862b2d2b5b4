"""What the driver does with an outcome: tell Nova, and bring the port up."""

import dataclasses
from collections.abc import Sequence

from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.policy import Verdict, verdict
from neutron_ovn_migration.notifiers.base import (
    Notifier,
    PreparingNotifier,
    Undelivered,
)
from neutron_ovn_migration.notifiers.nova import NovaNotifier
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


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
            # Such a port was let go long ago, and its claim came with the guest.
            and not (
                verdict(ports[event.port]) is Verdict.LEGACY
                and event.outcome is not Outcome.UNVERIFIED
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
    """Makes the port ACTIVE when its guest may move, as Neutron would."""

    batch_size = 5  # Each takes several SQL transactions, and a lease is short.

    def __init__(self, neutron: NeutronAdapter) -> None:
        self._neutron = neutron

    def __str__(self) -> str:
        return "BringUp"  # Timelines have it.

    def notify(self, events: Sequence[MigrationEvent]) -> None:
        for event in events:
            if event.status == "completed":
                self._neutron.bring_up(event.port)
