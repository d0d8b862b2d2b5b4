"""Copy Southbound rows into plain values. Call with the connection's lock held."""

from typing import Any

from neutron_ovn_migration.ovn.state import Binding, Chassis

Row = Any

ACTIVATED = "additional-chassis-activated"


# An attribute of a Row is rebuilt and checked at each read, which costs ten times
# as much as these two and adds up in a burst. Some hosts pass copies with no data.


def members(row: Row, column: str) -> list[Any]:
    """A set, or a single value as a list of one. A dangling reference is left out."""
    if not isinstance(data := getattr(row, "_data", None), dict):
        value = getattr(row, column)
        return value if isinstance(value, list) else [value]
    datum = data[column]
    found = (row._uuid_to_row(atom.value, datum.type.key) for atom in datum.values)
    return [each for each in found if each is not None]


def mapping(row: Row, column: str) -> dict[str, str]:
    if not isinstance(data := getattr(row, "_data", None), dict):
        return dict(getattr(row, column))
    return {key.value: value.value for key, value in data[column].values.items()}


def single(row: Row, column: str) -> Any:
    return members(row, column)[0]


def is_vm_port(row: Row) -> bool:
    """A trunk's subports follow their parent, and nobody waits for them."""
    return not single(row, "type") and not any(members(row, "parent_port"))


def copy_binding(row: Row) -> Binding:
    ids = mapping(row, "external_ids")
    requested = map(_copy_chassis, members(row, "requested_additional_chassis"))
    return Binding(
        row=str(row.uuid),
        port=single(row, "logical_port"),
        chassis=next(iter(_names(row, "chassis")), None),
        requested_chassis=next(iter(_names(row, "requested_chassis")), None),
        requested={chassis.name: chassis for chassis in requested},
        claimed=frozenset(_names(row, "additional_chassis")),
        activated=frozenset(split_list(mapping(row, "options").get(ACTIVATED, ""))),
        device_id=ids.get("neutron:device_id"),
        device_owner=ids.get("neutron:device_owner"),
    )


def split_list(text: str) -> tuple[str, ...]:
    """Split an option's value as OVN does: at commas, with no trimming."""
    return tuple(filter(None, text.split(",")))


def _copy_chassis(row: Row) -> Chassis:
    datapath_type = mapping(row, "other_config").get("datapath-type", "")
    return Chassis(single(row, "name"), single(row, "hostname"), datapath_type)


def _names(row: Row, column: str) -> list[str]:
    return [single(chassis, "name") for chassis in members(row, column)]
