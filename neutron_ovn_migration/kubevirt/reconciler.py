"""One look at one VM: plan from current state, write if need be, and tell."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Collection

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.kubevirt.cluster import Cluster
from neutron_ovn_migration.kubevirt.plan import (
    Action,
    DesiredState,
    desired_state,
    is_foreign,
    placement_for,
)
from neutron_ovn_migration.kubevirt.recorder import Changes, EventRecorder
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.kube_ovn import KubeOvnPorts, VmPort
from neutron_ovn_migration.ovn.ports import RowChangedError
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

REPAIRS_A_MINUTE = 5
#: When Kube-OVN's CNI gives up on a launcher's network.
STALLED_AFTER = 30
#: The kubelet attaches volumes before it calls the CNI, and gives that this long.
_ATTACH_WITHIN = 120
#: In a healthy migration, Kube-OVN makes the same writes as we would, a little later.
WOULD_WRITE_AFTER = 5
#: A read older than this is no longer fresh.
_FRESH_FOR = 2
_WAIT_FOR_OBJECTS = 5
_MINUTE = 60


@dataclasses.dataclass
class VmState:
    """What the reconciler remembers of a VM between looks.

    It names what we do, paces repairs, and tells a routine step from one that needs
    more fresh reads. The options that are wanted never depend on it.
    """

    migration_uid: str = ""
    target: str = ""
    #: The nodes that the ports were last seen to have rightly.
    reached: tuple[str, ...] | None = None
    waiting_since: float = math.inf
    #: In mode observe, what would be written, and since when.
    unwritten: Changes = dataclasses.field(default_factory=dict)
    unwritten_since: float = math.inf
    #: When, and of which port.
    repairs: list[tuple[float, str]] = dataclasses.field(default_factory=list)


class Reconciler:
    """Brings one VM's ports at a time to their desired state."""

    def __init__(
        self,
        cluster: Cluster,
        ovn: KubeOvnPorts,
        recorder: EventRecorder,
        *,
        mode: str,
        strategy: str,
        in_charge: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._ovn = ovn
        self._recorder = recorder
        self._mode = mode
        self._strategy = strategy
        self._in_charge = in_charge
        self._states: dict[str, VmState] = {}

    def migration_uid(self, key: str) -> str:
        return self._states.get(key, VmState()).migration_uid

    def forget(self, key: str) -> None:
        self._states.pop(key, None)

    def reconcile(self, key: str) -> float | None:
        """Plan and write for one VM. Returns the seconds until the next look, if any."""
        vm = self._cluster.cached(key)
        ports = self._ovn.ports_of(key)
        state = self._states.setdefault(key, VmState())
        now = time.monotonic()
        state.repairs = [each for each in state.repairs if each[0] > now - _MINUTE]
        try:
            if ports:
                return self._reconcile(vm, ports, state)
            self._recorder.has_no_port(vm)
            state.migration_uid = ""
            state.unwritten = {}
            return None
        finally:
            if not (state.migration_uid or state.repairs or state.unwritten):
                del self._states[key]

    def _reconcile(self, vm: Vm, ports: list[VmPort], state: VmState) -> float | None:
        desired, changes = self._plan(vm, ports, state)
        unknown = not (vm.instance or vm.pods)
        if changes and unknown and self._cluster.is_ordinary_pod(vm.key):
            return None
        if self._mode == "observe":
            if changes != state.unwritten:
                state.unwritten = changes
                state.unwritten_since = time.monotonic()
            if changes:
                return self._observe(vm, desired, ports, state)
        if changes:
            read_at = time.monotonic()
            vm = self._confirm(vm, desired, ports, state)
            desired, changes = self._plan(vm, ports, state)
        if changes:
            repair = _is_repair(desired, changes, state)
            counts = collections.Counter(name for _, name in state.repairs)
            if repair and any(
                counts[port.name] >= REPAIRS_A_MINUTE for port in changes
            ):
                self._recorder.gave_way(vm, REPAIRS_A_MINUTE)
                return state.repairs[0][0] + _MINUTE - time.monotonic()
            self._ovn.write(changes, lambda: self._check_may_write(read_at))
            self._open_for_guest(vm, desired, changes)
            if repair:
                state.repairs += [(time.monotonic(), port.name) for port in changes]
                self._recorder.repaired(
                    vm, desired, changes, state.migration_uid, self._mode
                )
        self._recorder.left_alone(vm, desired, ports, state.migration_uid)
        ours = not all(is_foreign(port.placement) for port in ports)
        if ours and desired.action not in (Action.LEAVE, Action.WAIT):
            state.reached = desired.nodes
            moved = bool(state.target or (changes and not state.repairs))
            self._recorder.reached(vm, desired, moved, state.migration_uid)
        if desired.migration is None:
            state.migration_uid = state.target = ""
        return self._watch_progress(vm, desired, ports, state)

    def _open_for_guest(self, vm: Vm, desired: DesiredState, changes: Changes) -> None:
        """Unblock the ports of a guest that has arrived unannounced, as with masquerade.

        Their new pin does that too, but only once ovn-northd has got to it.
        """
        if desired.action is not Action.PIN:
            return
        blocked = [
            port.name
            for port in changes
            if port.placement.strategy and port.placement.chassis[1:] == desired.nodes
        ]
        try:
            if blocked:
                self._ovn.activate(blocked, desired.nodes[0])
        except MigrationError as error:
            LOG.warning("VM %r has to wait for ovn-northd: %s", vm.key, error)

    def _observe(
        self, vm: Vm, desired: DesiredState, ports: list[VmPort], state: VmState
    ) -> float | None:
        if desired.migration is None:
            state.migration_uid = ""
        delay = self._watch_progress(vm, desired, ports, state)
        if (left := state.unwritten_since + WOULD_WRITE_AFTER - time.monotonic()) > 0:
            return min(left, delay or left)
        self._recorder.would_write(vm, state.unwritten, state.migration_uid)
        return delay

    def _plan(
        self, vm: Vm, ports: list[VmPort], state: VmState
    ) -> tuple[DesiredState, Changes]:
        fleet = self._ovn.fleet
        desired = desired_state(vm, fleet)
        if desired.migration and desired.migration.uid != state.migration_uid:
            state.migration_uid = desired.migration.uid
            state.target = ""
            state.reached = None
            state.waiting_since = math.inf
        if desired.action is Action.PAIR:
            state.target = desired.nodes[1]
        wanted = (
            placement_for(desired, p.placement, fleet, self._strategy) for p in ports
        )
        pairs = zip(ports, wanted, strict=True)
        return desired, {port: new for port, new in pairs if new != port.placement}

    def _confirm(
        self, vm: Vm, desired: DesiredState, ports: list[VmPort], state: VmState
    ) -> Vm:
        requested = [port.placement.chassis for port in ports]
        strangers = {n for names in requested for n in names[1:]} - {state.target}
        routine = (
            desired.may_arm
            and state.reached is None
            and all(names in ((), desired.nodes[:1]) for names in requested)
            and not any(p.ready for p in vm.launchers if p.node == state.target)
        )
        return confirmed(self._cluster, vm, strangers, routine)

    def _check_may_write(self, read_at: float) -> None:
        if not self._in_charge() or time.monotonic() > read_at + _FRESH_FOR:
            raise RowChangedError("the plan is out of date")

    def _watch_progress(
        self, vm: Vm, desired: DesiredState, ports: list[VmPort], state: VmState
    ) -> float | None:
        if desired.action is Action.WAIT:
            return _WAIT_FOR_OBJECTS
        if not (
            desired.action is Action.PAIR and desired.may_arm and desired.migration
        ):
            return None
        # Init containers start only once the CNI is done.
        if all(pod.ready or pod.held for pod in vm.targets(desired.migration)):
            return None
        now = time.monotonic()
        state.waiting_since = min(state.waiting_since, now)
        volumes = vm.instance.volumes if vm.instance else ()
        attaches = not state.unwritten and any(not v.hotplug for v in volumes)
        patience = STALLED_AFTER + _ATTACH_WITHIN if attaches else STALLED_AFTER
        if now < state.waiting_since + patience:
            return state.waiting_since + patience - now
        if self._ovn.are_claimed({port.name for port in ports}):
            # It waits for something else, or the engine times out.
            return STALLED_AFTER
        self._recorder.stalled(vm, desired, patience, state.migration_uid)
        return None


def _is_repair(desired: DesiredState, changes: Changes, state: VmState) -> bool:
    """Whether the changes undo another writer's, and are not a migration's next step."""
    if state.reached == desired.nodes:
        return True
    if desired.action is Action.PAIR:
        return not desired.may_arm
    was_moving = state.target or any(len(p.placement.chassis) > 1 for p in changes)
    return bool(state.repairs and not state.target) or (
        desired.action is not Action.CLEAR and not was_moving
    )


def confirmed(
    cluster: Cluster, vm: Vm, strangers: Collection[str], routine: bool
) -> Vm:
    """The VM, with its VMI and any migrations in doubt read afresh.

    `strangers` are requested nodes that no migration known to us accounts for.

    A `routine` write only adds a target that is not up yet, and the VMI alone
    shows whether the guest can have moved. It is read last, being the authority.
    """
    key = vm.key
    migrations = vm.migrations
    if strangers:
        migrations = cluster.migrations(key)
    elif not routine:
        read = (m if m.finished else cluster.migration(key, m.name) for m in migrations)
        migrations = tuple(filter(None, read))
    instance = cluster.instance(key)
    handoff = instance.handoff if instance else None
    if handoff and not handoff.over:
        known = {m.uid for m in migrations if not m.finished}
        if handoff.migration_uid not in known:  # One has begun since we looked.
            migrations = cluster.migrations(key)
    return dataclasses.replace(vm, instance=instance, migrations=migrations)
