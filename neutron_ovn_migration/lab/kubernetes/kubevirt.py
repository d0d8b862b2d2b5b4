"""A stand-in for KubeVirt 1.9: it writes the objects that its controllers would."""

import itertools
from collections.abc import Callable

from neutron_ovn_migration.kubevirt.vms import id_label
from neutron_ovn_migration.lab.kubernetes import pods
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.ovsdb.operations import Json

_API = "kubevirt.io/v1"
_SOME_TIME = "2026-01-01T00:00:00Z"
_TARGET_LABEL = "kubevirt.io/migrationTargetNodeName"
#: How many of a VM's finished migrations KubeVirt keeps.
_KEPT = 5


def condition(kind: str, holds: bool = True, **more: str) -> Json:
    return {"type": kind, "status": str(holds), **more}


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
        tpm: bool = False,
        binding: str = "bridge",
        claims: dict[str, str] | None = None,
        hostname: str | None = None,
    ) -> None:
        self.call = kubernetes.call
        self.namespace = namespace
        self.name = name
        self.key = f"{namespace}/{name}"
        self.node = node
        self.hotplug = hotplug
        self.root = f"/apis/{_API}/namespaces/{namespace}"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.path = f"{self.root}/virtualmachineinstances/{name}"
        self.numbers = itertools.count()
        self.finished: list[Migration] = []
        #: What the CNI does when KubeVirt collects an old launcher.
        self.on_launcher_collected: Callable[[], None] = lambda: None
        #: Called when a migration changes its phase, or its launcher gets a node.
        self.on_migration: Callable[[Migration], None] = lambda migration: None
        self.uids: dict[str, str] = {}
        self._hostname = hostname or name.partition(".")[0][:63]
        claims = (claims or {}) | ({"hot": "ReadWriteMany"} if hotplug else {})
        made = {
            "apiVersion": _API,
            "kind": "VirtualMachineInstance",
            "metadata": {"name": name, "labels": {"kubevirt.io/nodeName": node}},
            "spec": _spec(claims, binding),
            "status": {"phase": "Running", "nodeName": node} | _storage(claims, tpm),
        }
        made = self.call("POST", f"{self.root}/virtualmachineinstances", made)
        self.uid = made["metadata"]["uid"]
        self.launcher = self.add_launcher(node)
        self.set_pod(self.launcher, "Running")
        self.set_status(activePods={self.uids[self.launcher]: node})

    def set_status(self, **fields: Json) -> None:
        self.call("PATCH", self.path, {"status": fields})

    def add_launcher(
        self, node: str | None, migration: "Migration | None" = None
    ) -> str:
        labels = {
            "kubevirt.io": "virt-launcher",
            "kubevirt.io/created-by": self.uid,
            "vmi.kubevirt.io/id": id_label(self.name),
            "vm.kubevirt.io/name": self._hostname,
        }
        return self.add_pod(
            f"virt-launcher-{self.name[:40]}",
            node,
            {"labels": labels, "annotations": {"kubevirt.io/domain": self.name}},
            (_API, "VirtualMachineInstance", self.name, self.uid),
            migration,
        )

    def add_pod(
        self,
        prefix: str,
        node: str | None,
        metadata: Json,
        owner: tuple[str, ...],
        migration: "Migration | None" = None,
    ) -> str:
        name = f"{prefix}-{self.uid[:8]}-{next(self.numbers)}"
        reference = dict(zip(("apiVersion", "kind", "name", "uid"), owner, strict=True))
        metadata = {"labels": {}, "annotations": {}} | metadata
        metadata |= {
            "name": name,
            "ownerReferences": [reference | {"controller": True}],
        }
        if migration:
            metadata["labels"]["kubevirt.io/migrationJobUID"] = migration.uid
            metadata["annotations"]["kubevirt.io/migrationJobName"] = migration.name
        pod = {"metadata": metadata, "spec": pods.spec(name) | {"nodeName": node}}
        self.uids[name] = self.call("POST", self.pods, pod)["metadata"]["uid"]
        return name

    def set_pod(self, pod: str, phase: str) -> None:
        status = pods.status(pod, phase, has_guest=pod == self.launcher)
        self.call("PATCH", f"{self.pods}/{pod}/status", {"status": status})

    def delete_pod(self, pod: str, grace: int = 0) -> None:
        self.call("DELETE", f"{self.pods}/{pod}?gracePeriodSeconds={grace}")


