"""End by hand the wait of a migration for which Nova has had no event."""

import contextlib
import dataclasses
import functools
import time

from neutron_ovn_migration.core.errors import (
    MigrationError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.core.writes import Writes
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules.nova_rules import WAITING
from neutron_ovn_migration.notifiers.base import DeliveryError
from neutron_ovn_migration.notifiers.nova import NovaNotifier
from neutron_ovn_migration.openstack.compute import Migration, Server, latest
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.readiness.ports import wait_for_port

_GOES_ON_WITHIN = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Released:
    """What `release` has told Nova, and what came of it."""

    server: str
    server_name: str
    destination: str | None
    #: What Nova was told: "completed" or "failed".
    status: str
    ports: list[str]
    #: Whether the barrier passed just before.
    verified: bool
    #: Whether Nova's migration has since left its status.
    went_on: bool


def release(
    sources: Sources,
    name: str,
    writes: Writes,
    *,
    fail: bool,
    force: bool,
    timeout: float,
) -> Released:
    nova = sources.require_nova()
    if not (server := nova.find_server(name) if name else None):
        raise RefusedError(f"Nova has no server with the name or ID {name!r}")
    migration = _waiting(nova, server)
    with sources.ovn() as ovn:
        ports = sorted(ovn.ports_of_servers([server.id]))
    if not ports:
        raise RefusedError(f"server {name!r} has no port in this OVN")
    if verified := not (fail or force):
        _pass_barrier(sources, ports, migration.destination, timeout)
        # The event names no attempt, so it would free a later one just as well.
        if _waiting(nova, server).id != migration.id:
            raise RefusedError("another migration has begun meanwhile; run this again")
    status = "failed" if fail else "completed"
    for port in ports:
        writes.make(
            f"told Nova {status!r} for port {port}",
            functools.partial(_tell, nova, server.id, port, status),
        )
    return Released(
        server=server.id,
        server_name=server.name,
        destination=migration.destination,
        status=status,
        ports=ports,
        verified=verified,
        went_on=_goes_on(nova, server),
    )


def _waiting(nova: NovaApi, server: Server) -> Migration:
    last = latest(nova.migrations(server.id))
    if not last or last.status != WAITING:
        state = f"its migration is {last.status!r}" if last else "it has no migration"
        raise RefusedError(
            f"Nova does not wait for {server.name or server.id!r}: {state}"
        )
    return last


def _goes_on(nova: NovaApi, server: Server) -> bool:
    """Whether the migration leaves its wait. Nova takes the event even if it does not."""
    deadline = time.monotonic() + _GOES_ON_WITHIN
    with contextlib.suppress(MigrationError):
        while time.monotonic() < deadline:
            last = latest(nova.migrations(server.id))
            if not last or last.status != WAITING:
                return True
            time.sleep(0.5)
    return False


def _pass_barrier(
    sources: Sources, ports: list[str], to: str | None, timeout: float
) -> None:
    # These two options say not to wait, and here the operator asks for the wait.
    settings = dataclasses.replace(
        sources.configuration.settings, ovs_create_tap=True, skip_datapath_types=()
    )
    for port in ports:
        event = wait_for_port(
            sources.databases, port, timeout=timeout, settings=settings, to=to
        )
        if event.outcome is not Outcome.READY:
            lost = event.laggard in ("northbound", "southbound")
            raise (UnreachableError if lost else MigrationError)(
                f"port {port!r} is not ready, so Nova was told nothing: {event.reason}. "
                f"--fail rolls the migration back, and --force lets the guest go"
            )


def _tell(nova: NovaApi, server: str, port: str, status: str) -> bool:
    event = MigrationEvent(
        port=port,
        chassis="",
        outcome=Outcome.UNVERIFIED,
        reason="released by hand",
        status=status,
        device_id=server,
    )
    try:
        refused = NovaNotifier(nova.client).notify([event])
    except DeliveryError as error:
        raise UnreachableError(str(error)) from None
    for each in refused:
        raise (UnreachableError if each.retry else RefusedError)(each.reason)
    return True
