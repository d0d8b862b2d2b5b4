"""An engine with metrics, as a service."""

from collections.abc import Callable, Container, Iterable

import prometheus_client as prometheus

from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.openstack.neutron import NeutronApi
from neutron_ovn_migration.ovn.state import Binding
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.receiver import AnyNotifier, Receiver
from neutron_ovn_migration.readiness.metrics import Metrics
from neutron_ovn_migration.readiness.rule.hints import Hints
from neutron_ovn_migration.readiness.runner import EngineRunner
from neutron_ovn_migration.readiness.taps import TapFinder


class EngineService:
    """An engine with metrics, which the `agent` and `kubevirt` commands run.

    A stop closes the notifiers, so `notifiers` makes new ones for the next start. With
    `neutron`, it finds out which ports have no TAP to wait for.
    """

    def __init__(
        self,
        databases: Databases,
        notifiers: Callable[[], Iterable[AnyNotifier]],
        settings: Settings,
        repeat_after: float | None = None,
        ignored: Container[str] = (),
        neutron: NeutronApi | None = None,
    ) -> None:
        self.registry = prometheus.CollectorRegistry()
        self._databases = databases
        self._notifiers = notifiers
        self._settings = settings
        self._repeat_after = repeat_after
        self._ignored = ignored
        self._neutron = neutron
        self.runner: EngineRunner | None = None
        self._metrics = Metrics(
            self.registry, lambda: r.waiting if (r := self.runner) else 0
        )
        self._receivers = list(map(Receiver.of, notifiers()))
        for receiver in self._receivers:
            self._metrics.expect(str(receiver.notifier))
        self.connections: dict[str, Callable[[], bool]] = {
            "northbound": lambda: bool((r := self.runner) and r.northbound_connected),
            "southbound": lambda: bool((r := self.runner) and r.connected),
        }

    def healthy(self) -> bool:
        """Whether the engine's threads work. Waiting for the databases is no illness."""
        return not (runner := self.runner) or runner.supervisor.healthy

    def status(self) -> str:
        return (
            "Watching OVN" if self.connections["southbound"]() else "Reconnecting to SB"
        )

    def start(self) -> None:
        self._receivers = self._receivers or list(map(Receiver.of, self._notifiers()))
        taps = self._neutron and TapFinder(self._neutron, self._migrating)
        self.runner = EngineRunner(
            self._databases,
            self._receivers,
            self._settings,
            reporter=self._metrics,
            repeat_after=self._repeat_after,
            hints=Hints(self._ignored, without_tap=taps.without_tap if taps else {}),
        )
        self._receivers = []
        if taps:
            self.runner.supervisor.start(taps.loop)

    def _migrating(self) -> dict[str, Binding]:
        return runner.migrating if (runner := self.runner) else {}

    def stop(self) -> None:
        runner, self.runner = self.runner, None
        if runner:
            runner.stop()
