"""A notifier that sends `network-vif-plugged` to Nova's external events route."""

import contextlib
import uuid
from collections.abc import Iterator, Sequence

import requests
from keystoneauth1 import adapter
from oslo_config import cfg

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.notifiers.base import (
    BatchRejectedError,
    DeliveryError,
    PreparingNotifier,
    Undelivered,
)
from neutron_ovn_migration.openstack import keystone
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

GROUP = "nova"
_ROUTE = "/os-server-external-events"
_MAY_PASS = (401, 408, 409, 422, 429)  # 422: the server has no host just now.


class NovaNotifier(PreparingNotifier):
    """Tells Nova of each outcome that has a status."""

    batch_size = 50
    tells_nova = True

    def __init__(self, compute: adapter.Adapter) -> None:
        self._compute = compute

    @classmethod
    def from_config(cls, conf: cfg.ConfigOpts) -> "NovaNotifier":
        return cls(keystone.load_adapter(conf, GROUP, "compute"))

    def prepare(self, events: Sequence[MigrationEvent]) -> Sequence[MigrationEvent]:
        wanted = [event for event in events if event.status and _server(event)]
        if wanted:
            with _as_delivery_error():
                keystone.log_in(self._compute, "Nova")
        return wanted

    def notify(self, events: Sequence[MigrationEvent]) -> Sequence[Undelivered]:
        wanted = [(e, server) for e in events if e.status and (server := _server(e))]
        if not wanted:
            return []
        response = self._post(wanted)
        if response.status_code == 400:
            raise BatchRejectedError("Nova answered 400")
        codes = _event_codes(response)
        failed = []
        for event, server in wanted:
            code = codes.get((server, event.port), response.status_code)
            if code == 200:
                LOG.info(
                    "Nova took network-vif-plugged status=%s for port %r of server %s",
                    event.status,
                    event.port,
                    server,
                )
            else:
                # A 207 that says nothing of this event proves nothing either.
                retry = code == 207 or code in _MAY_PASS or code >= 500
                reason = self._explain(code, server, response.status_code == 207)
                failed.append(Undelivered(event, reason, retry))
        return failed

    def close(self) -> None:
        self._compute.session.session.close()

    def _post(self, wanted: list[tuple[MigrationEvent, str]]) -> requests.Response:
        events = [
            {
                "name": "network-vif-plugged",
                "server_uuid": server,
                "tag": event.port,
                "status": event.status,
            }
            for event, server in wanted
        ]
        with _as_delivery_error():
            body = {"events": events}
            response = keystone.call(self._compute, "Nova", "POST", _ROUTE, json=body)
            if response.status_code == 401:  # The retry checks the event again first.
                self._compute.invalidate()
            return response

    def _explain(self, code: int, server: str, of_the_event: bool) -> str:
        if code == 403:
            return f"Nova answered 403: its policy refuses the [{GROUP}] user's roles"
        if code != 404:
            return f"Nova answered {code}"
        if not of_the_event:
            return "Nova answered 404 to the whole request; is this its endpoint?"
        # Without admin, Nova looks for the server in the caller's project only.
        unknown = f"Nova answered 404 for server {server}"
        roles = self._roles()
        if roles is None:
            return f"{unknown}: it is gone, or the [{GROUP}] user lacks the admin role"
        if "admin" in roles:
            return f"{unknown}: it is gone"
        return (
            f"{unknown}: the [{GROUP}] user lacks the admin role (it has {roles}), "
            f"so Nova hides other projects' servers from it"
        )

    def _roles(self) -> list[str] | None:
        auth = self._compute.auth or self._compute.session.auth
        token = getattr(auth, "auth_ref", None)
        return sorted(role.lower() for role in token.role_names) if token else None


@contextlib.contextmanager
def _as_delivery_error() -> Iterator[None]:
    try:
        yield
    except MigrationError as error:
        raise DeliveryError(str(error)) from None


def _server(event: MigrationEvent) -> str | None:
    """The UUID of the port's server; None if its device is something else."""
    if event.device_owner is None or event.device_owner.startswith("compute:"):
        try:
            return str(uuid.UUID(event.device_id or ""))
        except ValueError:
            pass
    LOG.info("Port %r is not a server's, so Nova is not told", event.port)
    return None


def _event_codes(response: requests.Response) -> dict[tuple[str, str], int]:
    if response.status_code != 207:
        return {}
    try:
        return {
            (entry["server_uuid"], entry["tag"]): int(entry["code"])
            for entry in response.json()["events"]
        }
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}
