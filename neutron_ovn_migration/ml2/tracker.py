"""The one loop that keeps an API worker's records of ports, and carries out their plans."""

import collections
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.plan import plan
from neutron_ovn_migration.ml2.policy import NeutronPort, Treatment, treatment
from neutron_ovn_migration.ml2.record import (
    NOT_FOUND,
    Action,
    Announce,
    Answer,
    Do,
    Ending,
    Record,
    ReleasedEvent,
    Say,
    Seen,
    Task,
    Update,
)
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.readiness.rule.hints import Hints
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.readiness.runner import EngineRunner
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

_TICK = 0.25
#: Seconds for which a port whose guest may move is tried to be brought up.
_BRING_UP_WITHIN = 60
#: Seconds after a migration for which Neutron's events for the port may be its echo.
_TRAILS_FOR = 60
#: Seconds before a plan that has failed is made again.
_RETRY_AFTER = 1


class Tracker:
    """Keeps the ports' records, and carries out their plans.

    Other threads only leave it notes. Nova is asked on a second loop.
    """

    def __init__(
        self,
        neutron: NeutronAdapter,
        settings: Settings,
        engine: Callable[[], EngineRunner | None],
        is_open: Callable[[], bool],
    ) -> None:
        self._neutron = neutron
        self._nova = NovaApi(neutron.compute)
        self._settings = settings
        self._engine = engine
        self._is_open = is_open
        self._notes = collections.deque[tuple[str, dict[str, Any]]]()
        self._records: dict[str, Record] = {}
        self._due: dict[str, float] = {}
        #: The engine, whether it had failed open, and SB's requests, at the last step.
        self._last_engine: EngineRunner | None = None
        self._was_open = False
        self._requested = set[str]()
        #: When NB's request for a second chassis last came or went, by port.
        self._moved_at: dict[str, float] = {}
        self.note_start()
        #: The ports that wait for Nova's word, by server.
        self._questions: dict[str, frozenset[str]] = {}
        self._ignored, self._timed_out = set[str](), set[str]()
        self._without_tap: dict[str, str] = {}
        self.hints = Hints(self._ignored, self._timed_out, self._without_tap)
        self._loop = Loop("follow the migrating ports", self._step, patience=600)
        self._asker = Loop("ask Nova about servers", self._ask)
        self.loops = (self._loop, self._asker)

    def note(self, port: str, **fields: Any) -> None:
        """Set these fields of the port's record, and look at it at once."""
        self._notes.append((port, fields))
        self._loop.wake()

    def note_start(self) -> None:
        """Note that this worker sees NB's requests from now on."""
        self._started_at = int(time.time())  # In whole seconds, as Neutron has times.

    def note_request(self, port: str) -> None:
        """Note that NB asks for a second chassis, or no longer does. SB may never say."""
        now = time.monotonic()
        # It is replaced and not changed, since the gate reads it on another thread.
        self._moved_at = {
            name: at for name, at in self._moved_at.items() if now < at + _TRAILS_FOR
        } | {port: now}
        if self._engine():
            self.note(port, request_changed=True)

    def may_have_just_moved(self, port: NeutronPort) -> bool:
        """Whether a migration of it may have just ended, in a cloud with the barrier."""
        if port.migrating_to or port.is_foreign or not self._settings.ovs_create_tap:
            return False
        is_new_worker = time.time() < self._started_at + _TRAILS_FOR
        if is_new_worker and port.created_at < self._started_at:
            return True  # It has not seen what the port did before.
        return time.monotonic() < self._moved_at.get(port.id, -math.inf) + _TRAILS_FOR

    def note_change(self, port: str) -> None:
        """Note that this worker has updated a port that migrates, or did until now."""
        now = time.monotonic()
        self.note(port, update=Update(now), ending=Ending(now, is_ours=True))

    def note_nova_told(self, port: str) -> None:
        self.note(port, bring_up_until=time.monotonic() + _BRING_UP_WITHIN)

    def _step(self) -> float:
        engine = self._engine()
        is_open = self._is_open()
        if engine and not engine.connected:
            engine = None  # Its view of SB is stale.
        self._follow(engine, is_open)
        now = time.monotonic()
        while self._notes:
            name, fields = self._notes.popleft()
            self._records[name] = replace(self._records.get(name, Record()), **fields)
            self._due[name] = min(self._due.get(name, now), now)
        due = sorted((at, name) for name, at in self._due.items() if at <= now)
        ports = self._neutron.ports([name for _, name in due]) if due else {}
        read_at = time.monotonic()
        for _, name in due:
            self._loop.beat()
            self._look(name, ports.get(name), engine, is_open)
            if time.monotonic() > read_at + _TICK:
                break  # The others are read afresh.
        soonest = min(self._due.values(), default=math.inf) - time.monotonic()
        return min(soonest, _TICK if self._engine() else 1)

    def _follow(self, engine: EngineRunner | None, is_open: bool) -> None:
        """Note the ports that a change of the engine, or in its view of SB, concerns."""
        if engine is not self._last_engine:
            # The one scan of Neutron's bindings, for requests from before this term.
            found = self._neutron.migrating_ports() if engine else set()
            for name in found | self._records.keys():
                self.note(name, wait=None)
        elif is_open and not self._was_open:
            for name in self._records:
                self.note(name)
        requested = set(engine.migrating) if engine else set()
        for name in requested - self._requested:
            self.note(name, request_changed=True)
        for name in self._requested - requested:  # A retry has a wait of its own.
            self.note(name, request_changed=True, wait=None)
        self._last_engine = engine
        self._was_open = is_open
        self._requested = requested

    def _look(
        self,
        name: str,
        port: NeutronPort | None,
        engine: EngineRunner | None,
        is_open: bool,
    ) -> None:
        before = self._records[name]
        try:
            is_over = before.ending and port and not port.migrating_to
            seen = Seen(
                now=time.monotonic(),
                port=port,
                ovn=self._neutron.ovn_port(name),
                trunk=self._neutron.trunk(name) if is_over else None,
                leads=engine is not None,
                request=engine.migrating.get(name) if engine else None,
                is_open=is_open,
            )
            record, actions, pause = plan(before, seen, self._settings)
            for action in actions:
                self._act(action, name, before, seen)
        except Exception as error:
            self._loop.report(error)
            self._due[name] = time.monotonic() + _RETRY_AFTER
            return
        self._records[name] = record
        self._due[name] = seen.now + pause
        if pause == math.inf:
            del self._records[name], self._due[name]
        self._hint(name, port if pause < math.inf else None, record)

    def _act(self, action: Action, name: str, record: Record, seen: Seen) -> None:
        if isinstance(action, Say):
            if action.warns:
                LOG.warning("%s", action.text)
            else:
                LOG.info("%s", action.text)
        elif isinstance(action, Announce) and seen.port:
            self._announce(action, seen.port)
        elif action is Do.ASK_NOVA:
            server = seen.port.device_id if seen.port else ""
            self._ask_later(record.held.server if record.held else server, name)
        elif action is Do.RELEASE_EVENT and record.held:
            revision = seen.port.revision if seen.port else None
            self._neutron.release_event(ReleasedEvent(record.held.body, revision))
        elif action is Do.REPLAY_CLAIM:
            self._neutron.replay_claim(name)
        elif action is Do.RENEW and seen.request and (engine := self._engine()):
            engine.renew(name, seen.request.standing)
        elif action is Do.BRING_UP:
            self._neutron.bring_up(name)
        elif action is Do.BRING_TRUNK_UP and seen.trunk:
            self._neutron.bring_trunk_up(seen.trunk.id)
        elif action is Do.REWRITE:
            try:
                self._neutron.rewrite(name)
            except Exception as error:
                # The plan tries again, and its other actions must not wait for NB.
                self._loop.report(error)

    def _announce(self, announce: Announce, port: NeutronPort) -> None:
        host = port.migrating_to or ""
        event = MigrationEvent(
            port=port.id,
            chassis=self._neutron.chassis_on(host) or host,
            hostname=host,
            source=self._neutron.chassis_on(port.active.host),
            device_id=port.device_id,
            device_owner=port.device_owner,
            **announce._asdict(),
        )
        if engine := self._engine():
            engine.announce(PendingEvent(event))

    def _hint(self, name: str, port: NeutronPort | None, record: Record) -> None:
        """Tell the engine what SB cannot, for the claim that may come."""
        has_no_tap = port and treatment(port) is Treatment.NO_TAP
        had_outcome = bool(record.wait and record.wait.had_outcome)
        is_ignored = port and (port.is_foreign or (has_no_tap and had_outcome))
        for names, belongs in (
            (self._ignored, is_ignored),
            (self._timed_out, had_outcome),
        ):
            if belongs:
                names.add(name)
            else:
                names.discard(name)
        if port and port.migrating_to and has_no_tap:
            self._without_tap[name] = port.migrating_to
        else:
            self._without_tap.pop(name, None)

    def _ask_later(self, server: str, name: str) -> None:
        if any(noted == name for noted, _ in list(self._notes)):
            return  # That may be the answer, and brings another look in any case.
        self._questions[server] = self._questions.get(server, frozenset()) | {name}
        self._asker.wake()

    def _ask(self) -> float:
        if (server := next(iter(list(self._questions)), None)) is None:
            return math.inf
        asked_at = time.monotonic()
        task: Task
        try:
            found = self._nova.server(server)
            task = found.task_state if found else NOT_FOUND
        except Exception as error:
            task = error
            if not isinstance(error, MigrationError):
                self._asker.report(error)
        for name in self._questions[server]:
            self.note(name, answer=Answer(asked_at, task))
        del self._questions[server]
        return 0
