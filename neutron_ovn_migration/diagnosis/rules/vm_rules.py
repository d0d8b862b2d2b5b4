"""Rules about a KubeVirt VM: its migration, pods and volumes, and its ports' pins."""

import functools
from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules import fleet_rules, manager_rules
from neutron_ovn_migration.diagnosis.rules.case import Case, release_numbers
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity
from neutron_ovn_migration.kubevirt.vms import Migration, Pod, Vm

_RUN_CONTROLLER = "Run 'neutron-ovn-migration kubevirt' in mode assist"
#: What to do about each condition with which KubeVirt keeps a migration Pending.
_BLOCKS = {
    "migrationRejectedByResourceQuota": "Raise the namespace's quota: for a while, the "
    "VM has two launchers.",
    "migrationBlockedByUtilityVolumes": "Wait until its utility volumes are detached.",
    "migrationBlockedByBackup": "Wait for the VM's backup to end, or cancel that.",
}


def migration(vm: Vm) -> Iterator[Finding]:
    finding = functools.partial(Finding, vm=vm.key)
    if not vm.running:
        state = f"its VMI is {vm.instance.phase}" if vm.instance else "it has no VMI"
        unfinished = any(not m.finished for m in vm.migrations)
        severity: Severity = "error" if unfinished else "info"
        yield finding("vm-not-running", severity, "The VM is not running", [state])
    if len(routes := vm.routes()) > 1:
        yield finding(
            "several-targets",
            "error",
            "The VM has live target launchers on several nodes",
            [f"{_said(m)}, with a launcher on {node!r}" for node, m in routes.items()],
            "Delete the migration, or the launcher, that is left over.",
        )
    for each in vm.in_flight:
        yield from _in_flight(vm, each)
    last = max(vm.migrations, key=lambda m: m.created, default=None)
    if last and last.phase == "Failed" and not vm.in_flight:
        handoff = vm.handoff(last)
        yield finding(
            "migration-failed",
            "warning",
            "The latest migration failed",
            [
                *_facts(vm, last),
                (handoff.failure or "it gives no reason")
                if handoff
                else "it ended before the target was handed the VMI",
            ],
            "Read that migration's Events, and its target launcher's.",
        )


def _in_flight(vm: Vm, migration: Migration) -> Iterator[Finding]:
    finding = functools.partial(Finding, vm=vm.key)
    pods = [pod for pod in vm.pods if pod.migration_uid == migration.uid]
    facts = [*_facts(vm, migration), *map(_pod_state, pods)]
    targets = vm.targets(migration)
    handoff = vm.handoff(migration)
    source = (handoff and handoff.source) or vm.node
    if migration.decentralized:
        yield finding(
            "decentralized-migration",
            "warning",
            "A decentralized migration is not coordinated",
            [*facts, "its two VMIs share no port"],
            "Nothing here can speed up the switch between them.",
        )
    elif any(pod.node == source for pod in targets):
        yield finding(
            "target-is-source",
            "error",
            f"The target launcher is on the source node {source!r}",
            facts,
            "Cancel the migration, and check its node selector and affinity.",
        )
    elif migration.deleted or (handoff and handoff.abort):
        yield finding(
            "migration-aborting",
            "info",
            "The migration is being aborted",
            facts,
            "Wait for its end. The guest may still arrive, since an abort can lose.",
        )
    elif not (targets or handoff):
        remedies = (_BLOCKS.get(c.partition(":")[0]) for c in migration.conditions)
        yield finding(
            "target-not-scheduled",
            "warning",  # Every migration passes through this.
            "No live target launcher is on a node",
            facts if pods else [*facts, "it has no target pod"],
            " ".join(filter(None, remedies))
            or "With no pod, look at parallel migrations and back-off. With one, "
            "read its Events.",
        )
    elif held := [pod for pod in targets if pod.held]:
        released = all(pod.released for pod in held)
        yield finding(
            "migration-held",
            "info",
            "The target launcher's init container holds the migration",
            [*facts, f"the controller has {'' if released else 'not '}released it"],
            "It goes on once the controller releases it, or at the hold's deadline.",
        )
    elif not handoff and any(not pod.ready for pod in pods):
        yield finding(
            "pod-not-ready",
            "warning",
            "The migration waits for its pods on the target",
            facts,
            "If nothing above explains it, read those pods' Events.",
        )


