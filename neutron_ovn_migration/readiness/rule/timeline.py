"""The stages that each migration passes, from the observations the barrier gets.

It only reports. Nothing that decides depends on it.
"""

from dataclasses import dataclass
from typing import NamedTuple

from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.ovn.state import Binding, Observation

#: No stage: it says that the port's request is no live migration.
EVACUATION = "evacuation"


class Step(NamedTuple):
    port: str
    chassis: str
    #: requested, claimed, bumped, acknowledged (or another outcome), notified,
    #: activated or ended; the libvirt hook's held; and in older logs, promoted.
    stage: str
    #: Since the stage before; None if we did not see that one begin.
    seconds: float | None = None
    detail: str = ""
    #: The chassis's host name.
    host: str = ""


def stage_of(outcome: Outcome) -> str:
    return "acknowledged" if outcome is Outcome.READY else outcome.value


@dataclass
class _Progress:
    port: str
    host: str = ""
    since: float | None = None
    claimed: bool = False
    activated: bool = False


class Timeline:
    def __init__(self) -> None:
        self._rows: dict[str, dict[str, _Progress]] = {}
        self._by_port: dict[tuple[str, str], _Progress] = {}
        self._unbumped: dict[tuple[str, str], None] = {}
        self._generation = 0

    def observe(self, seen: Observation, now: float, whole: bool = False) -> list[Step]:
        """`whole` says that `seen` has every migrating port, as after a reconnect."""
        steps = []
        if seen.generation > self._generation:
            unbumped, self._unbumped = self._unbumped, {}
            steps += [self._step(*key, "bumped", now) for key in unbumped]
        self._generation = seen.generation
        gone = self._rows.keys() - {b.row for b in seen.bindings} if whole else ()
        for binding in (*(Binding(row=row, port="") for row in gone), *seen.bindings):
            steps += self._see(binding, now, whole)
        return steps

    def outcome(self, event: MigrationEvent, now: float) -> Step:
        self._unbumped.pop((event.port, event.chassis), None)
        stage = stage_of(event.outcome)
        key = (event.port, event.chassis)
        return self._step(*key, stage, now, event.reason, event.hostname)

    def _see(self, binding: Binding, now: float, found: bool) -> list[Step]:
        steps = []
        before = self._rows.pop(binding.row, {})
        for name, chassis in binding.requested.items():
            if name == binding.requested_chassis:
                continue  # Nova leaves "X,X" for a moment after a migration.
            key, progress = (binding.port, name), before.pop(name, None)
            unseen = progress is None and found
            stages = [] if progress else ["requested"]
            progress = progress or _Progress(binding.port, chassis.hostname)
            self._rows.setdefault(binding.row, {})[name] = self._by_port[key] = progress
            claimed = name in binding.claimed
            activated = claimed and name in binding.activated
            if claimed and not progress.claimed:
                stages.append("claimed")
                self._unbumped[key] = None
            if activated and not progress.activated:
                stages.append("activated")
            progress.claimed, progress.activated = claimed, activated
            for stage in stages:
                steps.append(self._step(*key, stage, now))
                if unseen:
                    progress.since = None
        for name, progress in before.items():
            key = (progress.port, name)
            steps.append(self._step(*key, "ended", now, binding.why_not_standing(name)))
            if self._by_port.get(key) is progress:
                del self._by_port[key]
                self._unbumped.pop(key, None)
        return steps

    def _step(
        self,
        port: str,
        chassis: str,
        stage: str,
        now: float,
        detail: str = "",
        host: str = "",
    ) -> Step:
        progress = self._by_port.get((port, chassis)) or _Progress(port)
        since, progress.since = progress.since, now
        seconds = None if since is None else now - since
        return Step(port, chassis, stage, seconds, detail, host or progress.host)
