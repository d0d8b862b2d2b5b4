"""Read one port's placement, and change it if nobody else has."""

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.core.placement import Placement, PortState
from neutron_ovn_migration.core.state import Binding, Chassis
from neutron_ovn_migration.ovsdb.client import (
    Client,
    Json,
    TransactionError,
    atoms,
    select,
)
from neutron_ovn_migration.ovsdb.rows import ACTIVATED, split_list

_TABLE = "Logical_Switch_Port"
_REQUESTED, _STRATEGY = "requested-chassis", "activation-strategy"


class ConflictError(RefusedError):
    """Another writer changed the port after we read it."""


class SwitchPort:
    """A VM's Logical_Switch_Port, as it was when read."""

    def __init__(self, nb: Client, name: str) -> None:
        self._nb, self._name = nb, name
        rows = nb.rows(
            _TABLE, ["_uuid", "type", "parent_name", "options"], ["name", "==", name]
        )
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
        options = dict(self._row["options"][1])
        self.placement = Placement(
            split_list(options.get(_REQUESTED, "")), options.get(_STRATEGY, "")
        )

    def state(self, sb: Client) -> PortState:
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
        return PortState(self.placement, binding, list(fleet.values()))

    def write(self, placement: Placement) -> None:
        """Change our two keys alone, provided that the options are as read."""
        where = [["_uuid", "==", self._row["_uuid"]]]
        values = {
            _REQUESTED: ",".join(placement.chassis),
            _STRATEGY: placement.strategy,
        }
        unchanged = {
            "op": "wait",
            "table": _TABLE,
            "timeout": 0,
            "where": where,
            "columns": ["options"],
            "until": "==",
            "rows": [{"options": self._row["options"]}],
        }
        change = {
            "op": "mutate",
            "table": _TABLE,
            "where": where,
            "mutations": [
                ["options", "delete", ["set", list(values)]],
                ["options", "insert", ["map", [p for p in values.items() if p[1]]]],
            ],
        }
        try:
            self._nb.transact(unchanged, change)
        except TransactionError as error:
            if error.kind != "timed out":
                raise
            raise ConflictError(
                f"another writer keeps changing the options of port {self._name!r}"
            ) from None


def clear_activation(sb: Client, port: str) -> bool:
    """Remove the mark, provided that no second chassis is requested or has claimed."""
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
