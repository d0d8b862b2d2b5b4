"""A maintenance window: drain each host in turn, and run a program for it."""

import contextlib
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from neutron_ovn_migration.core.errors import (
    RefusedError,
)
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules.fitness import Row
from neutron_ovn_migration.diagnosis.rules.traffic_rules import some
from neutron_ovn_migration.drain import journal, plan, recovery
from neutron_ovn_migration.drain import program as programs
from neutron_ovn_migration.drain.drain import Drain, Policy
from neutron_ovn_migration.drain.journal import Entry, Journal
from neutron_ovn_migration.drain.plan import Move, State
from neutron_ovn_migration.drain.services import FOR_A_WHILE, FOR_GOOD, ComputeServices
from neutron_ovn_migration.service.retries import patiently

#: Seconds for which the first request is tried, so that a wrong address is soon told.
_FIRST_PATIENCE = 10


class HostState(str, enum.Enum):
    """How far a window has come with one host."""

    PLANNED = "planned"
    DRAINING = "draining"
    EMPTY = "empty"
    #: Servers are left on it.
    OCCUPIED = "occupied"
    #: Its program runs, or it is not yet fit again.
    IN_MAINTENANCE = "in maintenance"
    DONE = "done"
    #: The program has failed, or the host has not come back.
    FAILED = "failed"


@dataclass
class HostResult:
    """One host's row in a window's report."""

    host: str
    state: HostState = HostState.PLANNED
    reason: str = ""


class Observer(Protocol):
    """Whatever shows a window's progress to the operator."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def moving(
        self, drain: Drain
    ) -> contextlib.AbstractContextManager[Callable[[Move], None]]:
        """Span one drain's run, and give the function that hears of each change."""


