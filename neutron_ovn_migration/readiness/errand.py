"""A request to a database, on a thread of its own, so that silence holds up no decision."""

import logging
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from neutron_ovn_migration.core.errors import MigrationError

LOG = logging.getLogger(__name__)

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Errand(Generic[Request, Reply]):
    """Keeps only the latest request; the barrier repeats it. A failure's reply is None."""

    def __init__(
        self,
        what: str,
        run: Callable[[Request], Reply],
        done: Callable[[Request, Reply | None], None],
    ) -> None:
        self._what, self._do, self._done = what, run, done
        self._changed = threading.Condition()
        self._request: Request | None = None
        self._stopping = False
        self._thread = threading.Thread(
            target=self._run, name="ovn-migration-errand", daemon=True
        )
        self._thread.start()

    def request(self, request: Request) -> None:
        with self._changed:
            self._request = request
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(0.5)

    def _run(self) -> None:
        failing = False
        while (request := self._take()) is not None:
            reply = None
            try:
                reply = self._do(request)
            except Exception as error:
                if not (failing or self._stopping):
                    expected = isinstance(error, MigrationError)
                    LOG.warning(
                        "Cannot %s, retrying: %s",
                        self._what,
                        error,
                        exc_info=not expected,
                    )
            if failing and reply is not None:
                LOG.info("Can %s again", self._what)
            failing = reply is None
            self._done(request, reply)

    def _take(self) -> Request | None:
        with self._changed:
            self._changed.wait_for(lambda: self._stopping or self._request is not None)
            request, self._request = self._request, None
            return None if self._stopping else request
