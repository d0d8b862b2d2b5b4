"""The frames that tell a network where an address is."""

import struct

MAC = r"[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}"
BROADCAST = b"\xff" * 6
_ALL_NODES = b"\xff\x02" + bytes(13) + b"\x01"
_ICMPV6 = 58
_SOLICITED = b"\xff\x02" + bytes(9) + b"\x01\xff"


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def rarp(mac: bytes) -> bytes:
    """Build the RARP that QEMU sends for a guest that has moved."""
    return _arp(0x8035, 3, mac, bytes(4), mac, bytes(4))


def gratuitous_arp(mac: bytes, ip: bytes) -> bytes:
    return _arp(0x0806, 1, mac, ip, bytes(6), ip)


def neighbour_advertisement(mac: bytes, ip: bytes) -> bytes:
    """Build an unsolicited advertisement to all nodes, which overrides what they know."""
    body = b"\x20" + bytes(3) + ip + bytes([2, 1]) + mac
    return _icmpv6(mac, ip, _ALL_NODES, 136, body)


def announcement(mac: bytes, ip: bytes) -> bytes:
    """Build the frame that announces an IP address of either family."""
    return gratuitous_arp(mac, ip) if len(ip) == 4 else neighbour_advertisement(mac, ip)


def probe(mac: bytes, ip: bytes) -> bytes:
    """Build a frame that asks whether anyone has the address, as before taking it."""
    if len(ip) == 4:
        return _arp(0x0806, 1, mac, bytes(4), bytes(6), ip)
    return _icmpv6(mac, bytes(16), _SOLICITED + ip[-3:], 135, bytes(4) + ip)


def tagged(frame: bytes, tag: int) -> bytes:
    """Add this VLAN tag to a frame, unless it is 0."""
    return frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:] if tag else frame


def checksum(data: bytes) -> bytes:
    """The Internet checksum of an even number of bytes. Never 0, which UDP omits."""
    return struct.pack("!H", 0xFFFF - int.from_bytes(data, "big") % 0xFFFF)


def _arp(
    kind: int, operation: int, mac: bytes, ip: bytes, target: bytes, target_ip: bytes
) -> bytes:
    header = struct.pack("!HHHBBH", kind, 1, 0x0800, 6, 4, operation)
    return (BROADCAST + mac + header + mac + ip + target + target_ip).ljust(60, b"\0")


def _icmpv6(mac: bytes, source: bytes, group: bytes, kind: int, body: bytes) -> bytes:
    ends = source + group
    start = bytes([kind, 0])
    size = 4 + len(body)
    total = checksum(ends + struct.pack("!HH", size, _ICMPV6) + start + body)
    header = struct.pack("!HIHBB", 0x86DD, 6 << 28, size, _ICMPV6, 255)
    return b"\x33\x33" + group[-4:] + mac + header + ends + start + total + body
