"""Read ports, and the rows that they refer to. For `names`, None stands for all."""

import collections
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from neutron_ovn_migration.diagnosis.collect.fleet import chassis_names
from neutron_ovn_migration.diagnosis.rules.evidence import (
    FloatingIp,
    Port,
    PortBinding,
    ProviderNetwork,
    VirtualPort,
)
from neutron_ovn_migration.ovn.kube_ovn import egress_node, owner_of
from neutron_ovn_migration.ovn.reports import number_in
from neutron_ovn_migration.ovn.rows import ACTIVATED
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovn.state import split_list
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_dict,
    atoms,
    optional,
    uuids_in,
)
from neutron_ovn_migration.ovsdb.reader import Reader

_LSP = [
    "name",
    "type",
    "parent_name",
    "enabled",
    "options",
    "external_ids",
    "dhcpv4_options",
]
_BINDING = [
    "logical_port",
    "chassis",
    "additional_chassis",
    "up",
    "options",
    "datapath",
    "mac",
    "port_security",
]
#: Gives a distributed floating IP's network, by its NAT row and its address.
ExitOf = Callable[[str, str], ProviderNetwork | None]
#: One group can list every port.
_GROUPS_A_REQUEST = 50
# A large cloud has few distinct values, so its ports share them.
_names = functools.lru_cache(4096)(split_list)
_binding = functools.lru_cache(4096)(PortBinding)


@dataclasses.dataclass(frozen=True, slots=True)
class Found:
    """A port, with the UUIDs of the rows that later reads start from."""

    port: Port
    #: The UUIDs of its rows in NB and SB.
    row: str
    binding_row: str | None = None
    #: The UUID of its DHCP_Options.
    dhcp: str | None = None


@dataclasses.dataclass(frozen=True)
class Group:
    """What the rules need of a Port_Group."""

    name: str
    node: str | None
    egress_node: str | None
    stateful: bool


@dataclasses.dataclass(frozen=True)
class Network:
    """What the rules need of a Logical_Switch and its `localnet` ports."""

    physical_networks: tuple[str, ...] = ()
    mtu: int | None = None
    vlan: int | None = None
    stateful: bool = False
    load_balanced: bool = False


def read(nb: Reader, sb: Reader, names: Collection[str] | None) -> Iterator[Found]:
    """Read the named ports and their subports, or all ports of VMs."""
    rows = (
        (row for row in all_rows(nb, _LSP) if not row["type"])
        if names is None
        else nb.any_of(
            PORTS,
            _LSP,
            [[key, "==", n] for key in ("name", "parent_name") for n in names],
        )
    )
    unbound = {
        row["name"]: Found(_port(row), row["_uuid"], dhcp=_dhcp(row)) for row in rows
    }
    chassis = chassis_names(sb.client)
    wanted = list(unbound)
    for row in sb.having("Port_Binding", _BINDING, "logical_port", wanted):
        if found := unbound.pop(row["logical_port"], None):
            port = _with_binding(found.port, row, chassis)
            yield Found(port, found.row, row["_uuid"], found.dhcp)
    yield from unbound.values()


def all_rows(nb: Reader, columns: list[str]) -> Iterator[Json]:
    return nb.children(PORTS, columns, "Logical_Switch", "ports")


def _dhcp(row: Json) -> str | None:
    return next(map(sys.intern, uuids_in(row["dhcpv4_options"])), None)


def _port(row: Json) -> Port:
    options = as_dict(row["options"])
    ids = as_dict(row["external_ids"])
    return Port(
        name=row["name"],
        type=row["type"],
        parent=optional(row["parent_name"]) or None,
        enabled=optional(row["enabled"]) is not False,
        requested_chassis=_names(options.get("requested-chassis", "")),
        activation_strategy=options.get("activation-strategy", ""),
        iface_id_ver=options.get("iface-id-ver"),
        device_id=ids.get("neutron:device_id") or None,
        owner=owner_of(ids),
    )


