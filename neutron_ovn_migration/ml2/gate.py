"""Holds back Neutron's own `network-vif-plugged` for a port that is migrating."""

import logging

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.ml2.apis import NovaApi
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict
from neutron_ovn_migration.ml2.seam import PLUGGED, NovaEvent, Seam

LOG = logging.getLogger(__name__)


class Gate:
    """Decides from Neutron's database, so that every worker decides alike."""

    def __init__(self, seam: Seam) -> None:
        self._seam, self._nova = seam, NovaApi(seam.compute)

    def keep(self, batch: list[NovaEvent]) -> list[NovaEvent]:
        try:
            ids = {event["tag"] for event in batch if _frees_a_guest(event)}
            ports = self._seam.ports(ids).values() if ids else ()
            held = {port.id for port in ports if self._holds(port)}
        except Exception:
            LOG.exception("Cannot tell which ports are migrating, so none is held back")
            return batch
        return [e for e in batch if not (_frees_a_guest(e) and e["tag"] in held)]

    def _holds(self, port: NeutronPort) -> bool:
        if verdict(port) is not Verdict.HOLD:
            return False
        if task := self._other_task(port):
            LOG.warning(
                "Port %s looks as if it were migrating to %r, but Nova's task is %r. "
                "Its event goes out; is the mark left from a failed migration?",
                *(port.id, port.migrating_to, task),
            )
            return False
        LOG.info(
            "Holding back Neutron's %s for port %s, which is migrating to %r",
            *(PLUGGED, port.id, port.migrating_to),
        )
        return True

    def _other_task(self, port: NeutronPort) -> str | None:
        """A failed rollback can leave both marks, and a reboot must still work."""
        try:
            server = self._nova.server(port.device_id)
        except MigrationError:
            return None
        task = server.task_state if server else None
        return None if task == "migrating" else task


def _frees_a_guest(event: NovaEvent) -> bool:
    return event.get("name") == PLUGGED and event.get("status") != "failed"
