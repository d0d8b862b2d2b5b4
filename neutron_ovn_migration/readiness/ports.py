"""One port's whole migration, for any manager: prepare, wait, finish or roll back."""

import contextlib
import dataclasses
import queue
import time
from collections.abc import Callable
from typing import Any

import tenacity

from neutron_ovn_migration.core.errors import RefusedError, UnreachableError
from neutron_ovn_migration.core.outcomes import NO_TAP, MigrationEvent, Outcome
from neutron_ovn_migration.core.settings import (
    Settings,
    check_seconds,
)
from neutron_ovn_migration.ovn import placement as plans
from neutron_ovn_migration.ovn.clients import connect_both
from neutron_ovn_migration.ovn.placement import Placement, PortState
from neutron_ovn_migration.ovn.ports import RowChangedError, SwitchPort
from neutron_ovn_migration.ovn.schema import NORTHBOUND
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.runner import EngineRunner

_TRIES = 20
_POLL = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class PortChange:
    """A port's `requested-chassis` and `activation-strategy` after a step.

    An empty one is absent.
    """

    port: str
    requested_chassis: str
    activation_strategy: str
    #: False if the options were already so.
    changed: bool

    def as_dict(self) -> dict[str, Any]:
        """The change as JSON data."""
        return dataclasses.asdict(self)


def prepare_port(
    databases: Databases,
    port: str,
    *,
    to: str,
    source: str | None = None,
    activation_strategy: str = "rarp",
    vif_type: str = "ovs",
) -> PortChange:
    """Let chassis `to` claim the port beside its source.

    `source` is needed only for a port that is neither pinned nor bound.
    """
    strategy = plans.activation_strategy(activation_strategy, vif_type)
    return _change(
        databases, port, lambda state: plans.plan_prepare(state, to, source, strategy)
    )


def finish_port(
    databases: Databases, port: str, *, to: str | None = None
) -> PortChange:
    """Pin the port to its destination. If given, `to` must be that chassis.

    A port whose only chassis is gone from SB is pinned to `to`, with no migration.
    """
    return _change(databases, port, lambda state: plans.plan_finish(state, to))


def rollback_port(
    databases: Databases, port: str, *, to: str | None = None
) -> PortChange:
    """Pin the port to its source. With `to`, a migration to another chassis is refused."""
    return _change(databases, port, lambda state: plans.plan_rollback(state, to))


def _change(
    databases: Databases, name: str, plan: Callable[[PortState], Placement]
) -> PortChange:
    with connect_both(databases) as (nb, sb):
        return change_port(nb, sb, name, plan)


def change_port(
    nb: Client | ReconnectingClient,
    sb: Client | ReconnectingClient,
    name: str,
    plan: Callable[[PortState], Placement],
) -> PortChange:
    """Write what `plan` makes of the port, and plan again if another writer was quicker."""
    for attempt in tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(RowChangedError),
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_random_exponential(0.01, max=0.25),
        reraise=True,
    ):
        with attempt:
            port = SwitchPort(nb, name)
            wanted = plan(port.state(sb))
            if changed := wanted != port.placement:
                port.write(wanted)
    return PortChange(
        port=name,
        requested_chassis=",".join(wanted.chassis),
        activation_strategy=wanted.strategy,
        changed=changed,
    )


def wait_for_port(
    databases: Databases,
    port: str,
    *,
    timeout: float | None = None,
    settings: Settings | None = None,
    to: str | None = None,
) -> MigrationEvent:
    """Wait for the destination's claim and then for its flows.

    `timeout` covers both, and defaults to `ready_timeout`. The guest may move
    if the event's `status` is "completed". With `to`, a migration to another
    chassis is refused.
    """
    settings = settings or Settings()
    timeout = settings.ready_timeout if timeout is None else timeout
    check_seconds("the timeout", timeout)
    deadline = time.monotonic() + timeout
    with connect_both(databases) as (nb, sb):
        state = SwitchPort(nb, port).state(sb)
    names = [plans.resolve(name, state.fleet) for name in plans.destinations(state, to)]
    last = next((each for each in state.fleet if [each.name] == names[-1:]), None)
    cancelled = MigrationEvent(
        hostname=last.hostname if last else "",
        port=port,
        chassis=names[-1] if names else "",
        source=state.binding.chassis,
        outcome=Outcome.CANCELLED,
        reason="no migration is requested: it ended, or was never prepared",
    )
    if not names:
        return cancelled
    if not settings.ovs_create_tap:
        return dataclasses.replace(
            cancelled,
            outcome=Outcome.UNVERIFIED,
            reason=NO_TAP,
            status="completed",
        )

    settings = dataclasses.replace(settings, ready_timeout=timeout)
    outcomes = queue.SimpleQueue[MigrationEvent]()

    def collect(event: MigrationEvent) -> None:
        if event.chassis in names:  # SB may still show an earlier migration.
            outcomes.put(event)

    engine = EngineRunner(databases, [Receiver.of(collect)], settings, only_port=port)
    try:
        while (remaining := deadline - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                return outcomes.get(timeout=min(remaining, _POLL))
            # With no claim yet, the engine has no wait that it could cancel.
            if _was_replaced(databases, port, state.placement):
                return cancelled
        engine.expire_all()
        with contextlib.suppress(queue.Empty):
            return outcomes.get(timeout=_POLL)
        if not engine.connected:
            raise UnreachableError("lost the Southbound database while waiting")
    finally:
        engine.stop()
    return dataclasses.replace(
        cancelled,
        outcome=Outcome.TIMED_OUT,
        reason=f"chassis {last} has not claimed the port after {timeout:g} s; "
        f"is its interface plugged there?",
        waited=timeout,
    )


def _was_replaced(databases: Databases, port: str, placement: Placement) -> bool:
    try:
        with connect(databases.nb, NORTHBOUND, _POLL, databases.tls) as nb:
            return SwitchPort(nb, port).placement.chassis != placement.chassis
    except UnreachableError:
        return False
    except RefusedError:
        return True  # The port is gone.
