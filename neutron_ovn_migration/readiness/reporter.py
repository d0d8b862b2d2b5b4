"""Tells what an engine does, in structured log lines."""

import json
import logging
import time
from collections.abc import Iterable

from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.readiness.rule.timeline import Step

TIMELINE = logging.getLogger("neutron_ovn_migration.timeline")


class Reporter:
    """Called on the engine's threads. Only steps are logged; metrics use the rest."""

    def steps(self, steps: Iterable[Step]) -> None:
        for step in steps if TIMELINE.isEnabledFor(logging.INFO) else ():
            line = {"port": step.port, "chassis": step.chassis, "stage": step.stage}
            detail = {"detail": step.detail} if step.detail else {}
            at = {"at": round(time.time(), 4)}
            TIMELINE.info("timeline %s", json.dumps(line | at | detail))

    def outcome(self, event: MigrationEvent) -> None:
        pass

    def bump(self, committed: bool) -> None:
        pass

    def delivery_failed(self, notifier: str, final: bool) -> None:
        pass
