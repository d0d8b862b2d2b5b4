"""Ask Neutron and Nova what they know of some ports."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.diagnosis.rules.evidence import (
    NeutronView,
    NovaMigration,
    NovaView,
    Port,
)
from neutron_ovn_migration.openstack.apis import (
    Migration,
    NeutronApi,
    is_uuid,
    timestamp,
)
from neutron_ovn_migration.openstack.bindings import why_busy
from neutron_ovn_migration.openstack.clients import Clients

# In a cloud with more ports than this, paging through all of Neutron's is quicker.
_FEW = 50


class Managers:
    """A manager that fails is left out whole, and `unseen` says why."""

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
        """Bindings and Nova cost requests for each port, so they are read `closely` only."""
        neutron: dict[str, NeutronView] = {}
        nova: dict[str, NovaView] = {}
        ours = [port for port in ports if not port.type and not port.parent]
        try:
            neutron = self._ask_neutron([port.name for port in ours], closely)
        except MigrationError as error:
            self.unseen["neutron"], self.failed = str(error), True
        try:
            nova = self._ask_nova({p.device_id for p in ours if p.name in closely})
        except MigrationError as error:
            self.unseen["nova"], self.failed = str(error), True
        for port in ours:
            server = nova.get(port.device_id or "") if port.name in closely else None
            view = neutron.pop(port.name, None)
            if view or server:
                yield dataclasses.replace(port, neutron=view, nova=server)

    def ask_again(self, ports: Iterable[Port]) -> Iterator[Port]:
        """Nova may have had its event while OVN was watched."""
        latest: dict[str, NovaMigration | None] = {}
        for port in ports:
            server, view = port.device_id or "", port.nova
            if self.nova and view and view.migration:
                if server not in latest:
                    latest[server] = view.migration
                    with contextlib.suppress(MigrationError):
                        latest[server] = _current(self.nova.migrations(server))
                view = dataclasses.replace(view, migration=latest[server])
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
        return {
            row["id"]: self._view(self._neutron, row, row["id"] in closely)
            for row in rows
            # Without the admin role the binding is hidden, which is not "unbound".
            if row and row["id"] in wanted and "binding:host_id" in row
        }

    def _view(self, api: NeutronApi, row: dict[str, Any], closely: bool) -> NeutronView:
        inactive = None
        if closely and row["device_owner"].startswith("compute:"):
            inactive = {
                binding["host"]: binding["vif_type"]
                for binding in api.bindings(row["id"])
                if binding["status"] == "INACTIVE"
            }
        migrating_to = (row["binding:profile"] or {}).get("migrating_to")
        return NeutronView(
            host=row["binding:host_id"] or "",
            status=row["status"],
            vif_type=row["binding:vif_type"],
            migrating_to=str(migrating_to) if migrating_to else None,
            inactive=inactive,
            updated_at=timestamp(row.get("updated_at")),
            on_dpu=row.get("binding:vnic_type") == "remote-managed",
        )

    def _ask_nova(self, servers: set[str | None]) -> dict[str, NovaView]:
        views = {}
        for name in servers:
            if (
                self.nova
                and name
                and is_uuid(name)
                and (server := self.nova.server(name))
            ):
                migrations = self.nova.migrations(name)
                views[name] = NovaView(
                    host=server.host,
                    busy=why_busy(
                        server, [each.status for each in _latest(migrations)]
                    ),
                    name=server.name,
                    status=server.status,
                    migration=_current(migrations),
                )
        return views


def _latest(migrations: list[Migration]) -> list[Migration]:
    """Only the latest counts, since Nova can leave an older one unfinished for good."""
    last = max((each.id for each in migrations), default=0)
    return [each for each in migrations if each.id == last]


def _current(migrations: list[Migration]) -> NovaMigration | None:
    if not (latest := next((m for m in _latest(migrations) if not m.ended), None)):
        return None
    return NovaMigration(
        status=latest.status,
        destination=latest.destination,
        updated_at=latest.updated_at,
    )
