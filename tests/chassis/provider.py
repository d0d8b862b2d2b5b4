"""A provider network: a physical switch with a cable to each host, and a machine on it."""

import contextlib
import socket
from typing import NamedTuple

from neutron_ovn_migration.chassis.linux import finish_checksums
from neutron_ovn_migration.lab.namespace import Namespace

OUTSIDE, OUTSIDE6 = "198.51.100.9", "2001:db8::9"
_ALL_PROTOCOLS, _SO_RCVBUFFORCE = 3, 33


class Heard(NamedTuple):
    host: str
    frame: bytes

    @property
    def mac(self):
        return self.frame[6:12].hex(":")

    @property
    def source(self):
        """Of an IP packet; else None."""
        if self.frame[12:14] == b"\x08\x00":
            return socket.inet_ntoa(self.frame[26:30])
        if self.frame[12:14] == b"\x86\xdd":
            return socket.inet_ntop(socket.AF_INET6, self.frame[22:38])
        return None

    @property
    def announced(self):
        """The address of a gratuitous ARP or an unsolicited advertisement; else None."""
        frame = self.frame
        if frame[12:14] == b"\x08\x06" and frame[28:32] == frame[38:42]:
            return socket.inet_ntoa(frame[28:32])
        if frame[12:14] == b"\x86\xdd" and frame[0] & 1 and frame[54:55] == b"\x88":
            return socket.inet_ntop(socket.AF_INET6, frame[62:78])
        return None


def nb(lab, *commands):
    return lab.nbctl(*" -- ".join(commands).split())


def join(lab, router, switch, addresses):
    """Give a router a port on a switch, as Neutron would."""
    port, peer = f"{router}-{switch}", f"{switch}-{router}"
    nb(
        lab,
        f"--may-exist lr-add {router}",
        f"lrp-add {router} {port} {addresses}",
        f"lsp-add {switch} {peer} -- lsp-set-type {peer} router",
        f"lsp-set-addresses {peer} router",
        f"lsp-set-options {peer} router-port={port} nat-addresses=router",
    )


class Provider:
    def __init__(self, lab, stack, switch="public", tag=None, name="ex"):
        """With a tag, each host has an access port of that VLAN.

        With no switch, the localnet port is left to a manager.
        """
        self.outside = Namespace(lab._sandbox)
        self.outside.ip(
            "link add eth0 mtu 1442 up type bridge mcast_snooping 0",
            f"address add {OUTSIDE}/24 dev eth0",
            f"address add {OUTSIDE6}/64 dev eth0 nodad",
        )
        with self.outside.socket(socket.AF_INET, socket.SOCK_DGRAM) as beside:
            finish_checksums(beside, "eth0")
        for host in lab.chassis.values():
            self._connect(lab, host, name, tag)
        if switch:
            nb(
                lab,
                f"--may-exist ls-add {switch} -- lsp-add {switch} {name}",
                f"lsp-set-type {name} localnet -- lsp-set-addresses {name} unknown",
                f"lsp-set-options {name} network_name={name}",
                *([f"set Logical_Switch_Port {name} tag_request={tag}"] if tag else []),
            )
        self._stack, self._hosts = stack, set(lab.chassis)

    def _connect(self, lab, host, name, tag):
        cable, bridge = f"to-{name}", f"br-{name}"
        far_side = f"peer name {cable} netns {host.namespace.pid}"
        self.outside.ip(f"link add {host.name} master eth0 up type veth {far_side}")
        host.namespace.ip(
            f"link set {cable} addrgenmode none", f"link set {cable} arp off up"
        )
        key = "external_ids:ovn-bridge-mappings"
        before = host.vsctl("--if-exists", "get", "Open_vSwitch", ".", key).strip('"\n')
        mappings = ",".join(filter(None, (before, f"{name}:{bridge}")))
        commands = (
            f"add-br {bridge} -- set Bridge {bridge} datapath_type={lab.datapath}",
            f"add-port {bridge} {cable}" + (f" tag={tag}" if tag else ""),
            f'set Open_vSwitch . {key}="{mappings}"',
        )
        host.vsctl(*" -- ".join(commands).split())

    def listen(self):
        """Returns a function that gives what the hosts have sent since its last call."""
        kind = socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS)
        wire = self._stack.enter_context(self.outside.socket(*kind))
        wire.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 27)
        wire.setblocking(False)
        names = self.outside.call(lambda: dict(socket.if_nameindex()))
        assert self._hosts <= set(names.values())

        def take():
            heard = []
            with contextlib.suppress(BlockingIOError):
                for _ in range(10**6):
                    frame, (host, _, way, *_) = wire.recvfrom(2048)
                    if host in self._hosts and way != socket.PACKET_OUTGOING:
                        heard.append(Heard(host, frame))
            return heard

        # The kernel names an interface in the namespace of the thread that asks.
        return lambda: self.outside.call(take)

    def where(self, mac):
        """The host to which the switch sends that address."""
        for line in self.outside.run(
            "bridge", "fdb", "show", "br", "eth0"
        ).splitlines():
            if line.startswith(mac):
                return line.split()[2]
        return None
