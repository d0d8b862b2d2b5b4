"""Ask Neutron and Nova what they know of some ports."""

import dataclasses
import uuid
from collections.abc import Collection
from typing import Any

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.diagnosis.rules.evidence import NeutronView, NovaView, Port
from neutron_ovn_migration.openstack.apis import NeutronApi, NovaApi
from neutron_ovn_migration.openstack.bindings import why_busy

# For more ports than this, paging through all of Neutron's is quicker.
_FEW = 50


class Managers:
    """A manager that fails is left out whole, and `unseen` says why."""

    def __init__(self, neutron: NeutronApi | None, nova: NovaApi | None) -> None:
        self._neutron, self._nova = neutron, nova
        self.unseen: dict[str, str] = {}
        #: Whether a manager that we were given did not answer.
        self.failed = False
        for layer, api in (("neutron", neutron), ("nova", nova)):
            if api is None:
                self.unseen[layer] = f"no [{layer}] credentials were given"

    def ask(self, ports: list[Port], closely: Collection[str]) -> list[Port]:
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
        return [
            dataclasses.replace(
                port,
                neutron=neutron.get(port.name),
                nova=nova.get(port.device_id or "") if port.name in closely else None,
            )
            for port in ours
        ]

    def _ask_neutron(
        self, names: list[str], closely: Collection[str]
    ) -> dict[str, NeutronView]:
        if self._neutron is None:
            return {}
        wanted = set(filter(_is_uuid, names))
        rows = (
            self._neutron.ports()
            if len(wanted) > _FEW
            else map(self._neutron.port, wanted)
        )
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
        )

    def _ask_nova(self, servers: set[str | None]) -> dict[str, NovaView]:
        views = {}
        for name in servers:
            if not (self._nova and name and _is_uuid(name)):
                continue
            if server := self._nova.server(name):
                busy = why_busy(server, self._nova.migration_statuses(name))
                views[name] = NovaView(host=server.host, busy=busy)
        return views


def _is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text
    except ValueError:
        return False
