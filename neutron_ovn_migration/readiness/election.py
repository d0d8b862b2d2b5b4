"""Elects one process to run the engine, and tells all of them whether one works.

It writes nothing. Each process has one connection to NB's leader, since a lock is
local to a server. The locks are:

    LEADER  Its holder runs the engine. The others queue for it, so it passes on as
            soon as the holder's connection closes.
    SEATS   A frozen leader keeps its locks, so the others watch it from these. Only
            the leader steals a seat, once a second, and gives it straight back. Whoever
            holds one undisturbed for long enough steals LEADER.
    SPARE   A frozen watcher keeps its seat too. In case all are lost so, a process that
            gets none steals this one, and does so ever more seldom until it is left alone.
    THIEF   Watchers lose patience at about the same time, and its holder goes first.
    READY   The leader holds all of these while its engine works. Finding any one free
            proves that none does. There are several, so that tests seldom queue.

"Long enough" is counted in the watcher's own round trips, which a slow server stretches
as much as it does the leader's.
"""

import math
import random
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn.schema import NORTHBOUND
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.locks import Locks
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.absence import Absence
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

# Releases share these names during an upgrade, so another protocol needs other names.
LEADER = "ovn_migration_engine"
SEATS = tuple(f"ovn_migration_seat_{number}" for number in range(4))
SPARE = "ovn_migration_spare_seat"
THIEF = "ovn_migration_thief"
READY = tuple(f"ovn_migration_ready_{number}" for number in range(8))

#: Seconds between a process's steps.
_TICK = 1.0
#: Steps in an undisturbed seat, after which the leader counts as frozen.
_SILENT_STEPS = 6
#: Seconds for which the leader acts on one confirmation. Those steps take longer.
_LEASE = 4.0
#: Seconds for which all of a host's processes choose the same seat. A host that
#: freezes, with the leader on it, therefore blocks only some of the seats.
_SEAT_PERIOD = 2
#: Steps with no seat, after which a process takes the spare. Each try doubles them.
_UNSEATED_STEPS = 15
_ANSWER_WITHIN = 5.0
#: Seconds for which an engine must work before others rely on it.
_STEADY_AFTER = 1.0
#: Seconds for which one that has resigned leaves the lock to the others.
_STAY_OUT = 5.0
#: Seconds after which a leader with no working engine resigns unasked.
_LONGEST_START = 30.0


