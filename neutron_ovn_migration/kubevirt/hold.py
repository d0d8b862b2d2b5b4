"""The hold: a migration waits until OVN is ready for all of its VM's ports.

The chart's init container keeps the target launcher Pending until the launcher is
annotated with its migration's UID, or until that container's own deadline.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone

from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.kubevirt.api import Api, path_of
from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.objects import PODS, RELEASED
from neutron_ovn_migration.kubevirt.plan import Action, Fleet, desired_state, is_foreign
from neutron_ovn_migration.kubevirt.vms import Pod, Vm
from neutron_ovn_migration.ovn.kube_ovn import KubeOvnPorts, VmPort

#: How the wait of each claim that stands has ended, by port and chassis.
Outcomes = Mapping[tuple[str, str], Outcome]

#: An outcome wakes the VM at once. This is for one that a notifier delays.
_LOOK_AGAIN = 0.5
#: Seconds. A launcher lives as long as its guest, and each new leader would tell again.
_REPORTED_FOR = 600


def why_released(
    vm: Vm, target: Pod, ports: Sequence[VmPort], fleet: Fleet, outcomes: Outcomes
) -> str | None:
    """Why the target launcher may go on; None while it must wait."""
    names = [port.name for port in ports if not is_foreign(port.placement)]
    if not names:
        return "the VM has no port to wait for"
    desired = desired_state(vm, fleet)
    if desired.action is Action.LEAVE:
        return desired.why
    if not desired.migration or desired.migration.uid != target.migration_uid:
        return None
    if desired.action is Action.PIN:
        return "the guest has arrived"
    if desired.action is not Action.PAIR or desired.nodes[1] != target.node:
        return None
    (chassis,) = fleet[target.node]
    if not all((name, chassis) in outcomes for name in names):
        return None
    return ", ".join(f"{n!r} is {outcomes[n, chassis].value}" for n in sorted(names))


class Hold:
    """Releases every launcher that has the hold's container, whatever our options are.

    The admission policy applies at once, while the controller of the values before it
    runs until a rollout ends.
    """

    def __init__(
        self,
        api: Api,
        ovn: KubeOvnPorts,
        events: Events,
        outcomes: Callable[[], Outcomes],
    ) -> None:
        self._api = api
        self._ovn = ovn
        self._events = events
        self._outcomes = outcomes

    def review(self, vm: Vm, why_not_wait: str | None) -> float | None:
        """Release the launchers that may go on, and report those that went on unreleased.

        With `why_not_wait`, all may go on. Returns the seconds until it wants another
        look, if it does.
        """
        if not vm.running:
            return None
        in_flight = {migration.uid for migration in vm.in_flight}
        delay = None
        for pod in vm.pods:
            if not (pod.has_hold and pod.alive) or pod.released or pod.terminating:
                continue
            is_moving = pod.migration_uid in in_flight
            if pod.hold_ended_at is not None:
                if is_moving or _is_recent(pod.hold_ended_at):
                    self._report_expiry(vm, pod)
            elif is_moving:
                if why := why_not_wait or self._why_released(vm, pod):
                    self._release(vm, pod, why)
                elif pod.node:
                    delay = _LOOK_AGAIN
        return delay

    def _why_released(self, vm: Vm, pod: Pod) -> str | None:
        ports = self._ovn.ports_of(vm.key)
        return why_released(vm, pod, ports, self._ovn.fleet, self._outcomes())

    def _release(self, vm: Vm, pod: Pod, why: str) -> None:
        # Through the status, since the right to that cannot change a pod's spec.
        path = path_of("/api/v1", "pods", vm.key.partition("/")[0], pod.name)
        patch = {"metadata": {"annotations": {RELEASED: pod.migration_uid}}}
        if not (patched := self._api.request("PATCH", f"{path}/status", patch)):
            return
        if PODS.parse(patched)[1].hold_ended_at is not None:  # Our watch was behind.
            self._report_expiry(vm, pod)
        else:
            note = f"The target launcher {pod.name!r} may go on: {why}"
            self._events.record(vm, Reason.RELEASED, note, pod.migration_uid)

    def _report_expiry(self, vm: Vm, pod: Pod) -> None:
        note = (
            f"No controller released the target launcher {pod.name!r} in time, so its "
            f"migration went on without waiting for the flows"
        )
        self._events.record(vm, Reason.HOLD_EXPIRED, note, pod.migration_uid)


def _is_recent(timestamp: str) -> bool:
    if not timestamp:
        return False
    then = datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z")
    return (datetime.now(timezone.utc) - then).total_seconds() < _REPORTED_FOR