def storage(vm: Vm) -> Iterator[Finding]:
    """Report KubeVirt's word that the VM cannot migrate, and the claims to look at."""
    if not (instance := vm.running) or instance.migratable:
        return
    # LiveMigratable names one cause. StorageLiveMigratable names all but the disks.
    disks = [each for each in instance.obstacles if "DisksNotLiveMigratable" in each]
    blocking = [
        f"claim {v.claim!r} is {', '.join(v.access_modes or ()) or 'of unknown mode'}"
        for v in instance.volumes
        if v.disk and not v.copied and "ReadWriteMany" not in (v.access_modes or ())
        if v.access_modes is not None or disks
    ]
    copying = any(volume.copied for volume in instance.volumes)
    if blocking:
        yield Finding(
            "volume-not-shared",
            "error",
            "Not all of the VM's claims are ReadWriteMany",
            [*instance.obstacles, *blocking],
            "Move them to shared storage, or migrate the volumes too "
            "(updateVolumesStrategy: Migration).",
            vm=vm.key,
        )
    others = len(disks) < len(instance.obstacles)
    if instance.migratable is False and (others or not (blocking or copying)):
        yield Finding(
            "not-migratable",
            "error",
            "KubeVirt says that the VM cannot migrate",
            list(instance.obstacles),
            "Remove that cause, or stop the VM and start it elsewhere.",
            vm=vm.key,
        )


def placement(case: Case, vm: Vm) -> Iterator[Finding]:
    if not (ports := case.ports_of(vm)):
        return
    routes = {n: m for n, m in vm.routes().items() if not m.decentralized}
    for node in routes:
        yield from fleet_rules.name(case, node)
    for port in ports:
        facts = manager_rules.said(case, port)
        pins = port.requested_chassis
        finding = functools.partial(Finding, port=port.name, vm=vm.key)
        if manager_rules.shuts_guest_out(case, port):
            yield finding(
                "pinned-elsewhere",
                "error",
                f"The main chassis is not {vm.node!r}, where the guest is",
                facts,
                f"{_RUN_CONTROLLER}, or 'audit --repair'.",
            )
        if not (pins and port.steady):
            continue
        for node, moving in routes.items():
            if any(case.same_host(pin, node) for pin in pins):
                continue
            host = case.host(node)
            if interface := host and case.interface(port, host):
                verb = "has" if interface.ovn_installed else "lacks"
                facts = [
                    *facts,
                    f"{interface.name!r} is plugged there, and {verb} ovn-installed",
                ]
            stuck = moving.phase == "Pending" and _hotplugged(vm)
            yield finding(
                "pinned-elsewhere",
                "error",
                f"requested-chassis keeps the target {node!r} from claiming the port",
                [*facts, _said(moving), *map(_pod_state, vm.targets(moving))]
                + ([_deadlock(vm)] if stuck else []),
                f"{_RUN_CONTROLLER}, or once 'port prepare --to' with that node.",
            )
    steady = {p.name: ",".join(p.requested_chassis) for p in ports if p.steady}
    if len(set(steady.values())) > 1:
        yield Finding(
            "nics-disagree",
            "warning",
            "The VM's ports are requested on different nodes",
            [f"{name!r} has requested-chassis={pin!r}" for name, pin in steady.items()],
            f"Before 1.15.9, Kube-OVN moved the default NIC alone. {_RUN_CONTROLLER}.",
            vm=vm.key,
        )


def ports(case: Case, vm: Vm) -> Iterator[Finding]:
    if not case.ports_of(vm):
        yield Finding(
            "no-ovn-port",
            "info",
            "The VM has no Kube-OVN port, so OVN plays no part in its migration",
            [f"no port has external_ids pod={vm.key!r} and vendor=kube-ovn"],
            vm=vm.key,
        )
    for port in case.ports_of(vm):
        if port.in_port_group is False and vm.running:
            yield Finding(
                "no-port-group",
                "info",
                "The port is in no port group",
                ["no Port_Group lists it"],
                "Before 1.15.11 and 1.16.1, Kube-OVN dropped a VM's groups when an old "
                "launcher was deleted. If it had any, upgrade and restart its controller.",
                port.name,
                vm.key,
            )


