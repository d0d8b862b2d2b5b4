"""The few OpenFlow 1.3 requests that the agent makes of its own bridge."""

import contextlib
import socket
import struct
from collections.abc import Iterator

from neutron_ovn_migration.core.errors import UnreachableError

_TIMEOUT = 2
_VERSION, _HEADER = 4, struct.Struct("!BBHI")
_HELLO, _ERROR, _PACKET_OUT, _REQUEST, _REPLY, _BARRIER, _DONE = (
    0,
    1,
    13,
    18,
    19,
    20,
    21,
)
_FLOWS, _AGGREGATE, _PORT_STATS = 1, 2, 4
_ANY, _CONTROLLER, _TABLE, _ALL_TABLES = 0xFFFFFFFF, 0xFFFFFFFD, 0xFFFFFFF9, 0xFF
_IN_PORT, _METADATA, _ETH_DST = 0x80000004, 0x80000408, 0x80000606
#: OVN keeps the datapath's key in the metadata, and the logical ports' in these.
_LOGICAL_INPORT, _LOGICAL_OUTPORT = 0x00011C04, 0x00011E04
#: Where OVN's logical pipeline begins.
_INGRESS_TABLE = 8
#: Nicira's resubmit, with the same input port. The table follows.
_RESUBMIT = struct.pack("!HHIHH", 0xFFFF, 16, 0x2320, 14, 0xFFF8)


@contextlib.contextmanager
def connected(path: str) -> Iterator["Bridge"]:
    """Raises UnreachableError, also for a request that fails."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_TIMEOUT)
            link.connect(path)
            yield Bridge(link)
    except OSError as error:
        raise UnreachableError(
            f"cannot ask the switch at {path!r}: {error.strerror or error}"
        ) from None


class Bridge:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._send(_HELLO, b"")

    def is_empty(self) -> bool:
        return not self._count(0, None, b"")

    def admits(self, binding: str, ofport: int) -> bool:
        """Whether table 0 has the flow for this Port_Binding and interface."""
        return bool(self._count(0, binding, struct.pack("!II", _IN_PORT, ofport)))

    def has_logical_flow(self, uuid: str, datapath: int) -> bool:
        match = struct.pack("!IQ", _METADATA, datapath)
        return bool(self._count(_ALL_TABLES, uuid, match))

    def delivers(self, datapath: int, mac: bytes, port: int) -> bool:
        """Whether a flow sends that address to that logical port."""
        match = struct.pack("!IQI6s", _METADATA, datapath, _ETH_DST, mac)
        flows = self._ask(_FLOWS, _flow_filter(_ALL_TABLES, None, match))
        # A learnt address has a flow that only sets the port, and that one comes early.
        return (
            _set_field(_LOGICAL_OUTPORT, struct.pack("!I", port)) + _RESUBMIT in flows
        )

    def received(self, ofport: int) -> int:
        """How many frames the interface has given the switch."""
        stats = self._ask(_PORT_STATS, struct.pack("!I4x", ofport))
        count = int(struct.unpack_from("!Q", stats, 8)[0]) if stats else 0
        return 0 if count == 2**64 - 1 else count  # That stands for "not counted".

    def send_as_interface(self, ofport: int, frame: bytes) -> None:
        self._packet_out(ofport, struct.pack("!HHIH6x", 0, 16, _TABLE, 0), frame)

    def send_as_logical_port(self, datapath: int, port: int, frame: bytes) -> None:
        actions = (
            _set_field(_METADATA, struct.pack("!Q", datapath))
            + _set_field(_LOGICAL_INPORT, struct.pack("!I", port))
            + _RESUBMIT
            + struct.pack("!B3x", _INGRESS_TABLE)
        )
        self._packet_out(_CONTROLLER, actions, frame)

    def barrier(self) -> None:
        """Returns once the switch has dealt with all that was sent."""
        self._send(_BARRIER, b"")
        self._receive(_DONE)

    def _packet_out(self, in_port: int, actions: bytes, frame: bytes) -> None:
        header = struct.pack("!IIH6x", _ANY, in_port, len(actions))
        self._send(_PACKET_OUT, header + actions + frame)
        self.barrier()

    def _count(self, table: int, uuid: str | None, match: bytes) -> int:
        stats = self._ask(_AGGREGATE, _flow_filter(table, uuid, match))
        return int(struct.unpack_from("!I", stats, 16)[0])

    def _ask(self, kind: int, body: bytes) -> bytes:
        self._send(_REQUEST, struct.pack("!HH4x", kind, 0) + body)
        parts = [self._receive(_REPLY)]
        while parts[-1][3] & 1:  # More is to follow.
            parts.append(self._receive(_REPLY))
        return b"".join(part[8:] for part in parts)

    def _send(self, kind: int, body: bytes) -> None:
        header = _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0)
        self._link.sendall(header + body)

    def _receive(self, wanted: int) -> bytes:
        while True:
            _, kind, length, _ = _HEADER.unpack(self._read(_HEADER.size))
            body = self._read(length - _HEADER.size)
            if kind == _ERROR:
                raise ConnectionError("it refuses the request, or OpenFlow 1.3")
            if kind == wanted:
                return body

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (chunk := self._link.recv(count - len(data))):
                raise ConnectionError("it closed the connection")
            data += chunk
        return data


def _flow_filter(table: int, uuid: str | None, match: bytes) -> bytes:
    """A row's flows have the start of its UUID as their cookie."""
    cookie = (int(uuid[:8], 16), 2**64 - 1) if uuid else (0, 0)
    fields = struct.pack("!HH", 1, 4 + len(match)) + match
    header = struct.pack("!B3xII4xQQ", table, _ANY, _ANY, *cookie)
    return header + fields + bytes(-len(fields) % 8)


def _set_field(field: int, value: bytes) -> bytes:
    return struct.pack("!HHI", 25, 16, field) + value.ljust(8, b"\0")
