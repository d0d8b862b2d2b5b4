"""Reports a VM whose traffic Kube-OVN has left to go out through another node.

With a distributed gateway, Kube-OVN puts a port into the target node's group as soon as
the target launcher has a node. It does not put it back if the migration then fails.
"""

import math
import time

from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.kube_ovn import KubeOvnPorts

#: Seconds after a migration's end in which Kube-OVN may still move the port.
SETTLES_WITHIN = 5


class EgressCheck:
    """Checks a VM's port groups a few seconds after each of its migrations ends."""

    def __init__(self, ovn: KubeOvnPorts, events: Events) -> None:
        self._ovn = ovn
        self._events = events
        #: By VM, its latest migration's UID, and when to look. That is never while it runs.
        self._due: dict[str, tuple[str, float]] = {}

    def review(self, vm: Vm) -> float | None:
        """Check the VM if that is due. Returns the seconds until the next look, if any."""
        if moving := [each for each in vm.in_flight if not each.decentralized]:
            self._due[vm.key] = moving[0].uid, math.inf
            return None
        if vm.key not in self._due:
            return None
        migration, due = self._due[vm.key]
        now = time.monotonic()
        due = min(due, now + SETTLES_WITHIN)
        self._due[vm.key] = migration, due
        if now < due:
            return due - now
        if vm.node and not vm.has_own_gateway:
            self._look(vm, migration)
        self.forget(vm.key)
        return None

    def forget(self, key: str) -> None:
        self._due.pop(key, None)

    def _look(self, vm: Vm, migration: str) -> None:
        for port in self._ovn.ports_of(vm.key):
            for group, node in self._ovn.egress_groups(port).items():
                if node != vm.node:
                    note = (
                        f"The guest is on {vm.node}, but Kube-OVN has left {port.name!r} "
                        f"in the group {group!r}. Its traffic leaves through {node}, and "
                        f"stops when that node does. Restart kube-ovn-controller"
                    )
                    self._events.record(vm, Reason.EGRESS_ELSEWHERE, note, migration)
