"""Find the rows that take a port's addresses or its traffic elsewhere.

The cost follows the size of the ports' networks and routers. Rows that agree with
the ports are far too many to keep, so they are dropped as they are read.
"""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping

from neutron_ovn_migration.diagnosis.collect.ports import Group
from neutron_ovn_migration.diagnosis.collect.routers import Router, Routers
from neutron_ovn_migration.diagnosis.rules import addresses
from neutron_ovn_migration.diagnosis.rules.evidence import (
    Conflict,
    Detour,
    Port,
)
from neutron_ovn_migration.ovsdb.operations import Json, as_dict, atoms, optional
from neutron_ovn_migration.ovsdb.reader import Reader

_NEIGHBOUR = ["logical_port", "type", "datapath", "mac", "options", "chassis"]
#: A whole cloud's networks are read in this many shares, to keep each answer short.
_SCANS = 16
_NAT = ["type", "external_ip", "external_mac", "logical_ip", "logical_port"]
#: A match on nothing but the source: a port group's addresses, or one address.
_BY_SOURCE = re.compile(r"\s*ip[46]\.src\s*==\s*(?:\$(\S+)_ip[46]|([\w.:]+))\s*")


@dataclasses.dataclass(frozen=True)
class _FloatingIp:
    port: str
    nat: str
    logical_ip: str
    #: The networks that it may be on. Tenants' addresses overlap.
    networks: set[str]
    #: The MAC addresses that may answer for it.
    macs: Collection[str]


