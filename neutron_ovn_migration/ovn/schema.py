"""The tables and columns that the engine needs."""

from dataclasses import replace

from neutron_ovn_migration.ovsdb.schema import Schema

NORTHBOUND = Schema(
    "OVN_Northbound", "Northbound", {"NB_Global": ("nb_cfg",)}, "OVN_Southbound"
)


PORTS = "Logical_Switch_Port"
WITH_REQUESTS = replace(
    NORTHBOUND, columns={**NORTHBOUND.columns, PORTS: ("name", "options")}
)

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
    NORTHBOUND.name,
)
WITH_REPORTS = replace(
    SOUTHBOUND,
    columns={
        **SOUTHBOUND.columns,
        "Chassis_Private": ("name", "nb_cfg", "external_ids"),
    },
)

VSWITCH = Schema("Open_vSwitch", "Open vSwitch", {})
