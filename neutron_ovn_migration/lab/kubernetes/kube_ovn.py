"""A stand-in for Kube-OVN: its ports, its CNI, its controller and its writers of options."""

import time
from collections.abc import Sequence

from neutron_ovn_migration.lab.kubernetes.kubevirt import Instance, Migration
from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.ovsdb.operations import as_map, insert, mutate, update

CNI_POLL = 0.5
CNI_TIMEOUT = 30
_REQUESTED = "requested-chassis"
_STRATEGY = "activation-strategy"
_PREPARING = ("Pending", "Scheduling", "Scheduled", "PreparingTarget", "TargetReady")


class KubeOvn:
    """The network of one VM. Each writer replaces all options, with no condition."""

    def __init__(
        self, lab: Lab, namespace: str, name: str, nics: int, node: str
    ) -> None:
        self._lab = lab
        self._ids = {"vendor": "kube-ovn", "pod_name": name, "pod_namespace": namespace}
        self.ports = [
            f"{name}.{namespace}" + (f".net{nic}.{namespace}.ovn" if nic else "")
            for nic in range(nics)
        ]
        owner = {"vendor": "kube-ovn", "pod": f"{namespace}/{name}"}
        for nic, port in enumerate(self.ports):
            lab.add_ports(port, switch=f"net{nic or ''}", external_ids=owner)
        self.plug(node)

    # The CNI.

    def plug(self, node: str) -> None:
        if node in self._lab.chassis:
            for port in self.ports:
                self._lab.chassis[node].plug(port, external_ids=self._ids)

    def unplug(self, node: str) -> None:
        if node in self._lab.chassis:
            for port in self.ports:
                self._lab.chassis[node].unplug(port)

    def add(self, node: str, timeout: float = CNI_TIMEOUT) -> bool:
        """Plug, and poll `ovn-installed`. On failure the interfaces are removed."""
        self.plug(node)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            time.sleep(CNI_POLL)
            if all(map(self._lab.chassis[node].is_installed, self.ports)):
                return True
        self.unplug(node)
        return False

    # The controller.

    def follow(self, vm: Instance, *, prepares_early: bool = False) -> None:
        """From now on, handle the VM's migrations as kube-ovn-controller does.

        With `prepares_early`, it does so as it has since pull request 7415.
        """
        if prepares_early:
            vm.on_migration = self._handle_from_pending
            vm.on_launcher_collected = lambda: None
        else:
            vm.on_migration = self._handle_from_scheduling
            vm.on_launcher_collected = self.clean

    def route_egress(self, node: str) -> None:
        """Put the default port into that node's group, as when a launcher gets a node."""
        (port,) = self._lab.nb.rows(
            "Logical_Switch_Port", ["_uuid"], ["name", "==", self.ports[0]]
        )
        name = f"net.{node}"
        ids = {"subnet": "net", "node": node}
        named = ["name", "==", name]
        if not self._lab.nb.rows("Port_Group", ["name"], named):
            row = {"name": name, "external_ids": as_map(ids)}
            self._lab.nb.transact(insert("Port_Group", row))
        of_subnet = ["external_ids", "includes", as_map({"subnet": "net"})]
        self._lab.nb.transact(
            mutate("Port_Group", [["ports", "delete", port["_uuid"]]], of_subnet),
            mutate("Port_Group", [["ports", "insert", port["_uuid"]]], named),
        )

    def _handle_from_scheduling(self, migration: Migration) -> None:
        if migration.phase == "Scheduling" and migration.target:
            self.set(migration.source, migration.target)
        elif migration.phase == "Succeeded":
            self.reset(migration.target)
        elif migration.phase == "Failed" and migration.handed_off:
            self.reset(migration.source)

    def _handle_from_pending(self, migration: Migration) -> None:
        if migration.phase in _PREPARING and migration.target:
            self.set(migration.source, migration.target)
        elif migration.phase == "Succeeded":
            self.reset(migration.target)
        elif migration.phase == "Failed" and migration.target:
            self.reset(migration.source)
        elif migration.phase == "Failed":
            self.clean()

    # The writers.

    def set(self, source: str, target: str) -> None:
        """Write the pair and the strategy, as for a migration that is being prepared."""
        for port in self.ports:
            if self.options(port).get(_REQUESTED) != f"{source},{target}":
                self._write(port, (source, target), "rarp")

    def reset(self, node: str) -> None:
        """Pin to one node any port that has a `requested-chassis`.

        Kube-OVN does so for a finished migration that the VMI names, and at each start.
        """
        for port in self.ports:
            if _REQUESTED in self.options(port):
                self._write(port, (node,), "")

    def clean(self) -> None:
        """Remove both options, as when any of the VM's launchers is deleted."""
        self.overwrite((), "")

    def annotate(self, node: str) -> None:
        """Write the node twice, as for a pod with the activation_strategy annotation."""
        self.overwrite((node, node), "rarp")

    def overwrite(self, nodes: Sequence[str], strategy: str = "") -> None:
        for port in self.ports:
            self._write(port, nodes, strategy)

    def options(self, port: str) -> dict[str, str]:
        (row,) = self._lab.nb.rows(
            "Logical_Switch_Port", ["options"], ["name", "==", port]
        )
        return dict(row["options"][1])

    def _write(self, port: str, nodes: Sequence[str], strategy: str) -> None:
        options = self.options(port) | {
            _REQUESTED: ",".join(nodes),
            _STRATEGY: strategy,
        }
        row = {"options": as_map({key: text for key, text in options.items() if text})}
        self._lab.nb.transact(update("Logical_Switch_Port", row, ["name", "==", port]))
