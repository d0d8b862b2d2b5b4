"""A stand-in for KubeVirt: it writes the objects that its controllers would."""

import itertools

from neutron_ovn_migration.kubevirt.vms import id_label
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.ovsdb.operations import Json

_API = "kubevirt.io/v1"
_SOME_TIME = "2026-01-01T00:00:00Z"


class Instance:
    """A running VMI with its launcher. `claims` has each claim's access mode."""

    def __init__(
        self,
        kubernetes: Kubernetes,
        namespace: str,
        name: str,
        node: str,
        *,
        hotplug: bool = False,
        claims: dict[str, str] | None = None,
        hostname: str | None = None,
    ) -> None:
        self.call, self.namespace, self.name = kubernetes.call, namespace, name
        self.key, self.node, self.hotplug = f"{namespace}/{name}", node, hotplug
        self.root = f"/apis/{_API}/namespaces/{namespace}"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.path = f"{self.root}/virtualmachineinstances/{name}"
        self.numbers = itertools.count()
        self._hostname = hostname or name.partition(".")[0][:63]
        claims = (claims or {}) | ({"hot": "ReadWriteMany"} if hotplug else {})
        secret = {"name": "init", "cloudInitNoCloud": {"userData": "password: hunter2"}}
        volumes = [
            {"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims
        ]
        statuses: list[Json] = [
            {"name": claim, "persistentVolumeClaimInfo": {"accessModes": [mode]}}
            | ({"hotplugVolume": {}} if claim == "hot" else {})
            for claim, mode in claims.items()
        ]
        made = {
            "apiVersion": _API,
            "kind": "VirtualMachineInstance",
            "metadata": {"name": name},
            "spec": {"volumes": [secret, *volumes]},
            "status": {"phase": "Running", "nodeName": node, "volumeStatus": statuses},
        }
        made = self.call("POST", f"{self.root}/virtualmachineinstances", made)
        self.uid = made["metadata"]["uid"]
        self.launcher = self.add_launcher(node)

    def set_status(self, **fields: Json) -> None:
        self.call("PATCH", self.path, {"status": fields})

    def add_launcher(self, node: str | None, migration_uid: str | None = None) -> str:
        labels = {
            "kubevirt.io": "virt-launcher",
            "kubevirt.io/created-by": self.uid,
            "kubevirt.io/migrationJobUID": migration_uid,
            "vmi.kubevirt.io/id": id_label(self.name),
            "vm.kubevirt.io/name": self._hostname,
        }
        owner = (_API, "VirtualMachineInstance", self.name, self.uid)
        return self.add_pod("virt-launcher", node, labels, owner)

    def add_pod(
        self, prefix: str, node: str | None, labels: Json, owner: tuple[str, ...]
    ) -> str:
        name = f"{prefix}-{self.uid[:8]}-{next(self.numbers)}"
        reference = dict(zip(("apiVersion", "kind", "name", "uid"), owner, strict=True))
        metadata = {
            "name": name,
            "labels": {key: value for key, value in labels.items() if value},
            "ownerReferences": [reference],
        }
        spec = {"nodeName": node, "containers": [{"name": "compute", "image": "none"}]}
        self.call("POST", self.pods, {"metadata": metadata, "spec": spec})
        return name

    def set_pod(self, pod: str, phase: str) -> None:
        """A running pod is ready."""
        ready = {"type": "Ready", "status": str(phase == "Running")}
        status = {"phase": phase, "conditions": [ready]}
        self.call("PATCH", f"{self.pods}/{pod}/status", {"status": status})

    def delete_pod(self, pod: str, grace: int = 0) -> None:
        self.call("DELETE", f"{self.pods}/{pod}?gracePeriodSeconds={grace}")


class Migration:
    """A VMIM in Pending, and its steps in KubeVirt's order."""

    def __init__(self, vm: Instance, **spec: Json) -> None:
        self.vm, self.source, self.target = vm, vm.node, ""
        name = f"migration-{vm.uid[:8]}-{next(vm.numbers)}"
        made = {
            "apiVersion": _API,
            "kind": "VirtualMachineInstanceMigration",
            "metadata": {"name": name},
            "spec": {"vmiName": vm.name, **spec},
        }
        collection = f"{vm.root}/virtualmachineinstancemigrations"
        self.uid = vm.call("POST", collection, made)["metadata"]["uid"]
        self._path, self._handed_off = f"{collection}/{name}", False
        self.enter("Pending")

    def enter(self, phase: str) -> None:
        self.phase = phase
        self.vm.call("PATCH", f"{self._path}/status", {"status": {"phase": phase}})

    def launch(self, node: str | None = None) -> None:
        self.launcher, self.target = self.vm.add_launcher(node, self.uid), node or ""

    def bind(self, node: str) -> None:
        body = {"metadata": {"name": self.launcher}, "target": {"name": node}}
        self.vm.call("POST", f"{self.vm.pods}/{self.launcher}/binding", body)
        self.target = node

    def attach(self, node: str | None) -> str:
        labels = {
            "kubevirt.io": "hotplug-disk",
            "kubevirt.io/migrationJobUID": self.uid,
        }
        return self.vm.add_pod(
            "hp-volume", node, labels, ("v1", "Pod", self.launcher, "-")
        )

    def hand_off(self) -> None:
        self.enter("Scheduled")
        # A merge would keep the last migration's fields.
        whole = self.vm.call("GET", self.vm.path)
        whole["status"]["migrationState"] = {
            "migrationUid": self.uid,
            "sourceNode": self.source,
            "targetNode": self.target,
        }
        self.vm.call("PUT", self.vm.path, whole)
        self._handed_off = True
        self.enter("PreparingTarget")

    def copy(self) -> None:
        self._note(targetNodeAddress="192.0.2.1")
        self.enter("TargetReady")
        self._note(startTimestamp=_SOME_TIME)
        self.enter("Running")

    def arrive(self) -> None:
        self._note(
            targetNodeDomainDetected=True, targetNodeDomainReadyTimestamp=_SOME_TIME
        )
        self.vm.set_status(nodeName=self.target)
        self.vm.node = self.target

    def succeed(self) -> None:
        self._note(completed=True)
        self.enter("Succeeded")
        self.vm.set_pod(self.vm.launcher, "Succeeded")
        self.vm.launcher = self.launcher

    def fail(self) -> None:
        if self._handed_off:
            self._note(completed=True, failed=True, failureReason="it was told to")
        self.enter("Failed")

    def delete(self) -> None:
        self.vm.call("DELETE", self._path)

    def _note(self, **state: Json) -> None:
        self.vm.set_status(migrationState=state)
