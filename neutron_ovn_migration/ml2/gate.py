"""Keeps Neutron from telling Nova of a migrating port, while an engine works.

These run on Neutron's own threads, and go by its database and by NB, which makes every
worker decide alike. What they keep back goes into the port's record.
"""

import time
from collections.abc import Callable, Collection

from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.policy import (
    PLUGGED,
    NeutronPort,
    Treatment,
    is_stopped,
    treatment,
)
from neutron_ovn_migration.ml2.record import HeldEvent, NovaEvent, ReleasedEvent
from neutron_ovn_migration.ml2.tracker import Tracker
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


class Gate:
    """Filters Neutron's events for Nova, and the claims that it would handle."""

    def __init__(
        self, neutron: NeutronAdapter, tracker: Tracker, is_open: Callable[[], bool]
    ) -> None:
        self._neutron = neutron
        self._tracker = tracker
        self._is_open = is_open

    def keep(self, batch: list[NovaEvent]) -> list[NovaEvent]:
        """Return the events that may go to Nova now, and hold the others back."""
        ids = {event["tag"] for event in batch if _frees_a_guest(event)}
        if not ids or self._is_open():
            return batch
        ports = self._neutron.ports(ids)
        kept = []
        now = time.monotonic()
        for event in batch:
            port = ports.get(event["tag"]) if _frees_a_guest(event) else None
            if not port or _is_still_released(event, port):
                kept.append(event)
                continue
            # Neutron repeats the event as a migration ends. One that is slow on its
            # way to Nova would free the guest in its next migration.
            is_trailing = self._tracker.may_have_just_moved(port)
            if not (is_trailing or is_stopped(port)):
                kept.append(event)
                continue
            if is_replaced := treatment(port) is Treatment.HOLD:
                LOG.info(
                    "Holding back Neutron's %s for port %s, which is migrating to %r",
                    PLUGGED,
                    port.id,
                    port.migrating_to,
                )
            held = HeldEvent(event, port.device_id, now, is_replaced, is_trailing)
            self._tracker.note(port.id, held=held, claim_kept=True)
        return kept

    def take_claim(self, port: str, hosts: Collection[str]) -> bool:
        """Whether a destination's claim is left to the engine."""
        if self._is_open():
            return False
        try:
            found = self._neutron.ports([port]).get(port)
        except Exception:
            LOG.exception("Cannot tell which driver has bound port %s", port)
        else:
            # In an evacuation, the claim can come after Nova has moved the binding.
            if found and (found.is_foreign or found.active.host in hosts):
                return False
        self._tracker.note(port, claim_kept=True)
        return True


def _frees_a_guest(event: NovaEvent) -> bool:
    return event.get("name") == PLUGGED and event.get("status") != "failed"


def _is_still_released(event: NovaEvent, port: NeutronPort) -> bool:
    # It has waited in Neutron's queue for seconds, in which a migration can begin.
    return isinstance(event, ReleasedEvent) and event.revision == port.revision
