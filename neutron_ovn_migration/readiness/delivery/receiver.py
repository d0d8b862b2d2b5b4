"""A notifier, and how the engine delivers to it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.notifiers.base import (
    CallableNotifier,
    Notifier,
    PreparingNotifier,
)

AnyNotifier = Notifier | Callable[[MigrationEvent], object]


@dataclass(frozen=True)
class Receiver:
    """A notifier, with the terms on which it gets events."""

    notifier: Notifier
    #: Seconds before the first try.
    delay: float = 0
    #: Whether it also gets what comes of a wait after its timeout.
    late: bool = False
    #: Whether the engine is not ready while it cannot be reached, or raises.
    vital: bool = False

    @property
    def tells_nova(self) -> bool:
        return isinstance(self.notifier, PreparingNotifier) and self.notifier.tells_nova

    @classmethod
    def of(cls, given: AnyNotifier) -> "Receiver":
        if inspect.iscoroutinefunction(getattr(given, "notify", given)):
            raise ConfigError(f"{given!r} is asynchronous, and nothing would await it")
        if isinstance(given, Notifier):
            return cls(given)
        if callable(given) and not isinstance(given, type):
            return cls(CallableNotifier(given))
        raise ConfigError(f"{given!r} is neither a Notifier nor a function")
