"""The tables and columns that the engine needs, and the check that they exist."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.settings import Settings


@dataclass(frozen=True)
class Schema:
    name: str
    title: str
    columns: Mapping[str, tuple[str, ...]]

    def missing(self, present: Mapping[str, Collection[str]]) -> str:
        """The needed columns that are not `present`, as a list in words."""
        return ", ".join(
            f"{table}.{column}"
            for table, columns in self.columns.items()
            for column in columns
            if column not in present.get(table, ())
        )

    def check_server(self, present: Mapping[str, Collection[str]]) -> None:
        if missing := self.missing(present):
            raise ConfigError(
                f"this OVN is too old: its {self.title} database lacks {missing}; "
                f"22.09 or later is needed"
            )


NORTHBOUND = Schema("OVN_Northbound", "Northbound", {"NB_Global": ("nb_cfg",)})

SOUTHBOUND = Schema(
    "OVN_Southbound",
    "Southbound",
    {
        "SB_Global": ("nb_cfg", "options"),
        "Chassis": ("name", "hostname", "other_config"),
        "Chassis_Private": ("name", "nb_cfg"),
        "Port_Binding": (
            "logical_port",
            "type",
            "parent_port",
            "chassis",
            "requested_chassis",
            "additional_chassis",
            "requested_additional_chassis",
            "options",
            "external_ids",
        ),
    },
)

VSWITCH = Schema("Open_vSwitch", "Open vSwitch", {})


def southbound_for(settings: Settings) -> Schema:
    """Neutron's agents write that column all the time, so it is left out if it can be."""
    if not (settings.chassis_relay or settings.verify_switch):
        return SOUTHBOUND
    private = (*SOUTHBOUND.columns["Chassis_Private"], "external_ids")
    return replace(
        SOUTHBOUND, columns={**SOUTHBOUND.columns, "Chassis_Private": private}
    )
