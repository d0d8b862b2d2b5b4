"""What a hypervisor asks SB about one migrating port. Most queries scan a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from neutron_ovn_migration.ovn.placement import REQUESTED
from neutron_ovn_migration.ovn.state import first_mac
from neutron_ovn_migration.ovsdb.operations import Json, as_dict, atoms, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

_COLUMNS = ["_uuid", "logical_port", "datapath", "tunnel_key", "mac"]


@dataclass(frozen=True)
class LogicalPort:
    """A Port_Binding, with the tunnel keys by which flows name it."""

    name: str
    #: Its Port_Binding's UUID, and its Datapath_Binding's.
    row: str
    datapath: str
    datapath_key: int
    key: int
    #: Its first MAC address. A port whose only address is "unknown" has none.
    mac: str | None


@dataclass(frozen=True)
class LogicalFlow:
    """A row of Logical_Flow."""

    uuid: str
    #: Such as "lr_in_admission", and its number within its pipeline.
    stage: str
    table: int
    priority: int
    match: str
    actions: str


@dataclass(frozen=True)
class Peer:
    """The chassis at the other end of a migration."""

    name: str
    #: Chassis_Private.external_ids.
    external_ids: Mapping[str, str]


def peer(sb: ReconnectingClient, chassis: Sequence[str], entry: str) -> Peer | None:
    """Find the chassis among these UUIDs: the only one, or the one that `entry` names."""
    for uuid in chassis:
        reference = ["uuid", uuid]
        if len(chassis) > 1:
            rows = _rows(sb, "Chassis", ["name", "hostname"], _uuid=reference)
            if not any(entry in row.values() for row in rows):
                continue
        for row in _rows(
            sb, "Chassis_Private", ["name", "external_ids"], chassis=reference
        ):
            return Peer(row["name"], as_dict(row["external_ids"]))
    return None


def with_subports(sb: ReconnectingClient, name: str) -> list[LogicalPort]:
    """Read a port and then its subports. Empty if there is no such port."""
    own, below = sb.transact(
        select("Port_Binding", _COLUMNS, ["logical_port", "==", name]),
        select("Port_Binding", _COLUMNS, ["parent_port", "==", name]),
    )
    return _ports(sb, own["rows"] + below["rows"]) if own["rows"] else []


def delivery_flow(sb: ReconnectingClient, port: LogicalPort) -> str | None:
    """The UUID of the logical flow that looks the port's MAC address up."""
    where = [
        ["logical_datapath", "==", ["uuid", port.datapath]],
        ["match", "==", f"eth.dst == {(port.mac or '').lower()}"],
    ]
    rows = sb.transact(select("Logical_Flow", ["_uuid"], *where))[0]["rows"]
    return str(rows[0]["_uuid"][1]) if rows else None


def pins(sb: ReconnectingClient, names: Sequence[str]) -> dict[str, str]:
    """Each port's requested-chassis. A port that SB lacks is left out."""
    results = sb.transact(
        *(select("Port_Binding", ["options"], ["logical_port", "==", n]) for n in names)
    )
    return {
        name: as_dict(row["options"]).get(REQUESTED, "")
        for name, result in zip(names, results, strict=True)
        for row in result["rows"]
    }


def datapath(sb: ReconnectingClient, key: int) -> str | None:
    """The UUID of the Datapath_Binding that has this key."""
    rows = _rows(sb, "Datapath_Binding", ["_uuid"], tunnel_key=key)
    return next((row["_uuid"][1] for row in rows), None)


def logical_flows(sb: ReconnectingClient, datapath: str) -> list[LogicalFlow]:
    """Read the logical flows that the datapath shares with no other."""
    columns = ["_uuid", "external_ids", "table_id", "priority", "match", "actions"]
    return [
        LogicalFlow(
            row["_uuid"][1],
            as_dict(row["external_ids"]).get("stage-name", ""),
            *(row[column] for column in columns[2:]),
        )
        for row in _rows(
            sb, "Logical_Flow", columns, logical_datapath=["uuid", datapath]
        )
    ]


def learnt_macs(sb: ReconnectingClient, binding: str) -> list[str]:
    """Read from FDB the MACs behind a port that has the address "unknown"."""
    return [
        row["mac"]
        for port in _ports(
            sb, _rows(sb, "Port_Binding", _COLUMNS, _uuid=["uuid", binding])
        )
        for row in _rows(
            sb, "FDB", ["mac"], dp_key=port.datapath_key, port_key=port.key
        )
    ]


def neighbours_addresses(sb: ReconnectingClient, binding: str) -> tuple[str, ...]:
    """The `mac` and `port_security` of the others on a port's switch that are in use."""
    columns = ["_uuid", "type", "chassis", "mac", "port_security"]
    return tuple(
        line
        for own in _rows(sb, "Port_Binding", ["datapath"], _uuid=["uuid", binding])
        for row in _rows(sb, "Port_Binding", columns, datapath=own["datapath"])
        if row["_uuid"][1] != binding and (row["type"] or atoms(row["chassis"]))
        for line in (*atoms(row["mac"]), *atoms(row["port_security"]))
    )


def _rows(
    sb: ReconnectingClient, table: str, columns: list[str], **equal: Json
) -> list[Json]:
    where = ([column, "==", value] for column, value in equal.items())
    return list(sb.transact(select(table, columns, *where))[0]["rows"])


def _ports(sb: ReconnectingClient, rows: list[Json]) -> list[LogicalPort]:
    datapaths = list({row["datapath"][1] for row in rows})
    results = sb.transact(
        *(
            select("Datapath_Binding", ["tunnel_key"], ["_uuid", "==", ["uuid", each]])
            for each in datapaths
        )
    )
    keys = {
        each: found["tunnel_key"]
        for each, result in zip(datapaths, results, strict=True)
        for found in result["rows"]
    }
    return [
        LogicalPort(
            name=row["logical_port"],
            row=row["_uuid"][1],
            datapath=row["datapath"][1],
            datapath_key=keys[row["datapath"][1]],
            key=row["tunnel_key"],
            mac=first_mac(atoms(row["mac"])),
        )
        for row in rows
        if row["datapath"][1] in keys
    ]
