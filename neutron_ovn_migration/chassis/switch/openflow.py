"""The few OpenFlow 1.3 requests that the agent makes of its own bridge."""

import contextlib
import socket
import struct
from collections.abc import Iterator

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.core.frames import mac_bytes

_TIMEOUT = 2
_VERSION, _HEADER = 4, struct.Struct("!BBHI")
_HELLO, _ERROR = 0, 1
_PACKET_OUT, _FLOW_MOD = 13, 14
_REQUEST, _REPLY = 18, 19
_BARRIER, _DONE = 20, 21
_FLOWS, _AGGREGATE = 1, 2
_ANY, _CONTROLLER, _TABLE, _ALL_TABLES = 0xFFFFFFFF, 0xFFFFFFFD, 0xFFFFFFF9, 0xFF
_IN_PORT, _METADATA = 0x80000004, 0x80000408
_ETH_DST, _MASKED_ETH_DST, _ETH_SRC = 0x80000606, 0x8000070C, 0x80000806
_ETH_TYPE, _IP_PROTO, _ICMPV6_TYPE = 0x80000A02, 0x80001401, 0x80003A01
_APPLY_ACTIONS = _RESET_COUNTS = 4
#: OVN keeps the datapath's key in the metadata, and the logical ports' in these.
_LOGICAL_INPORT, _LOGICAL_OUTPORT = 0x00011C04, 0x00011E04
#: Where OVN's logical pipeline begins.
_INGRESS_TABLE = 8
#: Nicira's resubmit, with the same input port. The table follows.
_RESUBMIT = struct.pack("!HHIHH", 0xFFFF, 16, 0x2320, 14, 0xFFF8)

#: Seconds for which a counter stays in the switch unless it is put in again.
COUNTERS_LAST = 15
#: OVN's cookies have only 32 bits, and its priorities in table 0 are far lower.
_COUNTER_COOKIE, _COUNTER_PRIORITY = 0x6F766E6D_00000001, 60_000
#: Unicast, broadcast and neighbour advertisements. An interface that is merely up
#: sends other multicast: duplicate address detection, MLD, router solicitations, LLDP.
_GUEST_FRAMES = (
    struct.pack("!I6s6s", _MASKED_ETH_DST, b"", b"\x01"),
    struct.pack("!I6s", _ETH_DST, b"\xff" * 6),
    struct.pack("!IHIBIB", _ETH_TYPE, 0x86DD, _IP_PROTO, 58, _ICMPV6_TYPE, 136),
)


class ShutOutError(UnreachableError):
    """The switch runs, but will not talk to us, so that waiting cannot help."""


