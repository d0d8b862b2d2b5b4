"""Requests to Neutron's HTTP API."""

import operator
from collections.abc import Iterator
from typing import Any

import msgspec
from keystoneauth1 import adapter

from neutron_ovn_migration.openstack import keystone
from neutron_ovn_migration.openstack.rest import PAGE_SIZE, RestApi


class NeutronPort(msgspec.Struct, frozen=True, kw_only=True):
    """A port, as Neutron's API shows it."""

    id: str
    device_id: str = ""
    device_owner: str = ""
    status: str = ""
    updated_at: str | None = None
    #: None if the policy hides the binding, which is not the same as unbound.
    host: str | None = msgspec.field(name="binding:host_id", default=None)
    profile: dict[str, Any] | None = msgspec.field(name="binding:profile", default=None)
    vif_type: str = msgspec.field(name="binding:vif_type", default="")
    vnic_type: str = msgspec.field(name="binding:vnic_type", default="")

    @property
    def migrating_to(self) -> str | None:
        target = (self.profile or {}).get("migrating_to")
        return str(target) if target else None

    @property
    def is_of_server(self) -> bool:
        return self.device_owner.startswith("compute:")


class PortBinding(msgspec.Struct, frozen=True):
    """A port's binding to one host, as Neutron's API shows it."""

    host: str
    status: str = ""
    vif_type: str = ""
    vif_details: dict[str, Any] | None = None


class NetworkAgent(msgspec.Struct, frozen=True):
    """Neutron's record of one ovn-controller."""

    host: str
    alive: bool


_PORT_FIELDS = [field.encode_name for field in msgspec.structs.fields(NeutronPort)]
_ID = operator.attrgetter("id")


class NeutronApi(RestApi):
    """A client for Neutron's ports, their bindings, and its view of ovn-controllers."""

    _service = "Neutron"

    def __init__(self, client: adapter.Adapter) -> None:
        super().__init__(client)
        if not keystone.has_catalog(client):
            # Without Keystone, Neutron takes the caller's word for its roles.
            self._headers["X-Roles"] = "admin,service"

    def ports(self, **filters: str) -> Iterator[NeutronPort]:
        query: dict[str, Any] = {"fields": _PORT_FIELDS, "limit": PAGE_SIZE, **filters}
        return self._list("ports", NeutronPort, _ID, "ports", **query)

    def port(self, port: str) -> NeutronPort | None:
        return self._find("port", NeutronPort, "ports", port, fields=_PORT_FIELDS)

    def bindings(self, port: str) -> list[PortBinding]:
        """List a port's bindings. A port that is gone has none."""
        found = self._find("bindings", list[PortBinding], "ports", port, "bindings")
        return found or []

    def delete_binding(self, port: str, host: str) -> bool:
        return self._request("DELETE", "ports", port, "bindings", host) is not None

    def controllers(self) -> list[NetworkAgent] | None:
        """Neutron's view of each ovn-controller. None if it has no API for agents."""
        kind = list[NetworkAgent]
        return self._find("agents", kind, "agents", binary="ovn-controller")

    def _request(self, method: str, *path: str, **arguments: Any) -> Any:
        with self._remembering_refusals():
            endpoint = keystone.endpoint(self.client, self._service)
        version = [] if endpoint.rstrip("/").endswith("/v2.0") else ["v2.0"]
        return super()._request(method, *version, *path, **arguments)
