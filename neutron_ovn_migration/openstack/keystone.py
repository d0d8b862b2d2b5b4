"""A keystoneauth client for one OpenStack service, from that service's options."""

import concurrent.futures
import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import requests
from keystoneauth1 import adapter, exceptions, identity, loading, session
from oslo_config import cfg

from neutron_ovn_migration.core.errors import (
    ConfigError,
    LoginRefusedError,
    UnreachableError,
)
from neutron_ovn_migration.core.settings import check_seconds
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import in_background

# These libraries log on our threads too.
get_logger("keystoneauth.session")
get_logger("keystoneauth.identity.v3.base")
get_logger("keystoneauth.identity.generic.base")
get_logger("urllib3.connectionpool")

DEFAULT_TIMEOUT = 10
#: Far above a page of ports. The rest of an answer is not read.
LONGEST_ANSWER = 8 << 20
#: A login makes several requests, and may take this many timeouts in all.
_TIMEOUTS_A_LOGIN = 3


def options(service: str) -> list[cfg.Opt]:
    """The options of a group like Neutron's [nova], less those that `auth_type` brings."""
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
    own = loading.load_session_from_conf_options(conf, group, auth=auth)
    client = adapter.Adapter(
        own,
        service_type=service_type,
        interface=values.endpoint_type,
        region_name=values.region_name,
        endpoint_override=values.endpoint_override,
    )
    files = {name: values[name] for name in ("cafile", "certfile", "keyfile")}
    check_settings(client, files, f"[{group}]")
    return client


def check_settings(
    client: adapter.Adapter, files: Mapping[str, str | None], where: str
) -> None:
    """Raise ConfigError for what no request could work with, and see to a timeout."""
    for name, path in files.items():
        if path and not os.access(path, os.R_OK):
            raise ConfigError(f"{where} {name}: cannot read {path!r}")
    client.session.timeout = client.session.timeout or DEFAULT_TIMEOUT
    check_seconds(f"{where} timeout", client.session.timeout)
    auth = client.session.auth
    urls = {}
    if client.endpoint_override:
        urls["endpoint_override"] = client.endpoint_override
    if isinstance(auth, identity.BaseIdentityPlugin):
        urls["auth_url"] = auth.auth_url or ""
    elif auth and not urls:
        urls["endpoint"] = auth.get_endpoint(client.session) or ""
    for name, url in urls.items():
        if not _is_url(url):
            raise ConfigError(f"{where} {name} must be an http or https URL")


def _is_url(text: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(text)
        return bool(re.fullmatch(r"https?://\S+", text)) and parts.port != 0
    except ValueError:
        return False


def has_catalog(client: adapter.Adapter) -> bool:
    return isinstance(client.session.auth, identity.BaseIdentityPlugin)


def call(
    client: adapter.Adapter, service: str, method: str, url: str, **arguments: Any
) -> requests.Response:
    """Send one request, and return the answer whatever its status.

    Nothing is logged, since it may be secret. After a 401, the caller decides whether
    to log in again.
    """
    log_in(client, service)
    arguments |= {"timeout": _timeout(client), "hooks": {"response": _read_start}}
    with _calling(service):
        return client.request(
            url, method, raise_exc=False, log=False, allow_reauth=False, **arguments
        )


def endpoint(client: adapter.Adapter, service: str) -> str:
    log_in(client, service)
    with _calling(service):
        return client.get_endpoint() or ""


def log_in(client: adapter.Adapter, service: str) -> None:
    """Get a token now if one is needed, so that the next call goes out at once."""
    auth = client.auth or client.session.auth
    if isinstance(auth, identity.BaseIdentityPlugin):
        token = auth.auth_ref
        if not token or token.will_expire_soon(auth.MIN_TOKEN_LIFE_SECONDS):
            _get_token(client, auth, f"cannot log in to call {service}")
    with _calling(service):
        headers = client.session.get_auth_headers(client.auth) or {}
    # The error of the HTTP library would quote it.
    if not all(text.isascii() and text.isprintable() for text in headers.values()):
        raise ConfigError(
            f"the token for {service} has a character that no header may have"
        )


def _get_token(
    client: adapter.Adapter, auth: identity.BaseIdentityPlugin, failed: str
) -> None:
    """Log in. No error quotes Keystone's answer, which may repeat what it was sent."""
    own = client.session
    timeout = _timeout(client)
    anonymous = _LoginSession(
        session=own.session, verify=own.verify, cert=own.cert, timeout=timeout
    )
    limit = _TIMEOUTS_A_LOGIN * timeout
    try:
        in_background(lambda: _checked_access(auth, anonymous)).result(limit)
    except concurrent.futures.TimeoutError:
        raise UnreachableError(f"{failed}: no token in {limit:g} s") from None
    except (exceptions.Unauthorized, exceptions.MissingAuthMethods):
        raise LoginRefusedError(
            f"{failed}: Keystone refused the login (401); check the credentials"
        ) from None
    except exceptions.MissingAuthPlugin:
        raise UnreachableError(
            f"{failed}: auth_url answers 401 before any login; is it Keystone's?"
        ) from None
    except exceptions.HttpError as error:
        if error.http_status in (400, 403):
            raise LoginRefusedError(
                f"{failed}: Keystone refused the login ({error.http_status})"
            ) from None
        raise UnreachableError(
            f"{failed}: Keystone answered {error.http_status}"
        ) from None
    except (exceptions.ClientException, OSError, UnreachableError) as error:
        raise UnreachableError(f"{failed}: {describe(error)}") from None
    except Exception as error:
        raise UnreachableError(
            f"{failed}: the credentials or Keystone's answer are malformed "
            f"({type(error).__name__})"
        ) from None


def _checked_access(auth: identity.BaseIdentityPlugin, via: session.Session) -> None:
    token = auth.get_access(via)
    try:
        token.will_expire_soon()
        token.service_catalog.get_endpoints()
    except Exception:
        auth.invalidate()  # Or every later call would trip over it.
        raise


class _LoginSession(session.Session):
    """A session for the login itself, with no credentials of its own.

    With them, keystoneauth answers a 401 in its discovery by logging in, while it
    holds the lock for logging in.
    """

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        options |= {"hooks": {"response": _read_start}, "log": False}
        response = super().request(*arguments, **options)
        if len(response.content) > LONGEST_ANSWER:
            raise UnreachableError(
                f"Keystone's answer is over the limit of {LONGEST_ANSWER >> 20} MiB"
            )
        return response


def _timeout(client: adapter.Adapter) -> float:
    """The client's timeout, or ours for a borrowed session that has none."""
    return client.session.timeout or DEFAULT_TIMEOUT


@contextlib.contextmanager
def _calling(service: str) -> Iterator[None]:
    try:
        yield
    # The last two come from a malformed URL in the catalog, or a faulty TLS file.
    except (exceptions.ClientException, OSError, ValueError) as error:
        raise UnreachableError(f"cannot call {service}: {describe(error)}") from None


def _read_start(response: requests.Response, **_: object) -> None:
    """Read a bounded start of the body, before requests would read all of it."""
    body = bytearray()
    with response:
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > LONGEST_ANSWER:
                break
    response._content = bytes(body)  # noqa: SLF001 (requests has no setter)


def describe(error: Exception) -> str:
    """Put an error into words, without the password that a URL in it may hold."""
    text = repr(re.sub(r"//\S*@", "//", str(error)))
    if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", text):
        return f"{text}; that port speaks no TLS, so try http://"
    return text
