"""Reads from a database of any size, in requests that each hold its server briefly.

A server has one thread. It finds a row by its UUID at once, but by anything else
in a scan of the table, and most of a large answer's cost is in writing it out. So
one scan fetches the UUIDs alone, and the rows follow in pieces. Even the UUIDs of
100,000 rows take over half a second, so no scan asks for all of a table of ports.
"""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import Json, select, uuids_in

T = TypeVar("T")

#: Seconds. A server drops a connection that does not answer its probe after 5.
_IDLE = 4
_ROWS_A_REQUEST = 500
#: A monitor tries all its conditions in one scan, but that costs as much as a few.
_FEW = 3
#: It looks equalities up in a hash table, and tries other conditions one by one.
_EQUALITIES_A_REQUEST, _OTHERS_A_REQUEST = 4_000, 20


def _pieces(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while piece := list(itertools.islice(rest, size)):
        yield piece


class Reader:
    """Reads rows in pieces, each with its `_uuid`. Two pieces are of different moments."""

    def __init__(self, client: Client, redial: Callable[[], Client]) -> None:
        self._client = client
        self._redial = redial
        self._used_at = time.monotonic()

    @property
    def client(self) -> Client:
        """A live connection, for use at once."""
        if self._client.closed or time.monotonic() > self._used_at + _IDLE:
            self._client.close()
            self._client = self._redial()
        self._used_at = time.monotonic()
        return self._client

    def close(self) -> None:
        """Drop the connection. The next read connects again."""
        self._client.close()

    def where(self, table: str, columns: list[str], *where: Json) -> Iterator[Json]:
        """The rows that meet all conditions."""
        uuids = [row["_uuid"][1] for row in self.client.rows(table, ["_uuid"], *where)]
        return self.by_uuid(table, columns, uuids)

    def any_of(
        self, table: str, columns: list[str], conditions: Sequence[Json]
    ) -> Iterator[Json]:
        """The rows that meet one condition or more."""
        return self.by_uuid(table, columns, self._find(table, conditions))

    def having(
        self, table: str, columns: list[str], key: str, values: Collection[Json]
    ) -> Iterator[Json]:
        """The rows whose `key` is among `values`."""
        return self.any_of(table, columns, [[key, "==", value] for value in values])

    def children(
        self, table: str, columns: list[str], parent: str, column: str
    ) -> Iterator[Json]:
        """The rows that `column` refers to, in any row of `parent`."""
        parents = [row["_uuid"][1] for row in self.client.rows(parent, ["_uuid"])]
        rows = self.by_uuid(parent, [column], parents, _OTHERS_A_REQUEST)
        uuids = (uuid for row in rows for uuid in uuids_in(row[column]))
        return self.by_uuid(table, columns, uuids)

    def by_uuid(
        self,
        table: str,
        columns: list[str],
        uuids: Iterable[str],
        at_once: int = _ROWS_A_REQUEST,
    ) -> Iterator[Json]:
        for piece in _pieces(uuids, at_once):
            queries = (
                select(table, columns, ["_uuid", "==", ["uuid", u]]) for u in piece
            )
            for uuid, result in zip(piece, self.client.transact(*queries), strict=True):
                for row in result["rows"]:
                    row["_uuid"] = uuid
                    yield row

    def each(
        self, table: str, columns: list[str], conditions: Iterable[Json]
    ) -> Iterator[list[Json]]:
        """The rows of each condition in turn, at the cost of a scan for each."""
        for piece in _pieces(conditions, _OTHERS_A_REQUEST):
            queries = (select(table, columns, condition) for condition in piece)
            yield from (result["rows"] for result in self.client.transact(*queries))

    def _find(self, table: str, conditions: Sequence[Json]) -> set[str]:
        if len(conditions) <= _FEW:
            found = self.each(table, ["_uuid"], conditions)
            return {row["_uuid"][1] for rows in found for row in rows}
        equalities = all(function == "==" for _, function, _ in conditions)
        size = _EQUALITIES_A_REQUEST if equalities else _OTHERS_A_REQUEST
        uuids: set[str] = set()
        for piece in _pieces(conditions, size):
            client = self.client
            request = {"columns": ["_version"], "where": piece}
            initial, _ = client.call_all(
                ("monitor_cond", client.database, table, {table: [request]}),
                ("monitor_cancel", table),
            )
            uuids.update(initial.get(table, ()))
        return uuids
