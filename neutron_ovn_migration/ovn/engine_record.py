"""Where the Neutron driver's engine was last started, for the commands to show.

It is in SB_Global.external_ids, which neither Neutron nor ovn-controller reads. Only
the election's locks say whether an engine still runs.
"""

from neutron_ovn_migration.ovsdb.operations import as_map, mutate
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient

HOST = "ovn-migration:engine"


def write(sb: ReconnectingClient, host: str) -> None:
    changes = [
        ["external_ids", "delete", ["set", [HOST]]],
        ["external_ids", "insert", as_map({HOST: host})],
    ]
    sb.transact(mutate("SB_Global", changes))
