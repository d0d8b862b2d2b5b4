"""Read logical routers, with the networks that their ports are on."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from neutron_ovn_migration.diagnosis.collect.fleet import chassis_names
from neutron_ovn_migration.diagnosis.rules.evidence import Gateway, ProviderNetwork
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_dict,
    atoms,
    optional,
    uuids_in,
)
from neutron_ovn_migration.ovsdb.reader import Reader

_ROUTER = ["name", "options", "ports", "nat", "policies", "static_routes"]
_PORT = [
    "name",
    "mac",
    "networks",
    "gateway_chassis",
    "ha_chassis_group",
    "external_ids",
    "options",
]


@dataclasses.dataclass(frozen=True)
class RouterPort:
    """A Logical_Router_Port, and where it lives."""

    name: str
    mac: str
    cidrs: list[str]
    #: The datapath of the switch that it is on.
    network: str | None
    #: The chassis that may host it; None if it is on all.
    candidates: tuple[str, ...] | None
    #: Whether each host puts routed packets on that switch's provider network itself.
    leaves_locally: bool


@dataclasses.dataclass(frozen=True)
class Router:
    """A Logical_Router, with its ports and the UUIDs of its other rows."""

    name: str
    #: The one chassis of a gateway router.
    chassis: str | None
    ports: list[RouterPort]
    nat: list[str]
    policies: list[str]
    routes: list[str]

    @property
    def networks(self) -> set[str]:
        return {port.network for port in self.ports if port.network}

    @property
    def inner_networks(self) -> set[str]:
        return {p.network for p in self.ports if p.network and p.candidates is None}


class Routers:
    """Finds routers and their gateways in NB and SB."""

    def __init__(self, nb: Reader, sb: Reader) -> None:
        self._nb, self._sb = nb, sb

    def all(self) -> list[Router]:
        return self._read(self._nb.where("Logical_Router", _ROUTER))

    def serving(self, networks: Collection[str]) -> list[Router]:
        """The routers with a port on one of these datapaths, unless it is their gateway."""
        peers = {
            peer
            for network in networks
            for row in self._sb.client.rows(
                "Port_Binding",
                ["options"],
                ["datapath", "==", ["uuid", network]],
                ["type", "!=", ""],
            )
            if (peer := as_dict(row["options"]).get("peer"))
        }
        rows = self._nb.having("Logical_Router_Port", _PORT, "name", peers)
        return self.having(
            "ports", [row["_uuid"] for row in rows if not _is_gateway(row)]
        )

    def having(self, column: str, uuids: Iterable[str]) -> list[Router]:
        conditions = [[column, "includes", ["uuid", uuid]] for uuid in uuids]
        return self._read(self._nb.any_of("Logical_Router", _ROUTER, conditions))

    def networks_of(self, ports: Collection[str]) -> dict[str, str]:
        """The datapath of the switch that each of these router ports is on."""
        rows = self._bindings(ports, "options")
        peers = {
            peer: row["logical_port"]
            for row in rows
            if (peer := as_dict(row["options"]).get("peer"))
        }
        rows = self._bindings(peers, "datapath")
        return {peers[row["logical_port"]]: row["datapath"][1] for row in rows}

    def gateways(
        self, routers: Iterable[Router], providers: Mapping[str, ProviderNetwork]
    ) -> Iterator[Gateway]:
        """Yield these routers' gateways. `providers` is by datapath."""

        def outside(ports: Iterable[RouterPort]) -> tuple[ProviderNetwork, ...]:
            return tuple(filter(None, (providers.get(p.network or "") for p in ports)))

        found = {}  # By the name of the binding that its chassis claims.
        for router in routers:
            inner = tuple(sorted(router.inner_networks))
            gateway = Gateway(router=router.name, networks=inner)
            if router.chassis and router.ports:
                found[router.ports[0].name] = dataclasses.replace(
                    gateway, candidates=(router.chassis,), outside=outside(router.ports)
                )
                continue
            for port in router.ports:
                if port.candidates is not None:
                    found[f"cr-{port.name}"] = dataclasses.replace(
                        gateway,
                        port=port.name,
                        candidates=port.candidates,
                        outside=outside([port]),
                    )
        names = chassis_names(self._sb.client) if found else {}
        holders = {
            row["logical_port"]: names.get(uuid)
            for row in self._bindings(found, "chassis")
            for uuid in uuids_in(row["chassis"])
        }
        for binding, gateway in sorted(found.items()):
            yield dataclasses.replace(gateway, chassis=holders.get(binding))

    def _bindings(self, names: Collection[str], column: str) -> Iterator[Json]:
        columns = ["logical_port", column]
        return self._sb.having("Port_Binding", columns, "logical_port", names)

    def _read(self, found: Iterable[Json]) -> list[Router]:
        routers = list(found)
        rows = self._referred("Logical_Router_Port", _PORT, routers, "ports")
        networks = self.networks_of([row["name"] for row in rows.values()])
        groups = self._referred(
            "HA_Chassis_Group", ["ha_chassis"], rows.values(), "ha_chassis_group"
        )
        members = self._referred(
            "HA_Chassis", ["chassis_name"], groups.values(), "ha_chassis"
        ) | self._referred(
            "Gateway_Chassis", ["chassis_name"], rows.values(), "gateway_chassis"
        )

        def port(row: Json) -> RouterPort:
            # OVN ignores the list where there is a group.
            group = groups.get(next(iter(uuids_in(row["ha_chassis_group"])), ""))
            uuids = uuids_in(group["ha_chassis"] if group else row["gateway_chassis"])
            names = sorted(members[u]["chassis_name"] for u in uuids if u in members)
            return RouterPort(
                row["name"],
                row["mac"].lower(),
                atoms(row["networks"]),
                networks.get(row["name"]),
                tuple(names) if _is_gateway(row) else None,
                _leaves_locally(row),
            )

        return [
            Router(
                row["name"],
                as_dict(row["options"]).get("chassis"),
                [port(rows[uuid]) for uuid in uuids_in(row["ports"]) if uuid in rows],
                *(uuids_in(row[key]) for key in ("nat", "policies", "static_routes")),
            )
            for row in routers
        ]

    def _referred(
        self, table: str, columns: list[str], rows: Iterable[Json], column: str
    ) -> dict[str, Json]:
        uuids = {uuid for row in rows for uuid in uuids_in(row[column])}
        return {row["_uuid"]: row for row in self._nb.by_uuid(table, columns, uuids)}


def _is_gateway(row: Mapping[str, Json]) -> bool:
    # Where no chassis is eligible, only Neutron's mark tells.
    marked = as_dict(row["external_ids"]).get("neutron:is_ext_gw", "").lower() == "true"
    return marked or bool(
        atoms(row["gateway_chassis"]) or optional(row["ha_chassis_group"])
    )


def _leaves_locally(row: Mapping[str, Json]) -> bool:
    options = as_dict(row["options"])
    if _is_gateway(row):
        return options.get("redirect-type") == "bridged"
    return options.get("reside-on-redirect-chassis") != "true"
