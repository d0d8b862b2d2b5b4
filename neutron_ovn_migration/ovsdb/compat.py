"""Every private name of python-ovs and ovsdbapp that we use.

Neutron's constraints pick their releases, so `check` looks for each name at the
start. Where a name only saves time, the public API takes its place.
"""

import errno
import operator
import uuid
from typing import Any

from ovs import json, jsonrpc, stream, util
from ovs.db import idl as ovs_idl
from ovsdbapp.backend.ovs_idl import connection as ovsdbapp_connection

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.ovsdb.framing import Framer

Row = Any

_TLS_FILES = {
    role: f"_SSL_{role}_file" for role in ("private_key", "certificate", "ca_cert")
}
_OF_ANY_IDL = (
    "_session.get_seqno",
    "_session.is_connected",
    "_last_seqno",
    "_db.name",
    "state",
    "IDL_S_MONITORING",
    "server_tables",
)
_OF_OUR_IDL = (
    "_min_index",
    "last_id",
    "_session.remotes",
    "_session.next_remote",
    "_session.pick_remote",
    "_session.wait",
    "_session.recv_wait",
    "_session.reconnect.set_backoff",
    "_session.reconnect.set_name",
    "IDL_S_SERVER_SCHEMA_REQUESTED",
    "IDL_S_SERVER_MONITOR_REQUESTED",
)
_READS_QUICKLY = hasattr(ovs_idl.Row, "_uuid_to_row")


def check(idl: Any) -> None:
    """Raise ConfigError if this python-ovs lacks a name that we read of any IDL."""
    _require(idl, *_OF_ANY_IDL)
    table = next(iter(idl.tables.values()))
    _require(ovs_idl.Row(idl, table, uuid.UUID(int=0), {}), "_table.name")


def _require(subject: object, *names: str) -> None:
    for name in names:
        try:
            operator.attrgetter(name)(subject)
        except (AttributeError, KeyError):
            raise ConfigError(
                f"this release of python-ovs lacks {name!r}, which "
                f"neutron-ovn-migration needs; install a newer release of the latter"
            ) from None


def tls_files() -> dict[str, str | None]:
    """The TLS files that python-ovs uses in this process, by role."""
    _require(stream.Stream, *_TLS_FILES.values())
    return {role: getattr(stream.Stream, name) for role, name in _TLS_FILES.items()}


def forget_tls() -> None:
    """Let the next connection bring other files, for a process that has only one."""
    for name in _TLS_FILES.values():
        setattr(stream.Stream, name, None)


def table_of(row: Row) -> str:
    return str(row._table.name)


def server_of(idl: Any) -> Row | None:
    """What `_Server` says of the database, as of the latest connection."""
    table = (idl.server_tables or {}).get("Database")
    rows = table.rows.values() if table else ()
    return next((row for row in rows if single(row, "name") == idl._db.name), None)


def close_queue(connection: Any) -> None:
    if hasattr(connection.txns, "close"):
        connection.txns.close()
    elif pipe := getattr(connection.txns, "_wait_queue", None):
        pipe.alertin.close()  # Older ovsdbapp leaves these to the GC.
        pipe.alertout.close()


class Idl(ovsdbapp_connection.OvsdbIdl):
    """An ovsdbapp IDL that lets a subclass choose which server it uses."""

    def __init__(self, remotes: list[str], helper: Any, **options: Any) -> None:
        """Connect to the remotes in the order given."""
        _require(ovs_idl.Idl, "_Idl__check_server_db")
        super().__init__(",".join(remotes), helper, **options)
        check(self)
        _require(self, *_OF_OUR_IDL)
        self._session.remotes = remotes
        self._session.next_remote = 0
        self._session.pick_remote()
        if json.PARSER != json.PARSER_C:
            _parse_quickly(self._session)

    def accepts(self, server: Row) -> bool:
        """Say whether to use a server, before python-ovs's own check and any data."""
        raise NotImplementedError

    def _Idl__check_server_db(self) -> bool:
        server = server_of(self)
        accepted = server is None or self.accepts(server)
        return accepted and bool(super()._Idl__check_server_db())

    @property
    def least_index(self) -> int:
        """The RAFT index below which a clustered server is refused as stale."""
        return int(self._min_index)

    @least_index.setter
    def least_index(self, value: int) -> None:
        self._min_index = value

    @property
    def backoff(self) -> Any:
        """The session's Reconnect, which has the next remote's name and its timing."""
        return self._session.reconnect

    @property
    def has_stream(self) -> bool:
        return bool(self._session.is_connected())

    @property
    def awaits_greeting(self) -> bool:
        asking = (
            self.IDL_S_SERVER_SCHEMA_REQUESTED,
            self.IDL_S_SERVER_MONITOR_REQUESTED,
        )
        return self.has_stream and self.state in asking

    def reload(self) -> None:
        """Connect again, and download every row."""
        self.last_id = str(uuid.UUID(int=0))
        self._last_seqno = None
        self.force_reconnect()

    def wait(self, poller: Any) -> None:
        if current_session(self) is None:
            # The base class spins while it has a condition that it cannot send.
            self._session.wait(poller)
            self._session.recv_wait(poller)
        else:
            super().wait(poller)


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


def _parse_quickly(session: Any) -> None:
    """Give the session a C parser for JSON.

    As installed from PyPI, python-ovs parses a character at a time, which is most of
    the cost of a burst.
    """
    receive = session.recv
    needed = {"status", "stream", "received_bytes"}

    def recv() -> Any:
        rpc = getattr(session, "rpc", None)
        if rpc and type(rpc) is jsonrpc.Connection and needed <= vars(rpc).keys():
            rpc.__class__ = _QuickConnection
            rpc.framer = Framer()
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
    """A column's values as a list, even a single one, less any dangling reference."""
    if not (_READS_QUICKLY and isinstance(data := getattr(row, "_data", None), dict)):
        value = getattr(row, column)
        return value if isinstance(value, list) else [value]
    datum = data[column]
    if not datum.values:
        return []
    if not (base := datum.type.key).ref_table:
        return [atom.value for atom in datum.values]
    found = [row._uuid_to_row(atom.value, base) for atom in datum.values]
    return [each for each in found if each is not None]


def references(row: Row, column: str) -> tuple[str, ...]:
    """The UUIDs in a column, those of rows that the replica lacks included."""
    return tuple(sorted(str(atom.value) for atom in row._data[column].values))


def mapping(row: Row, column: str) -> dict[str, str]:
    if not isinstance(data := getattr(row, "_data", None), dict):
        return dict(getattr(row, column))
    return {key.value: value.value for key, value in data[column].values.items()}


def single(row: Row, column: str) -> Any:
    """The value of a column that always has one, and that is no reference."""
    if not isinstance(data := getattr(row, "_data", None), dict):
        return members(row, column)[0]
    return next(iter(data[column].values)).value
