"""The frames that two agents exchange through OVN's tunnel. Pure.

The destination sends ASK or ARRIVED, with the number of the frame that it wants next.
The source numbers its ENTRIES, COMPLETE and ENDED, and repeats them until they are
acknowledged in that way. Its other kinds answer one request each.
"""

import enum
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    TCP,
    UDP,
    Entry,
    Key,
    State,
)

VERSION = 1
#: IEEE's first for local experiments.
ETHERTYPE = 0x88B5
_ETHERNET = bytes.fromhex("020000000002 020000000001") + ETHERTYPE.to_bytes(2, "big")
_HEADER = struct.Struct("!BB16s8sIH")
_RECORD = struct.Struct("!HBBB16s16s16sHHHI16sI")
#: That keeps a frame under 1,280 bytes, which any tenant's network can carry.
RECORDS_PER_FRAME = 14
#: The kernel's default for an established connection, which is the longest.
LONGEST_TIMEOUT = 5 * 24 * 3600
_STATES = tuple(State)


class Kind(enum.IntEnum):
    """The type of a message. The destination sends the first two."""

    ASK = 1
    #: As ASK, once the guest is on the destination.
    ARRIVED = 2
    ENTRIES = 3
    #: The first full copy has been sent. It counts the entries that cannot be carried.
    COMPLETE = 4
    #: The guest's interface has gone from the source, so nothing will follow.
    ENDED = 5
    ALIVE = 6
    #: The source knows nothing of this stream, so the destination must begin another.
    UNKNOWN = 7
    #: It counts the most entries that the source would carry.
    TOO_MANY = 8


#: An entry, and the VLAN tag of its subport, or 0 for the port itself.
Record = tuple[int, Entry]


@dataclass(frozen=True)
class Message:
    """The content of one frame between two agents."""

    kind: Kind
    #: The Port_Binding's UUID, and the destination's random name for the stream.
    row: bytes
    nonce: bytes
    number: int
    records: tuple[Record, ...] = ()
    count: int = 0


def encode(message: Message) -> bytes:
    if message.kind is Kind.ENTRIES:
        body = b"".join(_pack(tag, entry) for tag, entry in message.records)
    else:
        body = message.count.to_bytes(4, "big")
    header = _HEADER.pack(
        VERSION, message.kind, message.row, message.nonce, message.number, len(body)
    )
    return _ETHERNET + header + body


def decode(frame: bytes) -> Message | None:
    """Parse a frame. None for anything that `encode` could not have made."""
    start = len(_ETHERNET) + _HEADER.size
    if len(frame) < start or not frame.startswith(_ETHERNET):
        return None
    version, kind, row, nonce, number, size = _HEADER.unpack_from(frame, len(_ETHERNET))
    body = frame[start : start + size]
    if version != VERSION or kind not in set(Kind) or len(body) != size:
        return None
    if kind != Kind.ENTRIES:
        count = int.from_bytes(body, "big")
        return Message(Kind(kind), row, nonce, number, (), count) if size == 4 else None
    if size % _RECORD.size or size > RECORDS_PER_FRAME * _RECORD.size:
        return None
    records = tuple(_unpack(body))
    if len(records) * _RECORD.size != size:
        return None
    return Message(Kind.ENTRIES, row, nonce, number, records)


def _pack(tag: int, entry: Entry) -> bytes:
    key = entry.key
    return _RECORD.pack(
        tag,
        key.protocol,
        len(key.source),
        entry.state,
        key.source,
        key.destination,
        entry.server,
        key.source_port,
        key.destination_port,
        entry.server_port,
        entry.mark,
        entry.label.to_bytes(16, "big"),
        min(entry.timeout, LONGEST_TIMEOUT),
    )


def _unpack(body: bytes) -> Iterable[Record]:
    """The records of a frame's body, less any that is malformed."""
    for fields in _RECORD.iter_unpack(body):
        tag, protocol, size, state, source, destination, server = fields[:7]
        source_port, destination_port, server_port, mark, label, timeout = fields[7:]
        if protocol not in (TCP, UDP) or size not in (4, 16):
            continue
        if state >= len(_STATES) or timeout > LONGEST_TIMEOUT:
            continue
        key = Key(
            protocol, source[:size], destination[:size], source_port, destination_port
        )
        label = int.from_bytes(label, "big")
        yield (
            tag,
            Entry(
                key, server[:size], server_port, mark, label, _STATES[state], timeout
            ),
        )
