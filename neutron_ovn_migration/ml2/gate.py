"""Holds back Neutron's own `network-vif-plugged` for a port that is migrating.

Neutron's marks can be left over, or be yet to come, so Nova has the last word.
An event that the table does not let through is parked until Nova has given it.
"""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.ml2.adapter import PLUGGED, NeutronAdapter, NovaEvent
from neutron_ovn_migration.ml2.held_events import (
    Answer,
    Decision,
    HeldEvent,
    fate,
    hold_if_marked,
)
from neutron_ovn_migration.ml2.policy import Verdict, verdict
from neutron_ovn_migration.openstack.apis import NovaApi
from neutron_ovn_migration.service.supervisor import Loops

LOG = logging.getLogger(__name__)

#: Seconds between looks at the parked events' ports, and between tries of Nova.
PAUSE = 2.0
_AT_ONCE = 4


class Gate:
    """Decides from Neutron's database, so that every worker decides alike."""

    def __init__(self, neutron: NeutronAdapter) -> None:
        self._neutron, self._nova = neutron, NovaApi(neutron.compute)
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._parked: list[HeldEvent] = []
        # Neutron has one thread for all of its events, so Nova is asked on ours.
        self._asking = ThreadPoolExecutor(_AT_ONCE, "ovn-migration-gate")
        self._loops: Loops | None = None

    def keep(self, batch: list[NovaEvent]) -> list[NovaEvent]:
        """The events that may go now. Others may follow."""
        ids = {event["tag"] for event in batch if _frees_a_guest(event)}
        ports = self._neutron.ports(ids) if ids else {}
        kept, parked = [], []
        for event in batch:
            port = ports.get(event["tag"]) if _frees_a_guest(event) else None
            if port and verdict(port) in (Verdict.HOLD, Verdict.ASK_NOVA):
                parked.append(HeldEvent(event, port.device_id))
                hold_if_marked(parked[-1], port)
            else:
                kept.append(event)
        if parked:
            with self._lock:
                if not self._loops:
                    (loops := Loops()).start(self._look)
                    self._loops = loops
                self._parked += parked
            self._wake.set()
        return kept

    def _look(self) -> None:
        self._wake.wait(PAUSE)
        self._wake.clear()
        with self._lock:
            parked = list(self._parked)
        if not parked:
            return
        answers = self._ask_about(parked)
        # After the answers, so that what is sent is judged on the latest marks.
        ports = self._neutron.ports({each.event["tag"] for each in parked})
        fates = {e: fate(e, ports.get(e.event["tag"]), answers) for e in parked}
        with self._lock:
            self._parked = [
                each
                for each in self._parked
                if fates.get(each) in (None, Decision.STAY)
            ]
        if going := [each.event for each in parked if fates[each] is Decision.SEND]:
            self._neutron.send(going)

    def _ask_about(self, parked: list[HeldEvent]) -> dict[str, Answer]:
        """A few at a time, so that no answer is old when it is used."""
        now = time.monotonic()
        due = sorted((e for e in parked if e.ask_at <= now), key=lambda e: e.ask_at)
        servers = list(dict.fromkeys(each.server for each in due))
        if servers[_AT_ONCE:]:
            self._wake.set()
        servers = servers[:_AT_ONCE]
        answers = dict(zip(servers, self._asking.map(self._ask, servers), strict=True))
        for each in parked:
            if each.server in answers:
                each.ask_at = time.monotonic() + PAUSE
        return answers

    def _ask(self, server: str) -> Answer:
        try:
            found = self._nova.server(server)
        except Exception as error:
            return error
        return found.task_state if found else None


def _frees_a_guest(event: NovaEvent) -> bool:
    return event.get("name") == PLUGGED and event.get("status") != "failed"
