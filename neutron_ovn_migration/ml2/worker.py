"""What runs in each of Neutron's API workers. One of them, in the cloud, has the engine."""

import socket
import time
from collections.abc import Iterator

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.delivery import NovaEventSender, PortStatusUpdater
from neutron_ovn_migration.ml2.fallback import FAIL_OPEN_AFTER, Fallback
from neutron_ovn_migration.ml2.no_tap import NoTapRelease
from neutron_ovn_migration.ml2.post_migration import PostMigrationSync
from neutron_ovn_migration.ml2.unclaimed import Unclaimed
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.ovn import engine_record
from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.election import Election
from neutron_ovn_migration.readiness.runner import EngineRunner
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger(__name__)

_TICK = 0.25
#: Only Nova's event keeps a guest waiting, so the others leave it the CPU this long.
_HEAD_START = 0.1
#: Seconds for which an engine may be ill or cut off before another worker gets a try.
_RESIGN_AFTER = 4
#: Seconds after a timeout for which an acknowledgement still goes to Nova.
_LATE_FOR = 600


class Worker:
    def __init__(
        self,
        neutron: NeutronAdapter,
        databases: Databases,
        settings: Settings,
        others: Iterator[dict[str, Notifier]],
        agent_down_time: float,
        fallback: Fallback,
        supervisor: Supervisor,
    ) -> None:
        """`others` gives new notifiers each time, since a stop closes them."""
        self._neutron, self._databases, self._settings = neutron, databases, settings
        self._others, self._repeat_after = others, agent_down_time
        self._supervisor = supervisor
        self._engine: EngineRunner | None = None
        self._term: object | None = None
        self._ready_at = 0.0
        self._unclaimed = Unclaimed(neutron, settings)
        self._status, self.sync = PortStatusUpdater(neutron), PostMigrationSync(neutron)
        self._migrating: set[str] = set()
        self._sb = ReconnectingClient(databases, SOUTHBOUND)
        self._recorded: EngineRunner | None = None
        self._keeper = Loop("run the engine", self._keep_engine)
        self._election = Election(databases, self._is_ready, self._keeper.wake)
        self._fallback = fallback
        self.no_tap = NoTapRelease(neutron, settings, self._receivers, supervisor)

    def start(self) -> None:
        self._fallback.ready_at = lambda: self._election.ready_at
        self._supervisor.start(
            *(self._keeper, self._election.loop, self._fallback.loop),
            *(self._status.loop, self.no_tap.loop),
            Loop("time out unclaimed ports", self._watch_unclaimed),
            Loop("check finished migrations", self._check_finished),
            Loop("record the engine's host", self._record_host),
        )

    def _receivers(self, with_others: bool = True) -> list[Receiver]:
        others = next(self._others).values() if with_others else ()
        return [
            Receiver(NovaEventSender(self._neutron), late=True, vital=True),
            Receiver(self._status, _HEAD_START, late=True),
            *(Receiver(each, _HEAD_START) for each in others),
        ]

    def _is_ready(self) -> bool:
        engine = self._engine
        current = self._term is self._election.term
        return bool(engine and current and not engine.why_not_ready())

    def _keep_engine(self) -> float:
        self._supervisor.problems()  # This logs a thread that is stuck.
        term, engine, now = self._election.term, self._engine, time.monotonic()
        if term is not self._term:
            self._engine, self._term = None, term
            if engine:
                engine.stop()
                LOG.info("This worker no longer runs the engine")
            if term:
                self._start_engine(term)
        elif engine and not (why := engine.why_not_ready()):
            self._ready_at = now
        elif engine and now > self._ready_at + _patience_with(engine):
            self._ready_at = now
            self._resign(term, why)
        return 1 if term is None else _TICK

    def _start_engine(self, term: object) -> None:
        try:
            self._engine = EngineRunner(
                self._databases,
                # With no TAP, they have had the port's outcome before its claim.
                self._receivers(with_others=self._settings.ovs_create_tap),
                self._settings,
                repeat_after=self._repeat_after,
                late_for=_LATE_FOR,
                reports=self._neutron.generations,
                may_act=lambda: self._election.term is term and self._election.leads(),
            )
        except Exception as error:
            self._resign(
                term, error if isinstance(error, MigrationError) else repr(error)
            )
        else:
            self._unclaimed = Unclaimed(self._neutron, self._settings)
            self._ready_at = time.monotonic()
            LOG.info("This worker runs the engine")

    def _resign(self, term: object, why: object) -> None:
        LOG.warning("This worker leaves the engine to another: %s", why)
        self._election.resign(term)

    def _watch_unclaimed(self) -> float:
        if not ((engine := self._engine) and engine.connected):
            return _TICK
        unclaimed = self._unclaimed
        try:
            for outcome in unclaimed.look(engine.migrating, time.monotonic()):
                engine.announce(outcome)
        finally:
            engine.set_apart(unclaimed.not_held, unclaimed.timed_out)
        return _TICK

    def _check_finished(self) -> float:
        """The engine sees them all, so a check outlives the worker that made the change."""
        now, migrating = (
            time.monotonic(),
            set(engine.migrating if (engine := self._engine) else ()),
        )
        for port in migrating:
            self.sync.migrating(port, now)
        for port in self._migrating - migrating:
            self.sync.ended(port, now)
        self._migrating = migrating
        self.sync.look(now)
        return _TICK

    def _record_host(self) -> float:
        engine = self._engine
        if engine is not self._recorded:
            try:
                if engine:
                    engine_record.write(self._sb, socket.gethostname())
            finally:
                self._sb.close_if_idle(0)
            self._recorded = engine
        return 1


def _patience_with(engine: EngineRunner) -> float:
    """Each successor would look healthy until its own first event, and nobody would
    fall back. So an engine that cannot deliver stays until they have.
    """
    return _RESIGN_AFTER + (FAIL_OPEN_AFTER if engine.why_not_delivering() else 0)
