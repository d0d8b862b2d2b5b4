"""Prepares, finishes and rolls back the ports of a libvirt that has no manager.

The destination does all three. Only it can tell whether the guest has arrived: the
source's QEMU stops in the same way when it is destroyed in mid-copy.
"""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future

from neutron_ovn_migration.core.errors import RefusedError, UnreachableError
from neutron_ovn_migration.ovn import kube_ovn
from neutron_ovn_migration.ovn.placement import Placement, PortState, plan_prepare
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.ports import change_port
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

_Plan = Callable[[PortState], Placement]
_NO_ANSWER = "NB has not answered"


class PortManager:
    """Each step's future says whether NB now requests the port here."""

    def __init__(self, databases: Databases, chassis: str, strategy: str) -> None:
        self._databases, self._chassis, self._strategy = databases, chassis, strategy
        self._lock = threading.RLock()
        #: A port's latest step replaces any that has yet to succeed.
        self._due: dict[str, tuple[_Plan, Future[bool]]] = {}
        #: Those of them that pin a port here.
        self._finishes: set[str] = set()
        #: Why a step is late.
        self.failure = _NO_ANSWER
        self.loop = Loop("write the ports' requested-chassis", self._step)

    def prepare(self, port: str) -> Future[bool]:
        plan = functools.partial(
            plan_arrival, here=self._chassis, strategy=self._strategy
        )
        return self._ask(port, plan)

    def end(self, port: str, guest_is_here: bool) -> Future[bool]:
        plan = functools.partial(
            plan_end, here=self._chassis, guest_is_here=guest_is_here
        )
        with self._lock:
            if port in self._finishes:  # Its guest had arrived, and has since stopped.
                return self._due[port][1]
            future = self._ask(port, plan)
            if guest_is_here:
                self._finishes.add(port)
            return future

    def _ask(self, port: str, plan: _Plan) -> Future[bool]:
        future = Future[bool]()
        with self._lock:
            self._due[port] = (plan, future)
            self._finishes.discard(port)
        self.loop.wake()
        return future

    def _step(self) -> float:
        for port, step in self._due.copy().items():
            self.loop.beat()
            step[1].set_result(self._write(port, step[0]))
            with self._lock:
                if self._due[port] is step:
                    del self._due[port]
                    self._finishes.discard(port)
        return math.inf

    def _write(self, port: str, plan: _Plan) -> bool:
        try:
            change = change_port(
                self._databases,
                port,
                lambda s: s.placement if _has_manager(s) else plan(s),
            )
        except UnreachableError as error:
            self.failure = f"cannot write to NB: {error}"
            raise
        except RefusedError as error:
            LOG.warning("Port %r is left as it is: %s", port, error)
            return False
        self.failure = _NO_ANSWER
        if change.changed:
            LOG.info(
                "Port %r now has requested-chassis=%r", port, change.requested_chassis
            )
        return self._chassis in change.requested_chassis.split(",")


def plan_arrival(state: PortState, here: str, strategy: str) -> Placement:
    """libvirt runs one migration of a guest at a time, so any other is a leftover."""
    chassis = state.placement.chassis
    if chassis[1:] and not _is(state, chassis[-1], here):
        left_on = chassis[-1] if _has_arrived(state) else chassis[0]
        state = dataclasses.replace(state, placement=Placement((left_on,)))
    elif chassis[1:]:
        return state.placement
    return plan_prepare(state, here, None, strategy)


def plan_end(state: PortState, here: str, guest_is_here: bool) -> Placement:
    chassis = state.placement.chassis
    if not (chassis[1:] and _is(state, chassis[-1], here)):
        return state.placement
    return Placement((chassis[-1 if guest_is_here else 0],))


def _is(state: PortState, entry: str, chassis: str) -> bool:
    return any(c.name == chassis and entry in (c.name, c.hostname) for c in state.fleet)


def _has_arrived(state: PortState) -> bool:
    binding, destination = state.binding, state.placement.chassis[-1]
    return any(_is(state, destination, each) for each in binding.activated)


def _has_manager(state: PortState) -> bool:
    ids = state.external_ids
    neutrons = any(key.startswith("neutron:") for key in ids)
    return neutrons or ids.get("vendor") == kube_ovn.VENDOR
