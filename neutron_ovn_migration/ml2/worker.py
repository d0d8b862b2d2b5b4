"""What runs in each of Neutron's API workers. One of them, in the cloud, has the engine."""

import socket
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.delivery import NovaEventSender
from neutron_ovn_migration.ml2.gate import Gate
from neutron_ovn_migration.ml2.metrics import MetricsEndpoint
from neutron_ovn_migration.ml2.tracker import Tracker
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.ovn import engine_record
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.absence import FAIL_OPEN_AFTER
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
    """Takes part in the election, and runs the engine for as long as it leads.

    `notifiers` makes new ones each time, since a stop closes them. While it leads, it
    serves its metrics on the address `metrics`.
    """

    def __init__(
        self,
        neutron: NeutronAdapter,
        databases: Databases,
        settings: Settings,
        notifiers: Callable[[], dict[str, Notifier]],
        agent_down_time: float,
        metrics: str | None,
    ) -> None:
        self._neutron = neutron
        self._databases = databases
        self._settings = settings
        self._notifiers = notifiers
        self._repeat_after = agent_down_time
        self._supervisor = Supervisor()
        self._engine: EngineRunner | None = None
        self._term: object | None = None
        self._ready_at = 0.0
        self._is_recorded = False
        self._metrics = MetricsEndpoint(metrics, lambda: self._engine)
        self._keeper = Loop("run the engine", self._keep_engine)
        self._election = Election(databases, self._is_ready, self._keeper.wake)
        is_open = self._election.lacks_engine
        self.tracker = Tracker(neutron, settings, lambda: self._engine, is_open)
        self.gate = Gate(neutron, self.tracker, is_open)

    def start(self) -> None:
        self.tracker.note_start()  # A forked worker can be much younger than its parent.
        self._supervisor.start(self._keeper, self._election.loop, *self.tracker.loops)

    def _is_ready(self) -> bool:
        engine = self._engine
        current = self._term is self._election.term
        return bool(engine and current and not engine.why_not_ready())

    def _keep_engine(self) -> float:
        self._supervisor.problems()  # This logs a thread that is stuck.
        term = self._election.term
        engine = self._engine
        now = time.monotonic()
        if term is not self._term:
            self._engine = None
            self._term = term
            if engine:
                self._metrics.close()
                engine.stop()
                LOG.info("This worker no longer runs the engine")
            if term:
                self._start_engine(term)
        elif engine and not (why := engine.why_not_ready()):
            self._ready_at = now
            self._metrics.open()
            if not self._is_recorded:
                engine_record.write(self._databases, socket.gethostname())
                self._is_recorded = True
        elif engine and now > self._ready_at + _patience_with(engine):
            self._ready_at = now
            self._resign(term, why)
        return 1 if term is None else _TICK

    def _start_engine(self, term: object) -> None:
        try:
            others = self._notifiers()
            log = others.pop("log", None)
            nova = NovaEventSender(self._neutron, self.tracker.note_nova_told)
            receivers = [Receiver(nova, late=True, vital=True)]
            receivers += [Receiver(each, _HEAD_START) for each in others.values()]
            self._engine = EngineRunner(
                self._databases,
                receivers,
                self._settings,
                reporter=self._metrics.new_reporter(log, receivers),
                hints=self.tracker.hints,
                repeat_after=self._repeat_after,
                late_for=_LATE_FOR,
                reports=self._neutron.generations,
                may_act=lambda: self._election.term is term and self._election.leads(),
            )
        except Exception as error:
            why = error if isinstance(error, MigrationError) else repr(error)
            self._resign(term, why)
        else:
            self._ready_at = time.monotonic()
            self._is_recorded = False
            LOG.info("This worker runs the engine")

    def _resign(self, term: object, why: object) -> None:
        LOG.warning("This worker leaves the engine to another: %s", why)
        self._election.resign(term)


def _patience_with(engine: EngineRunner) -> float:
    """Seconds for which an engine may be unready before its worker resigns.

    Each successor would look healthy until its own first event, and nobody would
    fail open. So an engine that cannot deliver stays until they have.
    """
    return _RESIGN_AFTER + (FAIL_OPEN_AFTER if engine.why_not_delivering() else 0)
