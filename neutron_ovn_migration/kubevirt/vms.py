"""Plain copies of what Kubernetes holds about one KubeVirt VM.

Snapshots store these: add fields with defaults, and rename none.
"""

import hashlib
from dataclasses import dataclass

_FINAL = ("Succeeded", "Failed")
_LONGEST_LABEL = 63


def id_label(name: str) -> str:
    """A VMI's name as `vmi.kubevirt.io/id` has it."""
    if len(name) <= _LONGEST_LABEL:
        return name
    digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()
    return f"{name[:54]}-{digest[:8]}"


@dataclass(frozen=True, kw_only=True, slots=True)
class MigrationState:
    """A VMI's `migrationState`. Until the next hand-off it is the last migration's."""

    migration_uid: str
    source: str = ""
    target: str = ""
    #: The target listens, so the guest may move at any moment.
    may_copy: bool = False
    guest_on_target: bool = False
    #: Also true after a failure.
    completed: bool = False
    failed: bool = False
    failure: str = ""
    #: `abortStatus`, or "requested" while there is none yet.
    abort: str = ""

    @property
    def over(self) -> bool:
        return self.completed or self.failed


@dataclass(frozen=True, kw_only=True, slots=True)
class Volume:
    """A VMI's claim or hotplugged volume."""

    name: str
    claim: str = ""
    #: None if the VMI's status does not say.
    access_modes: tuple[str, ...] | None = None
    hotplug: bool = False
    #: Whether it is in `migratedVolumes`, and so is copied.
    copied: bool = False
    #: Whether KubeVirt needs it shared. A TPM's state or a memory dump need not be.
    disk: bool = True


@dataclass(frozen=True, kw_only=True, slots=True)
class Instance:
    """A VirtualMachineInstance."""

    uid: str
    phase: str = ""
    node: str = ""
    handoff: MigrationState | None = None
    #: The condition LiveMigratable; None if it is not reported.
    migratable: bool | None = None
    #: The reasons of that condition and of StorageLiveMigratable, where false.
    obstacles: tuple[str, ...] = ()
    volumes: tuple[Volume, ...] = ()
    #: The names of the interfaces with masquerade binding.
    masqueraded: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        return self.phase in _FINAL


@dataclass(frozen=True, kw_only=True, slots=True)
class Migration:
    """A VirtualMachineInstanceMigration. A phase that we do not know is unfinished."""

    name: str
    uid: str
    phase: str = ""
    created: str = ""
    decentralized: bool = False
    #: Those that are true, each with its reason and message.
    conditions: tuple[str, ...] = ()
    #: Deleting a migration asks for its abort.
    deleted: bool = False

    @property
    def finished(self) -> bool:
        return self.phase in _FINAL


@dataclass(frozen=True, kw_only=True, slots=True)
class Pod:
    """A VM's launcher, or a pod that attaches its volumes."""

    name: str
    #: False for a pod that attaches hotplug volumes.
    launcher: bool = True
    instance_uid: str = ""
    #: The migration that it was made for. The label outlives the migration.
    migration_uid: str = ""
    node: str = ""
    phase: str = ""
    #: As KubeVirt judges it for the hand-off, which is not the condition Ready.
    ready: bool = False
    terminating: bool = False
    #: Whether the guest has been seen to run in it after a migration.
    has_guest: bool = False
    #: The label `vm.kubevirt.io/name`, which is no identity.
    hostname: str = ""
    #: Whether an annotation routes its egress, which outranks its node's port group.
    has_own_gateway: bool = False
    #: Whether it has the hold's init container, and whether that is running.
    has_hold: bool = False
    held: bool = False
    #: When that container ended, as the kubelet writes it; empty if it does not say.
    hold_ended_at: str | None = None
    #: Whether it has the annotation that lets that container end.
    released: bool = False

    @property
    def alive(self) -> bool:
        return self.phase not in _FINAL


@dataclass(frozen=True, kw_only=True, slots=True)
class Vm:
    """One VM's VMI, migrations and pods."""

    #: NAMESPACE/NAME, as in its ports' `external_ids:pod`.
    key: str
    instance: Instance | None = None
    migrations: tuple[Migration, ...] = ()
    pods: tuple[Pod, ...] = ()

    @property
    def running(self) -> Instance | None:
        return self.instance if self.instance and not self.instance.finished else None

    @property
    def launchers(self) -> list[Pod]:
        """The launchers that are alive on a node, and so may have the ports plugged."""
        return [pod for pod in self.pods if pod.launcher and pod.alive and pod.node]

    @property
    def has_own_gateway(self) -> bool:
        return any(pod.has_own_gateway for pod in self.launchers)

    @property
    def unfinished(self) -> list[Migration]:
        return [m for m in self.migrations if self.running and not m.finished]

    @property
    def in_flight(self) -> list[Migration]:
        """The migrations that can still move the guest. The VMI learns of an end first."""
        return [
            migration
            for migration in self.unfinished
            if not ((handoff := self.handoff(migration)) and handoff.over)
        ]

    @property
    def node(self) -> str:
        """Where the guest runs, or is about to start. Empty if that is not known."""
        instance = self.running
        launchers = self.launchers
        if instance is None:
            return ""
        handoff = instance.handoff
        if handoff and handoff.target and instance.node == handoff.source:
            # KubeVirt reports the arrival before it changes the node.
            ours = [m for m in self.unfinished if m.uid == handoff.migration_uid]
            arrived = handoff.guest_on_target or (
                handoff.completed and not handoff.failed
            )
            current = ours or not handoff.over
            if arrived and current and not any(m.decentralized for m in ours):
                return handoff.target
        if instance.node or len(launchers) != 1:
            return instance.node
        return launchers[0].node if launchers[0].instance_uid == instance.uid else ""

    def handoff(self, migration: Migration) -> MigrationState | None:
        handoff = self.instance.handoff if self.instance else None
        return handoff if handoff and handoff.migration_uid == migration.uid else None

    def targets(self, migration: Migration) -> list[Pod]:
        return [
            pod
            for pod in self.launchers
            if pod.migration_uid == migration.uid and not pod.terminating
        ]

    def routes(self) -> dict[str, Migration]:
        """The migration in flight to each target node. More than one is a fault."""
        for migration in self.in_flight:
            if (handoff := self.handoff(migration)) and handoff.target:
                return {handoff.target: migration}
        return {pod.node: m for m in self.in_flight for pod in self.targets(m)}
