"""Collects what an engine announces."""

import time

from neutron_ovn_migration.lab import wait_until

#: Longer than the engine's tick, so that an engine that would speak has spoken.
QUIET = 0.6


class Inbox:
    def __init__(self):
        self.events = []

    def __call__(self, event):
        self.events.append(event)

    @property
    def outcomes(self):
        return [(event.port, event.outcome.value) for event in self.events]

    def wait(self, count=1):
        """Return the `count`-th event."""
        wait_until(lambda: len(self.events) >= count, f"{count} events", 30)
        return self.events[count - 1]

    def holds_only(self, *expected):
        """Whether these (port, outcome) pairs, and no more, come in any order."""
        if expected:
            self.wait(len(expected))
        time.sleep(QUIET)
        assert sorted(self.outcomes) == sorted(expected)
        return True