def _with_binding(port: Port, row: Json, chassis: Mapping[str, str]) -> Port:
    def named(column: str) -> tuple[str, ...]:
        return tuple(sorted(chassis.get(uuid, uuid) for uuid in uuids_in(row[column])))

    options = as_dict(row["options"])
    addresses = tuple(atoms(row["mac"]))
    allowed = tuple(atoms(row["port_security"]))
    return dataclasses.replace(
        port,
        binding=_binding(
            chassis=next(iter(named("chassis")), None),
            up=bool(optional(row["up"])),
            requested_chassis=_names(options.get("requested-chassis", "")),
            claimed=named("additional_chassis"),
            activated=_names(options.get(ACTIVATED, "")),
        ),
        network=sys.intern(row["datapath"][1]),
        addresses=addresses,
        port_security=addresses if allowed == addresses else allowed,
    )


def watch(
    sb: Reader, ports: Collection[Found], seconds: float
) -> dict[str, tuple[str, ...]]:
    """Monitor who takes each port. A flap can last milliseconds, so this is no poll."""
    by_row = {each.binding_row: each.port for each in ports}
    request = {"columns": ["chassis"], "select": {"initial": False}}
    takers: dict[str, list[str]] = collections.defaultdict(list)
    for update in sb.client.monitor({"Port_Binding": request}, seconds):
        for uuid, change in update.get("Port_Binding", {}).items():
            if uuid in by_row and "new" in change:
                takers[uuid] += uuids_in(change["new"]["chassis"])
    chassis = chassis_names(sb.client)
    takeovers = {}
    for uuid, seen in takers.items():
        port = by_row[uuid]
        names = [
            port.binding and port.binding.chassis,
            *(chassis.get(u, u) for u in seen),
        ]
        takeovers[port.name] = tuple(
            str(name) for before, name in itertools.pairwise(names) if name != before
        )
    return takeovers


def groups(nb: Reader, rows: Collection[str], whole: bool) -> dict[str, list[Group]]:
    """The port groups of each of these Logical_Switch_Port rows."""
    members: dict[str, list[str]] = collections.defaultdict(list)
    if whole:
        uuids = [row["_uuid"][1] for row in nb.client.rows("Port_Group", ["_uuid"])]
        for row in nb.by_uuid("Port_Group", ["ports"], uuids, _GROUPS_A_REQUEST):
            members[row["_uuid"]] = list(map(sys.intern, uuids_in(row["ports"])))
    else:
        conditions = (["ports", "includes", ["uuid", uuid]] for uuid in rows)
        answers = nb.each("Port_Group", ["_uuid"], conditions)
        for uuid, found in zip(rows, answers, strict=True):
            for row in found:
                members[row["_uuid"][1]].append(uuid)
    details = list(nb.by_uuid("Port_Group", ["name", "external_ids", "acls"], members))
    stateful = _stateful(nb, details)
    of_port = collections.defaultdict(list)
    for row in details:
        ids = as_dict(row["external_ids"])
        is_stateful = row["_uuid"] in stateful
        group = Group(row["name"], ids.get("node"), egress_node(ids), is_stateful)
        for uuid in members.pop(row["_uuid"]):
            of_port[uuid].append(group)
    return of_port


def _stateful(nb: Reader, owners: list[Json]) -> set[str]:
    """Which of these groups or switches have an ACL that tracks connections."""
    uuids = {uuid for owner in owners for uuid in uuids_in(owner["acls"])}
    rows = nb.by_uuid("ACL", ["action"], uuids)
    tracking = {row["_uuid"] for row in rows if row["action"] == "allow-related"}
    return {o["_uuid"] for o in owners if not tracking.isdisjoint(uuids_in(o["acls"]))}


def networks(nb: Reader, sb: Reader, datapaths: Collection[str]) -> dict[str, Network]:
    return _networks(nb, sb, datapaths, _localnets(sb, datapaths))


def provider_networks(
    nb: Reader, sb: Reader, datapaths: Collection[str]
) -> dict[str, ProviderNetwork]:
    """The provider networks among these datapaths."""
    localnets = _localnets(sb, datapaths)
    return {
        datapath: ProviderNetwork(
            physical_networks=each.physical_networks, mtu=each.mtu, vlan=each.vlan
        )
        for datapath, each in _networks(nb, sb, localnets, localnets).items()
    }


def _localnets(sb: Reader, datapaths: Collection[str]) -> dict[str, list[Json]]:
    found = collections.defaultdict(list)
    columns = ["datapath", "options", "tag"]
    if datapaths:
        for row in sb.where("Port_Binding", columns, *_of_type("localnet", datapaths)):
            if row["datapath"][1] in datapaths:
                found[row["datapath"][1]].append(row)
    return found


