"""The engine: events wake it, and the barrier decides from current state."""

import contextlib
import functools
import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterable

from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.notifiers.base import CallableNotifier, Notifier
from neutron_ovn_migration.ovn.bump import bump_above
from neutron_ovn_migration.ovn.connections import HostConnections, borrow, open_own
from neutron_ovn_migration.ovn.southbound import Southbound
from neutron_ovn_migration.ovn.state import PeerQuery, PeerStatus
from neutron_ovn_migration.ovsdb.compat import is_connected
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.dispatcher import Dispatcher
from neutron_ovn_migration.readiness.errand import Errand
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.barrier import Barrier
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.readiness.rule.timeline import Timeline

LOG = logging.getLogger(__name__)

AnyNotifier = Notifier | Callable[[MigrationEvent], object]

#: python-ovs has no callback for a lost connection, so we look this often.
TICK = 0.25
_STALLED_AFTER = 10


class Engine:
    """Tells the notifiers when a migrating port's destination is ready.

    It starts no thread and opens no connection before `start`, so it may be
    built before a fork. Any number of engines may watch one OVN.
    """

    #: Set by a subclass that waits for a single port.
    _only_port: str | None = None

    def __init__(
        self,
        databases: Databases | HostConnections,
        notifiers: Iterable[AnyNotifier],
        settings: Settings | None = None,
    ) -> None:
        if not isinstance(databases, Databases | HostConnections):
            raise ConfigError("databases must be a Databases or a HostConnections")
        if not isinstance(notifiers, Iterable):
            raise ConfigError("notifiers must be a list")
        if not isinstance(settings, Settings | None):
            raise ConfigError("settings must be a Settings")
        self._databases = databases
        self._notifiers = [_as_notifier(notifier) for notifier in notifiers]
        if not self._notifiers:
            raise ConfigError("an engine needs at least one notifier")
        self._settings = settings or Settings()
        self._lock = threading.Lock()  # Guards the barrier and SB's journal.
        self._wake = threading.Event()
        self._reporter = Reporter()
        self._couriers: list[Dispatcher] = []
        self._cleanup: contextlib.ExitStack | None = None
        self._running = False
        self._connected = False
        self._last_step = 0.0

    def __enter__(self) -> "Engine":
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def connected(self) -> bool:
        """Whether the engine has a current view of SB."""
        return self._running and self._connected

    @property
    def healthy(self) -> bool:
        """Whether its threads make progress. An outage of OVN is no illness."""
        return (
            self._running
            and time.monotonic() - self._last_step < _STALLED_AFTER
            and all(courier.healthy for courier in self._couriers)
        )

    def start(self) -> None:
        """Connect, and begin to watch. From then on it reconnects by itself.

        Raises UnreachableError if a database is down; calling again is safe.
        """
        if self._running:
            raise MigrationError("the engine is already running")
        with contextlib.ExitStack() as stack:
            if isinstance(self._databases, HostConnections):
                connections = borrow(self._databases, self._settings)
            else:
                connections = stack.enter_context(
                    open_own(self._databases, self._settings, self._only_port)
                )
            self._barrier, self._timeline = Barrier(self._settings), Timeline()
            self._northbound_connected = functools.partial(is_connected, connections.nb)
            self._southbound = Southbound(connections, self._wake.set, self._settings)
            stack.callback(self._southbound.close)
            self._bumper: Errand[int, bool] = Errand(
                "bump nb_cfg",
                functools.partial(bump_above, connections.nb),
                self._bump_answered,
            )
            stack.callback(self._bumper.stop)
            self._peers = connections.peers
            self._lookout: Errand[PeerQuery, PeerStatus] = Errand(
                "ask SB about peers", self._peers.status, self._peers_answered
            )
            stack.callback(self._lookout.stop)
            self._couriers = [
                Dispatcher(notifier, self._settings, self._step, self._reporter)
                for notifier in self._notifiers
            ]
            thread = threading.Thread(
                target=self._run, name="ovn-migration-engine", daemon=True
            )
            stack.callback(self._stop_threads, thread)
            self._running, self._connected = True, False
            self._step()
            thread.start()
            self._cleanup = stack.pop_all()

    def stop(self) -> None:
        """Stop within a few seconds. The next start finds what was unfinished."""
        cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            cleanup.close()

    def _stop_threads(self, thread: threading.Thread) -> None:
        with self._lock:
            self._running = False
        self._wake.set()
        for courier in self._couriers:
            courier.ask_to_stop()
        deadline = time.monotonic() + 1
        for courier in self._couriers:
            courier.join(deadline)
        if thread.is_alive():
            thread.join(0.5)

    def _run(self) -> None:
        while self._running:
            self._wake.clear()
            current = self._step()
            now = time.monotonic()
            for courier in self._couriers:
                courier.supervise(now)
                if current:
                    courier.release(now)
            with self._lock:
                pause = self._barrier.wake_at() - now if current else TICK
            self._wake.wait(min(pause, TICK))

    def _step(self) -> bool:
        """Catch up with SB and act. Returns whether pending_events are current.

        Couriers call it too, so that a try never follows a cancellation which
        has reached this process.
        """
        with self._lock:
            if not self._running:
                return False
            try:
                with self._southbound.between_batches() as readable:
                    now = time.monotonic()
                    if readable:
                        self._catch_up(now)
                        self._act(now)
                    else:
                        self._post(self._barrier.expire(now), now)
            except Exception:
                LOG.exception("The engine failed a step, and will read SB afresh")
                self._barrier.suspend()
                self._southbound.distrust()
                return False
            self._last_step = now
            return readable and self._connected

    def _catch_up(self, now: float) -> None:
        barrier, southbound = self._barrier, self._southbound
        for observation in southbound.take_journal():
            barrier.observe(observation, now)
            self._reporter.steps(self._timeline.observe(observation, now))
        if not southbound.connected:
            if self._connected:
                LOG.warning("Lost the Southbound database; no port is let go meanwhile")
            barrier.suspend()
        elif everything := southbound.take_reload():
            LOG.info("Watching SB; %d ports are migrating", len(everything.bindings))
            barrier.resume(everything, self._is_undelivered, now)
            self._reporter.steps(self._timeline.observe(everything, now, whole=True))
        else:
            # A watcher sees only what changed after it was installed.
            barrier.observe(southbound.look({name for name, _ in barrier.watches}), now)
        self._connected = southbound.connected

    def _act(self, now: float) -> None:
        self._post(self._barrier.decide(now), now)
        if self._connected:
            self._southbound.watch(self._barrier.watches)
        if (baseline := self._barrier.take_bump(now)) is not None:
            self._bumper.request(baseline)
        if question := self._barrier.take_peer_query(now):
            self._lookout.request(question)
        elif not self._barrier.waiting:
            self._peers.rest()

    def _post(self, pending_events: list[PendingEvent], now: float) -> None:
        if not pending_events:
            return
        for event in filter(None, (each.event for each in pending_events)):
            self._reporter.steps([self._timeline.outcome(event, now)])
            self._reporter.outcome(event)
            if event.outcome is Outcome.TIMED_OUT:
                # Said here too, since a notifier may rightly pass nothing on.
                LOG.error("Port %r is stuck, %s", event.port, event.reason)
            elif event.lagging_peers:
                LOG.warning("Port %r may lose traffic: %s", event.port, event.reason)
        for courier in self._couriers:
            courier.post(pending_events, now)

    def _is_undelivered(self, pending: PendingEvent) -> bool:
        return any(courier.holds(pending) for courier in self._couriers)

    def _bump_answered(self, baseline: int, committed: bool | None) -> None:
        self._reporter.bump(bool(committed))
        with self._lock:
            self._barrier.bump_answered(baseline, bool(committed), time.monotonic())

    def _peers_answered(self, question: PeerQuery, answer: PeerStatus | None) -> None:
        with self._lock:
            self._barrier.peers_answered(question, answer, time.monotonic())
        self._step()  # Here, since waking another thread costs as much as a step.
        if self._barrier.waiting:
            self._wake.set()


def _as_notifier(given: AnyNotifier) -> Notifier:
    if inspect.iscoroutinefunction(getattr(given, "notify", given)):
        raise ConfigError(f"{given!r} is asynchronous, and nothing would await it")
    if isinstance(given, Notifier):
        return given
    if callable(given) and not isinstance(given, type):
        return CallableNotifier(given)
    raise ConfigError(f"{given!r} is neither a Notifier nor a function")
