"""Where the Neutron driver's engine was last started, for the commands to show.

It is in SB_Global.external_ids, which neither Neutron nor ovn-controller reads. Only
the election's locks say whether an engine still runs.
"""

from neutron_ovn_migration.ovsdb.operations import as_map, mutate
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

HOST, PROMOTES = "ovn-migration:engine", "ovn-migration:promotes"


def write(sb: ReconnectingClient, host: str, promotes: bool) -> None:
    record = as_map({HOST: host, PROMOTES: str(promotes).lower()})
    changes = [
        ["external_ids", "delete", ["set", [HOST, PROMOTES]]],
        ["external_ids", "insert", record],
    ]
    sb.transact(mutate("SB_Global", changes))
