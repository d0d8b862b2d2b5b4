"""Check one host's servers, and have Nova move them until the host is empty."""

import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.diagnosis.collect.depth import Depth
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules import exit_rules, questions
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.findings import Finding, in_order
from neutron_ovn_migration.drain import plan
from neutron_ovn_migration.drain.census import take_census
from neutron_ovn_migration.drain.mover import Mover
from neutron_ovn_migration.drain.plan import IN_FLIGHT, Move, State
from neutron_ovn_migration.ovn.reports import MEASURED_WITHIN, of_all_ports
from neutron_ovn_migration.service.retries import patiently

_POLL = 1
#: The host is listed again after each round, and servers that have come are moved.
_ROUNDS = 4
#: So many of the preferred hosts are tried, before the scheduler has its choice.
_MOST_PREFERRED = 3
#: Seconds between looks at the agents' reports, while servers still move.
_MEASURE_EVERY = 5


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How to drain. Each field means what the flag of the same name does."""

    to: str | None = None
    parallel: int = 1
    patience: float = 30
    keep_going: bool = False
    #: The servers' IDs.
    skip: Collection[str] = ()


class Drain:
    """The emptying of one host: call `list_host`, `check` and then `run`."""

    def __init__(self, sources: Sources, host: str, policy: Policy) -> None:
        self._sources = sources
        self.host = host
        self._policy = policy
        self._moves: dict[str, Move] = {}
        #: The servers that kept the host from being empty at the latest list.
        self.remaining: list[Move] = []
        self._strays: list[str] = []
        self._without_ports: list[str] = []
        #: The checks' findings, and those that explain a failure.
        self.findings: list[Finding] = []
        self.unseen: dict[str, str] = {}
        #: Whether a move has failed, or the check has let none start.
        self.has_failed = False
        self.has_run = False
        self._checked: Case | None = None
        #: Servers that are not tried again, whatever a later list says of them.
        self._settled: set[str] = set()
        self._sent_to = collections.Counter[str]()
        #: By server, its ports and until when their agent may report.
        self._unmeasured: dict[str, tuple[list[str], float]] = {}
        self._is_listed = False

    @property
    def moves(self) -> list[Move]:
        return list(self._moves.values())

    @property
    def warnings(self) -> list[str]:
        return [
            *(
                f"server {each} has a port on {self.host!r}, and Nova does not know it"
                for each in self._strays
            ),
            *(
                f"{each!r} has no port in this OVN, so its network cannot be verified"
                for each in self._without_ports
            ),
        ]

    @property
    def is_empty(self) -> bool:
        """Whether the latest list was empty, and nothing has been started since."""
        return self._is_listed and not self.remaining

    def list_host(self) -> None:
        """List what keeps the host from being empty, and plan a move for each."""
        self._is_listed = False
        census = patiently(lambda: take_census(self._sources, self.host), plan.GRACE)
        present = {move.server for move in census.moves}
        for name, move in self._moves.items():
            if name not in present and move.state in plan.STAYING:
                move.state, move.reason = State.GONE, "it left the host by other means"
        for found in census.moves:
            if found.server in self._policy.skip:
                found.state, found.reason = State.SKIPPED, "--skip names it"
            if found.server in self._settled:
                self._moves[found.server].is_stopped = found.is_stopped
            else:
                self._moves[found.server] = found
        self.remaining = [self._moves[move.server] for move in census.moves]
        self._strays = census.strays
        self._is_listed = True

    def check(self, probe: bool) -> bool:
        """Check the planned moves, with one bump if `probe`. Return whether to start."""
        if not (planned := self._in(State.PLANNED)):
            return True
        case = self._checked = patiently(lambda: self._read(planned, probe), plan.GRACE)
        if not self._sources.has_neutron or self._sources.manager_failed:
            causes = "; ".join(f"{k}: {why}" for k, why in case.evidence.unseen.items())
            raise UnreachableError(f"the moves could not be verified ({causes})")
        move_of: dict[str, Move] = {}
        for move in planned:
            ports = case.ports_of_server(move.server)
            move_of |= {port.name: move for port in ports}
            if not ports and move.name not in self._without_ports:
                self._without_ports.append(move.name)
        strategy = self._sources.configuration.activation_strategy
        findings = questions.check(
            case, list(map(case.port, move_of)), self._policy.to, strategy
        )
        self.findings = in_order([*self.findings, *findings])
        self.unseen |= case.evidence.unseen
        may_start = True
        for finding in findings:
            if finding.severity != "error":
                continue
            held = move_of.get(finding.port or "")
            # Nova itself would turn such a server down.
            if held and (self._policy.keep_going or finding.code == "leftover-binding"):
                held.state, held.reason = State.UNMOVABLE, finding.summary
                self._settled.add(held.server)
            else:
                self.has_failed = True
                may_start = False
        return may_start

    def run(self, preferred: list[str], changed: Callable[[Move], None]) -> None:
        """Move the servers, in rounds. After a failure, start more only to keep going."""
        self.has_run = True
        self.findings = [each for each in self.findings if each.severity == "error"]
        for number in range(_ROUNDS):
            # The first round's servers have been checked, but not those that came since.
            if number > 0 and not self.check(probe=True):
                return
            self._is_listed = False
            self._move_all(preferred, changed)
            self._await_measures()
            self.list_host()
            if self._must_stop or not self._in(State.PLANNED, State.MIGRATING):
                return

    @property
    def _must_stop(self) -> bool:
        return self.has_failed and not self._policy.keep_going

    def _in(self, *states: State) -> list[Move]:
        return [move for move in self._moves.values() if move.state in states]

    def _read(self, moves: list[Move], probe: bool) -> Case:
        if probe:
            # A destination that froze while the counter stood still looks healthy.
            self._sources.probe(self._policy.to)
        servers = [move.server for move in moves]
        return self._sources.case(
            find=lambda ovn: ovn.ports_of_servers(servers), depth=Depth.SURROUNDINGS
        )

    def _move_all(self, preferred: list[str], changed: Callable[[Move], None]) -> None:
        def mover(move: Move) -> Mover:
            destinations = self._destinations(move, preferred)
            return Mover(
                self._sources, move, destinations, self._policy.patience, changed
            )

        waiting = collections.deque(self._in(State.PLANNED))
        active = list(map(mover, self._in(State.MIGRATING)))
        measure_at = 0.0
        while True:
            active = list(filter(self._step, active))
            while (
                waiting and len(active) < self._policy.parallel and not self._must_stop
            ):
                if self._step(started := mover(waiting.popleft())):
                    active.append(started)
            if not active:
                return
            if time.monotonic() >= measure_at:
                self._measure()
                measure_at = time.monotonic() + _MEASURE_EVERY
            time.sleep(_POLL)

    def _step(self, mover: Mover) -> bool:
        """Advance one move, and return whether it needs another step."""
        mover.step()
        move = mover.move
        if move.state in (State.PLANNED, *IN_FLIGHT):
            return True
        if mover.findings:
            self.findings = in_order([*self.findings, *mover.findings])
        if move.state in (State.FAILED, State.STUCK):
            self.has_failed = True
        if move.state not in (State.MOVED, State.GONE) and not mover.may_pass:
            self._settled.add(move.server)
        if mover.measured_ports:
            deadline = time.monotonic() + MEASURED_WITHIN
            self._unmeasured[move.server] = (mover.measured_ports, deadline)
        return False

    def _destinations(self, move: Move, preferred: list[str]) -> list[str | None]:
        """List the hosts to try. They take turns, since Nova weighs no named host."""
        if self._policy.to:
            return [self._policy.to]
        in_turn = sorted(preferred, key=self._sent_to.__getitem__)
        suitable = (host for host in in_turn if self._has_networks(host, move))
        hosts = list(itertools.islice(suitable, _MOST_PREFERRED))
        self._sent_to.update(hosts[:1])
        return [*hosts, None]

    def _has_networks(self, name: str, move: Move) -> bool:
        case = self._checked
        if not (case and (host := case.host(name))):
            return True
        ports = case.ports_of_server(move.server)
        findings = (
            each for port in ports for each in exit_rules.of_port(case, port, host)
        )
        return not any(each.severity == "error" for each in findings)

    def _await_measures(self) -> None:
        self._measure()
        while self._unmeasured:
            time.sleep(_POLL)
            self._measure()

    def _measure(self) -> None:
        """Take what the agents have measured. It only informs, so no failure counts."""
        arrivals = {}
        if names := [port for ports, _ in self._unmeasured.values() for port in ports]:
            with contextlib.suppress(UnreachableError), self._sources.ovn() as ovn:
                arrivals = {port.name: port.arrival for port in ovn.read(names).ports}
        for server, (ports, deadline) in list(self._unmeasured.items()):
            found = [arrivals.get(port) for port in ports]
            if all(found) or time.monotonic() > deadline:
                del self._unmeasured[server]
                self._moves[server].suffer(of_all_ports(found))
