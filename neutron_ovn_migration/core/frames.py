"""The frames that tell a network where an address is."""

import struct

MAC = r"[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}"
_BROADCAST = b"\xff" * 6


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def rarp(mac: bytes) -> bytes:
    """As QEMU sends for a guest that has moved."""
    return _arp(0x8035, 3, mac, bytes(4), mac)


def gratuitous_arp(mac: bytes, ip: bytes) -> bytes:
    return _arp(0x0806, 1, mac, ip, bytes(6))


def _arp(kind: int, operation: int, mac: bytes, ip: bytes, target: bytes) -> bytes:
    header = struct.pack("!HHHBBH", kind, 1, 0x0800, 6, 4, operation)
    return (_BROADCAST + mac + header + mac + ip + target + ip).ljust(60, b"\0")
