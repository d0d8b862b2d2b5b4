"""A keystoneauth client for one OpenStack service, from that service's options."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import requests
from keystoneauth1 import adapter, exceptions, identity, loading
from oslo_config import cfg

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.core.settings import check_seconds
from neutron_ovn_migration.service.logs import get_logger

# These libraries log on our threads too.
get_logger("keystoneauth.session")
get_logger("keystoneauth.identity.v3.base")
get_logger("urllib3.connectionpool")

DEFAULT_TIMEOUT = 10
#: Far above a page of ports. The rest of an answer is not read.
LONGEST_ANSWER = 8 << 20


def options(service: str) -> list[cfg.Opt]:
    """As Neutron's [nova] group has them, less those that `auth_type` brings."""
    return [
        cfg.StrOpt("region_name", help=f"The region whose {service} to call."),
        cfg.StrOpt(
            "endpoint_type",
            default="public",
            choices=["public", "admin", "internal"],
            help=f"Which of {service}'s endpoints in the catalog to call.",
        ),
        cfg.StrOpt(
            "endpoint_override", help=f"{service}'s URL, in place of the catalog's."
        ),
        *loading.get_auth_common_conf_options(),
        *loading.get_session_conf_options(),
    ]


def load_adapter(
    conf: cfg.ConfigOpts, group: str, service_type: str
) -> adapter.Adapter:
    conf.register_opts(options(group.title()), group)
    values = conf[group]
    try:
        loading.register_auth_conf_options(conf, group)  # And its auth_section.
        auth = loading.load_auth_from_conf_options(conf, group)
    except (exceptions.ClientException, exceptions.OptionError) as error:
        raise ConfigError(f"[{group}] {error}") from None
    if auth is None:
        raise ConfigError(f"calling {group.title()} needs [{group}] auth_type")
    for name in ("cafile", "certfile", "keyfile"):
        if values[name] and not os.access(values[name], os.R_OK):
            raise ConfigError(f"[{group}] {name}: cannot read {values[name]!r}")
    session = loading.load_session_from_conf_options(conf, group, auth=auth)
    session.timeout = session.timeout or DEFAULT_TIMEOUT
    check_seconds(f"[{group}] timeout", session.timeout)
    client = adapter.Adapter(
        session,
        service_type=service_type,
        interface=values.endpoint_type,
        region_name=values.region_name,
        endpoint_override=values.endpoint_override,
    )
    if isinstance(auth, identity.BaseIdentityPlugin):
        urls: dict[str, str | None] = {"auth_url": auth.auth_url}
    else:
        urls = (
            {} if values.endpoint_override else {"endpoint": auth.get_endpoint(session)}
        )
    if values.endpoint_override:
        urls["endpoint_override"] = values.endpoint_override
    for name, url in urls.items():
        if not re.fullmatch(r"https?://\S+", str(url)):
            raise ConfigError(f"[{group}] {name} must be an http or https URL")
    return client


def has_catalog(client: adapter.Adapter) -> bool:
    return isinstance(client.session.auth, identity.BaseIdentityPlugin)


def call(
    client: adapter.Adapter, service: str, method: str, url: str, **arguments: Any
) -> requests.Response:
    """The answer, whatever its status. Nothing is logged, since it may be secret."""
    # A session that is not ours may have no limit.
    timeout = client.session.timeout or DEFAULT_TIMEOUT
    arguments |= {"timeout": timeout, "hooks": {"response": _read_start}}
    with _calling(service):
        return client.request(url, method, raise_exc=False, log=False, **arguments)


def log_in(client: adapter.Adapter, service: str) -> None:
    """Get a token now if one is needed, so that the next call goes out at once."""
    with _calling(service):
        client.session.get_auth_headers(client.auth)


@contextlib.contextmanager
def _calling(service: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientException as error:
        raise UnreachableError(f"cannot call {service}: {describe(error)}") from None


def _read_start(response: requests.Response, **_: object) -> None:
    """As a hook, it comes before requests and keystoneauth would read all of it."""
    body = bytearray()
    with response:
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > LONGEST_ANSWER:
                break
    response._content = bytes(body)  # noqa: SLF001 (requests has no setter)


def describe(error: Exception) -> str:
    """keystoneauth's messages quote URLs, which may hold a password."""
    return repr(re.sub(r"//\S*@", "//", str(error)))