class Window:
    """One run of `drain` over several hosts. Its policy may skip servers by name."""

    def __init__(
        self, sources: Sources, hosts: Sequence[str], policy: Policy, observer: Observer
    ) -> None:
        self._sources = sources
        self._nova = sources.require_nova()
        self._observer = observer
        self.hosts = {name: HostResult(name) for name in hosts}
        self.drains: list[Drain] = []
        self.warnings: list[str] = []
        self._has_changed = False
        sources.be_patient(_FIRST_PATIENCE)
        self._services = ComputeServices(self._nova)
        sources.be_patient(plan.GRACE)
        self._check_names(policy.to)
        self._policy = replace(policy, skip=set(map(self._server_id, policy.skip)))

    @property
    def has_begun(self) -> bool:
        """Whether there is more to tell than an error."""
        return (
            self._has_changed
            or self._services.has_disabled_any
            or any(drain.has_run for drain in self.drains)
        )

    def rehearse(self, program: str | None) -> bool:
        """Check each host and change nothing. Return whether no error was found."""
        if program is not None:
            programs.find(program)
        self._services.require_up(self.hosts)
        for host in self.hosts:
            if program is None:
                self._warn_if_enabled(host)
            drain = self._check(host, probe=False)
            self._judge(drain, drain.remaining)
        findings = (finding for drain in self.drains for finding in drain.findings)
        return not any(finding.severity == "error" for finding in findings)

    def empty(self, disable: bool) -> bool:
        """Drain each host in turn. Return whether all are empty at the end."""
        self._services.require_up(self.hosts)
        for host in self.hosts:
            if disable:
                self._services.disable(host, FOR_GOOD)
            else:
                self._warn_if_enabled(host)
        others: set[str] = set()
        services = self._services.known
        if not disable and sum(services[host].enabled for host in self.hosts) > 1:
            # The scheduler would choose a host that has just been emptied.
            others = services.keys() - self.hosts.keys()
        for host in self.hosts:
            drain = self._drain(host, others)
            if drain.has_failed and not self._policy.keep_going:
                break
        for drain in self.drains[:-1]:
            drain.list_host()
        for drain in self.drains:
            self._judge(drain, drain.remaining)
        return all(each.state is HostState.EMPTY for each in self.hosts.values())

    def maintain(self, program: str, timeout: float) -> bool:
        """Drain each host and run the program. Return whether all are fit again."""
        path = programs.find(program)
        cloud = self._sources.databases.sb
        with journal.opened(cloud, program, *sorted(self.hosts)) as record:
            self._services.require_up(self.hosts.keys() - record.entries.keys())
            for host, entry in record.entries.items():
                if entry.stage == "done" and host in self.hosts:
                    self._set(host, HostState.DONE, "an earlier run did it")
            # A host that an earlier run has left out of service comes first.
            for host in sorted(self.hosts, key=lambda name: name not in record.entries):
                if self.hosts[host].state is HostState.DONE:
                    continue
                with journal.holding(cloud, host):
                    if not self._maintain(host, path, timeout, record):
                        break
            if self._done() == self.hosts.keys():
                record.finish()
                return True
        return False

    def still_disabled(self) -> list[str]:
        """Return the hosts that a window has left out of service, as last read."""
        return [
            host
            for host in self.hosts
            if self._services.known[host].disabled_reason == FOR_A_WHILE
        ]

    def _maintain(
        self, host: str, program: str, timeout: float, record: Journal
    ) -> bool:
        """Take one host through its maintenance. Return whether the next may begin."""
        entry = record.entries.get(host)
        if entry and not self._await_earlier_program(entry, timeout):
            return False
        if not entry or entry.stage == "begun":
            before = entry.before if entry else self._look_at(host)
            self._services.disable(host, FOR_A_WHILE)
            drain = self._drain(host, self._done())
            if not self._judge(drain, [m for m in drain.remaining if not m.is_stopped]):
                # A program that has begun may have left the host broken.
                return not entry and self._leave(drain)
            entry = Entry(host, "begun", before)
            if not self._run(program, drain, entry, record):
                return False
            record.note(entry := replace(entry, stage="ran"))
        self._set(host, HostState.IN_MAINTENANCE, "its program has run")
        if why := recovery.await_fitness(
            self._sources,
            entry.before,
            timeout,
            lambda text: self._observer.say(f"{host}: {text}"),
        ):
            self._set(host, HostState.FAILED, f"not fit after {timeout:g} s: {why}")
            return False
        was_ours = self._services.enable(host)
        record.note(replace(entry, stage="done"))
        self._set(
            host, HostState.DONE, "" if was_ours else "it was disabled, and stays so"
        )
        return True

    def _await_earlier_program(self, entry: Entry, timeout: float) -> bool:
        """Wait for a program that an earlier run left. Return whether it has ended."""
        if not programs.still_runs(entry.process):
            return True
        runs = "an earlier run's program still runs"
        self._set(entry.host, HostState.IN_MAINTENANCE, runs)
        if programs.await_end(entry.process, timeout):
            return True
        pid = programs.pid_of(entry.process)
        why = f"{runs} after {timeout:g} s, as process {pid}; end it, or wait for it"
        self._set(entry.host, HostState.FAILED, why)
        return False

    def _look_at(self, host: str) -> Row:
        row, _ = patiently(lambda: recovery.look_at(self._sources, host), plan.GRACE)
        return replace(row, host=host)

    def _leave(self, drain: Drain) -> bool:
        """Give up on an occupied host. Return whether the next may begin."""
        if drain.has_failed and not self._policy.keep_going:
            return False
        self._services.enable(drain.host)  # The other hosts may need its room.
        return True

    def _run(self, program: str, drain: Drain, entry: Entry, record: Journal) -> bool:
        host = drain.host
        if self._services.read(host).enabled:
            self._set(host, HostState.FAILED, "somebody has enabled it meanwhile")
            return False
        if stopped := [move.name for move in drain.remaining]:
            self._warn(f"stopped servers stay on {host!r}: {', '.join(stopped)}")
        record.note(entry)
        self._set(host, HostState.IN_MAINTENANCE, f"running {program}")
        if why := programs.run(
            program, host, lambda process: record.note(replace(entry, process=process))
        ):
            self._set(host, HostState.FAILED, why)
        return not why

    def _check(self, host: str, probe: bool) -> Drain:
        self.hosts[host].state = HostState.DRAINING
        self._services.await_landings()
        self.drains.append(drain := Drain(self._sources, host, self._policy))
        drain.list_host()
        drain.check(probe)
        for text in drain.warnings:
            self._warn(text)
        return drain

    def _drain(self, host: str, preferred: set[str]) -> Drain:
        drain = self._check(host, probe=True)
        if not drain.has_failed:
            able = self._services.in_service(preferred)
            warned = drain.warnings
            with self._observer.moving(drain) as changed:
                drain.run(able, changed)
            for text in drain.warnings:
                if text not in warned:
                    self._warn(text)
        return drain

    def _judge(self, drain: Drain, obstacles: list[Move]) -> bool:
        """Record and return whether the host is clear.

        A failed move counts against that, since it may have left a port there.
        """
        result = self.hosts[drain.host]
        unsure = [m for m in drain.moves if m.state in (State.FAILED, State.STUCK)]
        if names := list(dict.fromkeys(move.name for move in (*obstacles, *unsure))):
            result.state = HostState.OCCUPIED
            result.reason = f"these have not moved: {some(names)}"
        else:
            result.state = HostState.EMPTY
        return not names

    def _done(self) -> set[str]:
        return {h for h, each in self.hosts.items() if each.state is HostState.DONE}

    def _set(self, host: str, state: HostState, reason: str) -> None:
        self.hosts[host].state = state
        self.hosts[host].reason = reason
        self._has_changed = True
        self._observer.say(f"{host}: {state.value}" + (f": {reason}" if reason else ""))

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        self._observer.warn(text)

    def _warn_if_enabled(self, host: str) -> None:
        if self._services.known[host].enabled:
            self._warn(
                f"the compute service of {host!r} is enabled, so new servers may land "
                "there; --disable stops that"
            )

    def _check_names(self, to: str | None) -> None:
        for host in self.hosts:
            self._services.require_known(host)
        if to is None:
            return
        self._services.require_known(to)
        if to in self.hosts:
            raise RefusedError(f"{to!r} is both the source and the destination")
        self._services.require_up([to])
        self._services.require_enabled(to)

    def _server_id(self, name: str) -> str:
        """Resolve a name in --skip. A misspelt one is refused, or it would be moved."""
        if not (server := self._nova.find_server(name) if name else None):
            raise RefusedError(
                f"--skip: Nova has no server with the name or ID {name!r}"
            )
        return server.id
