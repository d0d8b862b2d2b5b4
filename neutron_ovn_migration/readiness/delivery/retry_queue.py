"""One notifier's undelivered pending_events, and when each is next tried."""

import math
from collections import OrderedDict
from dataclasses import dataclass

from neutron_ovn_migration.readiness.rule.pending import PendingEvent

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 2.0


@dataclass(eq=False)
class Delivery:
    pending: PendingEvent
    #: The port and the chassis.
    key: tuple[str, str]
    posted: float
    give_up_at: float
    due: float
    failures: int = 0
    #: Whether a failure has been logged.
    reported: bool = False


class RetryQueue:
    """Letters about one port travel together, so that they arrive in order."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._letters: OrderedDict[tuple[str, str], list[Delivery]] = OrderedDict()

    def __contains__(self, pending: PendingEvent) -> bool:
        event = pending.event
        letters = self._letters.get((event.port, event.chassis), []) if event else []
        return any(letter.pending is pending for letter in letters)

    def add(self, pending: PendingEvent, now: float) -> None:
        if event := pending.event:
            key = (event.port, event.chassis)
            letter = Delivery(pending, key, now, now + self._lifetime, due=now)
            self._letters.setdefault(key, []).append(letter)

    def due(self, now: float, ports: int) -> list[Delivery]:
        batch = []
        for letters in self._letters.values():
            if any(letter.due <= now for letter in letters):
                batch += letters
                if (ports := ports - 1) <= 0:
                    break
        return batch

    def next_due(self) -> float:
        return min(
            (letter.due for letters in self._letters.values() for letter in letters),
            default=math.inf,
        )

    def postpone(self, letter: Delivery, until: float) -> None:
        letter.due = until
        if letter.key in self._letters:
            self._letters.move_to_end(letter.key)  # Others go first.

    def wake_postponed(self, now: float) -> None:
        for letters in self._letters.values():
            for letter in letters:
                if letter.due == math.inf:
                    letter.due = now

    def retry(self, letter: Delivery, now: float) -> bool:
        """Schedule another try, or drop the letter if its time is up."""
        if now >= letter.give_up_at:
            self.drop(letter)
            return False
        delay = min(_FIRST_DELAY * 2 ** min(letter.failures, 10), _LONGEST_DELAY)
        letter.failures += 1
        self.postpone(letter, min(now + delay, letter.give_up_at))
        return True

    def drop(self, letter: Delivery) -> None:
        letters = self._letters.get(letter.key, [])
        if letter in letters:
            letters.remove(letter)
            if not letters:
                del self._letters[letter.key]

    def delivered(self, letter: Delivery) -> None:
        """Drop it with any older one, which would now arrive out of order."""
        letters = self._letters.get(letter.key, [])
        if letter in letters:
            for outdated in letters[: letters.index(letter) + 1]:
                self.drop(outdated)
