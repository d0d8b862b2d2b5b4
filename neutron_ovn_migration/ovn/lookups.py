"""What a hypervisor asks SB about one migrating port. Most queries scan a table."""

import ipaddress
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from neutron_ovn_migration.core.frames import MAC
from neutron_ovn_migration.ovn.placement import REQUESTED
from neutron_ovn_migration.ovn.state import first_mac
from neutron_ovn_migration.ovsdb.operations import Json, as_dict, atoms, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

_COLUMNS = ["_uuid", "logical_port", "datapath", "tunnel_key", "mac"]
_DISTRIBUTED = re.compile(rf'({MAC}) ([\d.]+) is_chassis_resident\("(.*)"\)')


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
    port: str
    mac: str
    ip: ipaddress.IPv4Address
    #: The router's port on the external network.
    router_port: LogicalPort


@dataclass(frozen=True)
class Peer:
    """The chassis at the other end of a migration."""

    name: str
    hostname: str
    #: Its Chassis_Private's.
    external_ids: Mapping[str, str]


@dataclass(frozen=True)
class Subport:
    name: str
    tag: int
    #: The entries of its `mac` and its `port_security`.
    addresses: tuple[str, ...]


def subports(sb: ReconnectingClient, parent: str) -> list[Subport]:
    columns = ["logical_port", "tag", "mac", "port_security"]
    (found,) = sb.transact(
        select("Port_Binding", columns, ["parent_port", "==", parent])
    )
    return [
        Subport(
            row["logical_port"], tag, (*atoms(row["mac"]), *atoms(row["port_security"]))
        )
        for row in found["rows"]
        for tag in atoms(row["tag"])
    ]


def holder(sb: ReconnectingClient, binding: str) -> Peer | None:
    """The port's main chassis."""
    return next(iter(_peers(sb, binding, "chassis")), None)


def requested_on(sb: ReconnectingClient, binding: str, entry: str) -> Peer | None:
    """The requested additional chassis that has this name or host name."""
    found = _peers(sb, binding, "requested_additional_chassis")
    return next((each for each in found if entry in (each.name, each.hostname)), None)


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


def floating_ips(sb: ReconnectingClient, ports: Collection[str]) -> list[FloatingIp]:
    """The distributed ones of these ports, in two scans however many routers there are."""
    columns = [*_COLUMNS, "options", "nat_addresses"]
    announcers, redirects = sb.transact(
        select("Port_Binding", columns, ["nat_addresses", "!=", ["set", []]]),
        select("Port_Binding", ["options"], ["type", "==", "chassisredirect"]),
    )
    # A router lists them on its inner networks too.
    gateways = {
        as_dict(row["options"]).get("distributed-port") for row in redirects["rows"]
    }
    found = [
        (row, entry)
        for row in announcers["rows"]
        if as_dict(row["options"]).get("peer") in gateways
        for text in atoms(row["nat_addresses"])
        if (entry := _DISTRIBUTED.fullmatch(text)) and entry[3] in ports
    ]
    router_ports = {each.name: each for each in _ports(sb, [row for row, _ in found])}
    return [
        FloatingIp(entry[3], entry[1], ipaddress.IPv4Address(entry[2]), router_port)
        for row, entry in found
        if (router_port := router_ports.get(row["logical_port"]))
    ]


def _peers(sb: ReconnectingClient, binding: str, column: str) -> list[Peer]:
    def rows(table: str, columns: list[str], *where: Json) -> list[Json]:
        return list(sb.transact(select(table, columns, *where))[0]["rows"])

    return [
        Peer(chassis["name"], chassis["hostname"], as_dict(private["external_ids"]))
        for row in rows("Port_Binding", [column], ["_uuid", "==", ["uuid", binding]])
        for reference in atoms(row[column])
        for chassis in rows("Chassis", ["name", "hostname"], ["_uuid", "==", reference])
        for private in rows(
            "Chassis_Private", ["external_ids"], ["name", "==", chassis["name"]]
        )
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
            mac=first_mac(atoms(row["mac"])),
        )
        for row in rows
        if row["datapath"][1] in keys
    ]
