"""What we need of an IDL's session, which python-ovs keeps private."""

import errno
from typing import Any

from ovs import jsonrpc, util

from neutron_ovn_migration.ovsdb.framing import Framer

Row = Any


def current_session(idl: Any) -> int | None:
    """A number that changes with each reconnect; None until the replica is whole.

    `idl.state` alone keeps its value through an outage.
    """
    session = idl._session
    number = session.get_seqno()
    whole = (
        session.is_connected()
        and number == idl._last_seqno
        and idl.state == idl.IDL_S_MONITORING
    )
    return int(number) if whole else None


def is_connected(connection: Any) -> bool:
    return current_session(connection.idl) is not None


def parse_quickly(idl: Any) -> None:
    """For an IDL of our own, before it connects.

    As installed from PyPI, python-ovs parses JSON a character at a time, which is
    most of the cost of a burst.
    """
    session, receive = idl._session, idl._session.recv

    def recv() -> Any:
        if session.rpc is not None and not isinstance(session.rpc, _QuickConnection):
            session.rpc.__class__, session.rpc.framer = _QuickConnection, Framer()
        return receive()

    session.recv = recv


class _QuickConnection(jsonrpc.Connection):
    framer: Framer

    def recv(self) -> tuple[int, Any]:
        while not (self.status or self.framer.messages):
            error, data = self.stream.recv(1 << 16)
            if error == errno.EAGAIN:
                return error, None
            if error or not data:
                self.error(error or util.EOF)
                break
            self.received_bytes += len(data)
            try:
                self.framer.feed(data)
            except ConnectionError:
                self.error(errno.EPROTO)
        if self.status:
            return self.status, None
        message = jsonrpc.Message.from_json(self.framer.messages.popleft())
        if isinstance(message, jsonrpc.Message):
            return 0, message
        self.error(errno.EPROTO)
        return self.status, None

    def recv_wait(self, poller: Any) -> None:
        if self.framer.messages:
            poller.immediate_wake()
        super().recv_wait(poller)


# An attribute of a Row is rebuilt and checked at each read, which costs ten times
# as much as these two and adds up in a burst. Some hosts pass copies with no data.


def members(row: Row, column: str) -> list[Any]:
    """A set, or a single value as a list of one. A dangling reference is left out."""
    if not isinstance(data := getattr(row, "_data", None), dict):
        value = getattr(row, column)
        return value if isinstance(value, list) else [value]
    datum = data[column]
    found = (row._uuid_to_row(atom.value, datum.type.key) for atom in datum.values)
    return [each for each in found if each is not None]


def mapping(row: Row, column: str) -> dict[str, str]:
    if not isinstance(data := getattr(row, "_data", None), dict):
        return dict(getattr(row, column))
    return {key.value: value.value for key, value in data[column].values.items()}


def single(row: Row, column: str) -> Any:
    return members(row, column)[0]
