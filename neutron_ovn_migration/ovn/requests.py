"""What NB says of the migrating ports, for an engine that reads SB through a relay.

A relay can lag by any time, and still call itself connected. It may then show an
earlier attempt's claim and acknowledgement while a retry waits. NB does not lag
with it, so an acknowledgement counts only if it is above the port's *floor*:
NB's counter when we first saw the request that NB has now.
"""

from collections.abc import Collection, Mapping

from neutron_ovn_migration.ovn.connections import Connections
from neutron_ovn_migration.ovn.schema import PORTS, WITH_REQUESTS
from neutron_ovn_migration.ovsdb.compat import Row, current_session, mapping, single
from neutron_ovn_migration.ovsdb.idl import between_batches

_LOCK_TIMEOUT = 0.02  # The caller has SB's.


class Requests:
    def __init__(self, connections: Connections) -> None:
        self._connections, self._idl = connections, connections.nb.idl
        self._ports: frozenset[str] = frozenset()
        self._version: object = None
        self._rows: dict[str, Row] = {}
        self._floors: dict[tuple[str, object], int] = {}

    def floors(self, ports: Collection[str]) -> dict[str, int] | None:
        """Of those that NB has migrating. None if its connection is too busy."""
        if not (ports or self._ports):
            return {}
        nb = self._connections.nb
        with between_batches(nb, _LOCK_TIMEOUT) as readable:
            if not readable:
                return None
            if self._ports != ports:
                self._ports = frozenset(ports)
                self._connections.follow(nb, PORTS, ports)
            session = current_session(self._idl)
            version = (session, self._idl.change_seqno, self._ports)
            if version != self._version:
                self._version = version
                self._floors = {} if session is None else self._read(session)
            return {port: floor for (port, _), floor in self._floors.items()}

    def _read(self, session: int) -> dict[tuple[str, object], int]:
        tables = self._idl.tables
        roots = tables["NB_Global"].rows.values()
        counter: int = max((single(row, "nb_cfg") for row in roots), default=0)
        # A reconnect can hide a rollback, so it makes every request a new one.
        requests: list[tuple[str, object]]
        if WITH_REQUESTS.missing({name: tables[name].columns for name in tables}):
            requests = [(port, session) for port in self._ports]  # A host's choice.
        else:
            # Each change brings a new string, so its identity shows a request that
            # went and came back between two of our looks. The key keeps it alive.
            requests = [
                (name, (session, text, id(text)))
                for name, row in self._find(tables[PORTS].rows).items()
                if "," in (text := mapping(row, "options").get("requested-chassis", ""))
            ]
        return {key: min(self._floors.get(key, counter), counter) for key in requests}

    def _find(self, table: Mapping[object, Row]) -> dict[str, Row]:
        """A host has every port, so they are searched only for one that is new."""
        rows = self._rows.items()
        self._rows = {
            n: r for n, r in rows if n in self._ports and table.get(r.uuid) is r
        }
        if self._ports - self._rows.keys():
            named = ((single(row, "name"), row) for row in table.values())
            self._rows = {name: row for name, row in named if name in self._ports}
        return self._rows
