"""Answers the barrier's queries about a port's peers.

Following every chassis and every port of a network would cost memory all the
time. Usually nobody lags, and then one small query settles it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn.state import PeerQuery, PeerStatus
from neutron_ovn_migration.ovsdb.idl import between_batches
from neutron_ovn_migration.ovsdb.operations import atoms, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

_HOLDERS = ["chassis", "additional_chassis"]
#: For more ports than this, one scan is cheaper than a query for each.
_FEW = 100
_Near = dict[str, frozenset[str]]
#: Each chassis's Chassis_Private.nb_cfg, from a replica that has them all.
Reports = Callable[[], dict[str, int]]


def _behind(
    reports: dict[str, int], query: PeerQuery, generation: int
) -> dict[str, int]:
    return {
        name: value if value <= generation else -1
        for name, value in reports.items()
        if not query.baseline < value <= generation
    }


class QueriedPeers:
    """Finds lagging peers by queries, since our own replica has only migrating ports.

    With `reports`, SB is asked only who is near, and only if somebody lags.
    """

    def __init__(self, client: ReconnectingClient, reports: Reports | None) -> None:
        self._client = client
        self._reports = reports
        self._near: _Near = {}
        self._hosts: dict[str, str] = {}

    def status(self, query: PeerQuery) -> PeerStatus:
        if self._reports:
            behind = _behind(self._reports(), query, query.generation)
        else:
            behind = self._ask_who_lags(query)
        known = {port: near for port, near in self._near.items() if port in query.ports}
        if behind and (new := query.ports.keys() - known.keys()):
            known |= self._look_around({port: query.ports[port] for port in new})
        self._near = known
        return PeerStatus(query, behind, known, self._hosts)

    def rest(self) -> None:
        """Forget the networks while no port waits for its peers: they would go stale."""
        self._near = {}
        self._client.close_if_idle()

    def _ask_who_lags(self, query: PeerQuery) -> dict[str, int]:
        columns = ["name", "nb_cfg"]
        roots, low, high = self._client.transact(
            select("SB_Global", ["nb_cfg"]),
            select("Chassis_Private", columns, ["nb_cfg", "<=", query.baseline]),
            select("Chassis_Private", columns, ["nb_cfg", ">", query.generation]),
        )
        reports = {row["name"]: row["nb_cfg"] for row in low["rows"] + high["rows"]}
        return _behind(reports, query, roots["rows"][0]["nb_cfg"])

    def _look_around(self, ports: Mapping[str, str]) -> _Near:
        # The server finds a row by its UUID at once, and by anything else in a scan.
        by_uuid = [["_uuid", "==", ["uuid", row]] for row in ports.values()]
        wanted = (
            by_uuid
            if len(ports) <= _FEW
            else [["additional_chassis", "!=", ["set", []]]]
        )
        found = self._client.transact(
            *(select("Port_Binding", ["logical_port", "datapath"], w) for w in wanted)
        )
        networks = {
            row["logical_port"]: row["datapath"][1]
            for result in found
            for row in result["rows"]
            if row["logical_port"] in ports
        }
        distinct = list(set(networks.values()))
        # Equal rows are returned once, so each answer has about a row a chassis.
        chassis, *members = self._client.transact(
            select("Chassis", ["_uuid", "name", "hostname"]),
            *(
                select("Port_Binding", _HOLDERS, ["datapath", "==", ["uuid", network]])
                for network in distinct
            ),
        )
        names = {row["_uuid"][1]: row["name"] for row in chassis["rows"]}
        self._hosts = {row["name"]: row["hostname"] for row in chassis["rows"]}
        near = {
            network: frozenset(
                names[uuid]
                for row in result["rows"]
                for column in _HOLDERS
                for _, uuid in atoms(row[column])
            )
            for network, result in zip(distinct, members, strict=True)
        }
        return {port: near.get(networks.get(port, ""), frozenset()) for port in ports}


class ReplicatedPeers:
    """Finds lagging peers in a host application's replica, which has all rows.

    If that lacks Port_Binding.datapath, only sources count.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._near: _Near = {}

    def status(self, query: PeerQuery) -> PeerStatus:
        with between_batches(self._connection) as readable:
            if not readable:
                raise UnreachableError("the host's Southbound connection is busy")
            tables = self._connection.idl.tables
            reports = {
                r.name: r.nb_cfg for r in tables["Chassis_Private"].rows.values()
            }
            generation = next((r.nb_cfg for r in tables["SB_Global"].rows.values()), 0)
            behind = _behind(reports, query, generation)
            bindings = tables["Port_Binding"]
            visible = "Datapath_Binding" in tables and "datapath" in bindings.columns
            if behind and visible and query.ports.keys() - self._near.keys():
                members: dict[object, set[str]] = {}
                networks = {}
                for row in bindings.rows.values():
                    network = getattr(row.datapath, "uuid", None)
                    members.setdefault(network, set()).update(
                        c.name for c in row.chassis + row.additional_chassis
                    )
                    if row.logical_port in query.ports:
                        networks[row.logical_port] = network
                self._near = {p: frozenset(members[n]) for p, n in networks.items()}
            chassis = tables["Chassis"].rows.values() if behind else ()
            hosts = {row.name: row.hostname for row in chassis if row.name in behind}
        return PeerStatus(query, behind, self._near, hosts)

    def rest(self) -> None:
        self._near = {}
