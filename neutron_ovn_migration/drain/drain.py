"""Check a host's servers, live-migrate them through Nova, and verify each."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import (
    ConfigError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules import nova_rules, questions
from neutron_ovn_migration.diagnosis.rules.case import Case, no_such
from neutron_ovn_migration.diagnosis.rules.findings import Finding, in_order
from neutron_ovn_migration.drain.plan import (
    IN_FLIGHT,
    Move,
    State,
    disagreement,
    first_state,
)
from neutron_ovn_migration.openstack.apis import Migration, Server

_POLL = 1
_EXPLAIN_EVERY = 10
#: Seconds for Neutron and OVN to follow Nova, for Nova to show a migration that it has
#: accepted, and for a service that does not answer to come back.
_GRACE = 60


@dataclass
class _Attempt:
    #: The ID of the server's last migration before this one.
    earlier: int
    began: float
    #: When it reached its present state.
    since: float
    explain_at: float
    #: When Nova's migration was first seen to have ended.
    ended: float = math.inf


class Drain:
    def __init__(self, sources: Sources, host: str, to: str | None) -> None:
        self._sources, self._nova = sources, sources.require_nova()
        self._host, self._to = host, to
        self._changed: Callable[[Move], None] = lambda move: None
        self._attempts: dict[str, _Attempt] = {}
        self.warnings = self._check_hosts()
        self.moves = [_move(server) for server in self._servers()]
        #: Those of the check, and then those that explain a failure.
        self.findings: list[Finding] = []
        self.unseen: dict[str, str] = {}

    def check(self, probe: bool) -> bool:
        """Whether nothing speaks against a start. `probe` makes one bump."""
        if not (servers := [m.server for m in self._in(State.PLANNED)]):
            return True
        if (
            probe
        ):  # A destination that froze while the counter stood still looks healthy.
            self._sources.probe(self._to)
        case = self._case(servers)
        if not self._sources.has_neutron or self._sources.manager_failed:
            causes = "; ".join(f"{k}: {why}" for k, why in case.evidence.unseen.items())
            raise UnreachableError(f"the moves could not be verified ({causes})")
        ports = [port for server in servers for port in case.ports_of_server(server)]
        self.warnings += [
            f"{move.name!r} has no port in this OVN, so its network cannot be verified"
            for move in self._in(State.PLANNED)
            if not case.ports_of_server(move.server)
        ]
        strategy = self._sources.configuration.activation_strategy
        self.findings = questions.check(case, ports, self._to, strategy)
        self.unseen = case.evidence.unseen
        return not any(finding.severity == "error" for finding in self.findings)

    def run(
        self, parallel: int, patience: float, changed: Callable[[Move], None]
    ) -> None:
        """After a failure it starts no more, and sees the others to their end."""
        self.findings, self._changed, answered_at = [], changed, time.monotonic()
        while self._in(*IN_FLIGHT) or (
            self._in(State.PLANNED) and not self._has_failed
        ):
            try:
                for move in self._in(*IN_FLIGHT):
                    self._follow(move, patience)
                for move in self._in(State.PLANNED):
                    if not self._has_failed and len(self._in(*IN_FLIGHT)) < parallel:
                        self._start(move, patience)
                answered_at = time.monotonic()
            except UnreachableError:
                if time.monotonic() > answered_at + _GRACE:
                    raise
            if self._in(*IN_FLIGHT, State.PLANNED):
                time.sleep(_POLL)
        known = {move.server for move in self.moves}
        self.moves += [
            Move(server.id, server.name, State.PLANNED, reason="it arrived meanwhile")
            for server in self._servers()
            if server.id not in known
        ]

    @property
    def is_empty(self) -> bool:
        return len(self._in(State.MOVED, State.GONE)) == len(self.moves)

    @property
    def _has_failed(self) -> bool:
        return bool(self._in(State.FAILED, State.STUCK))

    def _in(self, *states: State) -> list[Move]:
        return [move for move in self.moves if move.state in states]

    def _check_hosts(self) -> list[str]:
        services, host, to = self._nova.compute_services(), self._host, self._to
        for name in (host, *([] if to is None else [to])):
            if name not in services:
                raise no_such("compute host", name, services)
            if not services[name].up:
                raise RefusedError(f"the compute service of {name!r} is down")
        if to == host:
            raise RefusedError(f"{to!r} is both the source and the destination")
        if to and not services[to].enabled:
            raise RefusedError(f"the compute service of {to!r} is disabled")
        return [
            f"the compute service of {host!r} is enabled, so new servers may land there; "
            f"'openstack compute service set --disable HOST nova-compute' stops that"
        ] * services[host].enabled

    def _servers(self) -> list[Server]:
        return sorted(self._nova.servers_on(self._host), key=lambda s: (s.name, s.id))

    def _case(self, servers: Collection[str], watch: bool = True) -> Case:
        return self._sources.case(
            find=lambda ovn: ovn.ports_of_servers(servers), watch=watch
        )

    def _set(self, move: Move, state: State, reason: str = "") -> None:
        move.state, move.reason = state, reason
        if attempt := self._attempts.get(move.server):
            attempt.since = time.monotonic()
            if state not in IN_FLIGHT:
                move.seconds = round(attempt.since - attempt.began, 1)
        self._changed(move)

    def _begin(self, move: Move, patience: float, under_way: bool) -> _Attempt:
        migrations, now = self._nova.migrations(move.server), time.monotonic()
        last = max((each.id for each in migrations), default=-1)
        attempt = _Attempt(last - 1 if under_way else last, now, now, now + patience)
        self._attempts[move.server] = attempt
        return attempt

    def _start(self, move: Move, patience: float) -> None:
        server = self._nova.server(move.server)
        if not server or server.host != self._host:
            self._set(move, State.GONE, "it left the host by other means")
            return
        state, reason = first_state(server.status, server.task_state)
        if state is not State.PLANNED:
            self._set(move, state, reason)
            return
        self._begin(move, patience, under_way=False)
        move.destination = self._to
        self._set(
            move, State.MIGRATING
        )  # Nova may act on a request whose answer is lost.
        try:
            self._nova.live_migrate(move.server, self._to)
        except (RefusedError, ConfigError) as error:
            self._set(move, State.FAILED, str(error))

    def _follow(self, move: Move, patience: float) -> None:
        attempt = self._attempts.get(move.server) or self._begin(move, patience, True)
        # In this order, so that an ended migration never stands beside an outdated host.
        new = [m for m in self._nova.migrations(move.server) if m.id > attempt.earlier]
        migration = max(new, key=lambda each: each.id, default=None)
        server, now = self._nova.server(move.server), time.monotonic()
        move.destination = (migration and migration.destination) or move.destination
        overdue = now > attempt.since + _GRACE
        if migration and migration.ended:
            attempt.ended = min(attempt.ended, now)
        if not server:
            self._set(move, State.GONE, "it was deleted")
        elif move.state is State.VERIFYING:
            self._verify(move, server, overdue)
        elif migration and server.task_state and now > attempt.ended + _GRACE:
            said = f"Nova's migration ended as {migration.status!r}"
            self._fail(
                move, f"{said}, and the server's task stays {server.task_state!r}"
            )
        elif server.task_state or (migration and not migration.ended):
            if now >= attempt.explain_at:
                self._look_into(move, migration)
                attempt.explain_at = time.monotonic() + _EXPLAIN_EVERY
        elif server.host != self._host and server.status != "ERROR":
            move.destination = server.host
            self._set(move, State.VERIFYING)
            self._verify(move, server, overdue=False)
        elif migration or overdue:
            ending = f"ended as {migration.status!r}" if migration else "never began"
            said = f"Nova's migration {ending}, and the server is {server.status}"
            # Nova shows no fault for a server that stays ACTIVE, as after NoValidHost.
            why = server.fault or f"see 'openstack server event list {move.server}'"
            self._fail(move, f"{said}: {why}")

    def _look_into(self, move: Move, migration: Migration | None) -> None:
        service = self._nova.compute_services().get(self._host)
        if service and not service.up:
            self._set(
                move, State.STUCK, f"the compute service of {self._host!r} is down"
            )
            return
        findings = self._explain(move)
        errors = [finding for finding in findings if finding.severity == "error"]
        # Once Nova copies the guest, the result tells more than a passing lag does.
        waits = migration and migration.status == nova_rules.WAITING
        if errors and (waits or any(f.code == "migration-stalled" for f in errors)):
            self.findings = in_order([*self.findings, *findings])
            self._set(move, State.STUCK, errors[0].summary)

    def _verify(self, move: Move, server: Server, overdue: bool) -> None:
        case = self._case([move.server], watch=False)
        ports, host = case.ports_of_server(move.server), server.host or ""
        if not (
            why := next(filter(None, (disagreement(case, p, host) for p in ports)), "")
        ):
            self._set(move, State.MOVED, "" if ports else "it has no port in this OVN")
        elif overdue:
            self._fail(move, f"Nova has it on {host!r}, but {why}")

    def _fail(self, move: Move, reason: str) -> None:
        findings = self._explain(move)
        self.findings = in_order([*self.findings, *findings])
        errors = [
            finding.summary for finding in findings if finding.severity == "error"
        ]
        self._set(move, State.FAILED, ". ".join([reason, *errors[:1]]))

    def _explain(self, move: Move) -> list[Finding]:
        case = self._sources.case(
            find=lambda ovn: ovn.ports_of_servers([move.server]), other_rows=True
        )
        ports = case.ports_of_server(move.server)
        findings = [
            finding for port in ports for finding in questions.explain(case, port)
        ]
        # After a rollback, OVN no longer says which destination had failed.
        if move.destination and not any(map(case.destinations, ports)):
            findings += questions.check(case, ports, move.destination, "")
        return in_order(finding for finding in findings if finding.severity != "info")


def _move(server: Server) -> Move:
    state, reason = first_state(server.status, server.task_state)
    return Move(server.id, server.name, state, reason=reason)
