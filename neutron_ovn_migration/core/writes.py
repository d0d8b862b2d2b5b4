"""The writes of a command, so that it can report them however it ends."""

from collections.abc import Callable

from neutron_ovn_migration.core.errors import ConfigError, RefusedError


class Writes:
    """A record of the writes that a command has made, and of one in doubt."""

    def __init__(self) -> None:
        self.made: list[str] = []
        #: One that was sent, or about to be, and has had no answer.
        self.in_doubt: str | None = None

    def make(self, what: str, write: Callable[[], bool]) -> bool:
        """Call `write`, which returns whether it changed anything, and record it."""
        self.in_doubt = what
        try:
            if changed := write():
                self.made.append(what)
        except (RefusedError, ConfigError):  # A plain no.
            self.in_doubt = None
            raise
        self.in_doubt = None
        return changed

    def __str__(self) -> str:
        parts = []
        if self.made:
            parts.append(f"done before that: {'; '.join(self.made)}")
        if self.in_doubt:
            parts.append(f"perhaps done: {self.in_doubt}")
        return "; ".join(parts)
