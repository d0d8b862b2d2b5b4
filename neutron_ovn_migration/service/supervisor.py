"""Threads that each repeat one job until stopped, and survive its failures."""

import logging
import threading
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import MigrationError

LOG = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE = 0.5
_STUCK_AFTER = 120


class Loops:
    """A job does its own waiting, for a short while at a time."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._beats: dict[int, float] = {}

    @property
    def healthy(self) -> bool:
        now = time.monotonic()
        return now - min(self._beats.copy().values(), default=now) < _STUCK_AFTER

    def start(self, *jobs: Callable[[], object]) -> None:
        for job in jobs:
            thread = threading.Thread(
                target=self._repeat, args=(job,), name="ovn-migration-loop", daemon=True
            )
            thread.start()
            self._threads.append(thread)

    def stop(self, last_word: Callable[[], object]) -> None:
        """Takes at most 2 s, even if a server is frozen."""

        def say() -> None:
            try:
                last_word()
            except MigrationError as error:
                LOG.warning("While stopping: %s", error)

        self.stopping.set()
        deadline = time.monotonic() + 1
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        (thread := threading.Thread(target=say, daemon=True)).start()
        thread.join(1)

    def _repeat(self, job: Callable[[], object]) -> None:
        complaint = ""
        while not self.stopping.is_set():
            self._beats[threading.get_ident()] = time.monotonic()
            try:
                job()
            except Exception as error:
                if (
                    complaint != (complaint := repr(error))
                    and not self.stopping.is_set()
                ):
                    expected = isinstance(error, MigrationError)
                    LOG.warning("Trying again: %s", error, exc_info=not expected)
                self.stopping.wait(_PAUSE_AFTER_FAILURE)
            else:
                complaint = ""
