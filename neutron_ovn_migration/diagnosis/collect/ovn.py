"""Read evidence from NB and SB. Nothing here writes."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from neutron_ovn_migration.diagnosis.collect import fleet, ports
from neutron_ovn_migration.diagnosis.collect.depth import Depth
from neutron_ovn_migration.diagnosis.collect.exits import Exits
from neutron_ovn_migration.diagnosis.collect.other_rows import OtherRows
from neutron_ovn_migration.diagnosis.rules.evidence import Evidence, Gateway, Host, Port
from neutron_ovn_migration.ovn.placement import KUBE_OVN
from neutron_ovn_migration.ovn.reports import (
    ARRIVED,
    acks_enabled,
    arrival_in,
    short_name,
)
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovsdb.operations import Json, as_dict, as_map, optional
from neutron_ovn_migration.ovsdb.reader import Reader

_NONE = ["set", []]
_OF_A_VM = ["type", "==", ""]
_SERVER = "neutron:device_id"


class Ovn:
    """Finds ports in NB and SB, and reads the evidence on them."""

    def __init__(self, nb: Reader, sb: Reader) -> None:
        self.nb, self.sb = nb, sb

    # Which ports to look at.

    def port_names(self, among: Collection[str] | None = None) -> set[str]:
        if among is None:
            return {row["name"] for row in ports.all_rows(self.nb, ["name"])}
        return {row["name"] for row in self.nb.having(PORTS, ["name"], "name", among)}

    def known_names(self) -> set[str]:
        rows = self.sb.client.rows("Chassis", ["name", "hostname"])
        return {name for row in rows for name in row.values()}

    def names_of(self, chassis: str) -> set[str]:
        """A chassis's name and its host name, given either."""
        rows = self.sb.client.rows("Chassis", ["name", "hostname"])
        found = (row.values() for row in rows if chassis in row.values())
        return {chassis}.union(*found) - {""}

    def migrating_in_nb(self) -> set[str]:
        """The ports whose `requested-chassis` has several names, known to SB or not."""
        # Equal rows are returned once, and most ports of a host have equal options.
        rows = self.nb.client.rows(PORTS, ["options"], _OF_A_VM)
        requests = {
            as_dict(row["options"]).get("requested-chassis", "") for row in rows
        }
        several = [{"requested-chassis": each} for each in requests if "," in each]
        return self._vm_ports("options", several)

    def migrating_in_sb(self) -> set[str]:
        return self._bound(["requested_additional_chassis", "!=", _NONE])

    def ports_of(self, owners: Collection[str]) -> set[str]:
        """The ports of these VMs of Kube-OVN's."""
        wanted = [{"vendor": KUBE_OVN, "pod": owner} for owner in owners]
        return self._vm_ports("external_ids", wanted)

    def ports_of_servers(self, servers: Collection[str]) -> set[str]:
        return self._vm_ports("external_ids", [{_SERVER: each} for each in servers])

    def migrating_servers(self, names: Collection[str]) -> set[str]:
        """The servers of those of these ports that are migrating."""
        rows = self.nb.having(PORTS, ["options", "external_ids"], "name", names)
        return {
            as_dict(row["external_ids"]).get(_SERVER, "")
            for row in rows
            if "," in as_dict(row["options"]).get("requested-chassis", "")
        } - {""}

    def ports_on(self, chassis: str) -> set[str]:
        rows = self.sb.client.rows("Chassis", ["_uuid", "name", "hostname"])
        uuids = [
            row["_uuid"] for row in rows if chassis in (row["name"], row["hostname"])
        ]
        return {port for uuid in uuids for port in self._bound(["chassis", "==", uuid])}

    def servers_on(self, chassis: str) -> set[str]:
        """The servers that have a port there."""
        rows = self.nb.having(PORTS, ["external_ids"], "name", self.ports_on(chassis))
        ids = (as_dict(row["external_ids"]) for row in rows)
        return {
            each[_SERVER]
            for each in ids
            if each.get(_SERVER)
            and each.get("neutron:device_owner", "compute:").startswith("compute:")
        }

    def _vm_ports(self, column: str, any_of: list[dict[str, str]]) -> set[str]:
        conditions = [[column, "includes", as_map(pairs)] for pairs in any_of]
        rows = self.nb.any_of(PORTS, ["name", "type", "parent_name"], conditions)
        return {
            r["name"] for r in rows if not (r["type"] or optional(r["parent_name"]))
        }

    def _bound(self, condition: Json) -> set[str]:
        rows = self.sb.client.rows(
            "Port_Binding", ["logical_port"], condition, _OF_A_VM
        )
        return {row["logical_port"] for row in rows}

    # The evidence.

    def read(
        self,
        names: Collection[str] | None,
        watch: float = 0,
        ask_managers: Callable[[list[Port]], Iterable[Port]] = iter,
        depth: Depth = Depth.PORTS,
    ) -> Evidence:
        """Read these ports and their subports, or all ports for None.

        Managers are asked between the two looks at OVN. So if a port is steady,
        what they said cannot merely be ahead of OVN or behind it.
        """
        nb, sb = self.nb, self.sb
        before = fleet.counters(nb.client, sb.client)
        found = {each.port.name: each for each in ports.read(nb, sb, names)}
        told = {
            port.name: (port.neutron, port.nova)
            for port in ask_managers([each.port for each in found.values()])
            if port.neutron or port.nova
        }
        if watch:
            found = self._look_again(names, found, watch)
        said = dict(fleet.hosts(sb.client))  # Before the counters: none seems ahead.
        after = fleet.counters(nb.client, sb.client)
        taken_at = time.time()
        gateways = self._add_details(found, names is None, depth)
        _add_reports(found, said)
        for name in told.keys() & found.keys():
            neutron, nova = told.pop(name)
            _update(found, name, neutron=neutron, nova=nova)
        north, south = (
            fleet.root(nb.client, "NB_Global"),
            fleet.root(sb.client, "SB_Global"),
        )
        key = "northd_internal_version"
        options = as_dict(south["options"])
        floating = any(each.port.floating_ips for each in found.values())
        return Evidence(
            taken_at=taken_at,
            watched=watch,
            whole=names is None,
            ovn_version=as_dict(north["options"]).get(key, "").partition("-")[0]
            or None,
            northd_version=options.get(key),
            kube_ovn_version=as_dict(north["external_ids"]).get("kube-ovn-version"),
            acks_enabled=acks_enabled(options),
            neutron=fleet.has_neutron(nb.client),
            distributed_floating_ips=self._distributed(north, floating),
            before=before,
            after=after,
            hosts=tuple(said),
            ports=tuple(found[name].port for name in sorted(found)),
            gateways=gateways,
        )

    def _look_again(
        self, names: Collection[str] | None, first: dict[str, ports.Found], watch: float
    ) -> dict[str, ports.Found]:
        self.nb.close()  # Its server would log that we do not answer.
        takeovers = ports.watch(self.sb, first.values(), watch)
        found = {}
        # A large cloud's first look would not fit in memory beside its second.
        digests = {name: hash(each.port) for name, each in first.items()}
        first.clear()
        for each in ports.read(self.nb, self.sb, names):
            found[name := each.port.name] = each
            steady = hash(each.port) == digests.pop(name, None)
            _update(found, name, steady=steady, takeovers=takeovers.get(name, ()))
        return found

    def _add_details(
        self, found: dict[str, ports.Found], whole: bool, depth: Depth
    ) -> tuple[Gateway, ...] | None:
        nb, sb = self.nb, self.sb
        datapaths = {each.port.network for each in found.values() if each.port.network}
        networks = ports.networks(nb, sb, datapaths)
        exits = exit_of = None
        if depth >= Depth.SURROUNDINGS:
            exits = Exits(nb, sb, None if whole else datapaths)
            exit_of = exits.of_floating_ip
        floating_ips = ports.floating_ips(nb, found, exit_of)
        virtual = ports.virtual_ports(nb, sb, found, datapaths, exit_of)
        mtus = ports.dhcp_mtus(nb, {each.dhcp for each in found.values() if each.dhcp})
        offline = ports.offline_services(sb, found)
        by_row = ports.groups(nb, [each.row for each in found.values()], whole)
        groups = {name: by_row.pop(each.row, []) for name, each in found.items()}
        others = None
        if exits and depth >= Depth.OTHER_ROWS:
            ours = [each.port for each in found.values()]
            others = OtherRows(nb, sb, ours, groups, exits.routers, whole)
            ours.clear()
        for name, each in found.items():
            network = networks.get(each.port.network or "", ports.Network())
            _update(
                found,
                name,
                physical_networks=network.physical_networks,
                mtu=network.mtu or mtus.get(each.dhcp or ""),
                vlan=network.vlan,
                routed=exits.routed.get(each.port.network or "", ()) if exits else (),
                offline_services=tuple(offline.get(name, ())),
                floating_ips=tuple(floating_ips.get(name, ())),
                virtual_ports=tuple(virtual.get(name, ())),
                in_port_group=bool(groups[name]) if each.port.owner else None,
                egress_nodes=tuple(
                    sorted(filter(None, (g.egress_node for g in groups[name])))
                ),
                stateful=network.stateful or any(g.stateful for g in groups[name]),
                load_balanced=network.load_balanced,
                conflicts=tuple(others.conflicts.get(name, ()) if others else ()),
                detours=tuple(others.detours.get(name, ()) if others else ()),
            )
        return exits.gateways if exits else None

    def _distributed(self, nb_global: Json, matters: bool) -> bool | None:
        if said := as_dict(nb_global["external_ids"]).get("neutron:fip-distributed"):
            return said.lower() == "true"
        # Equal rows are returned once, so this answer is small.
        distributed = ["external_mac", "!=", _NONE]
        return (
            True
            if matters and self.nb.client.rows("NAT", ["type"], distributed)
            else None
        )


def _add_reports(
    found: dict[str, ports.Found], said: Mapping[Host, Mapping[str, str]]
) -> None:
    """Add to each port what the chassis agents say of it."""
    unfinished = {name: host.name for host in said for name in host.unfinished or ()}
    arrivals = {
        (host.name, key.removeprefix(ARRIVED)): text
        for host, keys in said.items()
        for key, text in keys.items()
        if key.startswith(ARRIVED)
    }
    if not (unfinished or arrivals):
        return
    for name, each in found.items():
        row = short_name(each.binding_row or "")
        binding = each.port.binding
        arrival = arrivals.get(((binding and binding.chassis) or "", row))
        if arrival or row in unfinished:
            _update(
                found,
                name,
                unfinished_on=unfinished.get(row),
                arrival=arrival_in(arrival),
            )


def _update(found: dict[str, ports.Found], name: str, **changes: Json) -> None:
    each = found[name]
    port = dataclasses.replace(each.port, **changes)
    found[name] = ports.Found(port, each.row, each.binding_row, each.dhcp)
