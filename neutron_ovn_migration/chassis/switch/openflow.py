"""An OpenFlow 1.3 connection to a bridge on this host."""

import contextlib
import selectors
import socket
import struct
from collections.abc import Iterable, Iterator

from neutron_ovn_migration.chassis.switch.messages import (
    ANY,
    CONTROLLER,
    CONTROLLER_ID,
    NICIRA,
    Flow,
    match,
)
from neutron_ovn_migration.core.errors import UnreachableError

_TIMEOUT = 2
_VERSION = 4
_HEADER = struct.Struct("!BBHI")

# Types of message.
_HELLO = 0
_ERROR = 1
_ECHO = 2
_ECHO_REPLY = 3
_EXPERIMENTER = 4
_SET_CONFIG = 9
_PACKET_IN = 10
_PACKET_OUT = 13
_FLOW_MOD = 14
_REQUEST = 18
_REPLY = 19
_BARRIER = 20
_DONE = 21

# Types of multipart request.
_FLOWS = 1
_AGGREGATE = 2
_TABLES = 3
_PORTS = 4

# A flow modification's commands, its instruction and its flag.
_ADD = 0
_DELETE = 3
_DELETE_STRICT = 4
_APPLY_ACTIONS = 4
_RESET_COUNTS = 4

# Nicira's type of message.
_SET_CONTROLLER_ID = 20

# OpenFlow 1.3 has bundles as an extension.
_ONF = 0x4F4E4600
_BUNDLE_CONTROL = 2300
_BUNDLE_ADD = 2301
_OPEN = 0
_COMMIT = 4
_ATOMIC_AND_ORDERED = 3

_WHOLE = 2**64 - 1
#: Frames that may wait for the caller. Any more are dropped.
_MOST_FRAMES = 4096


class ShutOutError(UnreachableError):
    """The switch runs, but will not talk to us, so that waiting cannot help."""


class NotListeningError(UnreachableError):
    """The bridge has no socket, or nobody is behind it."""


class RefusedRequestError(ConnectionError):
    """The switch has answered a request with an error."""


