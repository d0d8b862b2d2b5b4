"""A notifier that sends `network-vif-plugged` to Nova's external events route."""

import logging
import os
import uuid
from collections.abc import Sequence

import requests
from keystoneauth1 import adapter, exceptions, identity, loading
from oslo_config import cfg

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.notifiers.base import (
    BatchRejectedError,
    DeliveryError,
    Notifier,
    Undelivered,
)

LOG = logging.getLogger(__name__)

GROUP = "nova"
_DEFAULT_TIMEOUT = 10
_MAY_PASS = (401, 408, 409, 422, 429)  # 422: the server has no host just now.


def options() -> list[cfg.Opt]:
    """Neutron's [nova] options, less those that `auth_type` brings."""
    return [
        cfg.StrOpt("region_name", help="The region whose Nova to call."),
        cfg.StrOpt(
            "endpoint_type",
            default="public",
            choices=["public", "admin", "internal"],
            help="Which of Nova's endpoints in the catalog to call.",
        ),
        cfg.StrOpt("endpoint_override", help="Nova's URL, in place of the catalog's."),
        *loading.get_auth_common_conf_options(),
        *loading.get_session_conf_options(),
    ]


class NovaNotifier(Notifier):
    batch_size = 50

    def __init__(self, compute: adapter.Adapter) -> None:
        self._compute = compute

    @classmethod
    def from_config(cls, conf: cfg.ConfigOpts) -> "NovaNotifier":
        conf.register_opts(options(), GROUP)
        group = conf[GROUP]
        try:
            auth = loading.load_auth_from_conf_options(conf, GROUP)
        except (exceptions.ClientException, exceptions.OptionError) as error:
            raise ConfigError(f"[{GROUP}] {error}") from None
        if auth is None:
            raise ConfigError(f"the nova notifier needs [{GROUP}] auth_type")
        for name in ("cafile", "certfile", "keyfile"):
            if group[name] and not os.access(group[name], os.R_OK):
                raise ConfigError(f"[{GROUP}] {name}: cannot read {group[name]!r}")
        session = loading.load_session_from_conf_options(conf, GROUP, auth=auth)
        session.timeout = session.timeout or _DEFAULT_TIMEOUT
        if not isinstance(auth, identity.BaseIdentityPlugin):
            endpoint = group.endpoint_override or auth.get_endpoint(session)
            if not str(endpoint).startswith(("http://", "https://")):
                raise ConfigError(f"[{GROUP}] endpoint must be Nova's http(s) URL")
        return cls(
            adapter.Adapter(
                session,
                service_type="compute",
                interface=group.endpoint_type,
                region_name=group.region_name,
                endpoint_override=group.endpoint_override,
            )
        )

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
                    *(event.status, event.port, server),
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
        try:
            return self._compute.post(
                "/os-server-external-events",
                json={"events": events},
                raise_exc=False,
                log=False,
            )
        except exceptions.ClientException as error:
            raise DeliveryError(f"cannot call Nova: {str(error)!r}") from None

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
    except (ValueError, KeyError, TypeError):
        return {}
