"""Metadata for one network: a namespace, a veth on the bridge, and haproxy.

A network's folder is made first and removed last, so it names whatever a kill
leaves behind. After a reboot only the OVS port remains, and names itself.
"""

import contextlib
import hashlib
import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.linux import finish_checksums
from neutron_ovn_migration.core.errors import ConfigError, MigrationError, RefusedError
from neutron_ovn_migration.ovn import bridges
from neutron_ovn_migration.ovn.state import OwnPort

_PREFIX = "ovnmig-"
_NEUTRONS_PREFIX = "ovnmeta-"
_NAMESPACES = Path("/run/netns")
_OWNER = "ovn-migration:metadata"
_WELL_KNOWN_ADDRESS = "169.254.169.254/32"
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_TIMEOUT = 10
_NOBODY = 65534
# The proxy takes these two headers' word for who is asking, so a guest's own go.
_CONFIG = """\
global{jail}
    uid {uid}
    gid {gid}
    maxconn 1024
    nbthread 1
listen metadata
    mode http
    bind 0.0.0.0:80
    timeout connect 5s
    timeout http-request 30s
    timeout client 30s
    timeout server 30s
    option http-server-close
    http-request del-header X-OVN-Router-ID
    http-request set-header X-OVN-Network-ID {network}
    http-request set-header X-Forwarded-For %[src]
    server proxy 'unix@{socket}'
"""


@dataclass(frozen=True)
class MetadataPort:
    """A network's `localport`, which every chassis may plug at once."""

    network: str
    name: str
    mac: str | None
    cidrs: tuple[str, ...]
    mtu: str

    @classmethod
    def of(cls, port: OwnPort) -> "MetadataPort":
        cidrs = tuple(port.external_ids.get("neutron:cidrs", "").split())
        mtu = port.external_ids.get("neutron:mtu", "")
        return cls(port.network, port.name, port.mac, cidrs, mtu)


