"""Copy Southbound rows into plain values. Call with the connection's lock held."""

from typing import Any

from ovsdbapp.backend.ovs_idl import idlutils

from neutron_ovn_migration.ovn.state import Binding, Chassis, split_list
from neutron_ovn_migration.ovsdb.compat import Row, mapping, members, single

ACTIVATED = "additional-chassis-activated"


def is_vm_port(row: Row) -> bool:
    """Whether a binding is a VM's own. Subports follow it, and nobody waits for them."""
    return not single(row, "type") and not any(members(row, "parent_port"))


def binding_of(idl: Any, port: str) -> Row | None:
    """Find a port's Port_Binding, which `lookup` cannot in ovsdbapp 2.2."""
    return idlutils.row_by_value(idl, "Port_Binding", "logical_port", port, None)


def copy_binding(row: Row) -> Binding:
    ids = mapping(row, "external_ids")
    requested = map(_copy_chassis, members(row, "requested_additional_chassis"))
    holder = next(iter(members(row, "chassis")), None)
    return Binding(
        row=str(row.uuid),
        port=single(row, "logical_port"),
        chassis=single(holder, "name") if holder else None,
        host=single(holder, "hostname") if holder else "",
        requested_chassis=next(iter(_names(row, "requested_chassis")), None),
        requested={chassis.name: chassis for chassis in requested},
        claimed=frozenset(_names(row, "additional_chassis")),
        activated=frozenset(split_list(mapping(row, "options").get(ACTIVATED, ""))),
        device_id=ids.get("neutron:device_id"),
        device_owner=ids.get("neutron:device_owner"),
    )


def _copy_chassis(row: Row) -> Chassis:
    datapath_type = mapping(row, "other_config").get("datapath-type", "")
    return Chassis(single(row, "name"), single(row, "hostname"), datapath_type)


def _names(row: Row, column: str) -> list[str]:
    return [single(chassis, "name") for chassis in members(row, column)]
