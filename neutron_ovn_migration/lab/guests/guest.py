"""A stand-in for a VM: a network namespace behind one interface."""

import socket
import time
from dataclasses import dataclass

from neutron_ovn_migration.chassis.linux import finish_checksums
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.lab.namespace import Namespace
from neutron_ovn_migration.lab.ovn.daemon import Daemon
from neutron_ovn_migration.lab.sandbox import LabError

_ECHO_REQUEST = bytes.fromhex("0800f7fe00010000")
_ECHO_REPLY = 0
_PING_EVERY = 0.05


@dataclass(frozen=True)
class Port:
    """A logical port's name and addresses."""

    name: str
    mac: str
    ip: str

    def rarp(self) -> bytes:
        """The frame with which QEMU announces a guest that has moved."""
        return frames.rarp(frames.mac_bytes(self.mac))


def ping(inside: Namespace, address: str, timeout: float) -> bool:
    kind = (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    with inside.socket(*kind) as icmp:
        icmp.settimeout(_PING_EVERY)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                icmp.sendto(_ECHO_REQUEST, (address, 0))
                packet, (sender, _) = icmp.recvfrom(2048)
            except OSError:  # Silence, or no route.
                time.sleep(_PING_EVERY)
                continue
            if sender == address and packet[4 * (packet[0] & 15)] == _ECHO_REPLY:
                return True
    return False


class Guest:
    """A port's guest on one chassis. On the dummy datapath it can only announce itself."""

    def __init__(self, port: Port, interface: str, vswitchd: Daemon) -> None:
        self.port = port
        self.interface = interface
        self._vswitchd = vswitchd

    @property
    def namespace(self) -> Namespace:
        raise LabError("the dummy datapath carries no packets")

    @property
    def address(self) -> str:
        return self.port.ip

    def ping(self, address: str, timeout: float = 5) -> bool:
        """Whether this IPv4 address answers within `timeout` seconds."""
        return ping(self.namespace, address, timeout)

    def announce(self) -> None:
        """Send one RARP."""
        frame = self.port.rarp().hex()
        self._vswitchd.appctl("netdev-dummy/receive", self.interface, frame)

    def close(self) -> None:
        pass


class RealGuest(Guest):
    """A guest that carries packets: a network namespace behind a veth."""

    def __init__(
        self,
        port: Port,
        interface: str,
        vswitchd: Daemon,
        host: Namespace,
        inside: Namespace,
    ) -> None:
        super().__init__(port, interface, vswitchd)
        self._inside = inside
        host.ip(
            f"link add {interface} type veth peer name eth0 netns {inside.pid}",
            f"link set {interface} up",
        )
        inside.ip(
            f"link set eth0 address {port.mac} mtu 1442 up",
            f"address add {port.ip}/8 dev eth0",
        )
        self._raw = inside.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._raw.bind(("eth0", 0))
        finish_checksums(self._raw, "eth0")

    @property
    def namespace(self) -> Namespace:
        return self._inside

    def announce(self) -> None:
        self._raw.send(self.port.rarp())

    def close(self) -> None:
        self._raw.close()
        self._inside.close()
