"""Decides when the Neutron driver's engine has been missing for too long."""

import math
import time
from fractions import Fraction

from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds without a working engine after which the driver fails open.
FAIL_OPEN_AFTER = 12
_COMPLAIN_EVERY = 60
#: Tests in a row that must find a READY lock taken, before an engine is presumed.
_TAKEN_TESTS = 4
#: The same where many such tests may only have met each other's: on a server that takes
#: this many seconds for one, and once an engine has been missed for longer than a takeover.
_BUSY_TESTS, _BUSY_FROM, _TAKEOVER_WITHIN = 24, 0.05, 5


class Absence:
    """How long an engine has been missing, from one sign of that to a later one.

    Time alone proves nothing, since this process may have been frozen meanwhile.
    """

    def __init__(self) -> None:
        self.is_lasting = False
        #: When a working engine was last seen, here or elsewhere. A start counts as one.
        self.seen_at = time.monotonic()
        self._since: float | None = None
        self._missing_for = 0.0
        #: What the tests since the last sign have added up to. An engine is presumed at 1.
        self._belief = Fraction(0)
        self._is_extended = False
        self._complained_at = -math.inf

    def note_missing(self, asked_at: float) -> None:
        """Record that a look which began at `asked_at` found no engine, or no NB."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
        self._missing_for = asked_at - self._since
        self._belief = Fraction(0)
        if self._missing_for <= FAIL_OPEN_AFTER:
            return
        if now >= self._complained_at + _COMPLAIN_EVERY:
            self._complained_at = now
            LOG.error(
                "ovn-migration has no working engine, so Neutron behaves as without it. "
                "None was seen for %.0f s",
                now - self._since,
            )
        self.is_lasting = True

    def note_taken(self, asked_at: float) -> None:
        """Record that a test which began at `asked_at` found a READY lock taken."""
        is_busy = time.monotonic() > asked_at + _BUSY_FROM
        is_doubtful = is_busy and self._missing_for > _TAKEOVER_WITHIN
        self._belief += Fraction(1, _BUSY_TESTS if is_doubtful else _TAKEN_TESTS)
        if self._belief >= 1:
            self.note_engine()

    def note_reconnect(self) -> None:
        """Allow time for an election now that NB is back, but only once if it flaps."""
        if self._since is not None and not (self.is_lasting or self._is_extended):
            self._since = None
            self._missing_for = 0
            self._is_extended = True

    def note_engine(self) -> None:
        was_lasting, self.is_lasting = self.is_lasting, False
        self._since = None
        self._missing_for = 0
        self._is_extended = False
        self.seen_at = time.monotonic()
        self._complained_at = -math.inf
        if was_lasting:
            LOG.info("ovn-migration has a working engine again")
