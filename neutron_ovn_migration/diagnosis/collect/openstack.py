"""Ask Neutron and Nova what they know of some ports."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.diagnosis.rules.evidence import (
    Compute,
    NeutronView,
    NovaFailure,
    NovaMigration,
    NovaView,
    Port,
)
from neutron_ovn_migration.openstack.bindings import why_busy
from neutron_ovn_migration.openstack.clients import Clients
from neutron_ovn_migration.openstack.compute import Migration, latest
from neutron_ovn_migration.openstack.neutron import NeutronApi, NeutronPort
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.openstack.rest import is_uuid, timestamp

# In a cloud with more ports than this, paging through all of Neutron's is quicker.
_FEW = 50
#: Each port's bindings take a request.
_MOST_BINDINGS = 500


class Managers:
    """Neutron and Nova as witnesses. One that fails is left out, and `unseen` says why."""

    def __init__(self, clients: Clients, why_none: str | None = None) -> None:
        self._neutron, self.nova = clients
        self.unseen: dict[str, str] = {}
        #: Whether a manager that we were given did not answer.
        self.failed = False
        for layer, api in zip(("neutron", "nova"), clients, strict=True):
            if api is None:
                lacking = f"no [{layer}] credentials were given, nor a login"
                self.unseen[layer] = why_none or lacking

    def ask(self, ports: list[Port], closely: Collection[str]) -> Iterator[Port]:
        """Yield the ports that a manager knows, with its view added.

        Nova, and the bindings of a large cloud, cost requests for each port. So they
        are read only for the ports in `closely`.
        """
        neutron: dict[str, NeutronView] = {}
        nova: dict[str, NovaView] = {}
        ours = [port for port in ports if not port.type and not port.parent]
        try:
            neutron = self._ask_neutron([port.name for port in ours], closely)
        except MigrationError as error:
            self.unseen["neutron"] = str(error)
            self.failed = True
        closely = {*closely, *(name for name, v in neutron.items() if v.inactive)}
        try:
            nova = self._ask_nova({p.device_id for p in ours if p.name in closely})
        except MigrationError as error:
            self.unseen["nova"] = str(error)
            self.failed = True
        for port in ours:
            server = nova.get(port.device_id or "") if port.name in closely else None
            view = neutron.pop(port.name, None)
            if view or server:
                yield dataclasses.replace(port, neutron=view, nova=server)

    def computes(self) -> dict[str, Compute] | None:
        """Nova's view of each host."""
        if not self.nova or "nova" in self.unseen:
            return None
        try:
            services = self.nova.compute_services()
        except MigrationError as error:
            self.unseen["compute-services"] = str(error)
            return None
        return {
            host: Compute(enabled=each.enabled, up=each.up, is_known=each.is_known)
            for host, each in services.items()
        }

    def alive_for_neutron(self) -> dict[str, bool] | None:
        """Whether each host is alive for Neutron, under any name that its chassis had."""
        if not self._neutron or "neutron" in self.unseen:
            return None
        try:
            agents = self._neutron.controllers()
        except MigrationError as error:
            self.unseen["network-agents"] = str(error)
            return None
        if agents is None:
            self.unseen["network-agents"] = "Neutron has no API for agents"
            return None
        alive = {each.host for each in agents if each.alive}
        return {each.host: each.host in alive for each in agents}

    def ask_again(self, ports: Iterable[Port]) -> Iterator[Port]:
        """Refresh each migration, since Nova may have had its event during the watch."""
        current: dict[str, NovaMigration | None] = {}
        for port in ports:
            server = port.device_id or ""
            view = port.nova
            if self.nova and view and view.migration:
                if server not in current:
                    current[server] = view.migration
                    with contextlib.suppress(MigrationError):
                        current[server] = _current(latest(self.nova.migrations(server)))
                view = dataclasses.replace(view, migration=current[server])
                port = dataclasses.replace(port, nova=view)
            yield port

    def _ask_neutron(
        self, names: list[str], closely: Collection[str]
    ) -> dict[str, NeutronView]:
        if self._neutron is None:
            return {}
        wanted = set(filter(is_uuid, names))
        whole = len(wanted) > _FEW and not wanted <= set(closely)
        rows = self._neutron.ports() if whole else map(self._neutron.port, wanted)
        reads_all_bindings = len(wanted) <= _MOST_BINDINGS
        if not (reads_all_bindings or wanted <= set(closely)):
            self.unseen["inactive-bindings"] = (
                f"there are over {_MOST_BINDINGS} ports; 'bindings clean' lists them"
            )
        return {
            row.id: _view(self._neutron, row, reads_all_bindings or row.id in closely)
            for row in rows
            if row and row.id in wanted and row.host is not None
        }

    def _ask_nova(self, servers: set[str | None]) -> dict[str, NovaView]:
        views = {}
        for name in servers:
            if (
                self.nova
                and name
                and is_uuid(name)
                and (server := self.nova.server(name))
            ):
                last = latest(self.nova.migrations(name))
                views[name] = NovaView(
                    host=server.host,
                    busy=why_busy(server, [last.status] if last else []),
                    name=server.name,
                    status=server.status,
                    migration=_current(last),
                    failure=_failure(self.nova, name, last),
                )
        return views


def _view(api: NeutronApi, row: NeutronPort, with_bindings: bool) -> NeutronView:
    inactive = None
    if with_bindings and row.is_of_server:
        inactive = {
            binding.host: binding.vif_type
            for binding in api.bindings(row.id)
            if binding.status == "INACTIVE"
        }
    return NeutronView(
        host=row.host or "",
        status=row.status,
        vif_type=row.vif_type,
        migrating_to=row.migrating_to,
        inactive=inactive,
        updated_at=timestamp(row.updated_at),
        on_dpu=row.vnic_type == "remote-managed",
    )


def _current(last: Migration | None) -> NovaMigration | None:
    if not last or last.ended:
        return None
    return NovaMigration(
        status=last.status,
        destination=last.destination,
        updated_at=timestamp(last.changed_at),
    )


def _failure(nova: NovaApi, server: str, last: Migration | None) -> NovaFailure | None:
    if not (last and last.status in ("error", "failed")):
        return None
    found = nova.failure(server) if last.migration_type == "live-migration" else None
    return NovaFailure(
        status=last.status,
        at=timestamp(last.changed_at),
        reason=found.reason if found else "",
    )
