"""While no engine works, claims are Neutron's again, as they are without the driver.

An API worker remembers each claim and each event that it has kept from Neutron. When
it falls back, it hands those ports to Neutron's own handling of a claim.
"""

import math
import threading
import time
from collections.abc import Callable, Collection

from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

#: Seconds without a working engine. A takeover from a frozen worker needs about 10.
FAIL_OPEN_AFTER = 12
_TICK = 0.5
#: Seconds that a process which was frozen itself gets to find the engine again.
_CATCH_UP = 5
_COMPLAIN_EVERY = 60
#: Seconds for which a port is remembered though SB requests no second chassis.
_REQUEST_WITHIN = 60


class Fallback:
    def __init__(self, neutron: NeutronAdapter) -> None:
        self._neutron = neutron
        #: When a working engine was last seen. Only an API worker sets it: no other
        #: process handles claims, so none has an event that Nova needs.
        self.ready_at: Callable[[], float] | None = None
        self._open, self._asked_at, self._woke_at = False, time.monotonic(), -math.inf
        self._kept: dict[str, float] = {}  # Since when.
        self._complained_at: float | None = None
        self._lock = threading.Lock()
        self.loop = Loop("hand claims back to Neutron", self._step, patience=600)

    def is_open(self) -> bool:
        """Its own loop asks twice a second, so a longer gap was a pause."""
        with self._lock:
            now = time.monotonic()
            if now > self._asked_at + _CATCH_UP and not self._open:
                self._woke_at = now
            self._asked_at = now
            self._open = (
                self._unseen_for(now) > FAIL_OPEN_AFTER
                and now > self._woke_at + _CATCH_UP
            )
            self._report(
                now
            )  # Here, so that not even the shortest spell goes unlogged.
            return self._open

    def remember(self, port: str) -> None:
        if self.ready_at:  # Else no loop would forget it.
            self._kept[port] = time.monotonic()

    def take_claim(self, port: str, hosts: Collection[str]) -> bool:
        """Whether it is left to the engine. This runs on a thread of Neutron's."""
        if self.is_open():
            return False
        try:
            found = self._neutron.ports([port]).get(port)
        except Exception:
            LOG.exception("Cannot tell which driver has bound port %s", port)
        else:
            # In an evacuation, the claim can come after Nova has moved the binding.
            if found and (found.is_foreign or found.active.host in hosts):
                return False
        self.remember(port)
        return True

    def _unseen_for(self, now: float) -> float:
        return now - self.ready_at() if self.ready_at else 0

    def _report(self, now: float) -> None:
        complained_at = self._complained_at
        if self._open and now >= (complained_at or -math.inf) + _COMPLAIN_EVERY:
            self._complained_at = now
            LOG.error(
                "ovn-migration has no working engine, so Neutron behaves as without it. "
                "None was seen for %.0f s",
                self._unseen_for(now),
            )
        elif complained_at and not self._open:
            self._complained_at = None
            LOG.info("ovn-migration has a working engine again")

    def _step(self) -> float:
        now, is_open = time.monotonic(), self.is_open()
        for port, since in self._kept.copy().items():
            if is_open:
                self._kept[port] = self._kept.pop(port)  # If it fails, others go first.
                self._neutron.replay_claim(port)
                del self._kept[port]
            elif now > since + _REQUEST_WITHIN:
                del self._kept[port]
                if self._neutron.is_requested(port):
                    self.remember(port)
        return _TICK
