"""The hold: one verdict for a migration, over all of its VM's ports.

The chart's init container keeps the target launcher Pending until the launcher is
annotated with its migration's UID, or until that container's own deadline.
"""

from collections.abc import Callable, Mapping, Sequence

from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.kubevirt.api import Api, path_of
from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.objects import RELEASED
from neutron_ovn_migration.kubevirt.plan import Action, Fleet, desired_state, is_foreign
from neutron_ovn_migration.kubevirt.vms import Pod, Vm
from neutron_ovn_migration.ovn.kube_ovn import KubeOvnPorts, VmPort

#: How the wait of each claim that stands has ended, by port and chassis.
Outcomes = Mapping[tuple[str, str], Outcome]

#: An outcome wakes the VM at once. This is for one that a notifier delays.
_LOOK_AGAIN = 0.5


def verdict(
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
    def __init__(
        self,
        api: Api,
        ovn: KubeOvnPorts,
        events: Events,
        outcomes: Callable[[], Outcomes],
    ) -> None:
        self._api, self._ovn, self._events, self._outcomes = api, ovn, events, outcomes

    def review(self, vm: Vm) -> float | None:
        """Returns the seconds until it wants another look, if it does."""
        in_flight = {migration.uid for migration in vm.in_flight}
        delay = None
        for pod in vm.pods:
            waits = pod.alive and not (pod.released or pod.terminating)
            if not (waits and pod.migration_uid in in_flight):
                continue
            ports = self._ovn.ports_of(vm.key)
            if why := verdict(vm, pod, ports, self._ovn.fleet, self._outcomes()):
                self._release(vm, pod, why)
            elif pod.node:
                delay = _LOOK_AGAIN
        return delay

    def _release(self, vm: Vm, pod: Pod, why: str) -> None:
        # Through the status, since the right to that cannot change a pod's spec.
        path = path_of("/api/v1", "pods", vm.key.partition("/")[0], pod.name)
        patch = {"metadata": {"annotations": {RELEASED: pod.migration_uid}}}
        # An Event for a pod that nothing held would hide a policy that does not apply.
        if self._api.request("PATCH", f"{path}/status", patch) and pod.has_hold:
            note = f"The target launcher {pod.name!r} may go on: {why}"
            self._events.record(vm, Reason.RELEASED, note, pod.migration_uid)
