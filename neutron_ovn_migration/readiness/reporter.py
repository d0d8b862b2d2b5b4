"""Tells what an engine does, in structured log lines."""

import json
import logging
import time
from collections.abc import Iterable

from neutron_ovn_migration.core.outcomes import SILENT_AGENT, MigrationEvent, Outcome
from neutron_ovn_migration.readiness.rule.attempts import Attempt, State
from neutron_ovn_migration.readiness.rule.timeline import Step
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger("neutron_ovn_migration.readiness.engine")
TIMELINE = get_logger("neutron_ovn_migration.timeline")


class Reporter:
    """Logs what an engine does, on the engine's threads. A subclass adds the metrics."""

    def steps(self, steps: Iterable[Step]) -> None:
        if not TIMELINE.isEnabledFor(logging.INFO):
            return
        for step in steps:
            line = {"port": step.port, "chassis": step.chassis, "stage": step.stage}
            detail = {"detail": step.detail} if step.detail else {}
            at = {"at": round(time.time(), 4)}
            host = {"host": step.host} if step.host else {}
            summary = dict(step.summary or {})
            TIMELINE.info(
                "timeline %s", json.dumps(line | at | detail | host | summary)
            )

    def transitions(self, made: Iterable[tuple[Attempt, State, State]]) -> None:
        if not LOG.isEnabledFor(logging.DEBUG):
            return
        for attempt, before, after in made:
            port, chassis = attempt.binding.port, attempt.chassis.name
            LOG.debug("Port %r on %r: %s to %s", port, chassis, before.name, after.name)

    def outcome(self, event: MigrationEvent) -> None:
        if event.outcome is Outcome.TIMED_OUT:
            # Said here too, since a notifier may rightly pass nothing on.
            LOG.error("Port %r is stuck, %s", event.port, event.reason)
        elif event.lagging_peers or SILENT_AGENT in event.reason:
            LOG.warning("Port %r may lose traffic: %s", event.port, event.reason)

    def bump(self, committed: bool) -> None:
        pass

    def delivery_failed(self, notifier: str, final: bool) -> None:
        pass
