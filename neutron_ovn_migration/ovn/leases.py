"""Leases on deliveries, as keys of NB_Global.external_ids."""

from collections.abc import Collection, Mapping

from neutron_ovn_migration.ovn.schema import NORTHBOUND
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.operations import Json, as_map, mutate, select
from neutron_ovn_migration.ovsdb.remotes import Databases

PREFIX = "ovn-migration:"
_TIMEOUT = 1


def swap_leases(
    databases: Databases,
    remove: Mapping[str, str],
    add: Mapping[str, str],
    clear: Collection[str] = (),
) -> dict[str, str]:
    """Compare and swap many leases at once, and return all leases as they then are.

    A lease is removed only if it has the given value, and added only if absent.
    Those in `clear` go first, whatever their value.
    """
    mutations: list[Json] = [
        ["external_ids", "delete", ["set", [PREFIX + key for key in clear]]]
    ]
    mutations += [
        ["external_ids", verb, as_map({PREFIX + k: v for k, v in leases.items()})]
        for verb, leases in (("delete", remove), ("insert", add))
    ]
    change = mutate("NB_Global", mutations)
    with connect(databases.nb, NORTHBOUND, _TIMEOUT, databases.tls) as nb:
        rows = nb.transact(change, select("NB_Global", ["external_ids"]))[1]["rows"]
    return {
        key.removeprefix(PREFIX): value
        for row in rows
        for key, value in row["external_ids"][1]
        if key.startswith(PREFIX)
    }