@contextlib.contextmanager
def connected(path: str) -> Iterator["Bridge"]:
    """Raises UnreachableError, also for a request that fails."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_TIMEOUT)
            link.connect(path)
            yield Bridge(link)
    except OSError as error:
        kind = ShutOutError if isinstance(error, PermissionError) else UnreachableError
        raise kind(
            f"cannot ask the switch at {path!r}: {error.strerror or error}"
        ) from None
    except struct.error:
        raise UnreachableError(f"the switch at {path!r} sent a short reply") from None


class Bridge:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._send(_HELLO, b"")
        version, hello = self._receive_any()[::2]
        # Its one element, if it has any, is a bitmap of the versions that it speaks.
        offered = int.from_bytes(hello[4:8], "big") or (2 << version) - 1
        if not offered & 1 << _VERSION:
            raise PermissionError("its bridge's protocols leave out OpenFlow13")

    def is_empty(self) -> bool:
        """Whether table 0 has none of OVN's flows."""
        return self._count(0, 0, b"")[1] == self._count(0, _COUNTER_COOKIE, b"")[1]

    def admits(self, binding: str, ofport: int) -> bool:
        """Whether table 0 has the flow for this Port_Binding and interface."""
        return bool(self._count(0, _cookie(binding), _in_port(ofport))[1])

    def has_logical_flow(self, uuid: str, datapath: int) -> bool:
        match = struct.pack("!IQ", _METADATA, datapath)
        return bool(self._count(_ALL_TABLES, _cookie(uuid), match)[1])

    def delivers(self, datapath: int, mac: bytes, port: int) -> bool:
        """Whether a flow sends that address to that logical port."""
        match = struct.pack("!IQI6s", _METADATA, datapath, _ETH_DST, mac)
        flows = self._ask(_FLOWS, _flow_filter(_ALL_TABLES, 0, match))
        # A learnt address has a flow that only sets the port, and that one comes early.
        return (
            _set_field(_LOGICAL_OUTPORT, struct.pack("!I", port)) + _RESUBMIT in flows
        )

    def count_guest_frames(self, ofport: int, mac: str | None, afresh: bool) -> None:
        """Put in flows that count the guest's frames, and hand each back to table 0.

        They mark it in the register that OVN's own flow overwrites, and so change nothing.
        """
        unmarked = _in_port(ofport) + struct.pack("!II", _LOGICAL_INPORT, 0)
        if mac:
            unmarked += struct.pack("!I6s", _ETH_SRC, mac_bytes(mac))
        actions = _set_field(_LOGICAL_INPORT, struct.pack("!I", 1)) + _resubmit(0)
        apply = struct.pack("!HH4x", _APPLY_ACTIONS, 8 + len(actions)) + actions
        header = struct.pack(
            "!Q12xHH", _COUNTER_COOKIE, COUNTERS_LAST, _COUNTER_PRIORITY
        )
        header += struct.pack(
            "!IIIH2x", _ANY, _ANY, _ANY, _RESET_COUNTS if afresh else 0
        )
        for kind in _GUEST_FRAMES:
            self._send(_FLOW_MOD, header + _match(unmarked + kind) + apply)
        self.barrier()

    def guest_frames(self, ofport: int) -> int | None:
        """What those flows have counted. None if they have gone, as at a restart."""
        packets, flows = self._count(0, _COUNTER_COOKIE, _in_port(ofport))
        return packets if flows else None

    def send_as_interface(self, ofport: int, frame: bytes) -> None:
        self._packet_out(ofport, struct.pack("!HHIH6x", 0, 16, _TABLE, 0), frame)

    def send_as_logical_port(self, datapath: int, port: int, frame: bytes) -> None:
        actions = (
            _set_field(_METADATA, struct.pack("!Q", datapath))
            + _set_field(_LOGICAL_INPORT, struct.pack("!I", port))
            + _resubmit(_INGRESS_TABLE)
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

    def _count(self, table: int, cookie: int, match: bytes) -> tuple[int, int]:
        """The packets that the matching flows have had, and the number of those flows."""
        stats = self._ask(_AGGREGATE, _flow_filter(table, cookie, match))
        packets, flows = struct.unpack_from("!Q8xI", stats)
        return packets, flows

    def _ask(self, kind: int, body: bytes) -> bytes:
        self._send(_REQUEST, struct.pack("!HH4x", kind, 0) + body)
        parts = [self._receive(_REPLY)]
        while struct.unpack_from("!2xH4x", parts[-1])[0] & 1:  # More is to follow.
            parts.append(self._receive(_REPLY))
        return b"".join(part[8:] for part in parts)

    def _send(self, kind: int, body: bytes) -> None:
        header = _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0)
        self._link.sendall(header + body)

    def _receive(self, wanted: int) -> bytes:
        while True:
            _, kind, body = self._receive_any()
            if kind == _ERROR:
                raise ConnectionError("it refuses the request")
            if kind == wanted:
                return body

    def _receive_any(self) -> tuple[int, int, bytes]:
        version, kind, length, _ = _HEADER.unpack(self._read(_HEADER.size))
        return version, kind, self._read(length - _HEADER.size)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (chunk := self._link.recv(count - len(data))):
                raise ConnectionError("it closed the connection")
            data += chunk
        return data


def _cookie(uuid: str) -> int:
    """A row's flows have the start of its UUID as their cookie."""
    return int(uuid[:8], 16)


def _flow_filter(table: int, cookie: int, match: bytes) -> bytes:
    """A cookie of 0 stands for any."""
    mask = 2**64 - 1 if cookie else 0
    return struct.pack("!B3xII4xQQ", table, _ANY, _ANY, cookie, mask) + _match(match)


def _match(fields: bytes) -> bytes:
    match = struct.pack("!HH", 1, 4 + len(fields)) + fields
    return match + bytes(-len(match) % 8)


def _in_port(ofport: int) -> bytes:
    return struct.pack("!II", _IN_PORT, ofport)


def _resubmit(table: int) -> bytes:
    return _RESUBMIT + struct.pack("!B3x", table)


def _set_field(field: int, value: bytes) -> bytes:
    return struct.pack("!HHI", 25, 16, field) + value.ljust(8, b"\0")
