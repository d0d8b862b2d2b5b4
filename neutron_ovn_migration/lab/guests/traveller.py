"""A stand-in for a VM that keeps its sockets when it moves.

It is one network namespace with a cable to each host. Its `eth0` is a bridge, which has
only one of those cables at a time.
"""

import fcntl
import socket
import struct
from collections.abc import Iterable, Mapping

from neutron_ovn_migration.chassis.linux import finish_checksums
from neutron_ovn_migration.lab.guests.guest import Guest, Port, ping
from neutron_ovn_migration.lab.namespace import Namespace
from neutron_ovn_migration.lab.ovn.hypervisor import Hypervisor
from neutron_ovn_migration.lab.sandbox import LabError

_SIOCBRADDIF = 0x89A2
_SIOCBRDELIF = 0x89A3


class Traveller:
    """A guest that can pause on one chassis and resume on another, with its sockets."""

    def __init__(
        self, port: Port, inside: Namespace, hosts: Iterable[Hypervisor]
    ) -> None:
        self.port = port
        self.namespace = inside
        self._hosts = {host.name: host for host in hosts}
        self._interface = f"tap{port.mac.replace(':', '')[6:]}"
        #: The ifindex of each host's cable, and of the one that is joined.
        self._cables = {name: 10 + number for number, name in enumerate(self._hosts)}
        self._joined: int | None = None
        inside.ip(
            f"link add eth0 address {port.mac} mtu 1442 type bridge mcast_snooping 0",
            # With this, the bridge keeps its carrier while the guest is paused.
            "link add idle mtu 1442 master eth0 type veth peer name idle2",
            *(
                f"link set {name} arp off addrgenmode none"
                for name in ("idle", "idle2")
            ),
            *(f"link set {name} up" for name in ("idle", "idle2", "eth0")),
            f"address add {port.ip}/8 dev eth0",
        )
        for name, host in self._hosts.items():
            if not host.namespace:
                raise LabError("the dummy datapath carries no packets")
            cable = f"cable{self._cables[name]}"
            peer = self._interface
            inside.ip(
                f"link add {cable} index {self._cables[name]} mtu 1442 type veth "
                f"peer name {peer} netns {host.namespace.pid}",
                f"link set {cable} arp off addrgenmode none",
                f"link set {cable} up",
            )
            host.namespace.ip(
                f"link set {peer} addrgenmode none", f"link set {peer} up"
            )
        self._raw = inside.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._raw.bind(("eth0", 0))
        finish_checksums(self._raw, "eth0")

    def plug(self, host: str, *, external_ids: Mapping[str, str] | None = None) -> None:
        hypervisor = self._hosts[host]
        hypervisor.adopt(Guest(self.port, self._interface, hypervisor.vswitchd))
        hypervisor.plug(self.port.name, external_ids=external_ids)

    def unplug(self, host: str) -> None:
        self._hosts[host].unplug(self.port.name)

    def pause(self) -> None:
        if self._joined:
            fcntl.ioctl(
                self._raw, _SIOCBRDELIF, struct.pack("16si20x", b"eth0", self._joined)
            )
            self._joined = None

    def resume(self, host: str, *, announce: bool = True) -> None:
        """Run on that host, and send QEMU's RARP once."""
        self.pause()
        self._joined = self._cables[host]
        fcntl.ioctl(
            self._raw, _SIOCBRADDIF, struct.pack("16si20x", b"eth0", self._joined)
        )
        if announce:
            self.announce()

    def leak(self, host: str, frame: bytes) -> None:
        """Send a frame into that host's switch, wherever the guest is."""
        with self.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.sendto(frame, (f"cable{self._cables[host]}", 0))

    def ping(self, address: str, timeout: float = 5) -> bool:
        return ping(self.namespace, address, timeout)

    def announce(self) -> None:
        self._raw.send(self.port.rarp())

    def close(self) -> None:
        self._raw.close()
