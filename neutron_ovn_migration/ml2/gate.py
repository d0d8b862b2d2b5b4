"""Holds back Neutron's own `network-vif-plugged` for a port that is migrating."""

import logging
from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.ml2.apis import NovaApi
from neutron_ovn_migration.ml2.policy import Verdict, verdict
from neutron_ovn_migration.ml2.seam import PLUGGED, NovaEvent, Seam

LOG = logging.getLogger(__name__)


class Gate:
    """Decides from Neutron's database, so that every worker decides alike."""

    def __init__(self, seam: Seam) -> None:
        self._seam, self._nova = seam, NovaApi(seam.compute)
        # Neutron has one thread for all of its events, so Nova is asked on ours.
        self._asking = ThreadPoolExecutor(4, "ovn-migration-gate")

    def keep(self, batch: list[NovaEvent]) -> list[NovaEvent]:
        try:
            ids = {event["tag"] for event in batch if _frees_a_guest(event)}
            ports = self._seam.ports(ids).values() if ids else ()
            held = {port.id: port for port in ports if verdict(port) is Verdict.HOLD}
        except Exception:
            LOG.exception("Cannot tell which ports are migrating, so none is held back")
            return batch
        kept, by_server = [], dict[str, list[NovaEvent]]()
        for event in batch:
            if not (_frees_a_guest(event) and (port := held.get(event["tag"]))):
                kept.append(event)
                continue
            LOG.info(
                "Holding back Neutron's %s for port %s, which is migrating to %r",
                *(PLUGGED, port.id, port.migrating_to),
            )
            by_server.setdefault(port.device_id, []).append(event)
        for server, events in by_server.items():
            self._asking.submit(self._send_unless_migrating, server, events)
        return kept

    def _send_unless_migrating(self, server: str, events: list[NovaEvent]) -> None:
        """A failed rollback can leave both marks, and a reboot must still work."""
        try:
            found = self._nova.server(server)
        except MigrationError as error:
            LOG.warning("Events of server %s stay held back: %s", server, error)
            return
        if found and found.task_state not in (None, "migrating"):
            LOG.warning(
                "Server %s looks as if it were migrating, but Nova's task is %r. Its "
                "events go out; are the marks left from a failed migration?",
                *(server, found.task_state),
            )
            self._seam.send(events)


def _frees_a_guest(event: NovaEvent) -> bool:
    return event.get("name") == PLUGGED and event.get("status") != "failed"
