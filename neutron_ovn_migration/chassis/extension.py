"""What a feature of the chassis agent is, and how the agent finds them."""

import abc
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from typing import ClassVar

from oslo_config import cfg

from neutron_ovn_migration.chassis import extensions
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.chassis.tracker import Tracker


class Extension(abc.ABC):
    """One feature, with a thread of its own. It is made before anything is connected."""

    #: Completes "Cannot ..." in the log.
    job: ClassVar[str]
    #: Its part of [ovn_migration_chassis]. The first, if any, turns it on.
    options: ClassVar[Sequence[cfg.Opt]] = ()

    def __init__(self, host: Host, tracker: Tracker) -> None:
        self.host = host
        self.tracker = tracker

    @classmethod
    def is_enabled(cls, options: cfg.ConfigOpts.GroupAttr) -> bool:
        return not cls.options or bool(options[cls.options[0].dest])

    def start(self) -> None:  # noqa: B027 (optional to override)
        """Begin work, once the host is connected. A ConfigError ends the agent."""

    def is_prepared(self, migration: Migration) -> bool:
        """Whether this feature is ready for an arriving port's guest.

        Until it is, the port waits, for a few seconds at most.

        The tracker's thread asks, so it must not block.
        """
        return True

    @abc.abstractmethod
    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        """Act on the current records, and return the seconds until the next call.

        Any change on the host brings that call forward. An error is logged and retried.
        """

    def stop(self) -> None:  # noqa: B027 (optional to override)
        """Tidy up at a clean stop, after the last `reconcile`."""


def installed() -> list[type[Extension]]:
    """The Extension classes of all modules in `extensions`."""
    found = []
    for module in pkgutil.iter_modules(extensions.__path__, f"{extensions.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, type) and Extension in value.__mro__[1:]:
                found.append(value)
    return found


def all_options() -> list[cfg.Opt]:
    return [option for kind in installed() for option in kind.options]
