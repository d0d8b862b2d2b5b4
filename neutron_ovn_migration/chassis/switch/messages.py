"""OpenFlow 1.3's match fields and actions, with Nicira's, as bytes. Pure."""

import enum
import struct

NICIRA = 0x2320
ANY, CONTROLLER, TABLE = 0xFFFFFFFF, 0xFFFFFFFD, 0xFFFFFFF9
ALL_TABLES = 0xFF
#: A frame that is sent to this controller ID reaches no other program.
CONTROLLER_ID = 0x6F6D


class Field(enum.Enum):
    """Each one's class, number and bytes."""

    IN_PORT = (0x8000, 0, 4)
    METADATA = (0x8000, 2, 8)
    ETH_DST = (0x8000, 3, 6)
    ETH_SRC = (0x8000, 4, 6)
    ETH_TYPE = (0x8000, 5, 2)
    VLAN = (0x8000, 6, 2)
    IP_PROTO = (0x8000, 10, 1)
    IPV4_SRC = (0x8000, 11, 4)
    IPV4_DST = (0x8000, 12, 4)
    TCP_SRC = (0x8000, 13, 2)
    TCP_DST = (0x8000, 14, 2)
    IPV6_SRC = (0x8000, 26, 16)
    IPV6_DST = (0x8000, 27, 16)
    ICMPV6_TYPE = (0x8000, 29, 1)
    TUNNEL_ID = (0x8000, 38, 8)
    REG14 = (1, 14, 4)
    REG15 = (1, 15, 4)
    CT_MARK = (1, 107, 4)
    CT_LABEL = (1, 108, 16)

    def __call__(self, value: int | bytes, mask: int | None = None) -> bytes:
        family, number, size = self.value
        data = value if isinstance(value, bytes) else value.to_bytes(size, "big")
        if mask is None:
            return struct.pack("!HBB", family, number << 1, size) + data
        header = struct.pack("!HBB", family, number << 1 | 1, 2 * size)
        return header + data + mask.to_bytes(size, "big")


def match(fields: bytes) -> bytes:
    return padded(struct.pack("!HH", 1, 4 + len(fields)) + fields)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def output(port: int) -> bytes:
    return _action(0, struct.pack("!IH", port, 0))


def set_field(field: bytes) -> bytes:
    return _action(25, field)


def resubmit(table: int) -> bytes:
    """With the same input port."""
    return _nicira(14, struct.pack("!HB", 0xFFF8, table))


def to_agent() -> bytes:
    return _nicira(20, struct.pack("!HHB", 0xFFFF, CONTROLLER_ID, 1))


def track(zone: int, commit: bool, actions: bytes = b"") -> bytes:
    """Pass the packet to connection tracking, and no further."""
    return _nicira(35, struct.pack("!HIHB3xH", commit, 0, zone, 0xFF, 0) + actions)


def follow_nat() -> bytes:
    return _nicira(36, bytes(6))


def destination_nat(address: bytes, port: int) -> bytes:
    given = 16 | (1 if len(address) == 4 else 4)  # The lowest port, and address.
    return _nicira(
        36, struct.pack("!2xHH", 2, given) + address + port.to_bytes(2, "big")
    )


def _action(kind: int, body: bytes) -> bytes:
    size = 4 + len(body)
    return padded(struct.pack("!HH", kind, size + -size % 8) + body)


def _nicira(subtype: int, body: bytes) -> bytes:
    return _action(0xFFFF, struct.pack("!IH", NICIRA, subtype) + body)
