"""One look at one VM: plan from current state, write if need be, and tell."""

import collections
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from neutron_ovn_migration.core.placement import Placement
from neutron_ovn_migration.core.vms import Vm
from neutron_ovn_migration.kubevirt.cluster import Cluster
from neutron_ovn_migration.kubevirt.confirm import confirmed
from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.plan import (
    Aim,
    Goal,
    goal_of,
    is_foreign,
    placement_for,
)
from neutron_ovn_migration.ovsdb.kube_ovn import KubeOvnPorts, VmPort
from neutron_ovn_migration.ovsdb.ports import ConflictError

REPAIRS_A_MINUTE = 5
#: When Kube-OVN's CNI gives up on a launcher's network.
STALLED_AFTER = 30
#: A read older than this is no longer fresh.
_FRESH_FOR = 2
_WAIT_FOR_OBJECTS = 5
_MINUTE = 60

_Changes = dict[VmPort, Placement]


@dataclass
class _Memory:
    """It names what we do and paces it. No plan depends on it."""

    migration_uid: str = ""
    target: str = ""
    #: The nodes that the ports were last seen to have rightly.
    reached: tuple[str, ...] | None = None
    waiting_since: float = math.inf
    #: When, and of which port.
    repairs: list[tuple[float, str]] = field(default_factory=list)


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
        self._cluster, self._ovn, self._events = cluster, ovn, events
        self._mode, self._strategy, self._in_charge = mode, strategy, in_charge
        self._memories: dict[str, _Memory] = {}

    def migration_uid(self, key: str) -> str:
        return self._memories.get(key, _Memory()).migration_uid

    def reconcile(self, key: str) -> float | None:
        """Returns the seconds until it wants another look, if it does."""
        vm, ports = self._cluster.cached(key), self._ovn.ports_of(key)
        memory = self._memories.setdefault(key, _Memory())
        now = time.monotonic()
        memory.repairs = [each for each in memory.repairs if each[0] > now - _MINUTE]
        try:
            if ports:
                return self._reconcile(vm, ports, memory)
            for migration in vm.in_flight:
                note = "It has no Kube-OVN port, so there is nothing to coordinate"
                self._events.tell(vm, Reason.LEFT_ALONE, note, migration.uid)
            memory.migration_uid = ""
            return None
        finally:
            if not (memory.migration_uid or memory.repairs):
                del self._memories[key]

    def _reconcile(self, vm: Vm, ports: list[VmPort], memory: _Memory) -> float | None:
        goal, changes = self._plan(vm, ports, memory)
        unknown = not (vm.instance or vm.pods)
        if changes and unknown and self._cluster.is_ordinary_pod(vm.key):
            return None
        if changes and self._mode == "observe":
            if goal.migration is None:
                memory.migration_uid = ""
            note = f"In observe mode, so not written: {_describe(changes)}"
            self._events.tell(vm, Reason.WOULD_WRITE, note, memory.migration_uid)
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
                return self._give_way(vm, memory)
            self._ovn.write(changes, lambda: self._check_right_to_write(read_at))
            if repair:
                self._repaired(vm, goal, changes, memory)
        self._tell_state(vm, goal, ports, changes, memory)
        return self._watch_progress(vm, goal, memory)

    def _plan(
        self, vm: Vm, ports: list[VmPort], memory: _Memory
    ) -> tuple[Goal, _Changes]:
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

    def _confirm(self, vm: Vm, goal: Goal, ports: list[VmPort], memory: _Memory) -> Vm:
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

    def _give_way(self, vm: Vm, memory: _Memory) -> float:
        note = (
            f"Its ports' options were overwritten more than {REPAIRS_A_MINUTE} times in "
            f"a minute, so repairs pause: another writer competes"
        )
        occasion = str(time.time() // (10 * _MINUTE))
        self._events.tell(vm, Reason.COMPETING_WRITER, note, occasion)
        return memory.repairs[0][0] + _MINUTE - time.monotonic()

    def _repaired(self, vm: Vm, goal: Goal, changes: _Changes, memory: _Memory) -> None:
        memory.repairs += [(time.monotonic(), port.name) for port in changes]
        note = f"Repaired the options: {_describe(changes)}"
        self._events.tell(vm, Reason.REPAIRED, note, str(time.time()))
        # With its handler off, Kube-OVN only ever removes them.
        rewritten = any(port.placement.chassis for port in changes)
        if self._mode == "own" and rewritten:
            note = (
                "Another writer has set requested-chassis; is Kube-OVN's "
                "--enable-live-migration-optimize still on?"
            )
            self._events.tell(vm, Reason.COMPETING_WRITER, note, memory.migration_uid)

    def _tell_state(
        self,
        vm: Vm,
        goal: Goal,
        ports: list[VmPort],
        changes: _Changes,
        memory: _Memory,
    ) -> None:
        def tell(reason: Reason, note: str) -> None:
            self._events.tell(vm, reason, note, memory.migration_uid)

        foreign = [port for port in ports if is_foreign(port.placement)]
        for port in foreign if vm.instance else ():
            tell(Reason.LEFT_ALONE, f"{port.name!r} has {_options(port.placement)}")
        if (
            goal.aim is Aim.LEAVE
            and goal.migration
            and not goal.migration.decentralized
        ):
            tell(Reason.STALLED, f"Nothing is written, since {goal.why}")
        elif goal.aim is Aim.LEAVE:
            tell(Reason.LEFT_ALONE, f"Nothing is written, since {goal.why}")
        elif goal.aim is not Aim.WAIT and len(foreign) < len(ports):
            memory.reached = goal.nodes
            if goal.aim is Aim.PAIR:
                tell(
                    Reason.PREPARED, "Ports requested on {} and {}".format(*goal.nodes)
                )
            elif goal.nodes and (memory.target or (changes and not memory.repairs)):
                tell(Reason.SETTLED, f"Ports settled on {goal.nodes[0]}")
        if goal.migration is None:
            memory.migration_uid = memory.target = ""

    def _watch_progress(self, vm: Vm, goal: Goal, memory: _Memory) -> float | None:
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
        note = (
            f"The target launcher on {goal.nodes[1]} is not ready after "
            f"{STALLED_AFTER} s; run 'neutron-ovn-migration explain --vm {vm.key}'"
        )
        self._events.tell(vm, Reason.STALLED, note, memory.migration_uid)
        return None


def _is_repair(goal: Goal, changes: _Changes, memory: _Memory) -> bool:
    """As against the next step of a migration."""
    if memory.reached == goal.nodes:
        return True
    if goal.aim is Aim.PAIR:
        return not goal.may_arm
    was_moving = memory.target or any(len(p.placement.chassis) > 1 for p in changes)
    return bool(memory.repairs and not memory.target) or (
        goal.aim is not Aim.CLEAR and not was_moving
    )


def _options(placement: Placement) -> str:
    return (
        f"requested-chassis={','.join(placement.chassis)!r} and "
        f"activation-strategy={placement.strategy!r}"
    )


def _describe(changes: _Changes) -> str:
    return "; ".join(
        f"{port.name!r} from {_options(port.placement)} to {_options(new)}"
        for port, new in changes.items()
    )
