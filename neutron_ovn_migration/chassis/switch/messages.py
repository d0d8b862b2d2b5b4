"""OpenFlow 1.3's match fields and actions, with Nicira's, as bytes. Pure."""

import enum
import struct
from collections.abc import Iterator
from dataclasses import dataclass

NICIRA = 0x2320
ANY = 0xFFFFFFFF
CONTROLLER = 0xFFFFFFFD
TABLE = 0xFFFFFFF9
ALL_TABLES = 0xFF
#: A frame that is sent to this controller ID reaches no other program.
CONTROLLER_ID = 0x6F6D


class Field(enum.Enum):
    """A match field, as its class, number and size. Calling it encodes a value."""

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
    ARP_OP = (0x8000, 21, 2)
    ARP_SPA = (0x8000, 22, 4)
    ARP_TPA = (0x8000, 23, 4)
    IPV6_SRC = (0x8000, 26, 16)
    IPV6_DST = (0x8000, 27, 16)
    ICMPV6_TYPE = (0x8000, 29, 1)
    ND_TARGET = (0x8000, 31, 16)
    TUNNEL_ID = (0x8000, 38, 8)
    REG0 = (1, 0, 4)
    REG1 = (1, 1, 4)
    REG9 = (1, 9, 4)
    REG10 = (1, 10, 4)
    REG14 = (1, 14, 4)
    REG15 = (1, 15, 4)
    CT_STATE = (1, 105, 4)
    CT_MARK = (1, 107, 4)
    CT_LABEL = (1, 108, 16)

    @property
    def header(self) -> bytes:
        family, number, size = self.value
        return struct.pack("!HBB", family, number << 1, size)

    def __call__(self, value: int | bytes, mask: int | None = None) -> bytes:
        family, number, size = self.value
        data = value if isinstance(value, bytes) else value.to_bytes(size, "big")
        if mask is None:
            return self.header + data
        header = struct.pack("!HBB", family, number << 1 | 1, 2 * size)
        return header + data + mask.to_bytes(size, "big")


@dataclass(frozen=True)
class Flow:
    """An OpenFlow flow, with its match fields and actions already encoded."""

    cookie: int
    priority: int
    fields: bytes
    actions: bytes
    #: Seconds for which it stays in the switch, unless it is put in again.
    lasts: int
    table: int = 0

    def matched(self, field: Field) -> bytes | None:
        """The value that the whole field must have, if any."""
        found = (e for e in split_fields(self.fields) if e.startswith(field.header))
        return next((each[4:] for each in found), None)


def match(fields: bytes) -> bytes:
    return padded(struct.pack("!HH", 1, 4 + len(fields)) + fields)


def split_fields(fields: bytes) -> Iterator[bytes]:
    while fields:
        size = 4 + fields[3]
        yield fields[:size]
        fields = fields[size:]


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def output(port: int) -> bytes:
    return _action(0, struct.pack("!IH", port, 0))


def outputs_to(port: int, actions: bytes) -> bool:
    return output(port)[:8] in actions


def set_field(field: bytes) -> bytes:
    return _action(25, field)


def last_set(field: Field, actions: bytes) -> bytes | None:
    """The value that these actions, nested ones too, last set the whole field to."""
    size = field.value[2]
    start = set_field(field(0))[:8]
    _, found, rest = actions.rpartition(start)
    return rest[:size] if found else None


def load(field: Field, offset: int, bits: int, value: int) -> bytes:
    """Set some of a field's bits."""
    return _nicira(7, struct.pack("!H4sQ", offset << 6 | bits - 1, field.header, value))


def check_packet_larger(size: int, field: Field, bit: int) -> bytes:
    return _nicira(49, struct.pack("!HH4s", size, bit, field.header))


def resubmit(table: int) -> bytes:
    """The action that goes on in this table, with the same input port."""
    return _nicira(14, struct.pack("!HB", 0xFFF8, table))


def next_table(actions: bytes) -> int | None:
    """Where these actions send a packet, if the last one is `resubmit`."""
    return actions[-4] if actions[-16:-4] == resubmit(0)[:-4] else None


def to_agent() -> bytes:
    return _nicira(20, struct.pack("!HHB", 0xFFFF, CONTROLLER_ID, 1))


def track(zone: int, commit: bool, actions: bytes = b"") -> bytes:
    """Pass the packet to connection tracking, and no further."""
    return _nicira(35, struct.pack("!HIHB3xH", commit, 0, zone, 0xFF, 0) + actions)


def zone_of(actions: bytes) -> bytes | None:
    """Where the first action takes its zone from, if it is connection tracking."""
    is_tracking = actions[4:10] == struct.pack("!IH", NICIRA, 35)
    return actions[12:18] if is_tracking else None


def source_nat(address: bytes, zone: bytes, table: int) -> bytes:
    """Commit the connection with this source, and go on. `zone` is from `zone_of`."""
    given = 1 if len(address) == 4 else 4
    nat = _nicira(36, struct.pack("!2xHH", 1, given) + address)
    return _nicira(35, struct.pack("!H6sB3xH", 1, zone, table, 0) + nat)


def clear_tracking() -> bytes:
    return _nicira(43, b"")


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
