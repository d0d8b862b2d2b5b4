"""The driver's one path to Nova."""

import dataclasses
from collections.abc import Callable, Sequence

from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.plan import UNTOLD
from neutron_ovn_migration.ml2.policy import NeutronPort, Treatment, treatment
from neutron_ovn_migration.notifiers.base import (
    PreparingNotifier,
    Undelivered,
)
from neutron_ovn_migration.notifiers.nova import NovaNotifier
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


class NovaEventSender(PreparingNotifier):
    """Tells Nova at once, past Neutron's batching, with Neutron's credentials.

    It calls `told` with each port that Nova has taken as ready.
    """

    batch_size = NovaNotifier.batch_size
    tells_nova = True

    def __init__(self, neutron: NeutronAdapter, told: Callable[[str], None]) -> None:
        self._neutron = neutron
        self._nova = NovaNotifier(neutron.compute)
        self._told = told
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
        causes = {}
        failing = set()
        for event in events:
            if event.status != "failed":
                causes[event] = event
            elif event.device_id not in failing:
                failing.add(event.device_id)
                causes |= dict.fromkeys(self._failures[event], event)
        failures = [
            dataclasses.replace(failure, event=causes[failure.event])
            for failure in self._nova.notify(list(causes))
        ]
        for event in set(events) - {failure.event for failure in failures}:
            if event.status == "completed":
                self._told(event.port)
        return failures

    def _still_wanted(self, events: list[MigrationEvent]) -> list[MigrationEvent]:
        """Drop the events that Neutron contradicts: it hears of a rollback before OVN."""
        try:
            ports = (
                self._neutron.ports({event.port for event in events}) if events else {}
            )
        except Exception:
            LOG.exception("Cannot read Neutron's database, so OVN's word stands")
            return events
        return [event for event in events if _is_wanted(event, ports.get(event.port))]

    def _with_siblings(self, event: MigrationEvent) -> list[MigrationEvent]:
        """Fail all of a server's ports, since Nova waits for them in order."""
        if not event.device_id:
            return [event]
        siblings = self._neutron.ports_of(event.device_id).values()
        return [event] + [
            dataclasses.replace(event, port=port.id, device_owner=port.device_owner)
            for port in siblings
            if port.id != event.port
        ]


def _is_wanted(event: MigrationEvent, port: NeutronPort | None) -> bool:
    if not port or port.migrating_to not in (event.hostname, event.chassis):
        return False
    if treatment(port) is Treatment.NO_TAP:
        return event.reason == UNTOLD  # Else Neutron tells Nova, at the request.
    return not port.is_foreign
