"""Follows a provider bridge through its patch ports, to the devices that leave the host."""

from collections.abc import Iterator

from neutron_ovn_migration.chassis.hypervisor import Device, Uplink
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_dict,
    atoms,
    optional,
    uuids_in,
)


class Wiring:
    """The rows of Bridge, Port and Interface, from one transaction."""

    def __init__(
        self,
        bridges: list[Json],
        ports: list[Json],
        interfaces: list[Json],
        integration_bridge: str,
    ) -> None:
        self._bridges = {
            row["name"]: row for row in bridges if row["name"] != integration_bridge
        }
        self._ports = {row["_uuid"][1]: row for row in ports}
        self._interfaces = {row["_uuid"][1]: row for row in interfaces}
        self._bridge_of = {
            interface["name"]: bridge
            for bridge in self._bridges
            for _, interface in self._members(bridge)
        }

    def uplink(self, network: str, bridge: str, has_flows: bool | None) -> Uplink:
        devices = []
        may_be_routed = False
        reached = [bridge] if bridge in self._bridges else []
        for each in reached:  # It grows meanwhile.
            for port, interface in self._members(each):
                if interface["type"] == "patch":
                    far = self._bridge_of.get(as_dict(interface["options"]).get("peer"))
                    if far and far not in reached:
                        reached.append(far)
                elif interface["type"] == "internal":
                    may_be_routed |= optional(interface["admin_state"]) == "up"
                else:
                    devices.append(_device(port, interface))
        return Uplink(
            network=network,
            bridge=bridge,
            devices=tuple(sorted(devices, key=lambda device: device.name)),
            may_be_routed=may_be_routed,
            has_flows=has_flows,
        )

    def _members(self, bridge: str) -> Iterator[tuple[Json, Json]]:
        for port in map(
            self._ports.__getitem__, uuids_in(self._bridges[bridge]["ports"])
        ):
            for uuid in uuids_in(port["interfaces"]):
                yield port, self._interfaces[uuid]


def _device(port: Json, interface: Json) -> Device:
    problem = optional(interface["error"])
    if not problem and optional(interface["link_state"]) == "down":
        problem = "its link is down"
    return Device(
        name=interface["name"],
        problem=problem,
        mtu=optional(interface["mtu"]),
        vlans=tuple(atoms(port["trunks"])),
    )
