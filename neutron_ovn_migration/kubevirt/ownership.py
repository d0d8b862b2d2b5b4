"""Whose interface is this? Pure.

Kube-OVN puts a VMI's full name in `pod_name`. That is no pod's name, and differs
from the label `vm.kubevirt.io/name`, which holds the guest's host name.
"""

from collections.abc import Iterable

from neutron_ovn_migration.kubevirt.objects import PODS, Json, text
from neutron_ovn_migration.kubevirt.vms import id_label


def usage(namespace: str, name: str, pods: Iterable[Json]) -> tuple[bool, str]:
    """Whether one of this node's pods uses the interface of that name, and why."""
    ended = None
    for found in pods:
        if text(found, "metadata", "namespace") != namespace:
            continue
        owner, pod = PODS.parse(found)
        label = text(found, "metadata", "labels", "vmi.kubevirt.io/id")
        if pod.launcher and (owner == name or label == id_label(name)):
            what = f"its VMI's launcher {pod.name!r}"
        # With --keep-vm-ip=false, Kube-OVN treats a launcher as an ordinary pod.
        elif pod.name == name and (
            not pod.launcher or name.startswith("virt-launcher-")
        ):
            what = f"the pod {pod.name!r}"
        else:
            continue
        state = "terminating" if pod.terminating and pod.alive else pod.phase or "new"
        if pod.alive:
            return True, f"{what} is {state} on this node"
        ended = f"{what} has ended ({state})"
    return (
        False,
        ended or "no pod on this node has that name, or is that VMI's launcher",
    )
