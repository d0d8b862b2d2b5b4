"""Copy Southbound rows into plain values. Call with the connection's lock held."""

from typing import Any

from neutron_ovn_migration.core.state import Binding, Chassis

Row = Any

ACTIVATED = "additional-chassis-activated"


def is_vm_port(row: Row) -> bool:
    """A trunk's subports follow their parent, and nobody waits for them."""
    return not row.type and not any(row.parent_port)


def copy_binding(row: Row) -> Binding:
    ids = row.external_ids
    return Binding(
        row=str(row.uuid),
        port=row.logical_port,
        chassis=_name(row.chassis),
        requested_chassis=_name(row.requested_chassis),
        requested={
            chassis.name: Chassis(
                chassis.name,
                chassis.hostname,
                chassis.other_config.get("datapath-type", ""),
            )
            for chassis in row.requested_additional_chassis
        },
        claimed=frozenset(chassis.name for chassis in row.additional_chassis),
        activated=frozenset(split_list(row.options.get(ACTIVATED, ""))),
        device_id=ids.get("neutron:device_id"),
        device_owner=ids.get("neutron:device_owner"),
    )


def split_list(text: str) -> tuple[str, ...]:
    """Split an option's value as OVN does: at commas, with no trimming."""
    return tuple(filter(None, text.split(",")))


def _name(optional: list[Row]) -> str | None:
    return optional[0].name if optional else None
