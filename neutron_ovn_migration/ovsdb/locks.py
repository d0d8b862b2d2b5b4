"""OVSDB's named locks. They live in one server's memory, and write nothing."""

import random
import time

from neutron_ovn_migration.ovsdb.client import Client


class Locks:
    def __init__(self, client: Client) -> None:
        self.client = client
        # The server wants an `unlock` before the next request, even after a theft.
        self._requested: set[str] = set()

    def queue(self, name: str) -> bool:
        """Returns whether it was free. Else the server says when it is ours."""
        return self._request("lock", name)

    def steal(self, name: str) -> None:
        self._request("steal", name)

    def release(self, name: str) -> None:
        if name in self._requested:
            self._requested.remove(name)
            self.client.call("unlock", name)

    def holds(self, name: str) -> bool:
        """A notification can be old, but this answer is not."""
        (result,) = self.client.call(
            "transact", "_Server", {"op": "assert", "lock": name}
        )
        return "error" not in result

    def is_taken(self, name: str) -> bool:
        """By somebody else, and for longer than another client's test of it takes."""
        if self._is_free(name):
            return False
        time.sleep(random.uniform(0.005, 0.05))
        return not self._is_free(name)

    def _is_free(self, name: str) -> bool:
        # In one write: a process that froze between the two would keep it.
        answer, _ = self.client.call_all(("lock", name), ("unlock", name))
        return bool(answer["locked"])

    def _request(self, method: str, name: str) -> bool:
        self.release(name)
        self._requested.add(name)
        return bool(self.client.call(method, name)["locked"])