class Election:
    """One process's part in the election.

    It calls `changed` when `term` has changed. Neither callback may block.
    """

    def __init__(
        self,
        databases: Databases,
        is_ready: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        self._databases = databases
        self._is_ready = is_ready
        self._changed = changed
        self.loop = Loop("take part in the election", self._step, on_stop=self._close)
        #: While this process leads, an object that stands for this turn at it.
        self.term: object | None = None
        self._absence = Absence()
        self._locks: Locks | None = None
        self._resigned_term: object | None = None
        self._seat: str | None = None
        self._silent_steps = self._unseated_steps = 0
        self._spare_after: float = _UNSEATED_STEPS
        self._confirmed_until = self._out_until = -math.inf
        self._queued = self._announced = False
        self._unready_at = self._working_at = 0.0

    @property
    def ready_at(self) -> float:
        """When a working engine was last seen."""
        return self._absence.seen_at

    def leads(self) -> bool:
        """Whether nobody else can have taken over, even if this process was frozen."""
        return self.term is not None and time.monotonic() < self._confirmed_until

    def lacks_engine(self) -> bool:
        """Whether no engine has worked for long, or this process can no longer tell."""
        return self._absence.is_lasting or self.loop.is_stalled

    def resign(self, term: object) -> None:
        self._resigned_term = term

    def _step(self) -> None:
        began = time.monotonic()
        try:
            locks = self._locks or self._connect()
            if self.term:
                self._lead(locks)
            else:
                self._stand_by(locks)
        except BaseException:
            self._close()
            self._absence.note_missing(began)
            raise

    def _connect(self) -> Locks:
        databases = self._databases
        client = connect(databases.nb, NORTHBOUND, _ANSWER_WITHIN, databases.tls)
        locks = self._locks = Locks(client)
        _require_leader(locks)
        self._queued = False
        self._seat = None
        self._absence.note_reconnect()
        return locks

    def _close(self) -> None:
        locks, self._locks = self._locks, None
        if locks:
            locks.client.close()
        self._set_term(None)

    def _set_term(self, term: object | None) -> None:
        if term is not self.term:
            self.term = term
            self._changed()

    # Standing by.

    def _stand_by(self, locks: Locks) -> None:
        if not self._queued and time.monotonic() >= self._out_until:
            self._queued = True
            self._silent_steps = 0
            if locks.queue(LEADER):
                self._begin_term(locks)
                return
        self._test_ready(locks)
        self._watch_leader(locks)
        if self._queued and self._may_take_over(locks):
            LOG.warning("The process that runs the engine is silent; taking over")
            locks.steal(LEADER)
            self._begin_term(locks)
            return
        # Processes that started together should not all ask at once.
        pause = _TICK * random.uniform(0.9, 1)
        if locks.await_change(LEADER, pause) and self._queued and locks.holds(LEADER):
            self._begin_term(locks)

    def _test_ready(self, locks: Locks) -> None:
        asked_at = time.monotonic()
        if locks.is_free(random.choice(READY)):
            _require_leader(locks)
            self._absence.note_missing(asked_at)
        else:
            self._absence.note_taken()

    def _watch_leader(self, locks: Locks) -> None:
        seat = self._seat
        if seat and locks.holds(seat):
            if seat != SPARE:
                self._unseated_steps = 0
                self._spare_after = _UNSEATED_STEPS
            if not locks.was_stolen(seat):
                self._silent_steps += 1
                # So that the silence lasts more turns than the leader's longest step.
                locks.client.call_all(("list_dbs",), ("list_dbs",))
                return
        self._silent_steps = 0
        self._unseated_steps += 1
        if self._unseated_steps > self._spare_after:
            self._spare_after *= random.uniform(1.5, 2.5)
            self._seat = SPARE
            locks.release(*SEATS)
            locks.steal(SPARE)
            locks.was_stolen(SPARE)  # That news is of an earlier try.
            return
        self._seat = SEATS[int(time.monotonic() / _SEAT_PERIOD) % len(SEATS)]
        if self._seat != seat:
            locks.release(*SEATS, SPARE)
            locks.queue(self._seat)

    def _may_take_over(self, locks: Locks) -> bool:
        if not self._seat or self._silent_steps < _SILENT_STEPS:
            return False
        _require_leader(locks)  # Else the others have moved on to the new one.
        # The one that went first may have frozen in its turn.
        is_due = locks.queue(THIEF) or self._silent_steps >= 2 * _SILENT_STEPS
        if locks.was_stolen(self._seat):
            is_due = False
            self._silent_steps = 0
        if not is_due:
            locks.release(THIEF)
        return is_due

    # Leading.

    def _begin_term(self, locks: Locks) -> None:
        _require_leader(locks)
        now = time.monotonic()
        self._announced = False
        self._confirmed_until = now + _LEASE
        self._unready_at = self._working_at = now
        self._set_term(object())  # The engine starts during what follows.
        locks.release(*SEATS, SPARE)
        self._seat = None
        self._silent_steps = 0
        self._renew(locks)
        locks.release(THIEF)
        locks.steal(*READY)  # From a frozen leader. The next step lets them go.

    def _lead(self, locks: Locks) -> None:
        now = time.monotonic()
        if not self._renew(locks):
            LOG.warning("Another process has taken the engine over")
            self._end_term(locks, now)
            return
        if self._is_ready():
            self._working_at = now
        else:
            self._unready_at = now
        if self._resigned_term is self.term or now > self._working_at + _LONGEST_START:
            self._end_term(locks, now + _STAY_OUT)
            return
        is_steady = now >= self._unready_at + _STEADY_AFTER
        if is_steady:
            # A rival may have had them, and then given LEADER back.
            if locks.was_stolen(*READY) or not self._announced:
                locks.steal(*READY)
            self._absence.note_engine()
        else:
            locks.release(*READY)
            self._absence.note_missing(now)
        self._announced = is_steady
        locks.await_change(LEADER, _TICK)

    def _renew(self, locks: Locks) -> bool:
        """Show life to the watchers, and return whether this process still leads."""
        began = time.monotonic()
        _require_leader(locks)
        locks.borrow([*SEATS, SPARE])
        asked_at = time.monotonic()
        if not locks.holds(LEADER):
            return False
        # The next renewal will be about as slow, and the watchers are slowed alike.
        slowness = min(asked_at - began, 2 * _LEASE)
        self._confirmed_until = asked_at + slowness + _LEASE
        return True

    def _end_term(self, locks: Locks, out_until: float) -> None:
        self._set_term(None)
        locks.release(*READY)
        locks.release(LEADER)
        self._queued = False
        self._out_until = out_until


def _require_leader(locks: Locks) -> None:
    client = locks.client
    if not client.served().get(client.database, {}).get("leader"):
        raise UnreachableError(
            f"{client.remote} is not the Northbound cluster's leader"
        )