class OtherRows:
    """The `conflicts` and `detours` of these ports. `groups` is by the port's name."""

    def __init__(
        self,
        nb: Reader,
        sb: Reader,
        ports: Collection[Port],
        groups: Mapping[str, list[Group]],
        routers: list[Router],
        whole: bool,
    ) -> None:
        self._nb = nb
        self._sb = sb
        self._whole = whole
        self.conflicts: dict[str, list[Conflict]] = collections.defaultdict(list)
        self.detours: dict[str, list[Detour]] = collections.defaultdict(list)
        #: By network and address.
        self._owners: dict[str, dict[str, str]] = collections.defaultdict(dict)
        self._members: dict[str, list[Port]] = collections.defaultdict(list)
        self._nodes: dict[str, str | None] = {}
        for port in ports:
            if port.network and not port.type:
                for address in addresses.owned(port.addresses):
                    self._owners[port.network].setdefault(address, port.name)
                for group in groups.get(port.name, ()):
                    self._members[group.name].append(port)
                    self._nodes[group.name] = group.node
        self._routers = Routers(nb, sb)
        self._compare_neighbours({port.name for port in ports})
        floating_ips = self._floating_ips(routers)
        self._compare_nat(floating_ips)
        self._compare_mac_bindings(floating_ips)
        self._find_detours(routers)
        self._compare_learnt_macs(ports)

    def _neighbours(self, networks: Collection[str]) -> Iterator[Json]:
        uuids = [["uuid", each] for each in networks]
        scans = _SCANS if self._whole else 1
        for share in (uuids[first::scans] for first in range(scans)):
            yield from self._sb.having("Port_Binding", _NEIGHBOUR, "datapath", share)

    def _compare_neighbours(self, ours: Collection[str]) -> None:
        for row in self._neighbours(list(self._owners)):
            # A virtual port's parents have its address by design.
            if row["type"] != "virtual" and "peer" not in as_dict(row["options"]):
                name = row["logical_port"]
                owners = self._owners.get(row["datapath"][1], {})
                for address in sorted(addresses.owned(atoms(row["mac"]))):
                    if (owner := owners.get(address, name)) != name:
                        self._add(owner, "Logical_Switch_Port", address, name)
                        if name in ours:
                            self._add(name, "Logical_Switch_Port", address, owner)

    def _add(
        self, port: str, table: str, address: str, owner: str, *mapping: str
    ) -> None:
        found, expected = mapping or ("", "")
        self.conflicts[port].append(
            Conflict(
                table=table,
                address=address,
                owner=owner,
                found=found,
                expected=expected,
            )
        )

    def _behind(self, router: Router, ip: str) -> tuple[str, str] | None:
        """The port of ours that has this address, and its network."""
        for network in router.inner_networks:
            if port := self._owners.get(network, {}).get(addresses.canonical(ip)):
                return port, network
        return None

    def _floating_ips(self, routers: list[Router]) -> dict[str, list[_FloatingIp]]:
        of_nat = {uuid: router for router in routers for uuid in router.nat}
        found = collections.defaultdict(list)
        for row in self._nb.by_uuid("NAT", _NAT, of_nat):
            router = of_nat[row["_uuid"]]
            ip = addresses.canonical(row["external_ip"])
            if row["type"] == "snat" or not (
                behind := self._behind(router, row["logical_ip"])
            ):
                continue
            port, network = behind
            mac = optional(row["external_mac"])
            resident = optional(row["logical_port"])
            if mac and resident and resident != port:
                self._add(port, "NAT", ip, router.name, resident, port)
            own = [each.mac for each in router.ports if each.network != network]
            macs = [mac.lower()] if mac and resident and not router.chassis else own
            outer = router.networks - {network}
            found[ip].append(
                _FloatingIp(port, row["_uuid"], row["logical_ip"], outer, macs)
            )
        return found

    def _compare_nat(self, floating_ips: Mapping[str, list[_FloatingIp]]) -> None:
        columns = ["external_ip", "type", "logical_ip"]
        for row in self._nb.having("NAT", columns, "external_ip", floating_ips):
            if row["type"] == "snat":
                continue
            ip = addresses.canonical(row["external_ip"])
            for ours in floating_ips.get(ip, ()):
                if row["_uuid"] == ours.nat or row["logical_ip"] == ours.logical_ip:
                    continue
                for router in self._routers.having("nat", [row["_uuid"]]):
                    if router.networks & ours.networks:
                        mapping = (row["logical_ip"], ours.logical_ip)
                        self._add(ours.port, "NAT", ip, router.name, *mapping)

    def _compare_mac_bindings(
        self, floating_ips: Mapping[str, list[_FloatingIp]]
    ) -> None:
        """Find stale MAC bindings of floating IPs. OVN resolves other addresses from NB."""
        if not floating_ips:
            return
        for table in ("MAC_Binding", "Static_MAC_Binding"):
            columns = ["ip", "mac", "logical_port"]
            differing = [
                (row, ours)
                for row in self._sb.having(table, columns, "ip", floating_ips)
                for ours in floating_ips.get(addresses.canonical(row["ip"]), ())
                if ours.macs and row["mac"].lower() not in ours.macs
            ]
            networks = self._routers.networks_of(
                {r["logical_port"] for r, _ in differing}
            )
            for row, ours in differing:
                if networks.get(owner := row["logical_port"]) in ours.networks:
                    right = " or ".join(ours.macs)
                    self._add(ours.port, table, row["ip"], owner, row["mac"], right)

    def _compare_learnt_macs(self, ports: Collection[Port]) -> None:
        """Find stale FDB rows. OVN uses those only for a MAC that NB does not give."""
        ours = {
            (port.network, mac): port.name
            for port in ports
            if "unknown" in port.addresses
            for mac in dict(addresses.entries(port.port_security))
            if mac not in dict(addresses.entries(port.addresses))
        }
        macs = {mac for _, mac in ours}
        columns = ["mac", "dp_key", "port_key"]
        for row in list(self._sb.having("FDB", columns, "mac", macs)):
            with_key = ["tunnel_key", "==", row["dp_key"]]
            for network in self._sb.client.rows(
                "Datapath_Binding", ["_uuid"], with_key
            ):
                if port := ours.get((network["_uuid"][1], row["mac"])):
                    for other in self._sb.client.rows(
                        "Port_Binding",
                        ["logical_port"],
                        ["datapath", "==", network["_uuid"]],
                        ["tunnel_key", "==", row["port_key"]],
                        ["type", "==", "localnet"],
                    ):
                        self._add(port, "FDB", row["mac"], other["logical_port"])

    def _find_detours(self, routers: list[Router]) -> None:
        found = [
            (router, source, next_hops, ports)
            for router, source, next_hops in self._source_rules(routers)
            if (ports := self._matched(router, source))
        ]
        networks = {
            port.network
            for router, _, next_hops, _ in found
            for port in router.ports
            if port.network
            and any(addresses.is_within(ip, port.cidrs) for ip in next_hops)
        }
        holders = {
            (row["datapath"][1], address): (row["logical_port"], atoms(row["chassis"]))
            for row in self._neighbours(networks)
            if not row["type"]
            for address in addresses.owned(atoms(row["mac"]))
        }
        for router, source, next_hops, ports in found:
            keys = [(network, ip) for network in router.networks for ip in next_hops]
            hops = [holders[key] for key in keys if key in holders]
            lost = len(hops) == len(next_hops) and not any(
                chassis for _, chassis in hops
            )
            detour = Detour(
                router=router.name,
                source=source,
                node=self._nodes.get(source),
                next_hops=next_hops,
                unbound=tuple(sorted(name for name, _ in hops if lost)),
            )
            for port in ports:
                self.detours[port].append(detour)

    def _source_rules(
        self, routers: list[Router]
    ) -> Iterator[tuple[Router, str, tuple[str, ...]]]:
        owners = {u: each for each in routers for u in (*each.policies, *each.routes)}
        uuids = [uuid for router in routers for uuid in router.policies]
        columns = ["action", "match", "nexthop", "nexthops"]
        for row in self._nb.by_uuid("Logical_Router_Policy", columns, uuids):
            if row["action"] == "reroute" and (
                match := _BY_SOURCE.fullmatch(row["match"])
            ):
                next_hops = tuple(atoms(row["nexthops"]) or atoms(row["nexthop"]))
                yield owners[row["_uuid"]], match[1] or match[2], next_hops
        uuids = [uuid for router in routers for uuid in router.routes]
        columns = ["policy", "ip_prefix", "nexthop"]
        for row in self._nb.by_uuid("Logical_Router_Static_Route", columns, uuids):
            if optional(row["policy"]) == "src-ip":
                yield owners[row["_uuid"]], row["ip_prefix"], (row["nexthop"],)

    def _matched(self, router: Router, source: str) -> list[str]:
        if behind := self._behind(router, source):
            return [behind[0]]
        networks = router.inner_networks
        return [p.name for p in self._members.get(source, ()) if p.network in networks]
