"""Elects one process to run the engine, and tells all of them whether one works.

It writes nothing. Each process has one connection to NB's leader, since a lock is
local to a server, and there are three locks:

    LEADER     Its holder runs the engine. The others queue for it, so it passes on
               as soon as the holder's connection closes.
    HEARTBEAT  The leader takes and releases it by turns, and the others test it once
               a second. A frozen leader keeps its locks, so when this one stops
               changing, they steal LEADER.
    READY      The leader holds it while its engine is healthy and connected.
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
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

# Releases share these names during an upgrade.
LEADER, HEARTBEAT, READY = (
    f"ovn_migration_{n}" for n in ("leader", "heartbeat", "ready")
)

_TEST_EVERY = 1.0
#: Longer than that, so that no change goes unseen.
_BEAT_EVERY = 1.5
_LEADERS_TICK = 0.25
#: Seconds without a heartbeat before LEADER is stolen. The leader stops a second sooner.
_DEAD_AFTER = 5.0
#: Seconds for which an engine must work before others rely on it.
_STEADY_AFTER = 1.0
#: Seconds for which one that has resigned leaves the lock to the others.
_STAY_OUT = 5.0
#: Seconds after which a leader with no working engine resigns unasked.
_LONGEST_START = 30.0


class Election:
    def __init__(
        self,
        databases: Databases,
        is_ready: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        """`changed` is called when `term` has. Neither callback may block."""
        self._databases, self._is_ready, self._changed = databases, is_ready, changed
        self.loop = Loop("take part in the election", self._step, on_stop=self._close)
        #: While this process leads, an object that stands for this turn at it.
        self.term: object | None = None
        #: When a working engine was last seen, here or elsewhere. A start counts as one.
        self.ready_at = time.monotonic()
        self._locks: Locks | None = None
        self._resigned_term: object | None = None
        self._confirmed_at = self._out_until = -math.inf
        self._queued = self._beat = self._announced = False
        self._beat_at = self._tested_at = self._unready_at = self._working_at = 0.0

    def leads(self) -> bool:
        """Whether nobody else can have taken over, even if this process was frozen."""
        fresh = time.monotonic() < self._confirmed_at + _DEAD_AFTER - 1
        return self.term is not None and fresh

    def resign(self, term: object) -> None:
        self._resigned_term = term

    def _step(self) -> None:
        try:
            locks = self._locks or self._connect()
            self._lead(locks) if self.term else self._stand_by(locks)
        except BaseException:
            self._close()
            raise

    def _connect(self) -> Locks:
        databases = self._databases
        client = connect(databases.nb, NORTHBOUND, _DEAD_AFTER, databases.tls)
        locks = self._locks = Locks(client)
        _require_leader(locks)
        self._queued, self._tested_at = False, -math.inf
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

    def _stand_by(self, locks: Locks) -> None:
        taken, now = locks.is_taken(HEARTBEAT), time.monotonic()
        # After a pause of our own, or of the server's, the silence proves nothing.
        paused, self._tested_at = now > self._tested_at + 3 * _TEST_EVERY, now
        if paused or taken != self._beat:
            if not paused and locks.is_taken(READY):
                self.ready_at = now
            self._beat, self._beat_at = taken, now
        elif now > self._beat_at + _DEAD_AFTER:
            _require_leader(locks)  # Else the others have moved on to the new one.
            if self._queued:
                LOG.warning("The process that runs the engine is silent; taking over")
                locks.steal(LEADER)
                self._begin_term(locks)
                return
        if not self._queued and now >= self._out_until:
            self._queued = True
            if locks.queue(LEADER):
                self._begin_term(locks)
                return
        # Processes that test in step would each find the other's test in the way.
        pause = _TEST_EVERY * random.uniform(0.8, 1)
        if locks.client.await_lock_news(LEADER, pause) and self._queued:
            self._begin_term(locks)

    def _begin_term(self, locks: Locks) -> None:
        if not _confirm(locks):  # That news was old.
            self._queued = False
            return
        now = time.monotonic()
        for name in (READY, HEARTBEAT):  # From a frozen leader.
            locks.steal(name)
        locks.release(READY)
        self._announced, self._beat_at = False, -math.inf
        self._confirmed_at = self._unready_at = self._working_at = now
        self._set_term(object())

    def _lead(self, locks: Locks) -> None:
        now = time.monotonic()
        if not _confirm(locks):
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
        steady = now >= self._unready_at + _STEADY_AFTER
        beat_due = now >= self._beat_at + _BEAT_EVERY
        if steady != self._announced or beat_due:  # A rival may have taken it away.
            locks.steal(READY) if steady else locks.release(READY)
            self._announced = steady
        if steady:
            self.ready_at = now
        if beat_due:
            self._beat, self._beat_at = not self._beat, now
            locks.steal(HEARTBEAT) if self._beat else locks.release(HEARTBEAT)
        self._confirmed_at = self._beat_at
        locks.client.await_lock_news(LEADER, _LEADERS_TICK)

    def _end_term(self, locks: Locks, out_until: float) -> None:
        self._set_term(None)
        for name in (READY, HEARTBEAT, LEADER):
            locks.release(name)
        self._queued, self._out_until, self._tested_at = False, out_until, -math.inf


def _confirm(locks: Locks) -> bool:
    _require_leader(locks)
    return locks.holds(LEADER)


def _require_leader(locks: Locks) -> None:
    client = locks.client
    if not client.served().get(client.database, {}).get("leader"):
        raise UnreachableError(
            f"{client.remote} is not the Northbound cluster's leader"
        )
