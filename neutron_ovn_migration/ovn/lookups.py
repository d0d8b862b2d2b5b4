"""What a hypervisor asks SB about one arriving port. Each query scans a table."""

import ipaddress
import re
from dataclasses import dataclass

from neutron_ovn_migration.core.frames import MAC
from neutron_ovn_migration.ovsdb.operations import Json, as_map, atoms, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

_COLUMNS = ["_uuid", "logical_port", "datapath", "tunnel_key", "mac"]


@dataclass(frozen=True)
class LogicalPort:
    name: str
    #: Its Port_Binding's UUID, and its Datapath_Binding's.
    row: str
    datapath: str
    datapath_key: int
    key: int
    #: The first that it has. A port whose only address is "unknown" has none.
    mac: str | None


@dataclass(frozen=True)
class FloatingIp:
    mac: str
    ip: ipaddress.IPv4Address
    #: The router's port on the external network.
    router_port: LogicalPort


def with_subports(sb: ReconnectingClient, name: str) -> list[LogicalPort]:
    """The port comes first. Empty if there is no such port."""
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


def floating_ips(sb: ReconnectingClient, port: LogicalPort) -> list[FloatingIp]:
    """The distributed ones, on the routers that its network is attached to."""

    def find(*where: Json) -> list[Json]:
        columns = [*_COLUMNS, "options", "nat_addresses"]
        return list(sb.transact(select("Port_Binding", columns, *where))[0]["rows"])

    def peers(datapath: Json, kind: str, key: str) -> list[Json]:
        """The ports whose peer is named by that option of the datapath's ports."""
        rows = find(["datapath", "==", datapath], ["type", "==", kind])
        names = (dict(r["options"][1]).get(key, r["logical_port"]) for r in rows)
        return [
            r for n in names for r in find(["options", "includes", as_map({"peer": n})])
        ]

    entry = re.compile(rf'({MAC}) ([\d.]+) is_chassis_resident\("(.*)"\)')
    return [
        FloatingIp(found[1], ipaddress.IPv4Address(found[2]), router_port)
        for inside in peers(["uuid", port.datapath], "patch", "")
        for outside in peers(inside["datapath"], "chassisredirect", "distributed-port")
        for text in atoms(outside["nat_addresses"])
        if (found := entry.fullmatch(text)) and found[3] == port.name
        for router_port in _ports(sb, [outside])
    ]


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
            mac=next(
                (m[0] for t in atoms(row["mac"]) if (m := re.match(MAC, t))), None
            ),
        )
        for row in rows
        if row["datapath"][1] in keys
    ]
