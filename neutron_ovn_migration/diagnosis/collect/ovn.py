"""Read evidence from NB and SB. Nothing here writes."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterable

from neutron_ovn_migration.diagnosis.rules.evidence import (
    Counters,
    Evidence,
    FloatingIp,
    Host,
    Port,
    PortBinding,
)
from neutron_ovn_migration.ovn.kube_ovn import VENDOR, owner_of
from neutron_ovn_migration.ovn.relay import AGENT, acks_enabled
from neutron_ovn_migration.ovn.rows import ACTIVATED
from neutron_ovn_migration.ovn.state import split_list
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import Json, as_map, atoms, select

# Each condition costs the server a scan, so for many ports one whole read is cheaper.
_FEW = 20
_LSP = ["_uuid", "name", "type", "parent_name", "options", "external_ids"]
_BINDING = ["_uuid", "logical_port", "chassis", "additional_chassis", "up", "options"]
_NONE = ["set", []]
#: Neutron makes it when it starts.
_NEUTRONS_GROUP = ["name", "==", "neutron_pg_drop"]


def _map(row: Json, column: str) -> dict[str, str]:
    return dict(row[column][1])


def _first(row: Json, column: str) -> Json:
    return next(iter(atoms(row[column])), None)


def _rows_of(
    client: Client,
    table: str,
    columns: list[str],
    key: str,
    names: Collection[str] | None,
) -> list[Json]:
    """The rows whose `key` is among `names`; all rows for None."""
    if names is None or len(names) > _FEW:
        rows = client.rows(table, columns)
        return [row for row in rows if names is None or _first(row, key) in names]
    queries = [select(table, columns, [key, "==", name]) for name in names]
    return [row for result in client.transact(*queries) for row in result["rows"]]


class Ovn:
    def __init__(self, nb: Client, sb: Client) -> None:
        self.nb, self.sb = nb, sb

    # Which ports to look at.

    def port_names(self) -> list[str]:
        return [row["name"] for row in self.nb.rows("Logical_Switch_Port", ["name"])]

    def known_names(self) -> set[str]:
        rows = self.sb.rows("Chassis", ["name", "hostname"])
        return {name for row in rows for name in row.values()}

    def names_of(self, chassis: str) -> set[str]:
        """Both its name and its host name, given either."""
        rows = self.sb.rows("Chassis", ["name", "hostname"])
        return {chassis}.union(*(r.values() for r in rows if chassis in r.values())) - {
            ""
        }

    def migrating_in_nb(self) -> set[str]:
        """This finds requests that name no chassis too, but reads every port."""
        rows = self.nb.rows(
            "Logical_Switch_Port", ["name", "options"], ["type", "==", ""]
        )
        return {
            row["name"]
            for row in rows
            if "," in _map(row, "options").get("requested-chassis", "")
        }

    def migrating_in_sb(self) -> set[str]:
        return self._bound(["requested_additional_chassis", "!=", _NONE])

    def ports_of(self, owners: Collection[str]) -> set[str]:
        """The ports of these VMs of Kube-OVN's."""
        wanted = {"vendor": VENDOR} | ({"pod": min(owners)} if len(owners) == 1 else {})
        rows = self.nb.rows(
            "Logical_Switch_Port",
            ["name", "external_ids"],
            ["external_ids", "includes", as_map(wanted)],
            ["type", "==", ""],
        )
        return {r["name"] for r in rows if owner_of(_map(r, "external_ids")) in owners}

    def ports_on(self, chassis: str) -> set[str]:
        rows = self.sb.rows("Chassis", ["_uuid", "name", "hostname"])
        uuids = [
            row["_uuid"] for row in rows if chassis in (row["name"], row["hostname"])
        ]
        return {port for uuid in uuids for port in self._bound(["chassis", "==", uuid])}

    def _bound(self, condition: Json) -> set[str]:
        rows = self.sb.rows(
            "Port_Binding", ["logical_port"], condition, ["type", "==", ""]
        )
        return {row["logical_port"] for row in rows}

    # The evidence.

    def read(
        self,
        names: Collection[str] | None,
        watch: float = 0,
        ask_managers: Callable[[list[Port]], Iterable[Port]] = iter,
    ) -> Evidence:
        """Read these ports and their subports, or all ports for None.

        Managers are asked between the two looks at OVN. So if a port is steady,
        what they said cannot merely be ahead of OVN or behind it.
        """
        before = self._counters()
        if names is not None:
            children = _rows_of(
                self.nb,
                "Logical_Switch_Port",
                ["name", "parent_name"],
                "parent_name",
                names,
            )
            names = {*names, *(row["name"] for row in children)}
        ports, rows = self._ports(names)
        told = {port.name: port for port in ask_managers(list(ports.values()))}
        if watch:
            first, takeovers = ports, self._watch(rows, watch)
            ports, rows = self._ports(names)
            ports = {
                name: dataclasses.replace(
                    port,
                    steady=port == first.get(name),
                    takeovers=takeovers.get(name, ()),
                )
                for name, port in ports.items()
            }
        networks = self._provider_networks(rows)
        floating_ips = self._floating_ips(names)
        for name, port in ports.items():
            physical_networks, mtu = networks.get(name, ((), None))
            ports[name] = dataclasses.replace(
                port,
                physical_networks=physical_networks,
                mtu=mtu,
                floating_ips=tuple(floating_ips.get(name, ())),
                neutron=told.get(name, port).neutron,
                nova=told.get(name, port).nova,
            )
        hosts = tuple(self._hosts())  # Before the counters, so that none seems ahead.
        (nb,), (sb,) = self._globals()
        version = _map(nb, "options").get("northd_internal_version", "")
        return Evidence(
            taken_at=time.time(),
            watched=watch,
            whole=names is None,
            ovn_version=version.partition("-")[0] or None,
            acks_enabled=acks_enabled(_map(sb, "options")),
            neutron=bool(self.nb.rows("Port_Group", ["name"], _NEUTRONS_GROUP)),
            distributed_floating_ips=self._distributed(nb, bool(floating_ips)),
            before=before,
            after=self._counters(),
            hosts=hosts,
            ports=tuple(ports[name] for name in sorted(ports)),
        )

    def _globals(self) -> tuple[list[Json], list[Json]]:
        # Before ovn-northd's first run these tables are empty.
        nothing = ["map", []]
        empty = {
            "nb_cfg": 0,
            "nb_cfg_timestamp": 0,
            "options": nothing,
            "external_ids": nothing,
        }
        nb = self.nb.rows("NB_Global", list(empty))
        return nb or [empty], self.sb.rows("SB_Global", ["nb_cfg", "options"]) or [
            empty
        ]

    def _counters(self) -> Counters:
        (nb,), (sb,) = self._globals()
        return Counters(
            nb=nb["nb_cfg"], sb=sb["nb_cfg"], bumped_at=nb["nb_cfg_timestamp"] / 1000
        )

    def _hosts(self) -> Iterable[Host]:
        columns = ["name", "nb_cfg", "nb_cfg_timestamp", "external_ids"]
        private = {row["name"]: row for row in self.sb.rows("Chassis_Private", columns)}
        rows = self.sb.rows("Chassis", ["name", "hostname", "other_config"])
        for row in sorted(rows, key=lambda row: row["name"]):
            config, report = _map(row, "other_config"), private.get(row["name"], {})
            mappings = split_list(config.get("ovn-bridge-mappings", ""))
            yield Host(
                name=row["name"],
                hostname=row["hostname"],
                datapath_type=config.get("datapath-type", ""),
                physical_networks=tuple(m.partition(":")[0].strip() for m in mappings),
                generation=report.get("nb_cfg"),
                reported_at=report.get("nb_cfg_timestamp", 0) / 1000,
                agent=_map(report, "external_ids").get(AGENT) if report else None,
            )

    def _chassis_names(self) -> dict[str, str]:
        rows = self.sb.rows("Chassis", ["_uuid", "name"])
        return {row["_uuid"][1]: row["name"] for row in rows}

    def _ports(
        self, names: Collection[str] | None
    ) -> tuple[dict[str, Port], list[Json]]:
        lsps = _rows_of(self.nb, "Logical_Switch_Port", _LSP, "name", names)
        rows = _rows_of(
            self.sb, "Port_Binding", [*_BINDING, "datapath"], "logical_port", names
        )
        chassis = self._chassis_names()

        def named(references: Json) -> tuple[str, ...]:
            return tuple(
                sorted(chassis.get(uuid, uuid) for _, uuid in atoms(references))
            )

        bindings = {}
        for row in rows:
            options = _map(row, "options")
            bindings[row["logical_port"]] = PortBinding(
                chassis=next(iter(named(row["chassis"])), None),
                up=bool(_first(row, "up")),
                requested_chassis=split_list(options.get("requested-chassis", "")),
                claimed=named(row["additional_chassis"]),
                activated=split_list(options.get(ACTIVATED, "")),
            )
        owners = {row["name"]: owner_of(_map(row, "external_ids")) for row in lsps}
        groups = self.nb.rows("Port_Group", ["ports"]) if any(owners.values()) else ()
        grouped = {uuid for row in groups for _, uuid in atoms(row["ports"])}
        ports = {}
        for row in lsps:
            if row["type"] and names is None:
                continue
            owner = owners[row["name"]]
            options = _map(row, "options")
            ports[row["name"]] = Port(
                name=row["name"],
                type=row["type"],
                parent=_first(row, "parent_name") or None,
                requested_chassis=split_list(options.get("requested-chassis", "")),
                activation_strategy=options.get("activation-strategy", ""),
                device_id=_map(row, "external_ids").get("neutron:device_id") or None,
                binding=bindings.get(row["name"]),
                owner=owner,
                in_port_group=row["_uuid"][1] in grouped if owner else None,
            )
        return ports, rows

    def _watch(self, rows: list[Json], seconds: float) -> dict[str, tuple[str, ...]]:
        """A flap can last milliseconds, so this is a monitor and not a poll."""
        ports = {row["_uuid"][1]: row["logical_port"] for row in rows}
        holder = {row["_uuid"][1]: _first(row, "chassis") for row in rows}
        request = {"columns": ["chassis"], "select": {"initial": False}}
        seen: dict[str, list[str]] = {}
        for update in self.sb.monitor({"Port_Binding": request}, seconds):
            for uuid, change in update.get("Port_Binding", {}).items():
                taker = _first(change["new"], "chassis") if "new" in change else None
                if uuid in ports and taker and taker != holder[uuid]:
                    holder[uuid] = taker
                    seen.setdefault(ports[uuid], []).append(taker[1])
        chassis = self._chassis_names()
        return {
            port: tuple(chassis.get(u, u) for u in uuids)
            for port, uuids in seen.items()
        }

    def _provider_networks(
        self, bindings: list[Json]
    ) -> dict[str, tuple[tuple[str, ...], int | None]]:
        """The physical networks and the MTU of each port that has a provider network."""
        if not bindings:
            return {}
        physical: dict[str, set[str]] = {}
        localnet = ["type", "==", "localnet"]
        for row in self.sb.rows("Port_Binding", ["datapath", "options"], localnet):
            name = _map(row, "options").get("network_name", "")
            physical.setdefault(row["datapath"][1], set()).add(name)
        wanted = {
            row["logical_port"]: row["datapath"][1]
            for row in bindings
            if row["datapath"][1] in physical
        }
        if not wanted:
            return {}
        switches = {
            row["_uuid"][1]: _map(row, "external_ids").get("name")
            for row in self.sb.rows("Datapath_Binding", ["_uuid", "external_ids"])
        }
        mtus = {
            row["name"]: int(text)
            for row in self.nb.rows("Logical_Switch", ["name", "external_ids"])
            if (text := _map(row, "external_ids").get("neutron:mtu", "")).isdecimal()
        }
        return {
            port: (tuple(sorted(physical[datapath])), mtus.get(switches.get(datapath)))
            for port, datapath in wanted.items()
        }

    def _floating_ips(
        self, names: Collection[str] | None
    ) -> dict[str, list[FloatingIp]]:
        found: dict[str, list[FloatingIp]] = {}
        columns = ["type", "logical_port", "external_ip", "external_mac"]
        for row in _rows_of(self.nb, "NAT", columns, "logical_port", names):
            if row["type"] == "dnat_and_snat" and (port := _first(row, "logical_port")):
                ip = FloatingIp(
                    address=row["external_ip"], external_mac=_first(row, "external_mac")
                )
                found.setdefault(port, []).append(ip)
        return found

    def _distributed(self, nb_global: Json, matters: bool) -> bool | None:
        if said := _map(nb_global, "external_ids").get("neutron:fip-distributed"):
            return said.lower() == "true"
        # Equal rows are returned once, so this answer is small.
        others = matters and self.nb.rows(
            "NAT", ["type"], ["external_mac", "!=", _NONE]
        )
        return True if others else None
