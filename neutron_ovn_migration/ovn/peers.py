"""Answers the barrier's questions about a port's peers.

Following every chassis and every port of a network would cost memory all the
time. Usually nobody lags, and then one small query settles it.
"""

from typing import Any

from neutron_ovn_migration.ovn.state import Answer, Question
from neutron_ovn_migration.ovsdb.operations import atoms, select
from neutron_ovn_migration.ovsdb.reconnecting import Line

_HOLDERS = ["chassis", "additional_chassis"]
_Near = dict[str, frozenset[str]]


def _behind(
    reports: dict[str, int], question: Question, generation: int
) -> dict[str, int]:
    return {
        name: value if value <= generation else -1
        for name, value in reports.items()
        if not question.baseline < value <= generation
    }


class QueriedPeers:
    """For the engine's own connection, which shows only migrating ports."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._near: _Near = {}

    def answer(self, question: Question) -> Answer:
        columns = ["name", "nb_cfg"]
        roots, low, high = self._line.transact(
            select("SB_Global", ["nb_cfg"]),
            select("Chassis_Private", columns, ["nb_cfg", "<=", question.baseline]),
            select("Chassis_Private", columns, ["nb_cfg", ">", question.generation]),
        )
        reports = {row["name"]: row["nb_cfg"] for row in low["rows"] + high["rows"]}
        behind = _behind(reports, question, roots["rows"][0]["nb_cfg"])
        known = {
            port: near for port, near in self._near.items() if port in question.ports
        }
        if behind and (new := question.ports - known.keys()):
            known |= self._look_around(new)
        self._near = known
        return Answer(question, behind, known)

    def rest(self) -> None:
        """No port lingers, so what we know of networks would go stale."""
        self._near = {}
        self._line.hang_up_if_idle()

    def _look_around(self, ports: frozenset[str]) -> _Near:
        claimed = ["additional_chassis", "!=", ["set", []]]
        (found,) = self._line.transact(
            select("Port_Binding", ["logical_port", "datapath"], claimed)
        )
        networks = {
            row["logical_port"]: row["datapath"][1]
            for row in found["rows"]
            if row["logical_port"] in ports
        }
        distinct = list(set(networks.values()))
        # Equal rows are returned once, so each answer has about a row a chassis.
        chassis, *members = self._line.transact(
            select("Chassis", ["_uuid", "name"]),
            *(
                select("Port_Binding", _HOLDERS, ["datapath", "==", ["uuid", network]])
                for network in distinct
            ),
        )
        names = {row["_uuid"][1]: row["name"] for row in chassis["rows"]}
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
    """For a host's connection, which has all rows. Without `datapath`, only sources count."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._near: _Near = {}

    def answer(self, question: Question) -> Answer:
        with self._connection.lock:
            tables = self._connection.idl.tables
            reports = {
                r.name: r.nb_cfg for r in tables["Chassis_Private"].rows.values()
            }
            generation = next((r.nb_cfg for r in tables["SB_Global"].rows.values()), 0)
            behind = _behind(reports, question, generation)
            bindings = tables["Port_Binding"]
            visible = "Datapath_Binding" in tables and "datapath" in bindings.columns
            if behind and visible and question.ports - self._near.keys():
                members: dict[object, set[str]] = {}
                networks = {}
                for row in bindings.rows.values():
                    network = getattr(row.datapath, "uuid", None)
                    members.setdefault(network, set()).update(
                        c.name for c in row.chassis + row.additional_chassis
                    )
                    if row.logical_port in question.ports:
                        networks[row.logical_port] = network
                self._near = {p: frozenset(members[n]) for p, n in networks.items()}
        return Answer(question, behind, self._near)

    def rest(self) -> None:
        self._near = {}
