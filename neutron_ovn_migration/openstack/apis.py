"""Questions for Neutron's and Nova's HTTP APIs."""

import urllib.parse
from dataclasses import dataclass
from typing import Any

from keystoneauth1 import adapter, exceptions

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.openstack import keystone

PAGE_SIZE = 200
_PORT_FIELDS = [
    "id",
    "device_id",
    "device_owner",
    "status",
    "binding:profile",
    "binding:host_id",
    "binding:vif_type",
]


@dataclass(frozen=True)
class Server:
    status: str
    task_state: str | None
    host: str | None


class _Api:
    _service = ""

    def __init__(self, client: adapter.Adapter) -> None:
        self._client = client
        self._headers: dict[str, str] = {}

    def _request(self, method: str, *path: str, **query: Any) -> Any:
        """The answer's JSON; None for a 404."""
        url = "".join(f"/{urllib.parse.quote(part, safe='')}" for part in path)
        response = keystone.call(
            self._client,
            self._service,
            method,
            url,
            params=query,
            headers=dict(self._headers),
        )
        status = response.status_code
        if status == 404:
            return None
        said = f"{self._service} answered {status} to {method} {url}"
        if status in (401, 403):
            raise ConfigError(f"{said}; the user needs the admin and service roles")
        if status not in (200, 204):
            raise UnreachableError(said)
        try:
            return response.json() if status == 200 else {}
        except ValueError:
            raise UnreachableError(f"{said}, but not with JSON") from None

    def _member(self, answer: Any, key: str) -> Any:
        if not isinstance(answer, dict) or key not in answer:
            raise UnreachableError(
                f"{self._service}'s answer has no {key!r}; is the endpoint right?"
            )
        return answer[key]


class NovaApi(_Api):
    _service = "Nova"

    def server(self, server: str) -> Server | None:
        answer = self._request("GET", "servers", server)
        if answer is None:
            return None
        found = self._member(answer, "server")
        return Server(
            self._member(found, "status"),
            self._member(found, "OS-EXT-STS:task_state"),
            found.get("OS-EXT-SRV-ATTR:host"),
        )

    def migration_statuses(self, server: str) -> list[str]:
        # At the base microversion this list is not paged.
        answer = self._request("GET", "os-migrations", instance_uuid=server)
        return [self._member(m, "status") for m in self._member(answer, "migrations")]


class NeutronApi(_Api):
    _service = "Neutron"

    def __init__(self, client: adapter.Adapter) -> None:
        super().__init__(client)
        if not keystone.has_catalog(client):
            # Without Keystone, Neutron takes the caller's word for its roles.
            self._headers["X-Roles"] = "admin,service"

    def ports(self) -> list[dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        while True:
            marker = next(reversed(found), None)
            answer = self._ask(
                "GET", fields=_PORT_FIELDS, limit=PAGE_SIZE, marker=marker
            )
            if answer is None and marker:  # That port has been deleted since.
                del found[marker]
                continue
            page = [p for p in self._member(answer, "ports") if p["id"] not in found]
            found |= {port["id"]: port for port in page}
            more = any(link["rel"] == "next" for link in answer.get("ports_links", ()))
            if not (page and more):
                return list(found.values())

    def port(self, port: str) -> dict[str, Any] | None:
        answer = self._ask("GET", port, fields=_PORT_FIELDS)
        return None if answer is None else dict(self._member(answer, "port"))

    def bindings(self, port: str) -> list[dict[str, Any]]:
        """A port that is gone has none."""
        answer = self._ask("GET", port, "bindings")
        return [] if answer is None else list(self._member(answer, "bindings"))

    def delete_binding(self, port: str, host: str) -> bool:
        return self._ask("DELETE", port, "bindings", host) is not None

    def _ask(self, method: str, *path: str, **query: Any) -> Any:
        try:
            endpoint = self._client.get_endpoint() or ""
        except exceptions.ClientException as error:
            raise UnreachableError(
                f"cannot find Neutron: {keystone.describe(error)}"
            ) from None
        version = [] if endpoint.rstrip("/").endswith("/v2.0") else ["v2.0"]
        return self._request(method, *version, "ports", *path, **query)
