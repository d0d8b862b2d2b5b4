"""Holds back Neutron's own `network-vif-plugged` for a port that is migrating."""

import logging
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.ml2.apis import NovaApi, Server
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict
from neutron_ovn_migration.ml2.seam import PLUGGED, NovaEvent, Seam

LOG = logging.getLogger(__name__)

#: Nova's task state for a live migration, and for nothing else.
_LIVE = "migrating"
#: An event that is put off is looked at this often, for five minutes in all.
PAUSE = 2.0
LOOKS = 150

#: Events by their server and its host.
_Doubted = dict[tuple[str, str], list[NovaEvent]]


class Gate:
    """Decides from Neutron's database, so that every worker decides alike."""

    def __init__(self, seam: Seam) -> None:
        self._seam, self._nova = seam, NovaApi(seam.compute)
        # Neutron has one thread for all of its events, so Nova is asked on ours.
        self._asking = ThreadPoolExecutor(4, "ovn-migration-gate")

    def keep(self, batch: list[NovaEvent]) -> list[NovaEvent]:
        """The events that may go now. Others may follow, once Nova has been asked."""
        kept, doubted = self._sort(batch)
        for (server, host), events in doubted.items():
            self._asking.submit(self._put_off_if_leaving, server, host, events)
        return kept

    def _sort(self, batch: list[NovaEvent]) -> tuple[list[NovaEvent], _Doubted]:
        """Holds what the table says to. Returns what may go, and what is in doubt."""
        ports = self._ports(batch)
        kept, held, doubted = [], defaultdict(list), defaultdict(list)
        for event in batch:
            port = ports.get(event["tag"]) if _frees_a_guest(event) else None
            if port and verdict(port) is Verdict.HOLD:
                LOG.info(
                    "Holding back Neutron's %s for port %s, which is migrating to %r",
                    *(PLUGGED, port.id, port.migrating_to),
                )
                held[port.device_id].append(event)
            elif port and verdict(port) is Verdict.ASK_NOVA:
                doubted[port.device_id, port.active.host].append(event)
            else:
                kept.append(event)
        for server, events in held.items():
            self._asking.submit(self._send_if_otherwise_busy, server, events)
        return kept, doubted

    def _ports(self, batch: list[NovaEvent]) -> dict[str, NeutronPort]:
        try:
            ids = {event["tag"] for event in batch if _frees_a_guest(event)}
            return self._seam.ports(ids) if ids else {}
        except Exception:
            LOG.exception("Cannot tell which ports are migrating, so none is held back")
            return {}

    def _send_if_otherwise_busy(self, server: str, events: list[NovaEvent]) -> None:
        """A failed rollback can leave both marks, and a reboot must still work."""
        found = self._ask_nova(server, "stay held back")
        if found and found.task_state not in (None, _LIVE):
            LOG.warning(
                "Server %s looks as if it were migrating, but Nova's task is %r. Its "
                "events go out; are the marks left from a failed migration?",
                *(server, found.task_state),
            )
            self._seam.send(events)

    def _put_off_if_leaving(
        self, server: str, host: str, events: list[NovaEvent]
    ) -> None:
        """Nova waits before it sets `migrating_to`, and would obey these."""
        found = self._ask_nova(server, "go out")
        # After the activation, the port has a host that Nova has yet to record.
        if found and found.task_state == _LIVE and found.host in (host, None):
            LOG.info(
                "Putting off Neutron's %s for server %s: Nova prepares a live migration",
                *(PLUGGED, server),
            )
            self._look_again(events, LOOKS)
        else:
            self._look_again(events, 0)

    def _look_again(self, events: list[NovaEvent], looks_left: int) -> None:
        """Nova is not asked again: a host's drain can queue hundreds of servers."""
        kept, doubted = self._sort(events)
        later = [event for each in doubted.values() for event in each]
        if not looks_left:
            kept += later
        elif later:
            timer = threading.Timer(PAUSE, self._look_again, (later, looks_left - 1))
            timer.daemon = True
            timer.start()
        if kept:
            self._seam.send(kept)

    def _ask_nova(self, server: str, or_else: str) -> Server | None:
        try:
            return self._nova.server(server)
        except Exception as error:
            LOG.warning(
                "Events of server %s %s: %s",
                *(server, or_else, error),
                exc_info=not isinstance(error, MigrationError),
            )
            return None


def _frees_a_guest(event: NovaEvent) -> bool:
    return event.get("name") == PLUGGED and event.get("status") != "failed"