def _networks(
    nb: Reader,
    sb: Reader,
    datapaths: Collection[str],
    localnets: Mapping[str, list[Json]],
) -> dict[str, Network]:
    of_switch = {
        switch: row["_uuid"]
        for row in sb.by_uuid("Datapath_Binding", ["external_ids"], datapaths)
        if (switch := as_dict(row["external_ids"]).get("logical-switch"))
    }
    columns = ["external_ids", "acls", "load_balancer", "load_balancer_group"]
    switches = list(nb.by_uuid("Logical_Switch", columns, of_switch))
    stateful = _stateful(nb, switches)
    found = {}
    for row in switches:
        datapath = of_switch[row["_uuid"]]
        own = localnets.get(datapath, [])
        names = {as_dict(each["options"]).get("network_name", "") for each in own}
        found[datapath] = Network(
            tuple(sorted(names)),
            number_in(as_dict(row["external_ids"]), "neutron:mtu") or None,
            optional(own[0]["tag"]) if len(own) == 1 else None,
            row["_uuid"] in stateful,
            bool(
                uuids_in(row["load_balancer"]) or uuids_in(row["load_balancer_group"])
            ),
        )
    return found


def dhcp_mtus(nb: Reader, uuids: Iterable[str]) -> dict[str, int | None]:
    return {
        row["_uuid"]: number_in(as_dict(row["options"]), "mtu") or None
        for row in nb.by_uuid("DHCP_Options", ["options"], uuids)
    }


def offline_services(sb: Reader, names: Collection[str]) -> dict[str, list[str]]:
    """The members of load balancers that have failed their health check, by port."""
    if not names:
        return {}
    found = collections.defaultdict(list)
    columns = ["logical_port", "ip", "port", "protocol"]
    for status in ("offline", "error"):
        for row in sb.where("Service_Monitor", columns, ["status", "==", status]):
            if row["logical_port"] in names:
                protocol = optional(row["protocol"]) or "tcp"
                service = f"{row['ip']}, {protocol} port {row['port']}"
                found[row["logical_port"]].append(service)
    return found


def floating_ips(
    nb: Reader, names: Collection[str], exit_of: ExitOf | None
) -> dict[str, list[FloatingIp]]:
    found = collections.defaultdict(list)
    columns = ["type", "logical_port", "external_ip", "external_mac"]
    for row in nb.having("NAT", columns, "logical_port", names):
        if row["type"] == "dnat_and_snat" and (port := optional(row["logical_port"])):
            address, mac = row["external_ip"], optional(row["external_mac"])
            network = exit_of(row["_uuid"], address) if mac and exit_of else None
            found[port].append(
                FloatingIp(address=address, external_mac=mac, network=network)
            )
    return found


def virtual_ports(
    nb: Reader,
    sb: Reader,
    names: Collection[str],
    datapaths: Collection[str],
    exit_of: ExitOf | None,
) -> dict[str, list[VirtualPort]]:
    """Read the virtual ports, by each of these ports that is in `virtual-parents`."""
    if not datapaths:
        return {}
    columns = ["logical_port", "options", "virtual_parent", "chassis"]
    ours = []
    for row in sb.where("Port_Binding", columns, *_of_type("virtual", datapaths)):
        listed = split_list(as_dict(row["options"]).get("virtual-parents", ""))
        if parents := [each for each in listed if each in names]:
            ours.append((row, parents))
    if not ours:
        return {}
    chassis = chassis_names(sb.client)
    found = collections.defaultdict(list)
    floating = floating_ips(nb, [row["logical_port"] for row, _ in ours], exit_of)
    for row, parents in ours:
        port = VirtualPort(
            name=row["logical_port"],
            address=as_dict(row["options"]).get("virtual-ip", ""),
            parent=optional(row["virtual_parent"]),
            chassis=next(map(chassis.get, uuids_in(row["chassis"])), None),
            floating_ips=tuple(floating.get(row["logical_port"], ())),
        )
        for parent in parents:
            found[parent].append(port)
    return found


def _of_type(kind: str, datapaths: Collection[str]) -> list[Json]:
    where: list[Json] = [["type", "==", kind]]
    if len(datapaths) == 1:
        where.append(["datapath", "==", ["uuid", min(datapaths)]])
    return where
