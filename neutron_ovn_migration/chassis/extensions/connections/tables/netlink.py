"""The kernel's messages about connection tracking (linux/netfilter/nfnetlink_conntrack.h).

Pure. A zone's entries have only a few layouts, so each is worked out once, as a Struct.
"""

import functools
import operator
import socket
import struct
from collections.abc import Iterator
from typing import Any

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    TCP,
    UDP,
    Entry,
    Key,
    State,
)

HEADER = struct.Struct("=IHHII")

# Types of message.
ERROR = 2
DONE = 3
NEW = 0x100
GET = 0x101
DELETE = 0x102

# Flags of a request.
DUMP = 0x300
CREATE_ANEW = 0x600

# Types of attribute.
_ORIGINAL = 1
_REPLY = 2
_STATUS = 3
_PROTOINFO = 4
_SOURCE_NAT = 6
_TIMEOUT = 7
_MARK = 8
_DESTINATION_NAT = 13
_ZONE = 18
_LABELS = 22
_NESTED = 0x8000

# Bits of an entry's status.
_SEEN_REPLY = 2
_ASSURED = 4
_CONFIRMED = 8

#: TCP's flags and their mask: windows are scaled, SACK is permitted, and no packet is
#: refused for being outside the window.
_LIBERAL = b"\x0b\x0b"
#: The kernel still follows the window. Once a burst has left it, the entry seems to have
#: unacknowledged data for good, and lasts 5 idle minutes in place of 5 days.
_WIDEST_SCALE = bytes([14])
_ICMP = (1, 58)
_STATES = tuple(State)

#: Where an entry's message has each value that we read. IPv6's addresses are 3 and 4.
_PATHS = {
    (_ORIGINAL, 2, 1): "protocol",
    (_ORIGINAL, 1, 1): "source",
    (_ORIGINAL, 1, 3): "source",
    (_ORIGINAL, 1, 2): "destination",
    (_ORIGINAL, 1, 4): "destination",
    (_ORIGINAL, 2, 2): "source_port",
    (_ORIGINAL, 2, 3): "destination_port",
    (_REPLY, 1, 1): "server",
    (_REPLY, 1, 3): "server",
    (_REPLY, 1, 2): "client",
    (_REPLY, 1, 4): "client",
    (_REPLY, 2, 2): "server_port",
    (_REPLY, 2, 3): "client_port",
    (_STATUS,): "status",
    (_PROTOINFO, 1, 1): "state",
    (_TIMEOUT,): "timeout",
    (_MARK,): "mark",
    (_LABELS,): "label",
}
_NAMES = tuple(dict.fromkeys(_PATHS.values()))
_AS_BYTES = ("source", "destination", "server", "client", "label")


class _Layout:
    """Where the values are, in every message that has this one's attribute headers."""

    def __init__(self, body: bytes) -> None:
        self._headers = "!4x"
        self._values = "!4x"
        self._names: list[str] = []
        self._walk(body, 4, len(body), ())
        self.headers = struct.Struct(self._headers)
        self.values = struct.Struct(self._values)
        self.signature = self.headers.unpack_from(body)
        order = (self._names.index(n) if n in self._names else -1 for n in _NAMES)
        self._in_order = operator.itemgetter(*order)

    def read(self, body: bytes) -> tuple[Any, ...]:
        """A message's values in the order of `_NAMES`, with 0 for one that is absent."""
        return tuple(self._in_order((*self.values.unpack_from(body), 0)))

    def _walk(self, body: bytes, at: int, end: int, above: tuple[int, ...]) -> None:
        while at < end:
            size, kind = struct.unpack_from("=HH", body, at)
            path = (*above, kind & 0x3FFF)
            room = size - 4 + -size % 4
            self._headers += "I"
            self._values += "4x"
            if kind & _NESTED:
                self._walk(body, at + 4, at + size, path)
            elif name := _PATHS.get(path):
                code = (
                    f"{size - 4}s"
                    if name in _AS_BYTES
                    else {5: "B", 6: "H", 8: "I"}[size]
                )
                self._names.append(name)
                self._headers += f"{room}x"
                self._values += f"{code}{-size % 4}x"
            else:
                self._headers += f"{room}x"
                self._values += f"{room}x"
            at += 4 + room


