"""Remove the inactive bindings that failed migrations leave behind.

A leftover looks exactly like the binding of a migration that has just begun, so
Nova decides. Whatever cannot be proved stale is kept.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.core.writes import Writes
from neutron_ovn_migration.openstack.compute import Server, has_ended
from neutron_ovn_migration.openstack.neutron import NeutronApi, NeutronPort
from neutron_ovn_migration.openstack.nova import NovaApi

# It lists what is known to be safe, so that a new state keeps the binding.
_AT_REST = {"ACTIVE", "ERROR", "PAUSED", "RESCUE", "SHUTOFF", "SUSPENDED"}


@dataclasses.dataclass(frozen=True)
class Duplicate:
    """An inactive port binding, and what is to be done with it."""

    port: str
    host: str
    server: str
    #: "keep", "delete" (planned) or "deleted".
    action: str
    reason: str


def why_busy(server: Server, migrations: Sequence[str]) -> str | None:
    """Why the server may be moving; None if Nova has it at rest."""
    if running := [status for status in migrations if not has_ended(status)]:
        return f"Nova has a migration in status {running[0]!r}"
    if server.task_state:
        return f"the server's task is {server.task_state!r}"
    if server.status not in _AT_REST:
        return f"the server's status is {server.status!r}"
    return None


def why_keep(host: str, server: Server | None, migrations: Sequence[str]) -> str | None:
    """Why an inactive binding to `host` may be needed, by what Nova says."""
    if server is None:
        return "Nova does not show this server"
    if busy := why_busy(server, migrations):
        return busy
    if not server.host:
        return "Nova does not say where the server runs"
    if server.host.partition(".")[0].lower() == host.partition(".")[0].lower():
        return "the server runs on this host, so the active binding is the wrong one"
    return None


class Cleaner:
    """Finds the inactive bindings, and deletes those that no migration needs."""

    def __init__(self, neutron: NeutronApi, nova: NovaApi) -> None:
        self._neutron = neutron
        self._nova = nova

    def plan(self, only: Sequence[str] = ()) -> list[Duplicate]:
        """Judge every inactive binding. Raises if any question goes unanswered."""
        ports: Iterable[NeutronPort] = (
            {port.id: port for name in only for port in self._named(name)}.values()
            if only
            else self._neutron.ports()
        )
        return [found for port in ports for found in self._judge(port)]

    def carry_out(self, planned: Duplicate, writes: Writes) -> Duplicate:
        """Judge a binding afresh, and delete it if it is still stale."""
        if planned.action != "delete":
            return planned
        reason = "it is no longer an inactive binding"
        gone = dataclasses.replace(planned, action="keep", reason=reason)
        if not (port := self._neutron.port(planned.port)):
            return gone
        for fresh in self._judge(port):
            if fresh.host != planned.host:
                continue
            if fresh.action != "delete":
                return fresh
            if writes.make(
                f"deleted the binding of {fresh.port} on {fresh.host}",
                functools.partial(self._neutron.delete_binding, fresh.port, fresh.host),
            ):
                return dataclasses.replace(fresh, action="deleted")
        return gone

    def _named(self, name: str) -> list[NeutronPort]:
        if name.strip(".") and (port := self._neutron.port(name)):
            return [port]
        if name and (server := self._nova.find_server(name)):
            return list(self._neutron.ports(device_id=server.id))
        raise RefusedError(
            f"Neutron has no port with the ID {name!r}, nor Nova a server"
        )

    def _judge(self, port: NeutronPort) -> Iterator[Duplicate]:
        server = port.device_id
        if not (server and port.is_of_server):
            return
        bindings = {b.host: b.status for b in self._neutron.bindings(port.id)}
        for host, status in bindings.items():
            if status != "INACTIVE":
                continue
            why: str | None
            if "ACTIVE" not in bindings.values():
                why = "the port has no active binding"
            elif target := port.migrating_to:
                why = (
                    f"the port's profile has migrating_to={target!r}; if no migration "
                    f"runs, remove that key and run this again"
                )
            else:
                migrations = self._nova.migration_statuses(server)
                why = why_keep(host, self._nova.server(server), migrations)
            action = "keep" if why else "delete"
            yield Duplicate(port.id, host, server, action, why or "no migration runs")
