"""Takes one server through its live migration: the request, the wait and the proof."""

import math
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import (
    BusyError,
    ConfigError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.diagnosis.collect.depth import Depth
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules import nova_rules, questions
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.findings import Finding, in_order
from neutron_ovn_migration.drain import plan
from neutron_ovn_migration.drain.plan import Move, State
from neutron_ovn_migration.openstack.compute import Migration, Server, latest
from neutron_ovn_migration.openstack.rest import timestamp
from neutron_ovn_migration.service.retries import patiently, pause_after

_EXPLAIN_EVERY = 10
#: Seconds in which Nova would show a request whose answer was lost.
_SHOWS_WITHIN = 5
#: Seconds after which Nova's message to its conductor or a compute counts as lost.
_HALFWAY_FOR = 600
#: Seconds with no news after which a migration counts as forgotten. A destination may
#: fetch an image for Nova's long_rpc_timeout, which is half of this.
_SILENT_FOR = 3600


class Mover:
    """One server's live migration, advanced by `step`.

    It tries the `destinations` in turn, where None stands for the scheduler's choice.
    """

    def __init__(
        self,
        sources: Sources,
        move: Move,
        destinations: list[str | None],
        patience: float,
        changed: Callable[[Move], None],
    ) -> None:
        self._sources = sources
        self._nova = sources.require_nova()
        self.move = move
        self._destinations = list(destinations)
        self._changed = changed
        #: Whether it is unmovable only by a task or a status, which may pass.
        self.may_pass = False
        #: The findings that explain a failure.
        self.findings: list[Finding] = []
        #: Its ports, if the agent of its new host will say what they have suffered.
        self.measured_ports: list[str] = []
        #: The ID of its last migration before this one; None until Nova is asked.
        self._earlier: int | None = None
        self._began = self._since = self._asked_at = time.monotonic()
        self._explain_at = self._began + patience
        #: When its migration was first seen to have ended.
        self._ended = math.inf
        #: Its migration as it was last seen, and when that last changed.
        self._seen: Migration | None = None
        self._news_at = self._began
        #: Since when Nova has shown a task with no migration, or the reverse.
        self._halfway_since = math.inf
        #: The error of a request that Nova may not have taken, and when to repeat it.
        self._unanswered: UnreachableError | None = None
        self._failures = 0
        self._resend_at = 0.0

    def step(self) -> None:
        # In this order, so that an ended migration never stands beside an outdated host.
        last = latest(self._nova.migrations(self.move.server))
        server = self._nova.server_in_earnest(self.move.server)
        now = time.monotonic()
        if not server:
            self._set(State.GONE, "Nova no longer has it")
        elif self._earlier is None:
            self._begin(server, last)
        elif self.move.state is State.VERIFYING:
            self._verify(server)
        else:
            is_new = last and last.id > self._earlier
            self._follow(server, last if is_new else None, now)

    def _set(self, state: State, reason: str = "") -> None:
        move = self.move
        move.state, move.reason = state, reason
        self._since = time.monotonic()
        if state in (State.MOVED, State.FAILED, State.STUCK):
            move.seconds = round(self._since - self._began, 1)
        self._changed(move)

    def _begin(self, server: Server, last: Migration | None) -> None:
        self._earlier = last.id if last else -1
        if self.move.state is State.MIGRATING or server.status == "MIGRATING":
            self._earlier -= 1
            self._set(State.MIGRATING, plan.ALREADY)
        elif server.host != self.move.source:
            self._set(State.GONE, "it left the host by other means")
        elif (now := plan.first_move(server)).state is not State.PLANNED:
            self.move.is_stopped = now.is_stopped
            self.may_pass = True
            self._set(now.state, now.reason)
        else:
            self._try_next_destination()

    def _try_next_destination(self) -> None:
        self.move.destination = self._destinations.pop(0)
        self._asked_at = time.monotonic()
        self._ended = math.inf
        self._failures = 0
        self._set(State.MIGRATING)  # Nova may act on a request whose answer is lost.
        self._ask()

    def _ask(self) -> None:
        self._unanswered = None
        try:
            self._nova.live_migrate(self.move.server, self.move.destination)
        except UnreachableError as error:
            self._unanswered = error
            self._failures += 1
            pause = pause_after(error, self._failures)
            if not isinstance(error, BusyError):
                pause = max(pause, _SHOWS_WITHIN)
            self._resend_at = time.monotonic() + pause
        except RefusedError as error:
            self._see_refusal(str(error))
        except ConfigError:
            self._set(State.PLANNED)
            raise
        else:
            self._since = time.monotonic()

    def _see_refusal(self, reason: str) -> None:
        server = self._nova.server_in_earnest(self.move.server)
        if not (server and server.task_state):
            self._turned_down(reason)
        # With this task, an earlier request has come first, ours or not.
        elif server.task_state != "migrating":
            self.may_pass = True
            self._give_up(State.UNMOVABLE, reason)

    def _turned_down(self, reason: str) -> None:
        if self._destinations:
            self._try_next_destination()
        else:
            self._give_up(State.UNMOVABLE, reason)

    def _follow(self, server: Server, migration: Migration | None, now: float) -> None:
        move = self.move
        move.destination = (migration and migration.destination) or move.destination
        if migration != self._seen:
            self._seen = migration
            self._news_at = now
        self._ended = (
            min(self._ended, now) if migration and migration.ended else math.inf
        )
        if migration:
            is_halfway = not (migration.ended or server.task_state)
        else:
            is_halfway = bool(server.task_state)
        self._halfway_since = min(self._halfway_since, now) if is_halfway else math.inf
        if migration or server.task_state == "migrating":
            self._unanswered = None
        if migration and server.task_state and now > self._ended + plan.GRACE:
            said = f"Nova's migration ended as {migration.status!r}"
            task = f"the server's task stays {server.task_state!r}"
            self._give_up(State.FAILED, f"{said}, and {task}")
        elif is_halfway and now > self._halfway_since + _HALFWAY_FOR:
            lacks = "its server has no task" if migration else "has no record of it"
            self._give_up(State.STUCK, f"Nova has begun the migration, and {lacks}")
        elif server.task_state or (migration and not migration.ended):
            if now >= self._explain_at:
                self._look_into(migration)
                self._explain_at = time.monotonic() + _EXPLAIN_EVERY
        elif server.host and server.host != move.source and server.status != "ERROR":
            move.destination = server.host
            self._set(State.VERIFYING)
            self._verify(server)
        elif migration:
            self._see_failure(server, migration)
        elif self._unanswered:
            self._repeat(self._unanswered, now)
        elif now > self._since + plan.GRACE:
            self._give_up(State.FAILED, "Nova took the request, and began no migration")

    def _repeat(self, error: UnreachableError, now: float) -> None:
        """Send again, when it is due, a request of which Nova shows no sign."""
        if now < self._resend_at:
            return
        if self._failures > 1 and now > self._asked_at + plan.GRACE:
            self._give_up(State.FAILED, f"Nova did not take the request: {error}")
        else:
            self._ask()

    def _see_failure(self, server: Server, migration: Migration) -> None:
        failure = self._nova.failure(server.id)
        if not failure and time.monotonic() < self._ended + 2:
            return  # Nova records the reason a moment later.
        why = f"see 'openstack server event list {server.id}'"
        if failure:
            why = failure.reason
        elif server.fault:
            why = server.fault.message
        in_scheduling = failure.in_scheduling if failure else not migration.destination
        if in_scheduling and server.status != "ERROR":
            self._earlier = migration.id
            self._turned_down(f"Nova found no way to move it: {why}")
        else:
            said = f"Nova's migration ended as {migration.status!r}"
            self._give_up(
                State.FAILED, f"{said}, and the server is {server.status}: {why}"
            )

    def _look_into(self, migration: Migration | None) -> None:
        """Mark a slow migration as stuck, if waiting will not help."""
        source = self.move.source
        service = self._nova.compute_services().get(source)
        findings = self._explain()
        errors = [finding for finding in findings if finding.severity == "error"]
        # Once Nova copies the guest, the result tells more than a passing lag does.
        waits = migration and migration.status == nova_rules.WAITING
        if service and service.is_known and not service.up:
            why = f"the compute service of {source!r} is down"
        elif errors and (waits or any(f.code == "migration-stalled" for f in errors)):
            why = errors[0].summary
        elif migration and self._is_forgotten(migration):
            why = (
                f"Nova's migration has been {migration.status!r} for over "
                f"{_SILENT_FOR:g} s, with no news"
            )
        else:
            return
        self.findings = findings
        self._set(State.STUCK, why)

    def _is_forgotten(self, migration: Migration) -> bool:
        if time.monotonic() < self._news_at + _SILENT_FOR:
            return False
        if migration.status != "queued":
            return True
        # It rightly waits for as long as the source is busy with other migrations.
        source = self.move.source
        changes = (
            timestamp(each.changed_at)
            for each in self._nova.migrations_of_host(source)
            if each.destination != source
        )
        return time.time() > max(changes, default=0) + _SILENT_FOR

    def _verify(self, server: Server) -> None:
        case = self._case(Depth.PORTS)
        ports = case.ports_of_server(server.id)
        host = server.host or ""
        doubts = (plan.disagreement(case, port, host) for port in ports)
        if not (why := next(filter(None, doubts), None)):
            holder = case.holder(ports[0]) if ports else None
            if holder and holder.has_agent and holder.agent_version:
                self.measured_ports = [port.name for port in ports]
            self._set(State.MOVED, "" if ports else "it has no port in this OVN")
        elif time.monotonic() > self._since + plan.GRACE:
            self._give_up(State.FAILED, f"Nova has it on {host!r}, but {why}")

    def _give_up(self, state: State, reason: str) -> None:
        if state is State.UNMOVABLE:
            self.move.destination = None
        else:
            self.findings = self._explain()
        errors = [each.summary for each in self.findings if each.severity == "error"]
        self._set(state, ". ".join([reason, *errors[:1]]))

    def _explain(self) -> list[Finding]:
        case = self._case(Depth.OTHER_ROWS)
        destination = self.move.destination
        ports = case.ports_of_server(self.move.server)
        findings = [each for port in ports for each in questions.explain(case, port)]
        # After a rollback, OVN no longer says which destination had failed.
        if destination and not any(map(case.destinations, ports)):
            findings += questions.check(case, ports, destination, "")
        return in_order(each for each in findings if each.severity != "info")

    def _case(self, depth: Depth) -> Case:
        def read() -> Case:
            return self._sources.case(
                find=lambda ovn: ovn.ports_of_servers([self.move.server]),
                watch=depth > Depth.PORTS,
                depth=depth,
            )

        return patiently(read, plan.GRACE)
