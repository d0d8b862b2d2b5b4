"""The engine that applications embed."""

from collections.abc import Iterable

from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ovn.connections import HostConnections
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.receiver import AnyNotifier, Receiver
from neutron_ovn_migration.readiness.runner import EngineRunner


class Engine:
    """Tells the notifiers when a migrating port's destination is ready.

    It starts no thread and opens no connection before `start`, so it may be
    built before a fork. Any number of engines may watch one OVN.
    """

    def __init__(
        self,
        databases: Databases | HostConnections,
        notifiers: Iterable[AnyNotifier],
        settings: Settings | None = None,
    ) -> None:
        self._databases = databases
        self._settings = settings or Settings()
        self._receivers = list(map(Receiver.of, notifiers))
        if not self._receivers:
            raise ConfigError("an engine needs at least one notifier")
        self._runner: EngineRunner | None = None

    def __enter__(self) -> "Engine":
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def connected(self) -> bool:
        """Whether the engine has a current view of SB."""
        return bool((runner := self._runner) and runner.connected)

    @property
    def healthy(self) -> bool:
        """Whether each of its threads works. An outage of OVN is no illness."""
        return bool((runner := self._runner) and runner.supervisor.healthy)

    def start(self) -> None:
        """Connect, and begin to watch. From then on it reconnects by itself.

        Raises UnreachableError if a database is down; calling again is safe.
        """
        if self._runner:
            raise MigrationError("the engine is already running")
        self._runner = EngineRunner(self._databases, self._receivers, self._settings)

    def stop(self) -> None:
        """Stop within a few seconds. The next start finds what was unfinished."""
        runner, self._runner = self._runner, None
        if runner:
            runner.stop()
