"""What NB says of the migrating ports, where SB can mislead the engine.

SB can hide a rollback and its retry. A relay that reconnects sends only the net change,
and so do an ovn-northd and an ovn-controller that were busy meanwhile. The claim then
seems unbroken, but NB has a *renewed* request, and somebody waits for it.

A relay can also lag by any time, and show an earlier attempt's acknowledgement while a
retry waits. Behind one, an acknowledgement counts only if it is above the port's *floor*:
NB's counter when we first saw the request that NB has now.
"""

from collections.abc import Collection, Mapping

from neutron_ovn_migration.ovn.connections import Connections
from neutron_ovn_migration.ovn.placement import REQUESTED
from neutron_ovn_migration.ovn.schema import PORTS, WITH_REQUESTS
from neutron_ovn_migration.ovn.state import split_list
from neutron_ovn_migration.ovsdb.compat import Row, current_session, mapping, single
from neutron_ovn_migration.ovsdb.idl import between_batches

_LOCK_TIMEOUT = 0.02  # The caller holds SB's lock.
_NOT_MONITORED = "not monitored"


class Requests:
    """The requests of chosen ports, read from the engine's replica of NB."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._idl = connections.nb.idl
        self._ports: frozenset[str] = frozenset()
        self._version: object = None
        self._rows: dict[str, Row] = {}
        self._session: int | None = None
        self._renewed: dict[str, tuple[str, ...]] = {}
        #: Each port's `requested-chassis`, as it was last read; empty if that is out of date.
        self.pins: dict[str, str] = {}
        #: The floors of those that NB has migrating.
        self.floors: dict[str, int] = {}

    def follow(self, ports: Collection[str]) -> bool:
        """Catch up with NB for these ports. Returns False if NB's lock is busy."""
        if not (ports or self._ports):
            return True
        nb = self._connections.nb
        with between_batches(nb, _LOCK_TIMEOUT) as readable:
            if not readable:
                return False
            session = current_session(self._idl)
            if session != self._session:
                # A reconnect can hide a rollback, so it makes every request a new one.
                self._session = session
                self.pins = dict.fromkeys(self._ports, "")
                self.floors = {}
            if self._ports != ports:
                self._ports = frozenset(ports)
                self._connections.follow(nb, PORTS, ports)
            version = (session, self._idl.change_seqno, self._ports)
            if session is not None and version != self._version:
                self._version = version
                self._update()
            return True

    def take_renewed(self) -> dict[str, tuple[str, ...]]:
        """Return the destinations of each request that was renewed since the last call."""
        renewed, self._renewed = self._renewed, {}
        return renewed

    def _update(self) -> None:
        roots = self._idl.tables["NB_Global"].rows.values()
        counter: int = max((single(row, "nb_cfg") for row in roots), default=0)
        pins = dict.fromkeys(self.pins.keys() & self._ports, "") | self._read_pins()
        floors = {port: counter for port, pin in pins.items() if _may_be_request(pin)}
        for port in floors.keys() & self.pins.keys():
            # Not `==`: a request that went and came back between two looks is equal,
            # but is a new string. A host's IDL tells us of no update that we could count.
            if self.pins[port] is pins[port]:
                floors[port] = min(self.floors[port], counter)
            else:
                self._renewed[port] = split_list(pins[port])[1:]
        self.pins, self.floors = pins, floors

    def _read_pins(self) -> dict[str, str]:
        tables = self._idl.tables
        if WITH_REQUESTS.missing({name: tables[name].columns for name in tables}):
            return dict.fromkeys(self._ports, _NOT_MONITORED)  # A host's choice.
        return {
            name: mapping(row, "options").get(REQUESTED, "")
            for name, row in self._find(tables[PORTS].rows).items()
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


def _may_be_request(pin: str) -> bool:
    # Nova leaves "X,X" for a moment after a migration.
    return pin is _NOT_MONITORED or len(set(split_list(pin))) > 1
