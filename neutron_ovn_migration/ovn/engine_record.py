"""Where the Neutron driver's engine was last started, for the commands to show.

It is in SB_Global.external_ids, which neither Neutron nor ovn-controller reads. Only
the election's locks say whether an engine still runs.
"""

from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.operations import as_map, mutate
from neutron_ovn_migration.ovsdb.remotes import Databases

HOST = "ovn-migration:engine"
#: Seconds. It is short, since the writer has an engine to look after, and tries again.
_TIMEOUT = 2


def write(databases: Databases, host: str) -> None:
    changes = [
        ["external_ids", "delete", ["set", [HOST]]],
        ["external_ids", "insert", as_map({HOST: host})],
    ]
    with connect(databases.sb, SOUTHBOUND, _TIMEOUT, databases.tls) as sb:
        sb.transact(mutate("SB_Global", changes))
