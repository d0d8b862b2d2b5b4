"""A queue of keys. No key waits in it twice, and no two workers have the same one."""

import heapq
import math
import threading
import time


class WorkQueue:
    """Hands keys to workers, each when its delay has passed."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []
        self._busy: set[str] = set()

    def add(self, key: str, delay: float = 0) -> None:
        due = time.monotonic() + delay
        with self._changed:
            if due < self._due.get(key, math.inf):
                self._due[key] = due
                self._offer(key)

    def take(self, timeout: float) -> str | None:
        """Wait for a key that is due. The caller has it until it calls `done`."""
        deadline = time.monotonic() + timeout
        with self._changed:
            while (now := time.monotonic()) < deadline:
                due, key = self._heap[0] if self._heap else (math.inf, "")
                if due > now:
                    self._changed.wait(min(due, deadline) - now)
                    continue
                heapq.heappop(self._heap)
                if self._due.get(key) == due and key not in self._busy:
                    del self._due[key]
                    self._busy.add(key)
                    return key
        return None

    def done(self, key: str) -> None:
        with self._changed:
            self._busy.remove(key)
            if key in self._due:
                self._offer(key)

    def _offer(self, key: str) -> None:
        heapq.heappush(self._heap, (self._due[key], key))
        self._changed.notify()
