"""One run of an engine: events wake it, and the barrier decides from current state."""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ovn.bump import bump_above
from neutron_ovn_migration.ovn.connections import HostConnections, borrow, open_own
from neutron_ovn_migration.ovn.peers import Reports
from neutron_ovn_migration.ovn.requests import Requests
from neutron_ovn_migration.ovn.southbound import Southbound
from neutron_ovn_migration.ovn.state import Binding, PeerQuery
from neutron_ovn_migration.ovsdb.compat import is_connected
from neutron_ovn_migration.ovsdb.idl import between_batches
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.dispatcher import Dispatcher
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.barrier import Barrier
from neutron_ovn_migration.readiness.rule.hints import Hints
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.readiness.rule.timeline import Step, Timeline
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger("neutron_ovn_migration.readiness.engine")

#: python-ovs has no callback for a lost connection, so we look this often.
TICK = 0.25
_SLOW_AFTER, _STUCK_AFTER = 3, 10
#: Seconds for the last tries at a stop.
_DRAIN = 1


class EngineRunner:
    """One run of an engine. Making it connects and starts it, and it cannot restart.

    SB's lock lets one thread step at a time. Inside it, `_lock` guards the barrier
    and the timeline, and is held only for pure work, so that deadlines can expire
    whatever becomes of a step.
    """

    def __init__(
        self,
        databases: Databases | HostConnections,
        receivers: Sequence[Receiver],
        settings: Settings,
        *,
        reporter: Reporter | None = None,
        only_port: str | None = None,
        hints: Hints | None = None,
        repeat_after: float | None = None,
        late_for: float = 0,
        reports: Reports | None = None,
        may_act: Callable[[], bool] = lambda: True,
    ) -> None:
        """Connect and start. Raises UnreachableError if a database is down.

        While `may_act` says no, it frees no port and makes no bump.
        """
        self._may_act = may_act
        self.supervisor = Supervisor()
        self._reporter = reporter or Reporter()
        self._lock = threading.Lock()
        self._barrier = Barrier(settings, repeat_after, late_for, hints)
        self._timeline = Timeline()
        self._outcomes: list[PendingEvent] = []
        self._steps: list[Step] = []
        self.connected = False
        #: The ports for which SB requests a destination, as of the latest step.
        self.migrating: dict[str, Binding] = {}
        #: Those of them that have had an outcome, and those whose retry NB is watched for.
        self._announced = self._watched = frozenset[str]()
        # Only the latest request counts; the barrier repeats it.
        self._bumps = collections.deque[int](maxlen=1)
        self._queries = collections.deque[PeerQuery](maxlen=1)
        slow = 5 * databases.timeout if isinstance(databases, Databases) else 0
        self._engine = Loop("judge the migrations", self._run, _STUCK_AFTER)
        self._bumper = Loop("bump nb_cfg", self._bump, _STUCK_AFTER)
        self._asker = Loop("ask SB about peers", self._ask_peers, _STUCK_AFTER + slow)
        self._deadlines = Loop("keep the deadlines", self._keep_deadlines, _STUCK_AFTER)
        in_timeline = [each for each in receivers if each.tells_nova] or receivers
        self._dispatchers = [
            Dispatcher(
                each, settings, self._refresh, self._reporter, each in in_timeline
            )
            for each in receivers
        ]
        with contextlib.ExitStack() as stack, self.supervisor.logs.active():
            stack.callback(self.supervisor.stop)
            wake = self._engine.wake
            if isinstance(databases, HostConnections):
                self._connections = borrow(databases)
            else:
                self._connections = stack.enter_context(
                    open_own(databases, only_port, self.supervisor, wake, reports)
                )
            self._southbound = Southbound(self._connections, wake, settings)
            stack.callback(self._southbound.close)
            # Before ovsdbapp 3.1, a full queue holds a commit for this long.
            self._bumper.patience += self._connections.nb.timeout or 0
            self._requests = Requests(self._connections)
            stack.callback(self._stop_deciding)
            self._refresh()
            self.supervisor.start(
                self._engine, self._bumper, self._asker, self._deadlines
            )
            self.supervisor.start(*(each.loop for each in self._dispatchers))
            self._cleanup = stack.pop_all()

    @property
    def northbound_connected(self) -> bool:
        return is_connected(self._connections.nb)

    @property
    def waiting(self) -> int:
        return self._barrier.waiting

    def outcomes(self) -> dict[tuple[str, str], Outcome]:
        """The outcomes that still hold, which an event that was delivered cannot tell."""
        with self._lock:
            return self._barrier.outcomes

    def why_not_delivering(self) -> str | None:
        causes = (each.why_not_delivering() for each in self._dispatchers)
        return next(filter(None, causes), None)

    def why_not_ready(self) -> str | None:
        """Why a port that was claimed now might not get its event."""
        if problems := self.supervisor.problems():
            return "; ".join(problems)
        if self._engine.busy_for > _SLOW_AFTER:
            return "a step is slow"
        if not (self.connected and self.northbound_connected):
            return f"it has lost {'NB' if self.connected else 'SB'}"
        return self.why_not_delivering()

    def announce(self, outcome: PendingEvent) -> None:
        """Deliver an outcome that needed no wait."""
        with self._deciding():
            self._outcomes.append(outcome)

    def renew(self, port: str, chassis: Collection[str]) -> None:
        """Judge these claims of a port again, for a retry that neither database shows."""
        with self._deciding() as now:
            self._barrier.see_renewed({port: chassis}, self._is_undelivered, now)
        self._engine.wake()

    def expire_all(self) -> None:
        """End every wait now, so that its outcome says who lagged."""
        with self._deciding() as now:
            self._barrier.expire_all(now)
            self._outcomes += self._barrier.expire(now)

    def stop(self) -> None:
        with self.supervisor.logs.active():
            self._cleanup.close()

    def _stop_deciding(self) -> None:
        deadline = time.monotonic() + _DRAIN
        for dispatcher in self._dispatchers:
            dispatcher.begin_to_stop()
        for dispatcher in self._dispatchers:
            dispatcher.await_last_tries(deadline)
        for loop in (self._engine, self._bumper, self._asker, self._deadlines):
            loop.stop()
        # A step that is under way could yet post, or add a watcher to the host's handler.
        with between_batches(self._connections.sb), self._lock:
            self.connected = False
        for dispatcher in self._dispatchers:
            dispatcher.stop()

    # The loops.

    def _run(self) -> float:
        # Not in the step, which also runs just before a delivery and must be quick then.
        self._watched = self._announced
        current = self._step()
        now = time.monotonic()
        for dispatcher in self._dispatchers:
            dispatcher.replace_if_hung(self.supervisor.logs)
            if current:
                dispatcher.release(now)
        with self._lock:
            return min(self._barrier.wake_at() - now, TICK) if current else TICK

    def _keep_deadlines(self) -> float:
        """Expire overdue waits. A step gets a head start, since it has SB's latest news."""
        with self._deciding() as now:
            if now >= self._barrier.next_deadline() + TICK:
                self._outcomes += self._barrier.expire(now)
        for dispatcher in self._dispatchers:
            dispatcher.replace_if_hung(self.supervisor.logs)
        self.supervisor.problems()  # This logs a thread that is stuck.
        return TICK

    def _bump(self) -> float:
        if self._bumps:
            above = self._bumps.pop()
            committed = False
            try:
                bump_above(self._connections.nb, above)
                committed = True
            except MigrationError as error:
                self._bumper.report(error)  # No back-off: the barrier sets the pace.
            finally:
                with self._lock:
                    self._barrier.bump_answered(above, committed, time.monotonic())
                self._reporter.bump(committed)
        return math.inf

    def _ask_peers(self) -> float:
        if self._queries:
            query = self._queries.pop()
            status = None
            try:
                status = self._connections.peers.status(query)
            finally:
                with self._lock:
                    self._barrier.peers_answered(query, status, time.monotonic())
                self._refresh()  # Here, since waking a thread costs as much as a step.
                if self._barrier.waiting:
                    self._engine.wake()
        return math.inf

    # A step.

    def _refresh(self) -> bool:
        """Step on behalf of another thread, whose own job must go on if that fails."""
        try:
            return self._step()
        except Exception as error:
            self._engine.report(error)
            return False

    def _step(self) -> bool:
        """Catch up with SB and act. Returns whether pending events are current."""
        with between_batches(self._connections.sb) as readable:
            if not readable or self._engine.stopping or not self._may_act():
                return False
            try:
                return self._decide()
            except BaseException:
                self.connected = False
                self._southbound.distrust()
                with self._lock:
                    self._barrier.suspend("the engine fails to read SB; see its log")
                raise

    def _decide(self) -> bool:
        barrier = self._barrier
        southbound = self._southbound
        journal = southbound.take_journal()
        connected = southbound.connected
        everything = southbound.take_reload() if connected else None
        self.migrating = southbound.migrating
        relay = connected and southbound.is_relay
        requests = self._requests
        followed = self._watched.union(self.migrating if relay else ())
        has_read_nb = requests.follow(followed)
        current = connected and (has_read_nb or not relay)
        with self._deciding() as now:
            self._announced = self._announced.intersection(self.migrating)
            self._timeline.pins = requests.pins
            for observation in journal:
                barrier.observe(observation, now)
                self._steps += self._timeline.observe(observation, now)
            if not connected:
                barrier.suspend()
            elif everything:
                barrier.resume(everything, self._is_undelivered, now)
                self._steps += self._timeline.observe(everything, now, whole=True)
            else:
                # A watcher sees only what changed after it was installed.
                barrier.observe(southbound.look({n for n, _ in barrier.watches}), now)
            if current:
                floors = requests.floors if relay else None
                barrier.see_floors(floors, self._is_undelivered, now)
                barrier.see_renewed(requests.take_renewed(), self._is_undelivered, now)
            self._outcomes += barrier.decide(now) if current else barrier.expire(now)
            watches = barrier.watches
            idle = not barrier.waiting
            bump = barrier.take_bump(now)
            query = barrier.take_peer_query(now)
        if connected:
            southbound.watch(watches)
        if bump is not None:
            self._bumps.append(bump)
            self._bumper.wake()
        if query:
            self._queries.append(query)
            self._asker.wake()
        elif idle:
            self._connections.peers.rest()
        if everything:
            LOG.info("Watching SB; %d ports are migrating", len(everything.bindings))
        elif self.connected and not connected:
            LOG.warning("Lost the Southbound database; no port is let go meanwhile")
        self.connected = connected
        return current

    @contextlib.contextmanager
    def _deciding(self) -> Iterator[float]:
        """Lock the barrier and give the time. Then queue its outcomes, and report them."""
        with self._lock:
            yield (now := time.monotonic())
            outcomes, self._outcomes = self._outcomes, []
            if outcomes:
                for dispatcher in self._dispatchers:
                    dispatcher.post(outcomes, now)
            events = list(filter(None, (pending.event for pending in outcomes)))
            if events:
                self._announced |= {event.port for event in events}
            steps, self._steps = self._steps, []
            steps += [self._timeline.outcome(event, now) for event in events]
            transitions = self._barrier.take_transitions()
        try:
            with self.supervisor.logs.active():
                self._reporter.transitions(transitions)
                self._reporter.steps(steps)
                for event in events:
                    self._reporter.outcome(event)
        finally:
            if outcomes:
                for dispatcher in self._dispatchers:
                    dispatcher.loop.wake()

    def _is_undelivered(self, pending: PendingEvent) -> bool:
        return any(dispatcher.holds(pending) for dispatcher in self._dispatchers)
