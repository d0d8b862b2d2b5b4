"""The empty datagrams and bare acknowledgements that we make, and TCP's header. Pure."""

import struct
from typing import NamedTuple

from neutron_ovn_migration.chassis.extensions.connections.entries import TCP, Key
from neutron_ovn_migration.core.frames import checksum

FIN = 1
SYN = 2
RST = 4
ACK = 16
IPV4 = 0x0800
IPV6 = 0x86DD
RARP = 0x8035
_VLAN = 0x8100
_SENDER = bytes.fromhex("020000000001")


class Segment(NamedTuple):
    """The header of a TCP segment that a guest has sent."""

    #: Its VLAN tag, or 0.
    tag: int
    key: Key
    seq: int
    ack: int
    flags: int
    #: The sequence numbers that it takes up.
    length: int


def craft(
    key: Key, seq: int = 0, ack: int = 0, mac: bytes = _SENDER, tag: int = 0
) -> bytes:
    """Make a frame with an empty UDP datagram, or a bare TCP acknowledgement."""
    ports = struct.pack("!HH", *key[3:])
    ends = key.source + key.destination
    if key.protocol == TCP:
        head = ports + struct.pack("!IIBBH", seq, ack, 5 << 4, ACK, 0xFFFF)
        tail = bytes(2)
    else:
        head = ports + struct.pack("!H", 8)
        tail = b""
    size = len(head) + 2 + len(tail)
    total = checksum(ends + struct.pack("!HH", key.protocol, size) + head)
    if len(key.source) == 4:
        start = struct.pack("!HHIBB", 0x4500, 20 + size, 0, 64, key.protocol)
        header = struct.pack("!H", IPV4) + start + checksum(start + ends)
    else:
        header = struct.pack("!HIHBB", IPV6, 6 << 28, size, key.protocol, 64)
    vlan = struct.pack("!HH", _VLAN, tag) if tag else b""
    return mac + _SENDER + vlan + header + ends + head + total + tail


def is_rarp(frame: bytes) -> bool:
    return int.from_bytes(frame[12:14], "big") == RARP


def read_segment(frame: bytes) -> Segment | None:
    """Parse a guest's frame, which may hold anything. None unless it is plain TCP."""
    try:
        kind, tag = struct.unpack_from("!HH", frame, 12)
        if kind == _VLAN:
            tag = tag & 0xFFF
            kind = int.from_bytes(frame[16:18], "big")
            packet = frame[18:]
        else:
            tag = 0
            packet = frame[14:]
        if kind == IPV4:
            first, total, protocol, *ends = struct.unpack_from("!BxH5xB2x4s4s", packet)
            start = (first & 15) * 4
        elif kind == IPV6:
            size, protocol, *ends = struct.unpack_from("!4xHBx16s16s", packet)
            start = 40
            total = 40 + size
        else:
            return None
        *ports, seq, ack, offset, flags = struct.unpack_from("!HHIIBB", packet, start)
    except struct.error:
        return None
    if protocol != TCP:
        return None
    length = (
        max(total - start - (offset >> 4) * 4, 0) + (flags & (SYN | FIN)).bit_count()
    )
    return Segment(tag, Key(TCP, *ends, *ports), seq, ack, flags, length)