class Provisioner:
    """Makes and removes a network's namespace, veth and haproxy.

    Each method can be interrupted at any point, and repeated. haproxy forwards to the
    socket `own_proxy`, or else to `metadata_proxy_socket`.
    """

    def __init__(self, host: Host, own_proxy: Path | None) -> None:
        self._own_proxy = own_proxy
        proxy_socket = str(own_proxy or host.options.metadata_proxy_socket)
        if os.geteuid() != 0:
            raise ConfigError("provisioning metadata needs root")
        if re.search(r"['$\x00-\x1f]", proxy_socket):
            raise ConfigError(f"the metadata proxy's socket cannot be {proxy_socket!r}")
        self._ip = _program("ip")
        self._haproxy = _program("haproxy")
        self._folder = Path(host.options.state_dir, "metadata")
        self._socket = proxy_socket
        self._switch = host.switch
        self._ovs = host.ovs.connect
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def rival(self) -> str | None:
        """A sign that somebody else serves metadata on this host."""
        found = next(_NAMESPACES.glob(f"{_NEUTRONS_PREFIX}*"), None)
        return f"the namespace {found.name!r} exists" if found else None

    def present(self) -> set[str]:
        """The networks of which it has any trace."""
        traces = {
            *(path.name for path in self._folder.glob("*")),
            *(p.name.removeprefix(_PREFIX) for p in _NAMESPACES.glob(f"{_PREFIX}*")),
            *(each.external_ids.get(_OWNER, "") for each in self._switch.interfaces()),
        }
        return set(filter(_SAFE_NAME.fullmatch, traces))

    def ensure(self, port: MetadataPort) -> bool:
        """Serve this network. Returns whether anything had to be done."""
        commands = _addressing(port)
        network = port.network
        home = self._folder / network
        outer, inner = _devices(network)
        listens = os.path.exists(self._socket)
        owner = self._proxy_owner()
        jail = ""
        target = self._socket
        if own := self._own_proxy:
            jail = f"\n    chroot '{own.parent}'"
            target = f"/{own.name}"
        config = _CONFIG.format(network=network, socket=target, jail=jail, **owner)
        recipe = repr((port.name, commands, _CONFIG, self._socket, self._switch.bridge))
        # While the proxy restarts, its socket cannot say whose it is.
        if self._is_whole(network, recipe + repr(owner) if listens else recipe):
            return False
        self.remove(network)
        home.mkdir(parents=True)
        namespace = _PREFIX + network
        self._run("netns", "add", namespace)
        self._run("link", "add", outer, "type", "veth", "peer", "name", inner)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as beside:
            finish_checksums(beside, inner)
        self._run("link", "set", inner, "netns", namespace)
        self._run("-netns", namespace, "-batch", "-", stdin=commands)
        self._run("link", "set", outer, *_mtu(port), "up")
        (home / "haproxy.cfg").write_text(config)
        self._start_haproxy(network)
        with self._ovs() as ovs:
            ids = {"iface-id": port.name, _OWNER: network}
            bridges.add_port(ovs, self._switch.bridge, outer, ids)
        (home / "done").write_text(recipe + repr(owner))
        return True

    def remove(self, network: str) -> None:
        home = self._folder / network
        outer, _ = _devices(network)
        (home / "done").unlink(missing_ok=True)
        with self._ovs() as ovs:
            for row in ovs.rows("Interface", ["_uuid", "name"], ["name", "==", outer]):
                bridges.delete_port(ovs, row)
        for pid in self._haproxies(network):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if child := self._children.pop(network, None):
            child.wait(_TIMEOUT)
        if _exists(outer):
            self._run("link", "delete", outer)
        if (_NAMESPACES / (_PREFIX + network)).exists():
            self._run("netns", "delete", _PREFIX + network)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(home)

    def _is_whole(self, network: str, recipe: str) -> bool:
        done = self._folder / network / "done"
        outer, _ = _devices(network)
        if not (
            done.exists() and done.read_text().startswith(recipe) and _exists(outer)
        ):
            return False
        with self._ovs() as ovs:
            plugged = ovs.rows("Interface", ["name"], ["name", "==", outer])
        return bool(plugged and self._haproxies(network))

    def _start_haproxy(self, network: str) -> None:
        """Start a haproxy that outlives us, so that our restart interrupts no guest."""
        home = self._folder / network
        argv = [self._haproxy, "-db", "-f", str(home / "haproxy.cfg")]
        with open(home / "haproxy.log", "wb") as log:
            child = self._children[network] = subprocess.Popen(
                [self._ip, "netns", "exec", _PREFIX + network, *argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _TIMEOUT
        while child.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if _listens_in_namespace(child.pid):
                    return
            time.sleep(0.005)
        raise MigrationError(
            f"haproxy did not start: {(home / 'haproxy.log').read_text()!r}"
        )

    def _haproxies(self, network: str) -> list[int]:
        """The PIDs of a network's haproxies.

        They are found by their configuration file, since a stored PID may be reused.
        """
        ending = os.fsencode(f"\0-db\0-f\0{self._folder / network / 'haproxy.cfg'}\0")
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if path.read_bytes().endswith(ending):
                    found.append(int(path.parent.name))
        return found

    def _proxy_owner(self) -> dict[str, int]:
        """The uid and gid for haproxy. It faces guests, so it gets only the proxy's."""
        if self._own_proxy:
            return {"uid": _NOBODY, "gid": _NOBODY}
        exists = os.path.exists(self._socket)
        details = os.stat(self._socket if exists else os.path.dirname(self._socket))
        return {"uid": details.st_uid, "gid": details.st_gid}

    def _run(self, *arguments: str, stdin: str = "") -> None:
        try:
            done = subprocess.run(
                [self._ip, *arguments],
                input=stdin,
                capture_output=True,
                text=True,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise MigrationError(f"'ip {' '.join(arguments)}' hangs") from None
        if done.returncode:
            raise MigrationError(f"'ip {' '.join(arguments)}': {done.stderr.strip()!r}")


def _addressing(port: MetadataPort) -> str:
    """Commands for the namespace. All that comes from SB is checked here."""
    if not (_SAFE_NAME.fullmatch(port.network) and port.mac):
        raise RefusedError(f"its name, or the MAC of port {port.name!r}, is not usable")
    try:
        addresses = [
            a for a in map(ipaddress.ip_interface, port.cidrs) if a.version == 4
        ]
    except ValueError as error:
        raise RefusedError(
            f"port {port.name!r} has bad neutron:cidrs: {error}"
        ) from None
    if not addresses:
        raise RefusedError(f"port {port.name!r} has no IPv4 address")
    _, device = _devices(port.network)
    mtu = " ".join(_mtu(port))
    lines = [f"link set {device} address {port.mac} {mtu} up", "link set lo up"]
    lines += [
        f"address add {a} dev {device}" for a in (*addresses, _WELL_KNOWN_ADDRESS)
    ]
    return "\n".join(lines) + "\n"


def _listens_in_namespace(pid: int) -> bool:
    """Whether the process has left our network namespace, and port 80 is open there."""
    if os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        return False
    return " 00000000:0050 " in Path(f"/proc/{pid}/net/tcp").read_text()


def _mtu(port: MetadataPort) -> list[str]:
    return ["mtu", port.mtu] if port.mtu.isascii() and port.mtu.isdecimal() else []


def _devices(network: str) -> tuple[str, str]:
    stem = f"mig{hashlib.sha256(network.encode()).hexdigest()[:11]}"
    return f"{stem}0", f"{stem}1"


def _exists(device: str) -> bool:
    try:
        return bool(socket.if_nametoindex(device))
    except OSError:
        return False


def _program(name: str) -> str:
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    if found := shutil.which(name, path=folders):
        return found
    raise ConfigError(f"provisioning metadata needs the program {name}")
