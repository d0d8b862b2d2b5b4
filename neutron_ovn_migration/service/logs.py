"""Logging that can neither block nor raise into a thread of ours.

The handlers belong to the application, so they stay where they are. On our threads
a filter passes each record to a queue, and one more thread calls the handlers.
"""

import contextlib
import contextvars
import logging
import queue
import threading
from collections.abc import Iterator

PACKAGE = __name__.partition(".")[0]
#: Records that may wait for a blocked handler. Later ones are counted and dropped.
BACKLOG = 50_000

_Target = logging.Logger | logging.Handler
_writer = contextvars.ContextVar["LogWriter | None"]("log writer", default=None)


def get_logger(name: str) -> logging.Logger:
    defer(logger := logging.getLogger(name))
    return logger


def defer(target: _Target) -> None:
    """Queue our threads' records for this target. Other threads' pass as before."""

    def passes(record: logging.LogRecord) -> bool:
        writer = _writer.get()
        return not (writer and writer.take(target, record))

    target.addFilter(passes)


def current_writer() -> "LogWriter | None":
    return _writer.get()


class LogWriter:
    """The queue of our threads' log records, and the thread that hands them on.

    It is not supervised, since a restart would not unblock a handler.
    """

    def __init__(self) -> None:
        self._queue = queue.SimpleQueue[tuple[_Target, logging.LogRecord] | None]()
        self._thread = threading.Thread(
            target=contextvars.Context().run,
            args=(self._run,),
            name="ovn-migration: write logs",
            daemon=True,
        )
        self._started = threading.Lock()
        self._closed = False
        self._lost = 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Take the calling thread's records for the length of the block."""
        token = _writer.set(self)
        try:
            yield
        finally:
            _writer.reset(token)

    def take(self, target: _Target, record: logging.LogRecord) -> bool:
        if self._closed:
            return False
        if self._queue.qsize() < BACKLOG:
            self._queue.put((target, record))
        else:
            self._lost += 1
        if self._started.acquire(blocking=False):
            self._thread.start()
        return True

    def close(self) -> bool:
        """Flush the queue. Return False if the handlers take over a second."""
        self._queue.put(None)
        if self._thread.is_alive():
            self._thread.join(1)
        self._closed = not self._thread.is_alive()
        return self._closed

    def _run(self) -> None:
        while item := self._queue.get():
            try:
                item[0].handle(item[1])
                if self._lost and self._queue.empty():
                    logging.getLogger(__name__).warning(
                        "%d log records were lost: a handler blocked or failed",
                        self._lost,
                    )
                    self._lost = 0
            except Exception:
                self._lost += 1


def reaches_a_handler(logger: logging.Logger | None) -> bool:
    while logger:
        if any(type(each) is not logging.NullHandler for each in logger.handlers):
            return True
        logger = logger.parent if logger.propagate else None
    return False


def log_under(parent: str) -> None:
    """Give our records that logger's level and handlers, unless they have their own."""
    ours = logging.getLogger(PACKAGE)
    if not ours.handlers:
        ours.parent = logging.getLogger(parent)
        ours.setLevel(ours.level)  # This clears what it has cached of the old parent.
