"""Requests to Nova's HTTP API."""

import contextlib
import operator
import re
from collections.abc import Iterator

import msgspec

from neutron_ovn_migration.core.errors import (
    ConfigError,
    LoginRefusedError,
    RefusedError,
    UnreachableError,
    ambiguous,
)
from neutron_ovn_migration.openstack.compute import (
    ComputeService,
    Failure,
    Migration,
    Server,
)
from neutron_ovn_migration.openstack.rest import PAGE_SIZE, RestApi, is_uuid
from neutron_ovn_migration.service.retries import patiently

#: The steps of a live migration that come before either host has changed anything.
_SCHEDULING = re.compile(r"conductor_|compute_check_can_live_migrate")


def _version(number: str) -> dict[str, str]:
    return {
        "OpenStack-API-Version": f"compute {number}",
        "X-OpenStack-Nova-API-Version": number,
    }


#: From this one on, Nova's scheduler checks a named host, and does so after its answer.
_CHECKS_HOST = _version("2.34")
#: Services and hypervisors have UUIDs.
_BY_UUID = _version("2.53")
#: A list of migrations passes over a cell that is down, where an older one fails.
_SKIPS_CELLS = _version("2.59")
#: The services of a cell that is down are listed, as UNKNOWN.
_SHOWS_CELLS = _version("2.69")
#: An event that failed has its reason.
_HAS_DETAILS = _version("2.84")


class _Event(msgspec.Struct):
    event: str = ""
    result: str | None = None
    details: str | None = None


class _Action(msgspec.Struct):
    action: str = ""
    request_id: str = ""
    events: list[_Event] = []


class _Guest(msgspec.Struct):
    uuid: str


class _Hypervisor(msgspec.Struct):
    hypervisor_hostname: str
    servers: list[_Guest] = []


class NovaApi(RestApi):
    """A client for Nova's servers, migrations and compute services."""

    _service = "Nova"

    def server(self, server: str) -> Server | None:
        found = self._find("server", Server, "servers", server)
        return found and msgspec.structs.replace(found, id=server)

    def server_in_earnest(self, server: str) -> Server | None:
        """Read a server. A proxy can answer 404 too, so the list must confirm that."""
        found = self.server(server)
        listed = () if found else self._servers(uuid=server)
        return found or next((each for each in listed if each.id == server), None)

    def find_server(self, name: str) -> Server | None:
        """Find a server by its ID or its name, in any project."""
        if is_uuid(name) and (server := self.server(name)):
            return server
        # Nova takes it for a regular expression, in its database's own dialect.
        pattern = re.sub(r"[^A-Za-z0-9_-]+", ".+", name)
        found = [each for each in self._servers(name=pattern) if each.name == name]
        if found[1:]:
            raise ambiguous(name, [each.id for each in found])
        return found[0] if found else None

    def servers_on(self, host: str) -> list[Server]:
        """List a host's servers. Nova ignores a filter that the user may not use."""
        servers = list(self._servers(host=host))
        if any(each.host is None for each in servers):
            raise ConfigError(
                "Nova does not show this user which host a server is on; that needs the "
                "admin role, or the policy os_compute_api:os-extended-server-attributes"
            )
        return [each for each in servers if each.host == host]

    def guests_of_hypervisor(self, host: str) -> set[str]:
        """List a hypervisor's server IDs. Unlike `servers_on`, this fails with its cell."""
        short = host.partition(".")[0]
        query = {"hypervisor_hostname_pattern": short, "with_servers": "true"}
        try:
            found = self._find(
                "hypervisors",
                list[_Hypervisor],
                "os-hypervisors",
                headers=_BY_UUID,
                **query,
            )
        except LoginRefusedError:
            raise
        except ConfigError:  # A policy can allow a drain, and not this.
            return set()
        return {
            guest.uuid
            for each in found or ()
            if each.hypervisor_hostname.partition(".")[0] == short
            for guest in each.servers
        }

    def compute_services(self) -> dict[str, ComputeService]:
        services = self._list(
            "services",
            ComputeService,
            operator.attrgetter("host"),
            "os-services",
            headers=_SHOWS_CELLS,
            binary="nova-compute",
        )
        return {each.host: each for each in services}

    def disable(self, service: ComputeService, reason: str) -> None:
        self._update(service, {"status": "disabled", "disabled_reason": reason})

    def enable(self, service: ComputeService) -> None:
        self._update(service, {"status": "enabled"})

    def migrations(self, server: str) -> list[Migration]:
        return list(self._migrations(instance_uuid=server))

    def migrations_of_host(self, host: str) -> list[Migration]:
        """List the migrations from or to a host, even if a policy hides their hosts."""
        return [
            each
            for each in self._migrations(host=host)
            if host in (each.source, each.destination)
            or not (each.source or each.destination)
        ]

    def migration_statuses(self, server: str) -> list[str]:
        return [migration.status for migration in self.migrations(server)]

    def live_migrate(self, server: str, host: str | None) -> None:
        """Ask once for a migration. After an UnreachableError, Nova may have taken it."""
        body = {"os-migrateLive": {"host": host, "block_migration": "auto"}}
        path = ("servers", server, "action")
        if self._request("POST", *path, body=body, headers=_CHECKS_HOST) is None:
            raise UnreachableError("Nova answered 404 to the request for a migration")

    def failure(self, server: str) -> Failure | None:
        """Why the server's latest live migration failed; None if Nova does not say."""
        path = ("servers", server, "os-instance-actions")
        with contextlib.suppress(UnreachableError, ConfigError):
            answer = self._request("GET", *path)
            actions = self._member(answer, "instanceActions", list[_Action])
            for action in actions:  # The newest comes first.
                if action.action == "live-migration":
                    one = (*path, action.request_id)
                    answer = self._request("GET", *one, headers=_HAS_DETAILS)
                    return _failure(self._member(answer, "instanceAction", _Action))
        return None

    def _update(self, service: ComputeService, body: dict[str, str]) -> None:
        def write() -> None:
            path = ("os-services", str(service.id))
            if self._request("PUT", *path, body=body, headers=_BY_UUID) is None:
                raise RefusedError(f"Nova has no compute service on {service.host!r}")

        patiently(write, self.patience)

    def _migrations(self, **filters: str) -> Iterator[Migration]:
        return self._list(
            "migrations",
            Migration,
            lambda each: each.uuid or "",
            "os-migrations",
            headers=_SKIPS_CELLS,
            **filters,
        )

    def _servers(self, **filters: str) -> Iterator[Server]:
        for server in self._list(
            "servers",
            Server,
            operator.attrgetter("id"),
            "servers",
            "detail",
            all_tenants=1,
            limit=PAGE_SIZE,
            **filters,
        ):
            if not server.id:
                raise UnreachableError("Nova has listed a server with no ID")
            yield server


def _failure(action: _Action) -> Failure | None:
    failed = [each for each in action.events if each.result == "Error"]
    if not failed:
        return None
    reasons = (each.details or f"its step {each.event} failed" for each in failed)
    return Failure(
        "; ".join(dict.fromkeys(reasons))[:500],
        all(_SCHEDULING.match(each.event) for each in action.events),
    )
