"""A whole KubeVirt migration, in which the stand-ins wait for each other for real."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from neutron_ovn_migration.kubevirt.api import Api
from neutron_ovn_migration.kubevirt.controller import Controller
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.lab.kubernetes.kube_ovn import KubeOvn
from neutron_ovn_migration.lab.kubernetes.kubevirt import Instance, Migration
from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.lab.sandbox import wait_until

#: Twenty of the CNI's polls.
_PATIENCE = 10


@dataclass(frozen=True)
class Ending:
    """Where a migration stopped, after how long, and its port's `requested-chassis` then."""

    phase: str
    seconds: float
    requested_chassis: str


def compare(
    datapath: str, note: Callable[[str], None]
) -> tuple[str, dict[str, Ending]]:
    """Migrate with the controller "off" and "on". Returns the datapath and the endings."""
    with Kubernetes() as kube, Lab(("src", "dst"), datapath=datapath) as lab:
        api = Api(kube.kubeconfig, lab.databases.timeout)
        note("Started OVN and kube-apiserver. KubeVirt and Kube-OVN are stand-ins")
        note(f"[1/2] Migrating a VM with a hotplug volume, for up to {_PATIENCE} s")
        runs = {"off": migrate_with_hotplug(lab, kube, "default", "one", _PATIENCE)}
        note("[2/2] The same, with the controller on")
        with Controller(api, lab.databases, mode="assist"):
            runs["on"] = migrate_with_hotplug(lab, kube, "default", "two", _PATIENCE)
    return lab.datapath, runs


def migrate_with_hotplug(
    lab: Lab, kubernetes: Kubernetes, namespace: str, name: str, patience: float
) -> Ending:
    """Move a VM from "src" to "dst". It is pinned, as after an earlier migration."""
    network = KubeOvn(lab, namespace, name, 1, "src")
    network.overwrite(["src"])
    vm = Instance(kubernetes, namespace, name, "src", hotplug=True)
    network.follow(vm)
    started = time.monotonic()
    migration = Migration(vm)
    carry_out(lab, network, migration, "dst", patience)
    ending = Ending(
        migration.phase,
        round(time.monotonic() - started, 2),
        network.options(network.ports[0])["requested-chassis"],
    )
    vm.call("DELETE", vm.path)
    return ending


def carry_out(
    lab: Lab,
    network: KubeOvn,
    migration: Migration,
    to: str,
    patience: float,
    init_containers: Callable[[], object] = lambda: None,
) -> None:
    """Take a migration through its steps. It stops if the CNI gives up, after `patience`."""
    vm = migration.vm
    migration.launch()
    migration.bind(to)
    if not vm.hotplug:
        migration.enter("Scheduling")
    if not network.add(to, patience):
        return
    init_containers()
    vm.set_pod(migration.launcher, "Running")
    if vm.hotplug:
        vm.set_pod(migration.attach(to), "Running")
        migration.enter("Scheduling")
    migration.hand_off()
    migration.copy()
    for port in network.ports:
        lab.chassis[to].guest(port).announce()
    wait_until(lambda: all(map(lab.activated, network.ports)), "the guest's RARP")
    migration.arrive()
    migration.succeed()
    network.unplug(migration.source)
