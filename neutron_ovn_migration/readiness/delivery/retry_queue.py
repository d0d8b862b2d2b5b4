"""One notifier's undelivered announcements, and when each is next tried."""

import math
from collections import OrderedDict
from dataclasses import dataclass

from neutron_ovn_migration.readiness.rule.pending import Announcement

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 2.0


@dataclass(eq=False)
class Letter:
    announcement: Announcement
    #: The port and the chassis.
    key: tuple[str, str]
    posted: float
    give_up_at: float
    due: float
    failures: int = 0
    #: Whether a failure has been logged.
    reported: bool = False


class Mailbag:
    """Letters about one port travel together, so that they arrive in order."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._letters: OrderedDict[tuple[str, str], list[Letter]] = OrderedDict()

    def __contains__(self, announcement: Announcement) -> bool:
        event = announcement.event
        letters = self._letters.get((event.port, event.chassis), []) if event else []
        return any(letter.announcement is announcement for letter in letters)

    def add(self, announcement: Announcement, now: float) -> None:
        if event := announcement.event:
            key = (event.port, event.chassis)
            letter = Letter(announcement, key, now, now + self._lifetime, due=now)
            self._letters.setdefault(key, []).append(letter)

    def due(self, now: float, ports: int) -> list[Letter]:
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

    def postpone(self, letter: Letter, until: float) -> None:
        letter.due = until
        if letter.key in self._letters:
            self._letters.move_to_end(letter.key)  # Others go first.

    def wake_postponed(self, now: float) -> None:
        for letters in self._letters.values():
            for letter in letters:
                if letter.due == math.inf:
                    letter.due = now

    def retry(self, letter: Letter, now: float) -> bool:
        """Schedule another try, or drop the letter if its time is up."""
        if now >= letter.give_up_at:
            self.drop(letter)
            return False
        delay = min(_FIRST_DELAY * 2 ** min(letter.failures, 10), _LONGEST_DELAY)
        letter.failures += 1
        self.postpone(letter, min(now + delay, letter.give_up_at))
        return True

    def drop(self, letter: Letter) -> None:
        letters = self._letters.get(letter.key, [])
        if letter in letters:
            letters.remove(letter)
            if not letters:
                del self._letters[letter.key]

    def delivered(self, letter: Letter) -> None:
        """Drop it with any older one, which would now arrive out of order."""
        letters = self._letters.get(letter.key, [])
        if letter in letters:
            for outdated in letters[: letters.index(letter) + 1]:
                self.drop(outdated)
