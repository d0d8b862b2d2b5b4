"""The frames that tell a network where an address is."""

import struct

MAC = r"[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}"
_BROADCAST = b"\xff" * 6
_ALL_NODES, _ICMPV6 = b"\xff\x02" + bytes(13) + b"\x01", 58


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def rarp(mac: bytes) -> bytes:
    """As QEMU sends for a guest that has moved."""
    return _arp(0x8035, 3, mac, bytes(4), mac)


def gratuitous_arp(mac: bytes, ip: bytes) -> bytes:
    return _arp(0x0806, 1, mac, ip, bytes(6))


def neighbour_advertisement(mac: bytes, ip: bytes) -> bytes:
    """Unsolicited, to all nodes, and overriding what they know."""
    ends = ip + _ALL_NODES
    kind, rest = bytes([136, 0]), b"\x20" + bytes(3) + ip + bytes([2, 1]) + mac
    size = len(kind) + 2 + len(rest)
    total = checksum(ends + struct.pack("!HH", size, _ICMPV6) + kind + rest)
    header = struct.pack("!HIHBB", 0x86DD, 6 << 28, size, _ICMPV6, 255)
    return b"\x33\x33" + _ALL_NODES[-4:] + mac + header + ends + kind + total + rest


def announcement(mac: bytes, ip: bytes) -> bytes:
    """For an IP address of either family."""
    return gratuitous_arp(mac, ip) if len(ip) == 4 else neighbour_advertisement(mac, ip)


def tagged(frame: bytes, tag: int) -> bytes:
    """With this VLAN tag, unless it is 0."""
    return frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:] if tag else frame


def checksum(data: bytes) -> bytes:
    """The Internet's, of an even number of bytes. Never 0, which UDP takes for none."""
    return struct.pack("!H", 0xFFFF - int.from_bytes(data, "big") % 0xFFFF)


def _arp(kind: int, operation: int, mac: bytes, ip: bytes, target: bytes) -> bytes:
    header = struct.pack("!HHHBBH", kind, 1, 0x0800, 6, 4, operation)
    return (_BROADCAST + mac + header + mac + ip + target + ip).ljust(60, b"\0")