def _spec(claims: dict[str, str], binding: str) -> Json:
    volumes: list[Json] = [
        {"name": "init", "cloudInitNoCloud": {"userData": "password: hunter2"}}
    ]
    for claim in claims:
        source = {"claimName": claim, "hotpluggable": claim == "hot"}
        volumes.append({"name": claim, "persistentVolumeClaim": source})
    devices = {
        "disks": [{"name": volume["name"], "disk": {}} for volume in volumes],
        "interfaces": [{"name": "default", binding: {}}],
    }
    networks = [{"name": "default", "pod": {}}]
    return {"domain": {"devices": devices}, "networks": networks, "volumes": volumes}


def _storage(claims: dict[str, str], tpm: bool) -> Json:
    def status(name: str, mode: str, target: str) -> Json:
        info = {"claimName": name, "accessModes": [mode]}
        found = {"name": name, "target": target, "persistentVolumeClaimInfo": info}
        return found | ({"hotplugVolume": {}} if name == "hot" else {})

    statuses = [status(claim, mode, "vda") for claim, mode in claims.items()]
    if tpm:
        statuses.append(status("persistent-state-for-this-vm", "ReadWriteOnce", ""))
    migratable = condition("LiveMigratable")
    if set(claims.values()) - {"ReadWriteMany"}:
        migratable = condition("LiveMigratable", False, reason="DisksNotLiveMigratable")
    conditions = [condition("Ready"), migratable, condition("StorageLiveMigratable")]
    return {"volumeStatus": statuses, "conditions": conditions}