class Reader:
    """Parses the kernel's messages into entries, and remembers their layouts."""

    def __init__(self) -> None:
        self._layouts: dict[int, list[_Layout]] = {}
        #: Counts the entries that an Entry cannot express.
        self.others = 0

    def entry(self, body: bytes) -> Entry | None:
        """Parse one message. None for ICMP, and for those that `others` counts."""
        values = self._layout_of(body).read(body)
        protocol, source, destination, source_port, destination_port = values[:5]
        server, client, server_port, client_port = values[5:9]
        status, state, timeout, mark, label = values[9:]
        if protocol in _ICMP:
            return None
        if protocol not in (TCP, UDP) or client != source or client_port != source_port:
            self.others += 1
            return None
        if state > State.LAST_ACK:
            state = State.GONE
        elif not status & _SEEN_REPLY:
            state = State.UNANSWERED
        else:
            state = state or State.OPEN
        key = Key(protocol, source, destination, source_port, destination_port)
        label = int.from_bytes(label, "little") if label else 0
        return Entry(key, server, server_port, mark, label, _STATES[state], timeout)

    def _layout_of(self, body: bytes) -> _Layout:
        known = self._layouts.setdefault(len(body), [])
        for layout in known:
            if layout.headers.unpack_from(body) == layout.signature:
                return layout
        known.append(_Layout(body))
        return known[-1]


def split(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each message's type, sequence number and body."""
    at = 0
    while at < len(data):
        size, kind, _, number, _ = HEADER.unpack_from(data, at)
        yield kind, number, data[at + HEADER.size : at + size]
        at += size + -size % 4


def request(kind: int, flags: int, number: int, body: bytes) -> bytes:
    return HEADER.pack(HEADER.size + len(body), kind, 1 | flags, number, 0) + body


@functools.lru_cache(1024)
def in_zone(zone: int) -> bytes:
    """The attribute that every message about an entry of that zone has."""
    return _attribute(_ZONE, zone.to_bytes(2, "big"))


def is_in_zone(body: bytes, attribute: bytes) -> bool:
    """Whether a message has this zone attribute.

    Only the top level counts, since an address could hold the same bytes.
    """
    at = 4
    while at < len(body):
        size, kind = struct.unpack_from("=HH", body, at)
        if kind == _ZONE:
            return body.startswith(attribute, at)
        at += size + -size % 4
    return False


def naming(zone: int, key: Key) -> bytes:
    """The body that finds an entry, by either of its directions."""
    family = socket.AF_INET if len(key.source) == 4 else socket.AF_INET6
    return bytes((family, 0, 0, 0)) + _tuple(_ORIGINAL, key) + in_zone(zone)


def prolonging(zone: int, entry: Entry) -> bytes:
    return naming(zone, entry.key) + _number(_TIMEOUT, max(entry.timeout, 1))


def creating(zone: int, entry: Entry) -> bytes:
    key = entry.key
    body = prolonging(zone, entry) + _tuple(_REPLY, key.reversed())
    body += _marks(key.protocol, entry.state, entry.mark, entry.label)
    if entry.is_translated:
        # Unless the source is pinned too, the kernel ends a clash by changing its port.
        body += _nat(_DESTINATION_NAT, entry.server, entry.server_port)
        body += _nat(_SOURCE_NAT, key.source, key.source_port)
    return body


@functools.lru_cache(1024)
def _marks(protocol: int, state: State, mark: int, label: int) -> bytes:
    body = _number(_STATUS, _SEEN_REPLY | _ASSURED | _CONFIRMED) + _number(_MARK, mark)
    if label:
        body += _attribute(_LABELS, label.to_bytes(16, "little"))
    if protocol == TCP:
        # The rest of a handshake is valid for an open connection, whichever end sent what.
        tcp = _attribute(1, bytes([max(state, State.OPEN)]))
        tcp += _attribute(2, _WIDEST_SCALE) + _attribute(3, _WIDEST_SCALE)
        tcp += _attribute(4, _LIBERAL) + _attribute(5, _LIBERAL)
        body += _attribute(_PROTOINFO | _NESTED, _attribute(1 | _NESTED, tcp))
    return body


@functools.cache
def _tuple_parts(kind: int, protocol: int, size: int) -> tuple[bytes, ...]:
    """What comes before each of a tuple's four values, and after the last."""
    first = 1 if size == 4 else 3
    ends = _attribute(first, b"?" * size) + _attribute(first + 1, b"?" * size)
    ports = (
        _attribute(1, bytes([protocol])) + _attribute(2, b"??") + _attribute(3, b"??")
    )
    whole = _attribute(1 | _NESTED, ends) + _attribute(2 | _NESTED, ports)
    return tuple(filter(None, _attribute(kind | _NESTED, whole).split(b"?")))


def _tuple(kind: int, key: Key) -> bytes:
    protocol, source, destination, source_port, destination_port = key
    a, b, c, d, e = _tuple_parts(kind, protocol, len(source))
    ports = source_port.to_bytes(2, "big") + d + destination_port.to_bytes(2, "big")
    return b"".join((a, source, b, destination, c, ports, e))


def _nat(kind: int, address: bytes, port: int) -> bytes:
    packed = port.to_bytes(2, "big")
    ports = _attribute(3 | _NESTED, _attribute(1, packed) + _attribute(2, packed))
    return _attribute(
        kind | _NESTED, _attribute(1 if len(address) == 4 else 4, address) + ports
    )


def _number(kind: int, value: int) -> bytes:
    return struct.pack("=HH", 8, kind) + value.to_bytes(4, "big")


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
