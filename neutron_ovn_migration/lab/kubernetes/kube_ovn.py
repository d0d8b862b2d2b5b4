"""A stand-in for Kube-OVN: its ports, its CNI, and its four writers of options."""

import time
from collections.abc import Sequence

from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.ovsdb.operations import as_map, update

CNI_POLL, CNI_TIMEOUT = 0.5, 30
_REQUESTED, _STRATEGY = "requested-chassis", "activation-strategy"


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
        for port in self.ports if node in self._lab.chassis else ():
            self._lab.chassis[node].plug(port, external_ids=self._ids)

    def unplug(self, node: str) -> None:
        for port in self.ports if node in self._lab.chassis else ():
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

    # The writers.

    def set(self, source: str, target: str) -> None:
        """For a migration in Scheduling."""
        for port in self.ports:
            if self.options(port).get(_REQUESTED) != f"{source},{target}":
                self._write(port, (source, target), "rarp")

    def reset(self, node: str) -> None:
        """For a finished migration that the VMI's state names, and at each start."""
        for port in self.ports:
            if _REQUESTED in self.options(port):
                self._write(port, (node,), "")

    def clean(self) -> None:
        """When any of the VM's launchers is deleted."""
        self.overwrite((), "")

    def annotate(self, node: str) -> None:
        """For a pod with the activation_strategy annotation."""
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
