"""Kubernetes JSON in, plain values out. Nothing else of an object is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from neutron_ovn_migration.kubevirt.vms import (
    Instance,
    Migration,
    MigrationState,
    Pod,
    Volume,
)

Json = Any
T = TypeVar("T")

_KUBEVIRT = "/apis/kubevirt.io/v1"
#: The chart's admission policies use these two names too.
HOLD_CONTAINER = "ovn-migration-hold"
RELEASED = "ovn-migration/released"


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A kind of Kubernetes object: where it is served, and how to parse one."""

    root: str
    resource: str
    #: Returns the name of the object's VMI, and the value.
    parse: Callable[[Json], tuple[str, T]]
    labels: str = ""


def dig(value: Json, *path: str) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Json, *path: str) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def _items(value: Json, *path: str) -> list[Json]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def _instance(found: Json) -> tuple[str, Instance]:
    status = dig(found, "status")
    conditions = {text(c, "type"): c for c in _items(status, "conditions")}
    migratable = text(conditions.get("LiveMigratable"), "status")
    return text(found, "metadata", "name"), Instance(
        uid=text(found, "metadata", "uid"),
        phase=text(status, "phase"),
        node=text(status, "nodeName"),
        handoff=_handoff(dig(status, "migrationState")),
        migratable={"True": True, "False": False}.get(migratable),
        obstacles=tuple(
            f"{name} is False: {text(condition, 'reason')}: {text(condition, 'message')}"
            for name, condition in conditions.items()
            if name in ("LiveMigratable", "StorageLiveMigratable")
            and text(condition, "status") == "False"
        ),
        volumes=_volumes(found),
        masqueraded=tuple(
            text(interface, "name")
            for interface in _items(found, "spec", "domain", "devices", "interfaces")
            if dig(interface, "masquerade") is not None
        ),
    )


def _handoff(state: Json) -> MigrationState | None:
    if not text(state, "migrationUid"):
        return None
    signs = ("targetNodeAddress", "startTimestamp", "targetNodeDomainDetected")
    return MigrationState(
        migration_uid=text(state, "migrationUid"),
        source=text(state, "sourceNode"),
        target=text(state, "targetNode"),
        may_copy=any(dig(state, sign) for sign in signs),
        guest_on_target=bool(dig(state, "targetNodeDomainReadyTimestamp")),
        completed=dig(state, "completed") is True,
        failed=dig(state, "failed") is True,
        failure=text(state, "failureReason"),
        abort=text(state, "abortStatus")
        or ("requested" if dig(state, "abortRequested") else ""),
    )


def _volumes(found: Json) -> tuple[Volume, ...]:
    """A VMI's claims and hotplugged volumes. Its cloud-init data is never read."""
    specs = {text(v, "name"): v for v in _items(found, "spec", "volumes")}
    statuses = {text(v, "name"): v for v in _items(found, "status", "volumeStatus")}
    copied = {text(v, "volumeName") for v in _items(found, "status", "migratedVolumes")}
    volumes = []
    for name in {**specs, **statuses}:
        source = dig(specs.get(name), "persistentVolumeClaim")
        source = source or dig(specs.get(name), "dataVolume")
        info = dig(statuses.get(name), "persistentVolumeClaimInfo")
        hotplug = dig(source, "hotpluggable") is True
        hotplug |= dig(statuses.get(name), "hotplugVolume") is not None
        claim = text(info, "claimName") or text(source, "claimName")
        if source or info or hotplug:
            modes = tuple(map(str, _items(info, "accessModes"))) if info else None
            volumes.append(
                Volume(
                    name=name,
                    claim=claim or text(source, "name") or name,
                    access_modes=modes,
                    hotplug=hotplug,
                    copied=name in copied,
                    disk=bool(source),
                )
            )
    return tuple(volumes)


