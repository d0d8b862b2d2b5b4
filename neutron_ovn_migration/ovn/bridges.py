"""Add and delete ports of a hypervisor's bridges."""

from collections.abc import Mapping

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.ovsdb.client import Client, TransactionError
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_map,
    insert,
    mutate,
    unchanged,
)


def add_port(
    ovs: Client, bridge: str, name: str, external_ids: Mapping[str, str]
) -> None:
    results = ovs.transact(
        insert("Interface", {"name": name, "external_ids": as_map(external_ids)}, "i"),
        insert("Port", {"name": name, "interfaces": ["named-uuid", "i"]}, "p"),
        mutate(
            "Bridge", [["ports", "insert", ["named-uuid", "p"]]], ["name", "==", bridge]
        ),
    )
    if not results[-1]["count"]:
        raise RefusedError(f"there is no bridge {bridge!r}")


def delete_port(ovs: Client, interface: Json) -> bool:
    """Delete the port of which this is the only interface, if that row is as given."""
    row = dict(interface)
    uuid = row.pop("_uuid")
    for port in ovs.rows("Port", ["_uuid"], ["interfaces", "==", uuid]):
        try:
            ovs.transact(
                unchanged("Interface", row, ["_uuid", "==", uuid]),
                mutate("Bridge", [["ports", "delete", port["_uuid"]]]),
            )
        except TransactionError as error:
            if not error.is_conflict:
                raise
        else:
            return True
    return False
