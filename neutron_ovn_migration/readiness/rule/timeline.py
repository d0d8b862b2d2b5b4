"""The stages that each migration passes, from the observations the barrier gets.

It only reports. Nothing that decides depends on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.ovn.reports import (
    ARRIVED,
    FOLLOWED_FOR,
    Arrival,
    Report,
    arrival_in,
    short_name,
)
from neutron_ovn_migration.ovn.state import (
    FINISHED,
    ROLLED_BACK,
    Binding,
    Observation,
    split_list,
)

#: No stage: it says that the port's request is no live migration.
EVACUATION = "evacuation"
#: No stage either: it has what the chassis agents have measured.
MEASURED = "measured"


class Step(NamedTuple):
    """One line of the timeline: a port has reached a stage on its way to a chassis."""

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
    #: More keys for its line in the log.
    summary: Mapping[str, object] | None = None
    arrival: Arrival | None = None


def measured(
    port: str, chassis: str, host: str, arrival: Arrival, route: Mapping[str, str]
) -> Step:
    """Make the step for an Arrival, at its own time so that all logs of it agree."""
    return Step(
        port, chassis, MEASURED, None, "", host, {**route, **vars(arrival)}, arrival
    )


def ending_of(detail: str) -> str:
    """Say in a word or two how a migration ended, by its stage `ended`'s `detail`."""
    if "finished" in detail:
        return "finished"
    return "ended" if "deleted" in detail else "rolled back"


def stage_of(outcome: Outcome) -> str:
    return "acknowledged" if outcome is Outcome.READY else outcome.value


@dataclass
class _Progress:
    port: str
    host: str = ""
    since: float | None = None
    claimed: bool = False
    activated: bool = False
    #: The binding as it was first seen with a chassis.
    start: Binding | None = None
    #: SB's generation when its claim was last seen to come.
    baseline: int | None = None

    def ending(self, binding: Binding, destination: str, pin: str) -> str:
        """Say how it ended. SB may only drop the row, and then NB's `pin` has to tell."""
        is_dropped = not (binding.chassis or binding.requested_chassis)
        pinned = set(split_list(pin)) if is_dropped else set()
        why = binding.why_not_standing(destination)
        if why == FINISHED or (pinned and pinned <= {destination, self.host}):
            return FINISHED
        if self.baseline is None:
            return "the migration ended before the destination claimed the port"
        if pinned and pinned <= {self.route["source"], self.route["source_host"]}:
            return ROLLED_BACK
        return why

    @property
    def route(self) -> dict[str, str]:
        start = self.start or Binding(row="", port=self.port)
        return {
            "server": start.device_id or "",
            "source": start.chassis or start.requested_chassis or "",
            "source_host": start.host,
        }

    def summary(self, report: Report, generation: int) -> dict[str, str]:
        return self.route | {"agent": self._in_words(report, generation)}

    def _in_words(self, report: Report, generation: int) -> str:
        if not report.promised:
            return "no report"
        if self.baseline is not None and report.generation > self.baseline:
            return f"generation {report.generation} is installed, newer than the claim"
        if report.waiting:
            return f"it holds its report back: {report.waiting.partition(' ')[2]}"
        return f"generation {report.generation} is installed, and SB is at {generation}"


@dataclass(frozen=True)
class _Ended:
    progress: _Progress
    at: float
    #: What its destination's agent had said of the port by then, of an earlier move.
    earlier: str | None


class Timeline:
    """Turns observations and outcomes into Steps."""

    def __init__(self) -> None:
        #: NB's `requested-chassis` by port, as far as the caller knows it.
        self.pins: Mapping[str, str] = {}
        self._rows: dict[str, dict[str, _Progress]] = {}
        self._by_port: dict[tuple[str, str], _Progress] = {}
        self._unbumped: dict[tuple[str, str], None] = {}
        self._generation = 0
        #: The latest word of each destination's agent.
        self._reports: dict[str, Report] = {}
        #: By chassis, and by the key in which its agent will report. The oldest is first.
        self._ended: dict[tuple[str, str], _Ended] = {}

    def observe(self, seen: Observation, now: float, whole: bool = False) -> list[Step]:
        """Return the new steps. With `whole`, `seen` has every migrating port."""
        steps = []
        if seen.generation > self._generation:
            unbumped, self._unbumped = self._unbumped, {}
            steps += [self._step(*key, "bumped", now) for key in unbumped]
        self._generation = seen.generation
        self._reports.update(seen.reports)
        gone = self._rows.keys() - {b.row for b in seen.bindings} if whole else ()
        for binding in (*(Binding(row=row, port="") for row in gone), *seen.bindings):
            steps += self._see(binding, now, whole)
        return steps + self._measures(seen.reports, now)

    def outcome(self, event: MigrationEvent, now: float) -> Step:
        self._unbumped.pop((event.port, event.chassis), None)
        stage = stage_of(event.outcome)
        key = (event.port, event.chassis)
        return self._step(*key, stage, now, event.reason, event.hostname)

    def _measures(self, reports: Mapping[str, Report], now: float) -> list[Step]:
        while self._ended:
            oldest = next(iter(self._ended))
            if now < self._ended[oldest].at + FOLLOWED_FOR:
                break
            del self._ended[oldest]
        steps = []
        for chassis, report in reports.items():
            for key, text in report.arrivals:
                ended = self._ended.get((chassis, key))
                if ended and text != ended.earlier and (arrival := arrival_in(text)):
                    of = self._ended.pop((chassis, key)).progress
                    steps.append(measured(of.port, chassis, of.host, arrival, of.route))
        return steps

    def _see(self, binding: Binding, now: float, found: bool) -> list[Step]:
        steps = []
        before = self._rows.pop(binding.row, {})
        for name, chassis in binding.requested.items():
            if name == binding.requested_chassis:
                continue  # Nova leaves "X,X" for a moment after a migration.
            key = (binding.port, name)
            progress = before.pop(name, None)
            unseen = progress is None and found
            stages = [] if progress else ["requested"]
            progress = progress or _Progress(binding.port, chassis.hostname)
            self._rows.setdefault(binding.row, {})[name] = self._by_port[key] = progress
            if not (progress.start and progress.start.chassis):
                progress.start = binding
            claimed = name in binding.claimed
            activated = claimed and name in binding.activated
            if claimed and not progress.claimed:
                stages.append("claimed")
                self._unbumped[key] = None
                progress.baseline = self._generation
            if activated and not progress.activated:
                stages.append("activated")
            progress.claimed, progress.activated = claimed, activated
            for stage in stages:
                # It may never get a line for its end.
                route = progress.route if stage == "requested" else None
                steps.append(self._step(*key, stage, now, summary=route))
                if unseen:
                    progress.since = None
        for name, progress in before.items():
            key = (progress.port, name)
            ending = progress.ending(binding, name, self.pins.get(progress.port, ""))
            report = self._reports.get(name, Report())
            summary = progress.summary(report, self._generation)
            steps.append(self._step(*key, "ended", now, ending, summary=summary))
            if report.has_agent:
                awaited = ARRIVED + short_name(binding.row)
                self._ended.pop((name, awaited), None)
                earlier = dict(report.arrivals).get(awaited)
                self._ended[name, awaited] = _Ended(progress, now, earlier)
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
        summary: Mapping[str, object] | None = None,
    ) -> Step:
        progress = self._by_port.get((port, chassis)) or _Progress(port)
        since, progress.since = progress.since, now
        seconds = None if since is None else now - since
        host = host or progress.host
        return Step(port, chassis, stage, seconds, detail, host, summary)