class Migration:
    """A VMIM in Pending, and its steps in KubeVirt's order."""

    def __init__(self, vm: Instance, **spec: Json) -> None:
        self.vm = vm
        self.source = vm.node
        self.target = ""
        self.name = f"migration-{vm.uid[:8]}-{next(vm.numbers)}"
        self.launcher = ""
        self._source_launcher = vm.launcher
        made = {
            "apiVersion": _API,
            "kind": "VirtualMachineInstanceMigration",
            "metadata": {
                "name": self.name,
                "labels": {"kubevirt.io/vmi-name": id_label(vm.name)},
                "finalizers": ["kubevirt.io/migrationJobFinalize"],
            },
            "spec": {"vmiName": vm.name, **spec},
        }
        collection = f"{vm.root}/virtualmachineinstancemigrations"
        self.uid = vm.call("POST", collection, made)["metadata"]["uid"]
        self._path = f"{collection}/{self.name}"
        self.handed_off = False
        self._transitions: list[Json] = []
        self.enter("Pending", migrationState={"sourcePod": vm.launcher})

    def enter(self, phase: str, **status: Json) -> None:
        self.phase = phase
        self._transitions.append(
            {"phase": phase, "phaseTransitionTimestamp": _SOME_TIME}
        )
        self.set_status(
            phase=phase, phaseTransitionTimestamps=self._transitions, **status
        )
        self.vm.on_migration(self)

    def set_status(self, **fields: Json) -> None:
        self.vm.call("PATCH", f"{self._path}/status", {"status": fields})

    def launch(self, node: str | None = None) -> None:
        self.launcher = self.vm.add_launcher(node, self)
        self.target = node or ""
        self.vm.on_migration(self)

    def bind(self, node: str) -> None:
        body = {"metadata": {"name": self.launcher}, "target": {"name": node}}
        self.vm.call("POST", f"{self.vm.pods}/{self.launcher}/binding", body)
        self.target = node
        self.vm.on_migration(self)

    def attach(self, node: str | None) -> str:
        metadata = {"labels": {"kubevirt.io": "hotplug-disk"}}
        owner = ("v1", "Pod", self.launcher, self.vm.uids[self.launcher])
        return self.vm.add_pod("hp-volume", node, metadata, owner, self)

    def hand_off(self) -> None:
        if self.launcher:
            self.vm.set_pod(self.launcher, "Running")
        self.enter("Scheduled")
        # A merge would keep the last migration's fields.
        whole = self.vm.call("GET", self.vm.path)
        whole["metadata"]["labels"][_TARGET_LABEL] = self.target
        whole["status"]["migrationState"] = {
            "migrationUid": self.uid,
            "sourceNode": self.source,
            "targetNode": self.target,
            "sourcePod": self._source_launcher,
            "targetPod": self.launcher,
            "migrationConfiguration": {"allowPostCopy": False},
        }
        self.vm.call("PUT", self.vm.path, whole)
        self.handed_off = True
        self.enter("PreparingTarget")

    def copy(self) -> None:
        self._note(
            targetNodeAddress="192.0.2.1", targetDirectMigrationNodePorts={"40001": 0}
        )
        self.enter("TargetReady")
        self._note(startTimestamp=_SOME_TIME)
        self.enter("Running")

    def arrive(self) -> None:
        vm = self.vm
        self._note(targetNodeDomainDetected=True)
        self._note(targetNodeDomainReadyTimestamp=_SOME_TIME)
        seen = {
            "kubevirt.io/migration-target-ready-timestamp": "2026-01-01 00:00:00 +0000 UTC"
        }
        vm.call(
            "PATCH", f"{vm.pods}/{self.launcher}", {"metadata": {"annotations": seen}}
        )
        moved = {
            "metadata": {"labels": {"kubevirt.io/nodeName": self.target}},
            "status": {
                "nodeName": self.target,
                "migrationState": {"endTimestamp": _SOME_TIME},
            },
        }
        vm.call("PATCH", vm.path, moved)
        vm.node = self.target
        vm.launcher = self.launcher
        vm.set_pod(self.launcher, "Running")

    def succeed(self, source_ends: bool = True) -> None:
        self._note(completed=True)
        self._finalize("Succeeded")
        if source_ends:
            self.vm.set_pod(self._source_launcher, "Succeeded")

    def fail(self) -> None:
        """End as Failed. Before the hand-off, the target launcher lives on."""
        if self.handed_off:
            self._note(
                completed=True,
                failed=True,
                failureReason="it was told to",
                startTimestamp=_SOME_TIME,
                endTimestamp=_SOME_TIME,
            )
        self._finalize("Failed")
        if self.handed_off and self.launcher != self.vm.launcher:
            self.vm.set_pod(self.launcher, "Failed")

    def request_abort(self) -> None:
        """Delete it as a user would. The finalizer keeps it until it has ended."""
        self.vm.call("DELETE", self._path)
        self.set_status(conditions=[condition("migrationAbortRequested")])
        if self.handed_off:
            self._note(abortRequested=True)

    def cancel(self, grace: int = 30) -> None:
        """Request an abort, and let the abort succeed."""
        self.request_abort()
        if self.handed_off:
            self._note(abortStatus="Succeeded")
        elif self.launcher:
            self.vm.delete_pod(self.launcher, grace)
        self.fail()

    def delete(self) -> None:
        """Delete it by force: it is gone at once, and nothing else changes."""
        self.vm.call("PATCH", self._path, {"metadata": {"finalizers": None}})
        self.vm.call("DELETE", self._path)

    def _finalize(self, phase: str) -> None:
        vm = self.vm
        state = {}
        if self.handed_off:
            whole = vm.call(
                "PATCH", vm.path, {"metadata": {"labels": {_TARGET_LABEL: None}}}
            )
            state = {"migrationState": whole["status"]["migrationState"]}
        self.enter(phase, **state)
        last = vm.call("PATCH", self._path, {"metadata": {"finalizers": None}})
        if "deletionTimestamp" not in last["metadata"]:
            vm.finished.append(self)
        if len(vm.finished) > _KEPT:
            vm.finished.pop(0).collect()

    def collect(self) -> None:
        """Delete it and the launcher that it left, as KubeVirt does with an old one."""
        self.vm.call("DELETE", self._path)
        left = self._source_launcher if self.phase == "Succeeded" else self.launcher
        if left and left != self.vm.launcher:
            self.vm.delete_pod(left)
            self.vm.on_launcher_collected()

    def _note(self, **state: Json) -> None:
        self.vm.set_status(migrationState=state)