def _migration(found: Json) -> tuple[str, Migration]:
    phase = text(found, "status", "phase")
    return text(found, "spec", "vmiName"), Migration(
        name=text(found, "metadata", "name"),
        uid=text(found, "metadata", "uid"),
        phase=phase,
        created=text(found, "metadata", "creationTimestamp"),
        decentralized=any(
            dig(found, "spec", k) is not None for k in ("sendTo", "receive")
        ),
        conditions=tuple(
            ": ".join(filter(None, (text(c, k) for k in ("type", "reason", "message"))))
            for c in _items(found, "status", "conditions")
            if text(c, "status") == "True"
        ),
        deleted=bool(text(found, "metadata", "deletionTimestamp")),
    )


def _pod(found: Json) -> tuple[str, Pod]:
    """Parse a pod, and name its owner: a launcher's VMI, or an attachment pod's launcher."""
    metadata = dig(found, "metadata")
    labels = dig(metadata, "labels")
    notes = dig(metadata, "annotations")
    launcher = text(labels, "kubevirt.io") == "virt-launcher"
    kind = "VirtualMachineInstance" if launcher else "Pod"
    owners = _items(metadata, "ownerReferences")
    owner = next((each for each in owners if text(each, "kind") == kind), None)
    name = (
        text(owner, "name")
        or text(notes, "kubevirt.io/domain")
        or text(labels, "vmi.kubevirt.io/id")
    )
    migration = text(labels, "kubevirt.io/migrationJobUID")
    return name, Pod(
        name=text(metadata, "name"),
        launcher=launcher,
        instance_uid=text(owner, "uid") or text(labels, "kubevirt.io/created-by"),
        migration_uid=migration,
        node=text(found, "spec", "nodeName"),
        phase=text(found, "status", "phase"),
        ready=_is_ready(found),
        terminating=bool(text(metadata, "deletionTimestamp")),
        has_guest=bool(text(notes, "kubevirt.io/migration-target-ready-timestamp")),
        hostname=text(labels, "vm.kubevirt.io/name"),
        has_own_gateway=bool(text(notes, "ovn.kubernetes.io/north_gateway")),
        has_hold=any(
            text(container, "name") == HOLD_CONTAINER
            for container in _items(found, "spec", "initContainers")
        ),
        held=any(
            text(container, "name") == HOLD_CONTAINER and _runs(container)
            for container in _items(found, "status", "initContainerStatuses")
        ),
        hold_ended_at=_hold_ended_at(found),
        # A launcher inherits its VMI's annotations, so only this value counts.
        released=bool(migration) and text(notes, RELEASED) == migration,
    )


def _hold_ended_at(pod: Json) -> str | None:
    for container in _items(pod, "status", "initContainerStatuses"):
        ending = dig(container, "state", "terminated")
        if text(container, "name") == HOLD_CONTAINER and ending is not None:
            return text(ending, "finishedAt")
    return None


def _is_ready(pod: Json) -> bool:
    """Whether KubeVirt takes a pod for ready.

    The condition Ready does not tell: a launcher's waits for the guest to be in it.
    """
    if text(pod, "metadata", "deletionTimestamp"):
        return False
    return text(pod, "status", "phase") == "Running" and all(
        _runs(container)
        if text(container, "name") in ("compute", "istio-proxy")
        else dig(container, "ready")
        for container in _items(pod, "status", "containerStatuses")
    )


def _runs(container: Json) -> bool:
    return dig(container, "state", "running") is not None


def namespaces(selector: str) -> Kind[None]:
    def parse(found: Json) -> tuple[str, None]:
        return text(found, "metadata", "name"), None

    return Kind("/api/v1", "namespaces", parse, selector)


INSTANCES = Kind(_KUBEVIRT, "virtualmachineinstances", _instance)
MIGRATIONS = Kind(_KUBEVIRT, "virtualmachineinstancemigrations", _migration)
LAUNCHERS = Kind("/api/v1", "pods", _pod, "kubevirt.io=virt-launcher")
ATTACHMENTS = Kind("/api/v1", "pods", _pod, "kubevirt.io=hotplug-disk")
PODS = Kind("/api/v1", "pods", _pod)