@contextlib.contextmanager
def connected(path: str) -> Iterator["Channel"]:
    """Raises UnreachableError, also for a request that fails."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_TIMEOUT)
            link.connect(path)
            yield Channel(link)
    except OSError as error:
        kind = UnreachableError
        if isinstance(error, PermissionError):
            kind = ShutOutError
        elif isinstance(error, FileNotFoundError | ConnectionRefusedError):
            kind = NotListeningError
        raise kind(
            f"cannot ask the switch at {path!r}: {error.strerror or error}"
        ) from None
    except struct.error:
        raise UnreachableError(f"the switch at {path!r} sent a short reply") from None


class Channel:
    """An OpenFlow connection. What is sent waits for `flush`, or a call with an answer."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self._sent = bytearray()
        self._received = bytearray()
        self._frames: list[tuple[int, bytes]] = []
        self._send(_HELLO, b"")
        self.flush()
        version, _, hello = self._next()
        # Its one element, if it has any, is a bitmap of the versions that it speaks.
        offered = int.from_bytes(hello[4:8], "big") or (2 << version) - 1
        if not offered & 1 << _VERSION:
            raise PermissionError("its bridge's protocols leave out OpenFlow13")

    def add(self, flow: Flow, reset_counts: bool = False) -> None:
        flags = _RESET_COUNTS if reset_counts else 0
        self._send(_FLOW_MOD, _flow_mod(_ADD, flow, flags))

    def delete(self, flow: Flow) -> None:
        self._send(_FLOW_MOD, _flow_mod(_DELETE_STRICT, flow))

    def delete_all(self, cookie: int, fields: bytes) -> None:
        self._send(_FLOW_MOD, _flow_mod(_DELETE, Flow(cookie, 0, fields, b"", 0)))

    def bundle(self, deleted: Iterable[Flow], added: Iterable[Flow]) -> None:
        """Delete and add flows atomically, so that no packet sees half of the change."""
        changes = [_flow_mod(_DELETE_STRICT, flow) for flow in deleted]
        changes += [_flow_mod(_ADD, flow) for flow in added]
        self._bundle(_BUNDLE_CONTROL, _OPEN)
        for change in changes:
            self._bundle(_BUNDLE_ADD, 0, _message(_FLOW_MOD, change))
        self.barrier()  # The switch would commit without a flow that it has refused.
        self._bundle(_BUNDLE_CONTROL, _COMMIT)
        self.barrier()

    def packet_out(
        self, actions: bytes, frame: bytes, in_port: int = CONTROLLER
    ) -> None:
        header = struct.pack("!IIH6x", ANY, in_port, len(actions))
        self._send(_PACKET_OUT, header + actions + frame)

    def nicira(self, subtype: int, body: bytes) -> None:
        self._send(_EXPERIMENTER, struct.pack("!II", NICIRA, subtype) + body)

    def count(
        self, table: int, cookie: int, fields: bytes, mask: int = _WHOLE
    ) -> tuple[int, int]:
        """The packets that the matching flows have had, and the number of those flows."""
        stats = self._ask(_AGGREGATE, table, cookie, mask, fields)
        packets, flows = struct.unpack_from("!Q8xI", stats)
        return packets, flows

    def flows(self, table: int, fields: bytes, cookie: int | None = None) -> list[Flow]:
        """The flows that match on these fields, and perhaps on others."""
        mask = 0 if cookie is None else _WHOLE
        return list(_read_flows(self._ask(_FLOWS, table, cookie or 0, mask, fields)))

    def table_sizes(self) -> dict[int, int]:
        """The number of flows in each table. The switch need not count them."""
        return dict(struct.iter_unpack("!B3xI16x", self._request(_TABLES)))

    def received(self, ofport: int) -> int | None:
        """The frames that this interface has sent to the switch. None if it has gone."""
        stats = self._request(_PORTS, struct.pack("!I4x", ofport))
        count = struct.unpack_from("!8xQ", stats)[0] if stats else _WHOLE
        return None if count == _WHOLE else count

    def listen(self) -> None:
        """From now on, take the frames that `to_agent` sends."""
        self.nicira(_SET_CONTROLLER_ID, struct.pack("!6xH", CONTROLLER_ID))
        self._send(_SET_CONFIG, struct.pack("!HH", 0, 0xFFFF))

    def take_frames(self, timeout: float) -> list[tuple[int, bytes]]:
        """The frames sent to the agent, each with its input port. Waits only for a first."""
        with selectors.PollSelector() as selector:
            selector.register(self.link, selectors.EVENT_READ)
            if selector.select(0 if self._frames or self._has_message() else timeout):
                self._read()
        while self._has_message():
            self._handle(*self._next()[1:])
        frames, self._frames = self._frames, []
        return frames

    def flush(self) -> None:
        # In pieces, since the timeout is for a whole call.
        for start in range(0, len(self._sent), 1 << 16):
            self.link.sendall(self._sent[start : start + (1 << 16)])
        self._sent.clear()

    def barrier(self) -> None:
        """Wait until the switch has dealt with all that was sent."""
        self._send(_BARRIER, b"")
        self._receive(_DONE)

    def _bundle(self, kind: int, command: int, message: bytes = b"") -> None:
        header = struct.pack("!IIIHH", _ONF, kind, 1, command, _ATOMIC_AND_ORDERED)
        self._send(_EXPERIMENTER, header + message)

    def _ask(
        self, kind: int, table: int, cookie: int, mask: int, fields: bytes
    ) -> bytes:
        header = struct.pack("!B3xII4xQQ", table, ANY, ANY, cookie, mask)
        return self._request(kind, header + match(fields))

    def _request(self, kind: int, body: bytes = b"") -> bytes:
        self._send(_REQUEST, struct.pack("!HH4x", kind, 0) + body)
        parts = [self._receive(_REPLY)]
        while struct.unpack_from("!2xH4x", parts[-1])[0] & 1:  # More is to follow.
            parts.append(self._receive(_REPLY))
        return b"".join(part[8:] for part in parts)

    def _send(self, kind: int, body: bytes) -> None:
        self._sent += _message(kind, body)

    def _receive(self, wanted: int) -> bytes:
        self.flush()
        while True:
            _, kind, body = self._next()
            if kind == wanted:
                return body
            self._handle(kind, body)

    def _handle(self, kind: int, body: bytes) -> None:
        if kind == _ERROR:
            raise RefusedRequestError(f"it refuses a request, with {body[:4].hex()}")
        if kind == _ECHO:
            self._send(_ECHO_REPLY, body)
        elif kind == _PACKET_IN and len(self._frames) < _MOST_FRAMES:
            size, in_port = struct.unpack_from("!H4xI", body, 18)  # The first field.
            self._frames.append((in_port, body[16 + size + -size % 8 + 2 :]))

    def _has_message(self) -> bool:
        size = int.from_bytes(self._received[2:4], "big")
        return len(self._received) >= max(size, _HEADER.size)

    def _next(self) -> tuple[int, int, bytes]:
        while not self._has_message():
            self._read()
        version, kind, size, _ = _HEADER.unpack_from(self._received)
        body = bytes(self._received[_HEADER.size : size])
        del self._received[: max(size, _HEADER.size)]
        return version, kind, body

    def _read(self) -> None:
        if not (chunk := self.link.recv(1 << 18)):
            raise ConnectionError("it closed the connection")
        self._received += chunk


def _message(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


def _flow_mod(command: int, flow: Flow, flags: int = 0) -> bytes:
    body = struct.pack("!QQBB2x", flow.cookie, _WHOLE, flow.table, command)
    body += struct.pack("!HHIIIH2x", flow.lasts, flow.priority, ANY, ANY, ANY, flags)
    body += match(flow.fields)
    if command == _ADD:
        body += struct.pack("!HH4x", _APPLY_ACTIONS, 8 + len(flow.actions))
        body += flow.actions
    return body


def _read_flows(stats: bytes) -> Iterator[Flow]:
    start = 0
    while start < len(stats):
        size, table, priority, lasts, cookie, match_size = struct.unpack_from(
            "!HB9xH2xH6xQ18xH", stats, start
        )
        rest = stats[start + 48 : start + size]
        instructions = rest[match_size + -match_size % 8 :]
        actions = b""
        while instructions:
            kind, length = struct.unpack_from("!HH", instructions)
            if kind == _APPLY_ACTIONS:
                actions = instructions[8:length]
            instructions = instructions[max(length, 8) :]
        yield Flow(cookie, priority, rest[4:match_size], actions, lasts, table)
        start += max(size, 48)
