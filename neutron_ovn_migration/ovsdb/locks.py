"""OVSDB's named locks. They live in one server's memory, and write nothing.

The server takes one request from each client in each turn of its loop. It finishes
the requests of one write even if their sender freezes, so those leave no lock behind.
"""

import time
from collections.abc import Iterable, Sequence

from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import Json


class Locks:
    """The locks of one connection."""

    def __init__(self, client: Client) -> None:
        self.client = client
        # The server wants an `unlock` before the next request, even after a theft.
        self._requested: set[str] = set()

    def queue(self, name: str) -> bool:
        """Ask for a lock, and return whether it was free. If not, news comes later."""
        return bool(self._request("lock", [name])["locked"])

    def steal(self, *names: str) -> None:
        self._request("steal", names)

    def release(self, *names: str) -> None:
        if requested := self._requested.intersection(names):
            self._requested -= requested
            self.client.call_all(*(("unlock", name) for name in requested))

    def borrow(self, names: Iterable[str]) -> None:
        """Steal each and give it back, which its holder is told of."""
        methods = ("steal", "unlock")
        self.client.call_all(*((method, name) for name in names for method in methods))

    def holds(self, name: str) -> bool:
        """Ask the server whether the lock is ours, since a notification can be old."""
        (result,) = self.client.call(
            "transact", "_Server", {"op": "assert", "lock": name}
        )
        return "error" not in result

    def is_free(self, name: str) -> bool:
        """Whether nobody holds a lock, other than to test it.

        A test holds the lock for one turn. One that began before this one also ends
        before it, and then the server passes the lock on.
        """
        grant = ("locked", name)
        self.client.lock_news.discard(grant)
        answer, _ = self.client.call_all(("lock", name), ("unlock", name))
        return self._take_news({grant}) or bool(answer["locked"])

    def was_stolen(self, *names: str) -> bool:
        """Whether any of these locks was stolen since this was last asked."""
        return self._take_news({("stolen", name) for name in names})

    def await_change(self, name: str, seconds: float) -> bool:
        """Wait for the lock to be granted or stolen, and return whether it was."""
        deadline = time.monotonic() + seconds
        while not self._take_news({("locked", name), ("stolen", name)}):
            if not self.client.await_lock_news(deadline):
                return False
        return True

    def _request(self, method: str, names: Sequence[str]) -> Json:
        """Lock or steal each name, and return the last answer."""
        requests = [("unlock", name) for name in names if name in self._requested]
        self._requested.update(names)
        return self.client.call_all(*requests, *((method, name) for name in names))[-1]

    def _take_news(self, wanted: set[tuple[str, str]]) -> bool:
        found = self.client.lock_news & wanted
        self.client.lock_news -= found
        return bool(found)
