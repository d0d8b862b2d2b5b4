"""Where the databases are, and how to prove who we are to them."""

import os
import re
import socket
import ssl
import uuid
from dataclasses import dataclass, replace

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.settings import check_seconds

_INET = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")
_MAX_SOCKET_PATH = 107


@dataclass(frozen=True)
class Remote:
    """The address of one OVSDB server."""

    scheme: str
    #: A path for `unix`, else a host.
    address: str
    port: int = 0
    #: The cluster that it must belong to, if its list has a `cid:`.
    cluster: str | None = None

    def __str__(self) -> str:
        if self.scheme == "unix":
            return f"unix:{self.address}"
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{self.scheme}:{host}:{self.port}"

    def lookup(self) -> list["Remote"]:
        """The same remote by each of its IP addresses; none if DNS fails."""
        if self.scheme == "unix":
            return [self]
        try:
            found = socket.getaddrinfo(self.address, self.port, type=socket.SOCK_STREAM)
        except OSError:
            return []
        return [Remote(self.scheme, str(entry[4][0]), self.port) for entry in found]


def parse_remotes(text: str) -> list[Remote]:
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    clusters = {_parse_cluster(e) for e in entries if e.startswith("cid:")}
    remotes = [_parse_remote(e) for e in entries if not e.startswith("cid:")]
    if not remotes or len(clusters) > 1:
        cause = "it names several clusters" if remotes else "it names no server"
        raise ConfigError(f"malformed remote {text!r}: {cause}")
    return [replace(remote, cluster=min(clusters, default=None)) for remote in remotes]


def _parse_cluster(text: str) -> str:
    try:
        return str(uuid.UUID(text.removeprefix("cid:")))
    except ValueError:
        raise ConfigError(f"malformed remote {text!r}: expected cid:UUID") from None


def _parse_remote(text: str) -> Remote:
    scheme, _, rest = text.partition(":")
    if scheme == "unix" and rest and rest.isprintable():
        # python-ovs would look for a relative path in the host's OVS run folder.
        path = os.path.abspath(rest)
        if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
            raise ConfigError(
                f"malformed remote {text!r}: a socket's path holds at most "
                f"{_MAX_SOCKET_PATH} bytes"
            )
        return Remote(scheme, path)
    if scheme in ("tcp", "ssl") and (match := _INET.fullmatch(rest)):
        host, port = match[1] or match[2], int(match[3])
        labels = host.removesuffix(".").split(".")
        if 0 < port < 65536 and all(0 < len(label) < 64 for label in labels):
            return Remote(scheme, host, port)
    raise ConfigError(
        f"malformed remote {text!r}: expected unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT"
    )


@dataclass(frozen=True, kw_only=True)
class Tls:
    """The paths of three PEM files, for `ssl:` remotes."""

    private_key: str
    certificate: str
    ca_cert: str


def tls_contents(tls: Tls) -> dict[str, bytes]:
    contents = {}
    for role in ("private_key", "certificate", "ca_cert"):
        path = getattr(tls, role)
        try:
            with open(path, "rb") as file:
                contents[role] = file.read(1 << 20)
        except OSError as error:
            raise ConfigError(
                f"cannot read the {role} file {path!r}: {error.strerror}"
            ) from None
    return contents


def tls_context(tls: Tls) -> ssl.SSLContext:
    tls_contents(tls)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # OVN's certificates name no host.
    try:
        context.load_verify_locations(tls.ca_cert)
    except ssl.SSLError:
        raise ConfigError(
            f"the ca_cert file {tls.ca_cert!r} holds no PEM certificate"
        ) from None
    try:
        # An empty password fails at once, where OpenSSL would prompt.
        context.load_cert_chain(tls.certificate, tls.private_key, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"the certificate {tls.certificate!r} and the private_key "
            f"{tls.private_key!r} are not a matching, unencrypted PEM pair"
        ) from None
    return context


@dataclass(frozen=True, kw_only=True)
class Databases:
    """How to reach NB and SB. Each is a comma-separated list of remotes."""

    nb: str
    sb: str
    tls: Tls | None = None
    #: Seconds to wait for a connection or an answer.
    timeout: float = 10
    #: Seconds of silence before a `tcp:` or `ssl:` connection is probed; 0 is never.
    probe_interval: float = 5

    def __post_init__(self) -> None:
        check_seconds("ovsdb_connection_timeout", self.timeout)
        check_seconds("ovsdb_probe_interval", self.probe_interval, allow_zero=True)
        if not (uses_tls(self.nb) | uses_tls(self.sb)):
            return
        if self.tls is None:
            raise ConfigError(
                "an ssl: remote needs a private key, a certificate and a CA certificate"
            )
        tls_context(self.tls)


def uses_tls(remotes: str) -> bool:
    return any(remote.scheme == "ssl" for remote in parse_remotes(remotes))
