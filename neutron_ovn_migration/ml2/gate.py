"""Holds back Neutron's own `network-vif-plugged` for a port that is migrating.

`migrating_to` and the inactive binding can be left over, or be yet to come, so Nova
has the last word. An event that the table stops is held until Nova has given it.
"""

import dataclasses
import functools
import threading
import time

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.ml2.adapter import PLUGGED, NeutronAdapter, NovaEvent
from neutron_ovn_migration.ml2.fallback import Fallback
from neutron_ovn_migration.ml2.held_events import (
    Answer,
    Decision,
    HeldEvent,
    decide,
    is_stopped,
)
from neutron_ovn_migration.ml2.no_tap import NoTapRelease
from neutron_ovn_migration.ml2.policy import NeutronPort
from neutron_ovn_migration.openstack.apis import NovaApi
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor, in_background

LOG = get_logger(__name__)

#: Seconds between looks at the held events' ports, and between tries of Nova.
PAUSE = 2.0
_AT_ONCE = 4


class Gate:
    """Decides from Neutron's database, so that every worker decides alike."""

    def __init__(
        self, neutron: NeutronAdapter, fallback: Fallback, supervisor: Supervisor
    ) -> None:
        self._neutron, self._nova = neutron, NovaApi(neutron.compute)
        self._lock = threading.Lock()
        self._held: list[HeldEvent] = []
        # Neutron has one thread for all of its events, so Nova is asked on ours.
        self._loop = Loop("decide on held events", self._look)
        self._supervisor, self._started = supervisor, False
        self._fallback = fallback
        #: Set in an API worker.
        self.no_tap: NoTapRelease | None = None

    def keep(self, batch: list[NovaEvent]) -> list[NovaEvent]:
        """The events that may go now. Others may follow."""
        ids = {event["tag"] for event in batch if _frees_a_guest(event)}
        ports = self._neutron.ports(ids) if ids else {}
        is_open = self._fallback.is_open()
        kept, held = [], []
        for event in batch:
            port = ports.get(event["tag"]) if _frees_a_guest(event) else None
            if port and self.no_tap and self.no_tap.replaces(port):
                continue
            if port and is_stopped(port) and not is_open:
                held.append(HeldEvent(event, port.device_id, time.monotonic()))
                _decide(held[-1], port, {})
                self._fallback.remember(port.id)
            else:
                kept.append(event)
        if held:
            with self._lock:
                self._held += held
                started, self._started = self._started, True
            if not started:  # Only now, which is after any fork.
                self._supervisor.start(self._loop)
            self._loop.wake()
        return kept

    def _look(self) -> float:
        with self._lock:
            held = list(self._held)
        if not held:
            return PAUSE
        answers = self._ask_about(held)
        # After the answers, so that what is sent is judged on the latest state.
        ports = self._neutron.ports({each.event["tag"] for each in held})
        decisions = {e: _decide(e, ports.get(e.event["tag"]), answers) for e in held}
        with self._lock:
            self._held = [
                e for e in self._held if decisions.get(e) in (None, Decision.STAY)
            ]
        if going := [each.event for each in held if decisions[each] is Decision.SEND]:
            self._neutron.send(going)
        return PAUSE

    def _ask_about(self, held: list[HeldEvent]) -> dict[str, Answer]:
        """A few at a time, so that no answer is old when it is used."""
        now = time.monotonic()
        due = sorted((e for e in held if e.ask_at <= now), key=lambda e: e.ask_at)
        servers = list(dict.fromkeys(each.server for each in due))
        if servers[_AT_ONCE:]:
            self._loop.wake()
        asked = {
            server: in_background(functools.partial(self._ask, server))
            for server in servers[:_AT_ONCE]
        }
        answers = {server: answer.result() for server, answer in asked.items()}
        for each in held:
            if each.server in answers:
                each.ask_at = time.monotonic() + PAUSE
        return answers

    def _ask(self, server: str) -> Answer:
        try:
            found = self._nova.server(server)
        except Exception as error:
            return error
        return found.task_state if found else None


def _decide(
    held: HeldEvent, port: NeutronPort | None, answers: dict[str, Answer]
) -> Decision:
    """And log what is new."""
    before, name = dataclasses.replace(held), held.event["tag"]
    decision, answer = (
        decide(held, port, answers, time.monotonic()),
        answers.get(held.server),
    )
    if held.migrating_to != before.migrating_to:
        LOG.info(
            "Holding back Neutron's %s for port %s, which is migrating to %r",
            *(PLUGGED, name, held.migrating_to),
        )
    if held.live != before.live:
        LOG.info(
            "Putting off Neutron's %s for port %s: Nova prepares a live migration",
            *(PLUGGED, name),
        )
    if isinstance(answer, Exception) and decision is not Decision.STAY:
        LOG.warning(
            "Neutron's event for port %s %s, by Neutron's database alone: %s",
            *(name, "is dropped" if decision is Decision.DROP else "goes out", answer),
            exc_info=None if isinstance(answer, MigrationError) else answer,
        )
    elif held.migrating_to and decision is Decision.SEND:
        LOG.warning(
            "Port %s looks as if it were migrating, but Nova's task is %r. Its event "
            "goes out; is migrating_to left from a failed migration?",
            *(name, answer),
        )
    return decision


def _frees_a_guest(event: NovaEvent) -> bool:
    return event.get("name") == PLUGGED and event.get("status") != "failed"
