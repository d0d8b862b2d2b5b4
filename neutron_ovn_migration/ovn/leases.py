"""The keys in NB_Global.external_ids with which the first release's workers took turns.

Those may still run during an upgrade, so only keys that none of them needs are deleted.
"""

from neutron_ovn_migration.ovsdb.operations import as_map, mutate, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

PREFIX = "ovn-migration:"
_LIFETIME = 120


def delete_expired(nb: ReconnectingClient, now: float) -> None:
    (found,) = nb.transact(select("NB_Global", ["external_ids"]))
    expired = {
        key: value
        for row in found["rows"]
        for key, value in row["external_ids"][1]
        if key.startswith(PREFIX) and not _age(value, now) < _LIFETIME
    }
    if expired:  # By value too, so that one which was just taken again stays.
        nb.transact(mutate("NB_Global", [["external_ids", "delete", as_map(expired)]]))


def _age(value: str, now: float) -> float:
    """It reads `STATE SECONDS_SINCE_EPOCH HOLDER`."""
    try:
        return abs(now - float(value.split()[1]))
    except (IndexError, ValueError):
        return _LIFETIME
