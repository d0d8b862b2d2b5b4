"""Prepares, finishes and rolls back the ports of a libvirt that has no manager.

The destination does all three. Only it can tell whether the guest has arrived: the
source's QEMU stops in the same way when it is destroyed in mid-copy.
"""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from pathlib import Path

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.libvirt import read_domain
from neutron_ovn_migration.chassis.migration import GuestSigns, Migration, Stage
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.ovn.placement import (
    KUBE_OVN,
    Placement,
    PortState,
    plan_prepare,
)
from neutron_ovn_migration.ovn.schema import NORTHBOUND
from neutron_ovn_migration.ovsdb.cluster import Prefer
from neutron_ovn_migration.ovsdb.operations import select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.readiness.ports import change_port
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

_Plan = Callable[[PortState], Placement]
_NO_ANSWER = "NB has not answered"


class PortManager:
    """Writes incoming ports' `requested-chassis` to NB, and retries until it succeeds."""

    def __init__(self, host: Host, tracker: Tracker) -> None:
        self._host = host
        self._tracker = tracker
        self._lock = threading.Lock()
        #: A port's latest step replaces any that has yet to succeed.
        self._due: dict[str, tuple[_Plan, futures.Future[bool]]] = {}
        #: The migrations whose guest has arrived, so that their port is pinned here.
        self._finished: set[tuple[str, float]] = set()
        self._has_answered = False
        #: Why a step is late.
        self.failure = _NO_ANSWER
        self._loop = Loop("write the ports' requested-chassis", self._step)

    def start(self) -> None:
        self._nb = ReconnectingClient(
            self._host.database("nb"), NORTHBOUND, Prefer.LEADER
        )
        self._host.supervisor.start(self._loop)

    def write(self, call: str, ports: list[str], deadline: float) -> dict[str, bool]:
        """Take the step for one of the hook's calls. A write that is late is left out.

        Returns whether NB now requests each port here.
        """
        steps = {}
        for port in ports:
            migration = self._tracker.migrations.get(port)
            arrived = migration and _has_its_guest(migration)
            if call == "prepare":
                steps[port] = self._ask(port, self._arrival())
            else:
                steps[port] = self._ask(
                    port, self._end(call == "booted" or bool(arrived))
                )
        futures.wait(steps.values(), deadline - time.monotonic())
        return {port: step.result() for port, step in steps.items() if step.done()}

    def follow(self, migrations: Mapping[str, Migration]) -> None:
        """Finish each migration whose guest has arrived, and make up for missed calls."""
        arrived = {each.key for each in migrations.values() if self._is_over(each)}
        for port, _ in arrived - self._finished:
            self._ask(port, self._end(guest_is_here=True))
        self._finished = arrived
        for note in Path(self._host.options.state_dir).glob("missed-*"):
            # The note may have gone, or be half written.
            with contextlib.suppress(FileNotFoundError, RefusedError):
                for port in read_domain(note.read_bytes()).ports(
                    self._host.switch.interfaces()
                ):
                    LOG.warning(
                        "Port %r began to migrate here while we were away", port
                    )
                    self._ask(port, self._arrival(late=True))
                note.unlink()

    def _is_over(self, migration: Migration) -> bool:
        """Whether the guest has arrived, so that its migration can be finished.

        `additional-chassis-activated` alone does not show that: a migration that failed
        while we were away can have left it.
        """
        if not _has_its_guest(migration):
            return False
        return migration.guest != GuestSigns() or self._has_unseen_domain()

    def _has_unseen_domain(self) -> bool:
        """Whether the hook has marked one as incoming whose status file we cannot find."""
        options = self._host.options
        markers = Path(options.state_dir).glob("incoming-*")
        names = (each.name.removeprefix("incoming-") for each in markers)
        return any(
            not Path(options.libvirt_run_dir, f"{n}.xml").exists() for n in names
        )

    def _arrival(self, late: bool = False) -> _Plan:
        here = self._host.chassis.name
        strategy = self._host.configuration.activation_strategy

        def plan(state: PortState) -> Placement:
            if late and state.placement.chassis[1:]:  # It may be moving on by now.
                return state.placement
            return plan_arrival(state, here, strategy)

        return plan

    def _end(self, guest_is_here: bool) -> _Plan:
        here = self._host.chassis.name
        return functools.partial(plan_end, here=here, guest_is_here=guest_is_here)

    def _ask(self, port: str, plan: _Plan) -> futures.Future[bool]:
        future = futures.Future[bool]()
        with self._lock:
            self._due[port] = (plan, future)
        self._loop.wake()
        return future

    def _step(self) -> float:
        try:
            if not self._has_answered:
                self._nb.transact(select("NB_Global", ["nb_cfg"]))
                self._has_answered = True
            for port, step in self._due.copy().items():
                self._loop.beat()
                plan, future = step
                future.set_result(self._write(port, plan))
                with self._lock:
                    if self._due[port] is step:
                        del self._due[port]
        except MigrationError as error:
            self.failure = f"cannot write to NB: {error}"
            if isinstance(error, UnreachableError) and not self._has_answered:
                raise ConfigError(str(error)) from None  # Its address may be wrong.
            raise
        self.failure = _NO_ANSWER
        self._nb.close_if_idle()
        return 1

    def _write(self, port: str, plan: _Plan) -> bool:
        chassis = self._host.chassis
        try:
            change = change_port(
                self._nb,
                chassis.client,
                port,
                lambda s: s.placement if _has_manager(s) else plan(s),
            )
        except RefusedError as error:
            LOG.warning("Port %r is left as it is: %s", port, error)
            return False
        if change.changed:
            LOG.info(
                "Port %r now has requested-chassis=%r", port, change.requested_chassis
            )
        return chassis.name in change.requested_chassis.split(",")


def plan_arrival(state: PortState, here: str, strategy: str) -> Placement:
    """The placement for a port whose guest begins to migrate here.

    libvirt runs one migration of a guest at a time, so any other is a leftover.
    """
    chassis = state.placement.chassis
    if chassis[1:] and not _is(state, chassis[-1], here):
        # A guest that is on its way here is not here, though a paused one left no mark.
        has_left = _has_arrived(state) or _is(state, chassis[0], here)
        left_on = chassis[-1] if has_left else chassis[0]
        state = dataclasses.replace(state, placement=Placement((left_on,)))
    elif chassis[1:]:
        return state.placement
    return plan_prepare(state, here, None, strategy)


def plan_end(state: PortState, here: str, guest_is_here: bool) -> Placement:
    """The placement that finishes or rolls back a migration to this host."""
    chassis = state.placement.chassis
    if not (chassis[1:] and _is(state, chassis[-1], here)):
        return state.placement
    return Placement((chassis[-1] if guest_is_here else chassis[0],))


def _has_its_guest(migration: Migration) -> bool:
    return migration.is_arriving and Stage.GUEST_ARRIVED in migration.reached


def _is(state: PortState, entry: str, chassis: str) -> bool:
    return any(c.name == chassis and c.is_named(entry) for c in state.fleet)


def _has_arrived(state: PortState) -> bool:
    binding = state.binding
    destination = state.placement.chassis[-1]
    return any(_is(state, destination, each) for each in binding.activated)


def _has_manager(state: PortState) -> bool:
    ids = state.external_ids
    neutrons = any(key.startswith("neutron:") for key in ids)
    return neutrons or ids.get("vendor") == KUBE_OVN
