"""The driver's metrics, which the worker that runs the engine serves."""

import contextlib
from collections.abc import Callable, Iterable

import prometheus_client as prometheus

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.metrics import Metrics
from neutron_ovn_migration.readiness.runner import EngineRunner
from neutron_ovn_migration.service.http import serving
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


class MetricsEndpoint:
    """The HTTP endpoint of the leading worker. Counts start afresh with each engine."""

    def __init__(
        self, listen: str | None, engine: Callable[[], EngineRunner | None]
    ) -> None:
        self._listen = listen
        self._engine = engine
        self._registry = prometheus.CollectorRegistry()
        self._serving: contextlib.ExitStack | None = None
        self._has_warned = False

    def new_reporter(
        self, log: Notifier | None, receivers: Iterable[Receiver]
    ) -> Metrics:
        self._registry = prometheus.CollectorRegistry()
        reporter = _LoggingMetrics(
            self._registry, lambda: each.waiting if (each := self._engine()) else 0, log
        )
        for receiver in receivers:
            reporter.expect(str(receiver.notifier))
        return reporter

    def open(self) -> None:
        """Try to start serving. Call it often: a frozen leader may still have the port."""
        engine = self._engine()
        if self._serving or not (self._listen and engine):
            return
        connections = {
            "northbound": lambda: engine.northbound_connected,
            "southbound": lambda: engine.connected,
        }
        server = serving(
            self._listen, self._registry, lambda: engine.supervisor.healthy, connections
        )
        stack = contextlib.ExitStack()
        try:
            stack.enter_context(server)
        except ConfigError as error:
            if not self._has_warned:
                LOG.warning("The engine works, but for now %s", error)
            self._has_warned = True
        else:
            self._serving = stack
            self._has_warned = False

    def close(self) -> None:
        stack, self._serving = self._serving, None
        if stack:
            stack.close()


class _LoggingMetrics(Metrics):
    """Calls the `log` notifier too, which cannot block and so needs no thread."""

    def __init__(
        self,
        registry: prometheus.CollectorRegistry,
        waiting: Callable[[], int],
        log: Notifier | None,
    ) -> None:
        super().__init__(registry, waiting)
        self._log = log

    def outcome(self, event: MigrationEvent) -> None:
        super().outcome(event)
        if self._log:
            self._log.notify([event])
