"""One look at one VM: plan from current state, write if need be, and tell."""

import collections
import math
import time
from collections.abc import Callable

from neutron_ovn_migration.kubevirt.cluster import Cluster
from neutron_ovn_migration.kubevirt.confirm import confirmed
from neutron_ovn_migration.kubevirt.events import Events
from neutron_ovn_migration.kubevirt.memory import Memory
from neutron_ovn_migration.kubevirt.narrator import Changes, Narrator
from neutron_ovn_migration.kubevirt.plan import (
    Aim,
    Goal,
    goal_of,
    is_foreign,
    placement_for,
)
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.kube_ovn import KubeOvnPorts, VmPort
from neutron_ovn_migration.ovn.ports import ConflictError

REPAIRS_A_MINUTE = 5
#: When Kube-OVN's CNI gives up on a launcher's network.
STALLED_AFTER = 30
#: A read older than this is no longer fresh.
_FRESH_FOR = 2
_WAIT_FOR_OBJECTS = 5
_MINUTE = 60


class Reconciler:
    def __init__(
        self,
        cluster: Cluster,
        ovn: KubeOvnPorts,
        events: Events,
        *,
        mode: str,
        strategy: str,
        in_charge: Callable[[], bool],
    ) -> None:
        self._cluster, self._ovn, self._narrator = cluster, ovn, Narrator(events)
        self._mode, self._strategy, self._in_charge = mode, strategy, in_charge
        self._memories: dict[str, Memory] = {}

    def migration_uid(self, key: str) -> str:
        return self._memories.get(key, Memory()).migration_uid

    def reconcile(self, key: str) -> float | None:
        """Returns the seconds until it wants another look, if it does."""
        vm, ports = self._cluster.cached(key), self._ovn.ports_of(key)
        memory = self._memories.setdefault(key, Memory())
        now = time.monotonic()
        memory.repairs = [each for each in memory.repairs if each[0] > now - _MINUTE]
        try:
            if ports:
                return self._reconcile(vm, ports, memory)
            self._narrator.has_no_port(vm)
            memory.migration_uid = ""
            return None
        finally:
            if not (memory.migration_uid or memory.repairs):
                del self._memories[key]

    def _reconcile(self, vm: Vm, ports: list[VmPort], memory: Memory) -> float | None:
        goal, changes = self._plan(vm, ports, memory)
        unknown = not (vm.instance or vm.pods)
        if changes and unknown and self._cluster.is_ordinary_pod(vm.key):
            return None
        if changes and self._mode == "observe":
            if goal.migration is None:
                memory.migration_uid = ""
            self._narrator.would_write(vm, changes, memory)
            return self._watch_progress(vm, goal, memory)
        if changes:
            read_at = time.monotonic()
            vm = self._confirm(vm, goal, ports, memory)
            goal, changes = self._plan(vm, ports, memory)
        if changes:
            repair = _is_repair(goal, changes, memory)
            counts = collections.Counter(name for _, name in memory.repairs)
            if repair and any(
                counts[port.name] >= REPAIRS_A_MINUTE for port in changes
            ):
                self._narrator.gave_way(vm, REPAIRS_A_MINUTE)
                return memory.repairs[0][0] + _MINUTE - time.monotonic()
            self._ovn.write(changes, lambda: self._check_right_to_write(read_at))
            if repair:
                memory.repairs += [(time.monotonic(), port.name) for port in changes]
                self._narrator.repaired(vm, changes, memory, self._mode)
        self._narrator.left_alone(vm, goal, ports, memory)
        ours = not all(is_foreign(port.placement) for port in ports)
        if ours and goal.aim not in (Aim.LEAVE, Aim.WAIT):
            memory.reached = goal.nodes
            self._narrator.reached(vm, goal, changes, memory)
        if goal.migration is None:
            memory.migration_uid = memory.target = ""
        return self._watch_progress(vm, goal, memory)

    def _plan(
        self, vm: Vm, ports: list[VmPort], memory: Memory
    ) -> tuple[Goal, Changes]:
        fleet = self._ovn.fleet
        goal = goal_of(vm, fleet)
        if goal.migration and goal.migration.uid != memory.migration_uid:
            memory.migration_uid, memory.target = goal.migration.uid, ""
            memory.reached, memory.waiting_since = None, math.inf
        if goal.aim is Aim.PAIR:
            memory.target = goal.nodes[1]
        wanted = (
            placement_for(goal, p.placement, fleet, self._strategy) for p in ports
        )
        pairs = zip(ports, wanted, strict=True)
        return goal, {port: new for port, new in pairs if new != port.placement}

    def _confirm(self, vm: Vm, goal: Goal, ports: list[VmPort], memory: Memory) -> Vm:
        requested = [port.placement.chassis for port in ports]
        strangers = {n for names in requested for n in names[1:]} - {memory.target}
        routine = (
            goal.may_arm
            and memory.reached is None
            and all(names in ((), goal.nodes[:1]) for names in requested)
            and not any(p.ready for p in vm.launchers if p.node == memory.target)
        )
        return confirmed(self._cluster, vm, strangers, routine)

    def _check_right_to_write(self, read_at: float) -> None:
        if not self._in_charge() or time.monotonic() > read_at + _FRESH_FOR:
            raise ConflictError("the plan is out of date")

    def _watch_progress(self, vm: Vm, goal: Goal, memory: Memory) -> float | None:
        if goal.aim is Aim.WAIT:
            return _WAIT_FOR_OBJECTS
        if not (goal.aim is Aim.PAIR and goal.may_arm and goal.migration):
            return None
        if all(pod.ready for pod in vm.targets(goal.migration)):
            return None
        now = time.monotonic()
        memory.waiting_since = min(memory.waiting_since, now)
        if now < memory.waiting_since + STALLED_AFTER:
            return memory.waiting_since + STALLED_AFTER - now
        self._narrator.stalled(vm, goal, STALLED_AFTER, memory)
        return None


def _is_repair(goal: Goal, changes: Changes, memory: Memory) -> bool:
    """As against the next step of a migration."""
    if memory.reached == goal.nodes:
        return True
    if goal.aim is Aim.PAIR:
        return not goal.may_arm
    was_moving = memory.target or any(len(p.placement.chassis) > 1 for p in changes)
    return bool(memory.repairs and not memory.target) or (
        goal.aim is not Aim.CLEAR and not was_moving
    )
