"""What a notifier must do, and how it says that it could not."""

import abc
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent

if TYPE_CHECKING:
    from oslo_config import cfg


@dataclass(frozen=True)
class Undelivered:
    """One event of a batch that did not get through."""

    event: MigrationEvent
    reason: str
    #: False if another try cannot help.
    retry: bool = True


class DeliveryError(MigrationError):
    """The whole batch failed, and may pass later. The message is logged."""


class BatchRejectedError(DeliveryError):
    """Some event spoils the batch. The engine halves it until it finds which."""


class Notifier(abc.ABC):
    """Passes outcomes on. The engine calls each notifier on a thread of its own."""

    #: The most events in one call of `notify`.
    batch_size = 100

    def __str__(self) -> str:
        return type(self).__name__

    @classmethod
    def from_config(cls, conf: "cfg.ConfigOpts") -> "Notifier":
        """Register this notifier's options in `conf`, and build it from them."""
        return cls()

    @abc.abstractmethod
    def notify(self, events: Sequence[MigrationEvent]) -> Sequence[Undelivered] | None:
        """Make one try, and return the events that failed, if any.

        Any exception fails the whole batch. Leave retrying to the engine, which
        checks before each try that an event is still true.
        """

    def close(self) -> None:  # noqa: B027 (optional to override)
        """Let go of connections. Called at each stop; a restart uses `notify` again."""


class PreparingNotifier(Notifier):
    """A notifier of ours with slow work that must come before the engine's last check."""

    #: If an engine has such a notifier, only its deliveries count as `notified`.
    tells_nova = False

    @abc.abstractmethod
    def prepare(self, events: Sequence[MigrationEvent]) -> Sequence[MigrationEvent]:
        """Do the slow work, and return the events that `notify` should still get."""


def refuse_awaitable(result: object) -> None:
    """Raise for a coroutine, which nothing would await although it counts as delivered."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("a notifier must not be asynchronous")


class CallableNotifier(Notifier):
    """Calls a function for each event, and again later if it raises."""

    batch_size = 1

    def __init__(self, function: Callable[[MigrationEvent], object]) -> None:
        self._function = function

    def notify(self, events: Sequence[MigrationEvent]) -> Sequence[Undelivered]:
        failed = []
        for event in events:
            try:
                refuse_awaitable(self._function(event))
            except Exception as error:
                failed.append(Undelivered(event, repr(error)))
        return failed
