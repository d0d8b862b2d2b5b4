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

_LOCK_TIMEOUT = 0.02  # The caller holds SB's lock.
_NOT_MONITORED = "not monitored"


class Requests:
    """The floor of each migrating port, read from the engine's replica of NB."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._idl = connections.nb.idl
        self._ports: frozenset[str] = frozenset()
        self._version: object = None
        self._rows: dict[str, Row] = {}
        self._session: int | None = None
        #: Each port's `requested-chassis` as it was last read, and its floor.
        self._requests: dict[str, str] = {}
        self._floors: dict[str, int] = {}

    def floors(self, ports: Collection[str]) -> dict[str, int] | None:
        """The floors of those ports that NB has migrating; None if NB's lock is busy."""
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
                # A reconnect can hide a rollback, so it makes every request a new one.
                if session != self._session:
                    self._session = session
                    self._requests, self._floors = {}, {}
                if session is not None:
                    self._update_floors()
            return dict(self._floors)

    def _update_floors(self) -> None:
        roots = self._idl.tables["NB_Global"].rows.values()
        counter: int = max((single(row, "nb_cfg") for row in roots), default=0)
        requests = self._read_requests()
        floors = dict.fromkeys(requests, counter)
        for port, request in requests.items():
            # Not `==`: a request that went and came back between two looks is equal,
            # but is a new string. A host's IDL tells us of no update that we could count.
            if self._requests.get(port) is request:
                floors[port] = min(self._floors[port], counter)
        self._requests, self._floors = requests, floors

    def _read_requests(self) -> dict[str, str]:
        tables = self._idl.tables
        if WITH_REQUESTS.missing({name: tables[name].columns for name in tables}):
            return dict.fromkeys(self._ports, _NOT_MONITORED)  # A host's choice.
        return {
            name: text
            for name, row in self._find(tables[PORTS].rows).items()
            if "," in (text := mapping(row, "options").get("requested-chassis", ""))
        }

    def _find(self, table: Mapping[object, Row]) -> dict[str, Row]:
        """Find our ports' rows. A host has every port, so search only for a new one."""
        rows = self._rows.items()
        self._rows = {
            n: r for n, r in rows if n in self._ports and table.get(r.uuid) is r
        }
        if self._ports - self._rows.keys():
            named = ((single(row, "name"), row) for row in table.values())
            self._rows = {name: row for name, row in named if name in self._ports}
        return self._rows