def future_stalls(case: Case, vm: Vm) -> Iterator[Finding]:
    if not (owned := case.ports_of(vm)):
        return
    if _hotplugged(vm) and not vm.in_flight:
        pinned = any(port.requested_chassis for port in owned)
        yield Finding(
            "hotplug-deadlock",
            "warning",  # Not if our controller writes.
            "With only a Kube-OVN that lacks its pull request 7415, this migration will "
            + ("stay Pending" if pinned else "lose packets, and may stay Pending"),
            [_deadlock(vm), *manager_rules.said(case, owned[0])[:1]],
            f"{_RUN_CONTROLLER}, if you do not yet.",
            vm=vm.key,
        )
    version = (case.evidence.kube_ovn_version or "").removeprefix("v")
    if release_numbers(version) >= (1, 16):
        return
    name = vm.key.partition("/")[2]
    for hostname in {pod.hostname for pod in vm.launchers} - {"", name}:
        yield Finding(
            "interface-gc-exposed",
            "warning",
            "Before 1.16, Kube-OVN may delete this VM's new interface on the target",
            [
                f"it looks for vm.kubevirt.io/name={name!r}, and the label is {hostname!r}"
            ],
            "Upgrade Kube-OVN to 1.16, or be ready to retry.",
            vm=vm.key,
        )


def egress(case: Case, vm: Vm) -> Iterator[Finding]:
    """Warn of traffic that leaves through another node, and stops when that is drained."""
    if not vm.node or vm.has_own_gateway:
        return
    for port in case.ports_of(vm):
        for node in port.egress_nodes:
            if node != vm.node and node not in vm.routes():
                yield Finding(
                    "egress-elsewhere",
                    "warning",
                    f"The VM's traffic leaves through another node, {node!r}",
                    [
                        f"Kube-OVN has the port in the group of {node!r}",
                        f"the guest is on {vm.node!r}",
                    ],
                    "A migration that fails leaves it so. Restart kube-ovn-controller, "
                    "which puts the port back.",
                    port.name,
                    vm.key,
                )


def masquerade(case: Case, vm: Vm) -> Iterator[Finding]:
    if vm.running and vm.running.masqueraded and case.ports_of(vm):
        yield Finding(
            "masquerade-binding",
            "warning",
            "The guest's announcement cannot reach OVN, so the target stays blocked "
            "until KubeVirt reports the guest there",
            [
                f"interface {name!r} has masquerade binding"
                for name in vm.running.masqueraded
            ],
            "The controller opens the port at that report. With bridge binding the "
            "guest opens it itself, which is sooner.",
            vm=vm.key,
        )


def _hotplugged(vm: Vm) -> list[str]:
    if not vm.running:
        return []
    return [volume.name for volume in vm.running.volumes if volume.hotplug]


def _deadlock(vm: Vm) -> str:
    return (
        f"with the hotplug volume {_hotplugged(vm)[0]!r}, KubeVirt leaves Pending only "
        f"once the launcher has its network; from 1.14.0 on, Kube-OVN's CNI waits for the "
        f"target's claim, and before pull request 7415 it adds the target only afterwards"
    )


def _facts(vm: Vm, migration: Migration) -> list[str]:
    facts = [
        _said(migration),
        *(f"it has the condition {c}" for c in migration.conditions),
    ]
    if migration.deleted:
        facts.append("it has been deleted, which asks for an abort")
    if (handoff := vm.handoff(migration)) and handoff.abort:
        facts.append(f"the abort's status is {handoff.abort!r}")
    return facts


def _said(migration: Migration) -> str:
    return f"migration {migration.name!r} is in phase {migration.phase!r}"


def _pod_state(pod: Pod) -> str:
    kind = "launcher" if pod.launcher else "attachment pod"
    place = f"on {pod.node!r}" if pod.node else "on no node"
    state = "terminating" if pod.terminating else pod.phase or "new"
    return f"{kind} {pod.name!r} is {state} {place}, {'' if pod.ready else 'not '}ready"
