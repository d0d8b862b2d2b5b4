"""Starts every thread, keeps it going, and says whether all of them work."""

import contextvars
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.service.logs import LogWriter, current_writer, get_logger

LOG = get_logger(__name__)

T = TypeVar("T")

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 1.0
#: Seconds without a failure that end a run of failures.
_RECOVERED_AFTER = 3.0
_REMIND_EVERY = 60


class Loop:
    """Repeats `step`, which returns the seconds until its next run, or None for no pause.

    `job` completes "Cannot ..." in the log. A step that takes longer than `patience`
    is stuck. One that raises is retried with back-off; an UnreachableError is somebody
    else's outage, and any other error makes the loop unhealthy.
    """

    def __init__(
        self,
        job: str,
        step: Callable[[], float | None],
        patience: float = 120,
        on_stop: Callable[[], object] | None = None,
    ) -> None:
        self.job = job
        self.step = step
        self.patience = patience
        self._on_stop = on_stop
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._threads: list[threading.Thread] = []
        self._busy_since = self._reported_stall = math.inf
        #: When each cause was last logged, in the current run of failures.
        self._failures: dict[str, float] = {}
        self._illness: str | None = None
        self._failed_at = -math.inf

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    @property
    def busy_for(self) -> float:
        return time.monotonic() - self._busy_since

    @property
    def is_stalled(self) -> bool:
        """Whether it was started, and its thread has ended or is stuck."""
        return self._is_dead or self.busy_for > self.patience

    @property
    def _is_dead(self) -> bool:
        thread = self._thread
        return bool(thread and thread.ident and not thread.is_alive())

    @property
    def is_current(self) -> bool:
        """Whether the caller is this loop's thread, and has not been replaced."""
        return self._thread is threading.current_thread()

    @property
    def abandoned(self) -> int:
        """The number of threads that were replaced, and still hang."""
        return sum(t.is_alive() for t in self._threads if t is not self._thread)

    def wake(self) -> None:
        if not self._woken.is_set():  # A burst calls this for each row.
            self._woken.set()

    def beat(self) -> None:
        """Show that a long step makes progress, so that it does not count as stuck."""
        self._busy_since = time.monotonic()

    def problem(self) -> str | None:
        if self._is_dead:
            return f"no thread is left to {self.job}"
        if self.busy_for > self.patience:
            if self._reported_stall != self._busy_since:
                self._reported_stall = self._busy_since
                LOG.error("Cannot %s: stuck for over %g s", self.job, self.patience)
            return f"cannot {self.job}: stuck"
        return self._illness and f"cannot {self.job}: {self._illness}"

    def report(self, error: BaseException) -> None:
        """Log a failure, unless the same one was logged in the last minute."""
        if self.stopping:
            return
        now = self._failed_at = time.monotonic()
        expected = isinstance(error, MigrationError)
        cause = str(error) if expected else repr(error)
        outage = isinstance(error, UnreachableError)
        self._illness = None if outage else cause
        failures = self._failures.copy().items()
        self._failures = {c: at for c, at in failures if now < at + _REMIND_EVERY}
        if cause not in self._failures:
            self._failures[cause] = now
            level = logging.WARNING if outage else logging.ERROR
            trace = None if expected else error
            LOG.log(level, "Cannot %s, retrying: %s", self.job, cause, exc_info=trace)

    def spawn(self, logs: LogWriter) -> None:
        """Go on with a new thread. An old one ends after its step."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._busy_since = math.inf
        name = f"ovn-migration: {self.job}"
        self._thread = threading.Thread(None, self._run, name, (logs,), daemon=True)
        self._thread.start()
        self._threads.append(self._thread)

    def stop(self) -> None:
        self._stopping.set()
        self.wake()

    def join(self, deadline: float) -> None:
        if self._thread and not self.is_current:
            self._thread.join(max(deadline - time.monotonic(), 0))
            if self._on_stop and self._thread.is_alive():
                LOG.warning("Cannot %s to the end: there is no answer", self.job)

    def _run(self, logs: LogWriter) -> None:
        delay = _FIRST_DELAY
        with logs.active():
            while self.is_current:
                self._woken.clear()
                if self.stopping:
                    try:
                        if self._on_stop:
                            self._on_stop()
                    except Exception as error:
                        LOG.warning("Cannot %s to the end: %r", self.job, error)
                    return
                self.beat()
                try:
                    pause = self.step()
                except BaseException as error:  # Even SystemExit must not end it.
                    self.report(error)
                    self._rest(self._stopping, delay)
                    delay = min(2 * delay, _LONGEST_DELAY)
                else:
                    delay = _FIRST_DELAY
                    self._rest(self._woken, min(pause or 0, self._until_recovered()))

    def _rest(self, until: threading.Event, seconds: float) -> None:
        if self.is_current:
            self._busy_since = math.inf
            if seconds > 0:
                until.wait(min(seconds, threading.TIMEOUT_MAX))

    def _until_recovered(self) -> float:
        if not self._failures:
            return math.inf
        if (left := self._failed_at + _RECOVERED_AFTER - time.monotonic()) <= 0:
            LOG.info("Tries to %s have stopped failing", self.job)
            self._failures = {}
            self._illness = None
        return left


class Supervisor:
    """Starts and stops loops, and says whether all of them work.

    No thread runs before `start`. One made under another shares its log writer.
    """

    def __init__(self) -> None:
        inherited = current_writer()
        self.logs = inherited or LogWriter()
        self._owns_logs = not inherited
        self._lock = threading.Lock()
        self.loops = list[Loop]()

    @property
    def healthy(self) -> bool:
        return not self.problems()

    def problems(self) -> list[str]:
        with self.logs.active():
            found = [loop.problem() for loop in self.loops if not loop.stopping]
        return list(filter(None, found))

    def start(self, *loops: Loop) -> None:
        for loop in loops:
            loop.spawn(self.logs)
        with self._lock:
            self.loops = [*(each for each in self.loops if not each.stopping), *loops]

    def stop(self) -> None:
        """Stop all loops within 2 s. A hung thread is left behind, as Python must."""
        for loop in self.loops:
            loop.stop()
        deadline = time.monotonic() + 1
        with self.logs.active():
            for loop in self.loops:
                loop.join(deadline)
        if self._owns_logs:
            self.logs.close()


def in_background(job: Callable[[], T]) -> Future[T]:
    """Run a job on a thread that cannot delay exit. The job needs its own timeout."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(
        target=context.run, args=(run,), name="ovn-migration: ask", daemon=True
    ).start()
    return future
