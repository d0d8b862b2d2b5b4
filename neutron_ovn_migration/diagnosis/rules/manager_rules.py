"""Rules that compare OVN with what Neutron, Nova and KubeVirt say."""

from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules import fleet_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity


def resting_host(case: Case, port: Port) -> str | None:
    """The port's host, if all managers that were asked agree that it stays there."""
    hosts = set()
    if port.neutron:
        hosts.add(None if port.neutron.migrating_to else port.neutron.host)
    if port.nova:
        hosts.add(None if port.nova.busy else port.nova.host)
    if vm := case.vm_of(port):
        hosts.add(None if vm.unfinished else vm.node)
    return (hosts.pop() or None) if len(hosts) == 1 else None


def guest_runs(case: Case, port: Port) -> bool | None:
    """Whether the guest runs; None if no manager says, or if it may be changing hosts."""
    if vm := case.vm_of(port):
        return None if vm.unfinished else bool(vm.running)
    if (nova := port.nova) and nova.status and not nova.busy:
        return None if nova.status == "ERROR" else nova.status in ("ACTIVE", "PAUSED")
    return None


def said(case: Case, port: Port) -> list[str]:
    facts = [f"NB has requested-chassis={','.join(port.requested_chassis)!r}"]
    if neutron := port.neutron:
        target = neutron.migrating_to
        facts.append(
            f"Neutron has it on {neutron.host!r}, "
            + (f"with migrating_to={target!r}" if target else "with no migrating_to")
        )
    if nova := port.nova:
        facts.append(nova.busy or f"Nova has the server at rest on {nova.host!r}")
    if vm := case.vm_of(port):
        moving = "a migration" if vm.unfinished else "no migration"
        place = f"on {vm.node!r}" if vm.node else "on no node"
        facts.append(f"KubeVirt has {vm.key!r} {place}, with {moving} in flight")
    return facts


def agreement(case: Case, port: Port) -> Iterator[Finding]:
    # A port that changed while we watched may just be following its manager.
    if not port.steady:
        return
    neutron = port.neutron
    nova = port.nova
    requested = port.requested_chassis
    no_migration = not nova.busy if nova else bool(neutron and not neutron.migrating_to)
    if port.owner and case.evidence.vms is not None:
        vm = case.vm_of(port)
        # To Kube-OVN's OVN, X,X means "blocked until the guest speaks".
        no_migration = not (vm and vm.unfinished) and len(set(requested)) > 1
    if len(requested) > 1 and no_migration:
        yield Finding(
            "left-multichassis",
            "error",
            "The port is requested on several chassis, but no migration runs",
            said(case, port),
            _how_to_settle(case, port),
            port.name,
        )
    elif neutron and neutron.host and not neutron.on_dpu:
        wanted = list(dict.fromkeys(filter(None, (neutron.host, neutron.migrating_to))))
        entries = list(dict.fromkeys(requested))
        if len(wanted) != len(entries) or not all(map(case.same_host, wanted, entries)):
            yield Finding(
                "host-mismatch",
                "error",
                "Neutron and OVN disagree on where the port belongs",
                said(case, port),
                "Neutron's write to OVN was lost. Update the port, its description for "
                "instance, so that Neutron writes it again.",
                port.name,
            )


def _how_to_settle(case: Case, port: Port) -> str:
    if port.neutron and port.neutron.migrating_to:
        if host := case.announced_on(port):
            return (
                f"The guest has announced itself on {host.label!r}, so look with 'virsh "
                f"list' where it runs. If there: {_how_to_keep(port, host)} If on its "
                "source, remove migrating_to from the port's binding:profile, as a service "
                "user."
            )
        return "Remove migrating_to from the port's binding:profile, as a service user."
    if port.owner and not resting_host(case, port):
        return "Run the KubeVirt controller in mode assist, or 'port rollback'."
    return "Run 'audit --repair'. Until then its traffic is tunnelled and copied."


def source_lost(case: Case, port: Port) -> Iterator[Finding]:
    """Report a source that died after the guest left, and so cannot have it finished."""
    host = case.announced_on(port)
    if not (host and port.steady) or fleet_rules.is_dead(case, host):
        return
    name = port.requested_chassis[0]
    facts = []
    source = case.host(name)
    if not case.matches(name):
        facts.append(f"SB no longer has a chassis for {name!r}")
    elif source and fleet_rules.is_dead(case, source):
        facts.append(f"chassis {source.label!r} is dead")
    compute = (case.evidence.computes or {}).get(case.label(name))
    if compute and compute.is_known and not compute.up:
        facts.append(f"nova-compute on {case.label(name)!r} is down")
    if facts:
        yield Finding(
            "source-lost",
            "error",
            f"The guest runs on {host.label!r}, and its source has died before the finish",
            [*facts, f"the guest has announced itself on {host.label!r}"],
            _how_to_keep(port, host),
            port.name,
        )


def _how_to_keep(port: Port, host: Host) -> str:
    if port.owner:
        return "Leave the guest running there. KubeVirt decides where it belongs."
    if not port.device_id:
        return "Leave the guest running there, and run 'port finish' for this port."
    return (
        "Do not start, reboot or evacuate the server: that would put a second copy on its "
        "disks. Do not roll the port back: that would cut the guest off. Activate the "
        "port's binding on "
        f"{host.label!r}, and give Nova that host, as the manual's 'A source that dies' "
        "shows."
    )


def shuts_guest_out(case: Case, port: Port) -> bool:
    """Whether the pin excludes or blocks the node on which KubeVirt has the guest."""
    vm = case.vm_of(port)
    pins = port.requested_chassis
    if not (vm and vm.node and pins and port.steady):
        return False
    # Only a guest that has just arrived belongs in the second place.
    handoff = vm.instance.handoff if vm.instance else None
    arrived = (
        handoff
        and handoff.target == vm.node
        and case.same_host(pins[0], handoff.source)
    )
    if not vm.unfinished or (arrived and any(map(vm.handoff, vm.unfinished))):
        return not any(case.same_host(pin, vm.node) for pin in pins)
    return not case.same_host(pins[0], vm.node)


def leftover_binding(
    case: Case, port: Port, to: Host | None, severity: Severity = "error"
) -> Iterator[Finding]:
    """Report an inactive binding on `to`, or with None on any host."""
    if not port.neutron or port.neutron.migrating_to:
        return
    # Nova makes the binding first, and sets migrating_to once the host is prepared.
    if port.nova and port.nova.busy:
        return
    for host in port.neutron.inactive or ():
        if not to or case.same_host(host, to.name):
            yield Finding(
                "leftover-binding",
                severity,
                f"Neutron already has an inactive binding on {host!r}, so Nova cannot "
                f"make one",
                said(case, port),
                "Run 'bindings clean', which keeps it if a migration has just begun.",
                port.name,
            )
