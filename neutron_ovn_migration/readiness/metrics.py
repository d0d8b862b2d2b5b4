"""The engine's Prometheus metrics."""

from collections.abc import Callable, Iterable

import prometheus_client as prometheus

from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.timeline import Step, ending_of
from neutron_ovn_migration.service.http import PREFIX

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics(Reporter):
    """A Reporter that also counts what it logs."""

    def __init__(
        self, registry: prometheus.CollectorRegistry, waiting: Callable[[], int]
    ) -> None:
        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, text, labels, PREFIX, registry=registry)

        self._waits = counter("waits", "Waits that ended.", "outcome")
        self._timeouts = counter(
            "timeouts",
            "Timeouts, by destination and by who lagged.",
            "chassis",
            "laggard",
            "host",
        )
        self._bumps = counter("bumps", "Conditional bumps sent to NB.", "result")
        self._failures = counter(
            "delivery_failures", "Failed tries, for each event.", "notifier", "final"
        )
        self._stages = prometheus.Histogram(
            "stage_seconds",
            "Time taken to reach a stage from the one before.",
            ["stage"],
            PREFIX,
            registry=registry,
            buckets=_BUCKETS,
        )
        self._migrations = counter("migrations", "Ports' migrations.", "ending")
        self._connections = counter(
            "migrated_connections",
            "Connections of the ports that have moved.",
            "outcome",
        )
        self._gaps = prometheus.Histogram(
            "gap_seconds",
            "An upper bound of each moved port's silence.",
            namespace=PREFIX,
            registry=registry,
            buckets=_BUCKETS,
        )
        # A series that starts at 1 shows no increase, and would fire no alert.
        for outcome in Outcome:
            self._waits.labels(outcome.value)
        for ending in ("finished", "rolled back", "ended"):
            self._migrations.labels(ending)
        for fate in ("carried", "lost"):
            self._connections.labels(fate)
        for result in ("committed", "failed"):
            self._bumps.labels(result)
        prometheus.Gauge(
            "waiting", "Ports that wait now.", namespace=PREFIX, registry=registry
        ).set_function(waiting)

    def expect(self, notifier: str) -> None:
        for final in ("true", "false"):
            self._failures.labels(notifier, final)

    def steps(self, steps: Iterable[Step]) -> None:
        super().steps(steps := list(steps))
        for step in steps:
            if step.seconds is not None:
                self._stages.labels(step.stage).observe(step.seconds)
            if step.stage == "ended":
                self._migrations.labels(ending_of(step.detail)).inc()
            if arrival := step.arrival:
                self._connections.labels("carried").inc(arrival.carried or 0)
                self._connections.labels("lost").inc(arrival.lost or 0)
                if arrival.gap is not None:
                    self._gaps.observe(arrival.gap)

    def outcome(self, event: MigrationEvent) -> None:
        super().outcome(event)
        self._waits.labels(event.outcome.value).inc()
        if event.outcome is Outcome.TIMED_OUT:
            chassis, host = printable(event.chassis), printable(event.hostname)
            self._timeouts.labels(chassis, event.laggard or "", host).inc()

    def bump(self, committed: bool) -> None:
        self._bumps.labels("committed" if committed else "failed").inc()

    def delivery_failed(self, notifier: str, final: bool) -> None:
        self._failures.labels(notifier, str(final).lower()).inc()
