"""A live copy of some tables, for a part that is not the engine."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from neutron_ovn_migration.ovsdb.cluster import Prefer, connect
from neutron_ovn_migration.ovsdb.compat import Row, current_session, table_of
from neutron_ovn_migration.ovsdb.idl import (
    Connection,
    FilteredIdl,
)
from neutron_ovn_migration.ovsdb.operations import Json
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.ovsdb.schema import Schema
from neutron_ovn_migration.service.supervisor import Supervisor


class Replica:
    """A live copy of some tables, which calls `changed(table, event, row, old)`.

    That call runs on the connection's thread.

    A reconnect can hide deletions, so after `reloaded()` read all rows again.
    """

    def __init__(
        self,
        remotes: str,
        databases: Databases,
        needs: Schema,
        changed: Callable[[str, str, Row, Row], object],
        only: Mapping[str, list[Json]] | None = None,
    ) -> None:
        self._remotes = remotes
        self._databases = databases
        self._needs = needs
        self._changed = changed
        self._only = only or {}
        self._connection: Any = None
        self._session: int | None = None

    @contextlib.contextmanager
    def running(self, supervisor: Supervisor) -> Iterator[None]:
        remotes = self._remotes
        databases = self._databases
        needs = self._needs
        timeout = databases.timeout
        with connect(
            remotes, needs, timeout, databases.tls, prefer=Prefer.ANY
        ) as client:
            client.check_schema(needs)
            idl = FilteredIdl(remotes, needs, client, databases)
        idl.notify = lambda event, row, old=None: self._changed(
            table_of(row), event, row, old
        )
        for table, alternatives in self._only.items():
            idl.cond_change(table, alternatives)
        self._session = None
        with Connection(idl, timeout).running(supervisor) as self._connection:
            yield

    @property
    def connected(self) -> bool:
        idl = self._connection and self._connection.idl
        return bool(idl) and not idl.loop.stopping and current_session(idl) is not None

    @property
    def lock(self) -> contextlib.AbstractContextManager[object]:
        """The lock that holds updates back. The methods below need it."""
        lock: contextlib.AbstractContextManager[object] = self._connection.lock
        return lock

    def reloaded(self) -> bool:
        """True once for each connection, when its copy is whole."""
        session = current_session(self._connection.idl)
        fresh = session not in (None, self._session)
        self._session = session
        return fresh

    def filter(self, table: str, alternatives: list[Json]) -> bool:
        """Change which rows are sent. Returns whether the copy already has just those."""
        idl = self._connection.idl
        if idl.cond_change(table, alternatives) <= idl.cond_seqno:
            return True
        self._connection.wake()
        return False

    def rows(self, table: str) -> Iterable[Row]:
        rows: Iterable[Row] = self._connection.idl.tables[table].rows.values()
        return rows
