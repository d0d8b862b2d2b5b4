"""Read one port's placement, and change it if nobody else has."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.ovn.placement import (
    REQUESTED,
    STRATEGY,
    Placement,
    PortState,
    placement_of,
)
from neutron_ovn_migration.ovn.rows import ACTIVATED
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovn.state import Binding, Chassis, split_list
from neutron_ovn_migration.ovsdb.client import Client, TransactionError
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_map,
    atoms,
    mutate,
    select,
    unchanged,
)
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient


class RowChangedError(RefusedError):
    """Another writer changed the port after we read it."""


class SwitchPort:
    """A VM's Logical_Switch_Port, as it was when read."""

    def __init__(self, nb: Client | ReconnectingClient, name: str) -> None:
        self._nb = nb
        self._name = name
        columns = ["_uuid", "type", "parent_name", "options", "external_ids"]
        rows = nb.transact(select(PORTS, columns, ["name", "==", name]))[0]["rows"]
        if not rows:
            raise RefusedError(f"no logical switch port is named {name!r}")
        self._row = rows[0]
        if self._row["type"]:
            raise RefusedError(
                f"port {name!r} is of type {self._row['type']!r}, not a VM's port"
            )
        if parents := list(filter(None, atoms(self._row["parent_name"]))):
            raise RefusedError(
                f"port {name!r} is a subport; migrate its parent {parents[0]!r}"
            )
        self._options = dict(self._row["options"][1])
        self.placement = placement_of(self._options)

    def state(self, sb: Client | ReconnectingClient) -> PortState:
        chassis_rows, binding_rows = (
            result["rows"]
            for result in sb.transact(
                select("Chassis", ["_uuid", "name", "hostname"]),
                select(
                    "Port_Binding",
                    ["_uuid", "chassis", "additional_chassis", "options"],
                    ["logical_port", "==", self._name],
                ),
            )
        )
        fleet = {
            row["_uuid"][1]: Chassis(row["name"], row["hostname"])
            for row in chassis_rows
        }

        def names(references: Json) -> list[str]:
            return [fleet[uuid].name for _, uuid in atoms(references)]

        binding = Binding(row="", port=self._name)
        for row in binding_rows:
            activated = dict(row["options"][1]).get(ACTIVATED, "")
            binding = Binding(
                row=row["_uuid"][1],
                port=self._name,
                chassis=next(iter(names(row["chassis"])), None),
                claimed=frozenset(names(row["additional_chassis"])),
                activated=frozenset(split_list(activated)),
            )
        external_ids = dict(self._row["external_ids"][1])
        return PortState(self.placement, binding, list(fleet.values()), external_ids)

    def write(self, placement: Placement) -> None:
        change = (self._row["_uuid"][1], self._name, self._options, placement)
        write_placements(self._nb.transact, [change])
        others = {
            k: v for k, v in self._options.items() if k not in (REQUESTED, STRATEGY)
        }
        self._options = others | _options_for(placement)
        self.placement = placement


def _options_for(placement: Placement) -> dict[str, str]:
    values = {REQUESTED: ",".join(placement.chassis), STRATEGY: placement.strategy}
    return {key: value for key, value in values.items() if value}


def write_placements(
    transact: Callable[..., object],
    changes: Sequence[tuple[str, str, Mapping[str, str], Placement]],
) -> None:
    """Change our two keys alone, provided that every port's options are as read.

    Each change is a port's UUID, its name, the options read, and the new values.
    """
    operations: list[Json] = []
    for uuid, _, options, placement in changes:
        where = ["_uuid", "==", ["uuid", uuid]]
        mutations = [
            ["options", "delete", ["set", [REQUESTED, STRATEGY]]],
            ["options", "insert", as_map(_options_for(placement))],
        ]
        operations += [
            unchanged(PORTS, {"options": as_map(options)}, where),
            mutate(PORTS, mutations, where),
        ]
    try:
        transact(*operations)
    except TransactionError as error:
        if not error.is_conflict:
            raise
        names = " or ".join(repr(name) for _, name, _, _ in changes)
        raise RowChangedError(
            f"another writer keeps changing the options of port {names}"
        ) from None


def activate(
    transact: Callable[..., object], ports: Iterable[str], uuid: str, name: str
) -> None:
    """Set `additional-chassis-activated` as this chassis does at a guest's RARP.

    A port that is no longer on its way there is left as it is.
    """
    arriving = [
        [column, "includes", ["uuid", uuid]]
        for column in ("additional_chassis", "requested_additional_chassis")
    ]
    mark = [["options", "insert", as_map({ACTIVATED: name})]]
    transact(
        *(
            mutate("Port_Binding", mark, ["logical_port", "==", port], *arriving)
            for port in ports
        )
    )


def clear_activation(sb: Client, port: str) -> bool:
    """Remove `additional-chassis-activated`, if no second chassis is asked or claims."""
    idle = [
        [column, "==", ["set", []]]
        for column in ("additional_chassis", "requested_additional_chassis")
    ]
    change = {
        "op": "mutate",
        "table": "Port_Binding",
        "where": [["logical_port", "==", port], *idle],
        "mutations": [["options", "delete", ACTIVATED]],
    }
    return bool(sb.transact(change)[0]["count"])
