"""A maintenance window: drain each host in turn, and run a program for it."""

import contextlib
import enum
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from neutron_ovn_migration.core.errors import (
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules.case import no_such
from neutron_ovn_migration.diagnosis.rules.fitness import Row
from neutron_ovn_migration.diagnosis.rules.traffic_rules import some
from neutron_ovn_migration.drain import journal, plan, recovery
from neutron_ovn_migration.drain import program as programs
from neutron_ovn_migration.drain.drain import Drain, Policy
from neutron_ovn_migration.drain.journal import Entry, Journal
from neutron_ovn_migration.drain.plan import Move, State
from neutron_ovn_migration.openstack.compute import ComputeService
from neutron_ovn_migration.service.retries import patiently

#: A service's `disabled_reason`. Only one with the first is ever enabled again.
FOR_A_WHILE = "neutron-ovn-migration drain --then"
FOR_GOOD = "neutron-ovn-migration drain --disable"
#: Seconds for which the first request is tried, so that a wrong address is soon told.
_FIRST_PATIENCE = 10
#: Seconds in which a server that was scheduled before a disabling shows on its host.
_LANDS_WITHIN = 5


class HostState(str, enum.Enum):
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
    host: str
    state: HostState = HostState.PLANNED
    reason: str = ""


class Observer(Protocol):
    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def moving(
        self, drain: Drain
    ) -> contextlib.AbstractContextManager[Callable[[Move], None]]:
        """Entered for as long as that drain runs. It gives what hears of each change."""


class Window:
    def __init__(
        self, sources: Sources, hosts: Sequence[str], policy: Policy, observer: Observer
    ) -> None:
        """Here `policy.skip` may have names too."""
        self._sources, self._nova = sources, sources.require_nova()
        self._observer = observer
        self.hosts = {name: HostResult(name) for name in hosts}
        self.drains: list[Drain] = []
        self.warnings: list[str] = []
        self._list_at, self._has_changed = 0.0, False
        sources.be_patient(_FIRST_PATIENCE)
        self._services = self._nova.compute_services()
        sources.be_patient(plan.GRACE)
        self._check_names(policy.to)
        self._policy = replace(policy, skip=set(map(self._server_id, policy.skip)))

    @property
    def has_begun(self) -> bool:
        """Whether there is more to tell than an error."""
        return self._has_changed or any(drain.has_run for drain in self.drains)

    def rehearse(self, program: str | None) -> bool:
        """Change nothing. Returns whether the check has found no error."""
        if program is not None:
            programs.find(program)
        self._require_up(self.hosts)
        for host in self.hosts:
            if program is None:
                self._warn_if_enabled(host)
            drain = self._check(host, probe=False)
            self._judge(drain, drain.remaining)
        findings = (finding for drain in self.drains for finding in drain.findings)
        return not any(finding.severity == "error" for finding in findings)

    def empty(self, disable: bool) -> bool:
        """Returns whether all hosts are empty at the end."""
        self._require_up(self.hosts)
        for host in self.hosts:
            if disable:
                self._disable(host, FOR_GOOD)
            else:
                self._warn_if_enabled(host)
        # The scheduler would choose a host that has just been emptied.
        is_exposed = (
            not disable and sum(self._services[h].enabled for h in self.hosts) > 1
        )
        others = self._services.keys() - self.hosts.keys() if is_exposed else set()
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
        """Returns whether the program has run for all hosts, and they are fit again."""
        path = programs.find(program)
        cloud = self._sources.databases.sb
        with journal.opened(cloud, program, *sorted(self.hosts)) as record:
            self._require_up(self.hosts.keys() - record.entries.keys())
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
        """The hosts that a window has taken out of service, as far as is known."""
        return [
            host
            for host in self.hosts
            if self._services[host].disabled_reason == FOR_A_WHILE
        ]

    def _maintain(
        self, host: str, program: str, timeout: float, record: Journal
    ) -> bool:
        """Returns whether the next host may begin."""
        entry = record.entries.get(host)
        if entry and programs.still_runs(entry.process):
            self._set(
                host, HostState.IN_MAINTENANCE, "an earlier run's program still runs"
            )
            while programs.still_runs(entry.process):
                time.sleep(1)
        if not entry or entry.stage == "begun":
            before = entry.before if entry else self._look_at(host)
            self._disable(host, FOR_A_WHILE)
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
        was_ours = self._enable(host)
        record.note(replace(entry, stage="done"))
        self._set(
            host, HostState.DONE, "" if was_ours else "it was disabled, and stays so"
        )
        return True

    def _look_at(self, host: str) -> Row:
        row, _ = patiently(lambda: recovery.look_at(self._sources, host), plan.GRACE)
        return replace(row, host=host)

    def _leave(self, drain: Drain) -> bool:
        if drain.has_failed and not self._policy.keep_going:
            return False
        self._enable(drain.host)  # The other hosts may need its room.
        return True

    def _run(self, program: str, drain: Drain, entry: Entry, record: Journal) -> bool:
        host = drain.host
        if self._service(host).enabled:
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
        time.sleep(max(self._list_at - time.monotonic(), 0))
        self.drains.append(drain := Drain(self._sources, host, self._policy))
        drain.list_host()
        drain.check(probe)
        for text in drain.warnings:
            self._warn(text)
        return drain

    def _drain(self, host: str, preferred: set[str]) -> Drain:
        drain = self._check(host, probe=True)
        if not drain.has_failed:
            services = self._nova.compute_services().values() if preferred else ()
            able = [
                s.host for s in services if s.host in preferred and s.enabled and s.up
            ]
            with self._observer.moving(drain) as changed:
                drain.run(able, changed)
        return drain

    def _judge(self, drain: Drain, obstacles: list[Move]) -> bool:
        """Returns whether the host is clear. A failed move may have left a port there."""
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
        self.hosts[host].state, self.hosts[host].reason = state, reason
        self._has_changed = True
        self._observer.say(f"{host}: {state.value}" + (f": {reason}" if reason else ""))

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        self._observer.warn(text)

    # Nova's services.

    def _warn_if_enabled(self, host: str) -> None:
        if self._services[host].enabled:
            self._warn(
                f"the compute service of {host!r} is enabled, so new servers may land "
                "there; --disable stops that"
            )

    def _service(self, host: str) -> ComputeService:
        def read() -> ComputeService:
            service = self._nova.compute_services().get(host)
            if not (service and service.is_known):
                raise UnreachableError(f"the cell of {host!r} does not answer")
            return service

        self._services[host] = patiently(read, plan.GRACE)
        return self._services[host]

    def _disable(self, host: str, reason: str) -> None:
        service = self._service(host)
        is_ours = service.disabled_reason == FOR_A_WHILE
        if service.enabled or (is_ours and reason == FOR_GOOD):
            self._has_changed = True
            self._nova.disable(service, reason)
            self._service(host)
            self._list_at = time.monotonic() + _LANDS_WITHIN

    def _enable(self, host: str) -> bool:
        """Returns False if somebody else has disabled it."""
        service = self._service(host)
        if not service.enabled and service.disabled_reason == FOR_A_WHILE:
            self._nova.enable(service)
        return self._service(host).enabled

    def _check_names(self, to: str | None) -> None:
        for name in (*self.hosts, *([] if to is None else [to])):
            if name not in self._services:
                raise no_such("compute host", name, self._services)
        if to in self.hosts:
            raise RefusedError(f"{to!r} is both the source and the destination")
        if to:
            self._require_up([to])
            if not self._services[to].enabled:
                raise RefusedError(f"the compute service of {to!r} is disabled")

    def _require_up(self, hosts: Iterable[str]) -> None:
        for name in sorted(hosts):
            service = self._services[name]
            if not (service if service.is_known else self._service(name)).up:
                raise RefusedError(f"the compute service of {name!r} is down")

    def _server_id(self, name: str) -> str:
        """A misspelt one would be moved, so it is refused."""
        if not (server := self._nova.find_server(name) if name else None):
            raise RefusedError(
                f"--skip: Nova has no server with the name or ID {name!r}"
            )
        return server.id
