"""Requests to Neutron's and Nova's HTTP APIs."""

import functools
import re
import urllib.parse
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

import requests
from keystoneauth1 import adapter, exceptions

from neutron_ovn_migration.core.errors import (
    ConfigError,
    RefusedError,
    UnreachableError,
    ambiguous,
)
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
    "binding:vnic_type",
    "updated_at",
]


#: From this one on, Nova's scheduler checks a named host, and does so after its answer.
_LIVE_MIGRATION_VERSION = "2.34"
# What is not listed may be under way. A cold migration that is "finished" still
# waits to be confirmed or reverted.
_ENDED = {"cancelled", "completed", "confirmed", "done", "error", "failed", "reverted"}


@dataclass(frozen=True)
class Server:
    status: str
    task_state: str | None
    host: str | None
    id: str = ""
    name: str = ""
    fault: str = ""


@dataclass(frozen=True, kw_only=True)
class Migration:
    id: int
    status: str
    destination: str | None
    #: When Nova last changed it, in seconds since the epoch; 0 if it does not say.
    updated_at: float

    @property
    def ended(self) -> bool:
        return has_ended(self.status)


@dataclass(frozen=True, kw_only=True)
class ComputeService:
    enabled: bool
    up: bool


def has_ended(migration_status: str) -> bool:
    return migration_status in _ENDED


def timestamp(text: object) -> float:
    """Both APIs give UTC, with a "Z" or without. 0 for anything else."""
    try:
        moment = datetime.fromisoformat(str(text).removesuffix("Z"))
    except ValueError:
        return 0
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text
    except ValueError:
        return False


class _Api:
    _service = ""

    def __init__(self, client: adapter.Adapter) -> None:
        self.client = client
        self._headers: dict[str, str] = {}

    def _request(
        self,
        method: str,
        *path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> Any:
        """The answer's JSON; None for a 404."""
        url = "".join(f"/{urllib.parse.quote(part, safe='')}" for part in path)
        response = keystone.call(
            self.client,
            self._service,
            method,
            url,
            params=query,
            json=body,
            headers={**self._headers, **(headers or {})},
        )
        status = response.status_code
        if status == 404:
            return None
        said = f"{self._service} answered {status} to {method} {url}"
        if status in (401, 403):
            raise ConfigError(f"{said}; the user needs the admin and service roles")
        if body and status in (400, 409):
            raise RefusedError(f"{self._service} refused: {_complaint(response)}")
        if status not in (200, 202, 204):
            raise UnreachableError(said)
        if len(response.content) > keystone.LONGEST_ANSWER:
            limit = keystone.LONGEST_ANSWER >> 20
            raise UnreachableError(f"{said}, with more than the limit of {limit} MiB")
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

    def _pages(self, key: str, ask: Callable[..., Any]) -> Iterator[dict[str, Any]]:
        seen: dict[str, None] = {}
        markers: list[str] = []
        while True:
            answer = ask(limit=PAGE_SIZE, marker=markers[-1] if markers else None)
            if answer is None and markers:  # That one has been deleted since.
                markers.pop()
                continue
            page = [
                item for item in self._member(answer, key) if item["id"] not in seen
            ]
            markers += (item["id"] for item in page)
            seen |= dict.fromkeys(item["id"] for item in page)
            yield from page
            more = any(link["rel"] == "next" for link in answer.get(f"{key}_links", ()))
            if not (page and more):
                return


def _complaint(response: requests.Response) -> str:
    try:
        (fault,) = response.json().values()
        return str(fault["message"])[:500]
    except (ValueError, AttributeError, KeyError, TypeError):
        return f"status {response.status_code}"


class NovaApi(_Api):
    _service = "Nova"

    def server(self, server: str) -> Server | None:
        answer = self._request("GET", "servers", server)
        return None if answer is None else self._server(self._member(answer, "server"))

    def find_server(self, name: str) -> Server | None:
        """By its ID or its name, in any project."""
        if is_uuid(name) and (server := self.server(name)):
            return replace(server, id=name)
        # Nova takes it for a regular expression, in its database's own dialect.
        pattern = re.sub(r"[^A-Za-z0-9_-]+", ".+", name)
        found = [each for each in self._servers(name=pattern) if each.name == name]
        if found[1:]:
            raise ambiguous(name, [each.id for each in found])
        return found[0] if found else None

    def servers_on(self, host: str) -> list[Server]:
        """Nova ignores that filter if the user may not use it, so it is checked here."""
        return [each for each in self._servers(host=host) if each.host == host]

    def compute_services(self) -> dict[str, ComputeService]:
        answer = self._request("GET", "os-services", binary="nova-compute")
        return {
            each["host"]: ComputeService(
                enabled=each.get("status") == "enabled", up=each.get("state") != "down"
            )
            for each in self._member(answer, "services")
        }

    def migrations(self, server: str) -> list[Migration]:
        # At the base microversion this list is not paged.
        answer = self._request("GET", "os-migrations", instance_uuid=server)
        return [
            Migration(
                id=each.get("id", 0),
                status=self._member(each, "status"),
                destination=each.get("dest_compute"),
                updated_at=timestamp(each.get("updated_at") or each.get("created_at")),
            )
            for each in self._member(answer, "migrations")
        ]

    def migration_statuses(self, server: str) -> list[str]:
        return [migration.status for migration in self.migrations(server)]

    def live_migrate(self, server: str, host: str | None) -> None:
        body = {"os-migrateLive": {"host": host, "block_migration": "auto"}}
        headers = {
            "OpenStack-API-Version": f"compute {_LIVE_MIGRATION_VERSION}",
            "X-OpenStack-Nova-API-Version": _LIVE_MIGRATION_VERSION,
        }
        path = ("servers", server, "action")
        if self._request("POST", *path, body=body, headers=headers) is None:
            raise RefusedError("Nova no longer has this server")

    def _servers(self, **filters: Any) -> Iterator[Server]:
        ask = functools.partial(
            self._request, "GET", "servers", "detail", all_tenants=1, **filters
        )
        return map(self._server, self._pages("servers", ask))

    def _server(self, found: Any) -> Server:
        return Server(
            self._member(found, "status"),
            self._member(found, "OS-EXT-STS:task_state"),
            found.get("OS-EXT-SRV-ATTR:host"),
            found.get("id", ""),
            found.get("name") or "",
            (found.get("fault") or {}).get("message", ""),
        )


class NeutronApi(_Api):
    _service = "Neutron"

    def __init__(self, client: adapter.Adapter) -> None:
        super().__init__(client)
        if not keystone.has_catalog(client):
            # Without Keystone, Neutron takes the caller's word for its roles.
            self._headers["X-Roles"] = "admin,service"

    def ports(self, **filters: str) -> Iterator[dict[str, Any]]:
        ask = functools.partial(self._ask, "GET", fields=_PORT_FIELDS, **filters)
        return self._pages("ports", ask)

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
            endpoint = self.client.get_endpoint() or ""
        except exceptions.ClientException as error:
            raise UnreachableError(
                f"cannot find Neutron: {keystone.describe(error)}"
            ) from None
        version = [] if endpoint.rstrip("/").endswith("/v2.0") else ["v2.0"]
        return self._request(method, *version, "ports", *path, **query)
