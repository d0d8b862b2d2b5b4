"""Has Kube-OVN's provider bridges forget where a guest's MAC addresses were.

Kube-OVN patches Open vSwitch so that a learnt address moves to another port only after
10 s of silence on the old one. No announcement gets past that, and meanwhile the bridge
drops the guest's frames: on its new host those from the wire, and on its old host those
from its neighbours.
"""

import math
import time
from collections.abc import Iterable, Mapping

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.migration import Direction, Migration, Stage
from neutron_ovn_migration.ovn.addresses import ranges_in
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds between looks: for `_EAGER_FOR` after each of a migration's stages, and later.
_EAGERLY = 0.1
_EAGER_FOR = 2
_STEADILY = 1


class ForgetMacAddresses(Extension):
    """Flushes a provider bridge that has a moved guest's MAC address on the wrong side."""

    job = "correct provider bridges"

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        moved = list(filter(_has_moved, migrations.values()))
        bridges = self.host.switch.sticky_bridges if moved else {}
        if not bridges:
            return math.inf
        is_here = {mac: _is_here(each) for each in moved for mac in _macs(each)}
        with self.host.vswitchd() as vswitchd:
            for bridge, patches in bridges.items():
                table = str(vswitchd.call("fdb/show", bridge))
                if stale := _misplaced(table, patches, is_here):
                    # Only a static entry can be deleted alone. A flush keeps those.
                    vswitchd.call("fdb/flush", bridge)
                    LOG.info("Had %r forget where %s was", bridge, ", ".join(stale))
        latest = max(max(each.reached.values()) for each in moved)
        return _EAGERLY if time.monotonic() < latest + _EAGER_FOR else _STEADILY


def _has_moved(migration: Migration) -> bool:
    return bool(migration.reached.keys() & {Stage.ACTIVATED, Stage.FINISHED})


def _is_here(migration: Migration) -> bool:
    if migration.direction is Direction.ARRIVING:
        return not migration.is_over_here
    return migration.has_guest


def _macs(migration: Migration) -> set[str]:
    """The port's own MAC addresses.

    Kube-OVN uses the same for a floating IP, and makes no subports.
    """
    return {each.mac.hex(":") for each in ranges_in(migration.port.addresses)}


def _misplaced(
    table: str, patches: Iterable[int], is_here: Mapping[str, bool]
) -> list[str]:
    """The learnt addresses in `fdb/show` that are on the wrong side of the patch ports."""
    inward = set(map(str, patches))
    found = []
    for line in table.splitlines():
        port, _, mac, age = line.split()
        if mac in is_here and age != "static" and (port in inward) != is_here[mac]:
            found.append(mac)
    return found
