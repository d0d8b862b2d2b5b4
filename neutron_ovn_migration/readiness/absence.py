"""Decides when the Neutron driver's engine has been missing for too long."""

import math
import time

from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds without a working engine after which the driver fails open.
FAIL_OPEN_AFTER = 12
_COMPLAIN_EVERY = 60
#: Tests in a row that must find a READY lock taken, before an engine is presumed. A new
#: leader holds them for a moment, whether or not its engine will work.
_TAKEN_TESTS = 4


class Absence:
    """How long an engine has been missing, from one sign of that to a later one.

    Time alone proves nothing, since this process may have been frozen meanwhile.
    """

    def __init__(self) -> None:
        self.is_lasting = False
        #: When a working engine was last seen, here or elsewhere. A start counts as one.
        self.seen_at = time.monotonic()
        self._since: float | None = None
        self._taken_tests = 0
        self._is_extended = False
        self._complained_at = -math.inf

    def note_missing(self, asked_at: float) -> None:
        """Record that a look which began at `asked_at` found no engine, or no NB."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
        self._taken_tests = 0
        if asked_at <= self._since + FAIL_OPEN_AFTER:
            return
        if now >= self._complained_at + _COMPLAIN_EVERY:
            self._complained_at = now
            LOG.error(
                "ovn-migration has no working engine, so Neutron behaves as without it. "
                "None was seen for %.0f s",
                now - self._since,
            )
        self.is_lasting = True

    def note_taken(self) -> None:
        """Record that a test found a READY lock taken."""
        self._taken_tests += 1
        if self._taken_tests >= _TAKEN_TESTS:
            self.note_engine()

    def note_reconnect(self) -> None:
        """Allow time for an election now that NB is back, but only once if it flaps."""
        if self._since is not None and not (self.is_lasting or self._is_extended):
            self._since = None
            self._is_extended = True

    def note_engine(self) -> None:
        was_lasting, self.is_lasting = self.is_lasting, False
        self._since = None
        self._is_extended = False
        self.seen_at = time.monotonic()
        self._complained_at = -math.inf
        if was_lasting:
            LOG.info("ovn-migration has a working engine again")
