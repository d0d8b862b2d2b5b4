"""The questions that the commands ask, each a choice of rules."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.diagnosis.rules import (
    address_rules,
    claim_rules,
    controller_states,
    exit_rules,
    fleet_rules,
    host_rules,
    manager_rules,
    nova_rules,
    release_rules,
    row_rules,
    service_rules,
    traffic_rules,
    tunnel_rules,
    vm_rules,
)
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity, in_order
from neutron_ovn_migration.kubevirt.vms import Vm

_LAGS = {"chassis-behind", "chassis-dead", "northd-behind", "switch-down"}


@dataclass(frozen=True)
class Summary:
    """Where a port is and where it goes, for the line above its findings."""

    port: str
    stage: str
    #: The chassis that holds the port.
    chassis: str | None
    #: As requested, so a name that matches no chassis shows too.
    destinations: list[str]
    #: The same two, by host name.
    host: str | None
    destination_hosts: list[str]
    server: str | None
    server_name: str | None


def summary(case: Case, port: Port) -> Summary:
    holder = port.binding.chassis if port.binding else None
    destinations = list(port.requested_chassis[1:])
    return Summary(
        port=port.name,
        stage=case.stage(port),
        chassis=holder,
        destinations=destinations,
        host=holder and case.label(holder),
        destination_hosts=[case.label(name) for name in destinations],
        server=port.device_id,
        server_name=(port.nova.name if port.nova else None) or None,
    )


def explain(
    case: Case, port: Port, to: str | None = None, underlay_mtu: int | None = None
) -> list[Finding]:
    """Why is this migration stuck, or this port cut off?"""
    return in_order(
        [
            *progress(case, port, to, underlay_mtu),
            *row_rules.of_port(case, port),
            *row_rules.gateways(case, port),
            *manager_rules.leftover_binding(case, port, None, "warning"),
        ]
    )


def progress(
    case: Case, port: Port, to: str | None = None, underlay_mtu: int | None = None
) -> list[Finding]:
    """Ask as `explain` does, but with no need of the port's routers and neighbours."""
    destinations = case.destinations(port)
    home = case.home(port)
    findings = [
        *_port_itself(case, port),
        *_named_destination(case, port, to),
        *address_rules.floating_ips(case, port),
        *address_rules.left_behind(case, port),
        *fleet_rules.northd(case),
        *fleet_rules.holder(case, port),
        *claim_rules.down(case, port),
        *host_rules.settings_beyond(case, filter(None, [home, *destinations])),
        *_log(case, port),
        *nova_rules.lost_event(case, port),
        *nova_rules.stalled(case, port),
        *traffic_rules.health_checks(case, port),
    ]
    if home:
        findings += _on_host(case, port, home, not destinations)
        findings += _host_itself(case, home, "warning")
    for host in destinations:
        findings += [
            *fleet_rules.acknowledgements(case, host),
            *fleet_rules.engine(case),
            *_on_host(case, port, host, at_rest=False),
            *_host_itself(case, host, "error"),
            *(tunnel_rules.between(case, home, host) if home else ()),
            *claim_rules.claim(case, port, host),
            *fleet_rules.chassis(case, host),
            *claim_rules.strategy(case, port, port.activation_strategy, host),
            *traffic_rules.connections(case, [port], host),
            *address_rules.contested(case, port, host),
            *traffic_rules.tunnel_mtu(port, underlay_mtu),
        ]
    codes = {finding.code for finding in findings}
    if "event-lost" not in codes:
        lags = not codes.isdisjoint(_LAGS)
        findings += claim_rules.announcement(case, port, lags)
    return in_order(findings)


def _named_destination(case: Case, port: Port, to: str | None) -> Iterator[Finding]:
    """Check the pin against `to`, or else against where KubeVirt wants the VM."""
    if to:
        yield from fleet_rules.name(case, to)
    if not to and (vm := case.vm_of(port)):
        for finding in vm_rules.placement(case, vm):
            if finding.port in (None, port.name):
                yield finding
    else:
        yield from claim_rules.pinned_elsewhere(case, port, case.host(to))


def _on_host(case: Case, port: Port, host: Host, at_rest: bool) -> Iterator[Finding]:
    yield from exit_rules.of_port(case, port, host)
    yield from exit_rules.to_gateways(case, port, host)
    yield from host_rules.interfaces(case, port, host, at_rest)


def _host_itself(case: Case, host: Host, severity: Severity) -> Iterator[Finding]:
    yield from service_rules.of_host(case, host, severity)
    yield from host_rules.settings(case, host)
    yield from tunnel_rules.health(case, host)


def _log(case: Case, port: Port) -> Iterator[Finding]:
    """Judge the log as that of the host that was read, or else of where the port goes."""
    hypervisor = case.evidence.hypervisor
    wanted = [host for host in (*case.destinations(port), case.home(port)) if host]
    host = case.host(hypervisor.chassis) if hypervisor else next(iter(wanted), None)
    if not host or not all(map(case.matches, port.requested_chassis)):
        yield from controller_states.halted(case, None, "that host")
        return
    unplugged = hypervisor and not case.interface(port, host)
    owes_claim = host in wanted and not (
        unplugged or claim_rules.has_claimed(port, host)
    )
    owes_up = host == case.holder(port) and port.binding and not port.binding.up
    if owes_claim or owes_up or any(fleet_rules.chassis(case, host)):
        yield from controller_states.halted(case, host, host.label)


def unseen(case: Case, ports: Sequence[Port]) -> dict[str, str]:
    """What `explain` and `audit` could not see, and why."""
    evidence = case.evidence
    older = "this snapshot is from a release that did not read it"
    layers = dict(evidence.unseen)
    hypervisor = evidence.hypervisor
    hosts = [h for port in ports for h in (case.home(port), *case.destinations(port))]
    if not hypervisor and hosts and all(host and host.survey for host in hosts):
        layers.pop("ovs", None)  # Their agents have reported.
    if evidence.gateways is None:
        layers["other-rows"] = older
    if evidence.controller_log and evidence.controller_log.states is None:
        layers["controller-states"] = older
    if hypervisor and not hypervisor.settings:
        layers["host-settings"] = layers["tunnels"] = older
    elif hypervisor and any(each.bfd_up is None for each in hypervisor.tunnels):
        layers["tunnels"] = "OVN runs BFD only to gateways that have a spare"
    if any(address_rules.floating_ip_may_be_dead(case, port) for port in ports):
        layers["floating-ip-flows"] = (
            "this OVN can lose them in a migration; if only the floating IP is dead, run "
            "'ovn-appctl -t ovn-controller recompute' on its host while no port is "
            "migrating there"
        )
    if any(address_rules.may_be_unannounced(case, port) for port in ports):
        layers["mac-tables"] = (
            "no chassis agent announces the guest, so after a migration the physical "
            "switches may send its MAC addresses to the source until it next sends"
        )
    if not ports and (blind := sum(not case.surveyed(h) for h in evidence.hosts)):
        layers["switches"] = service_rules.why_switches_unseen(
            blind, len(evidence.hosts)
        )
    if hypervisor and hypervisor.switch == "unknown":
        layers["switch"] = "its sockets are not beside that of its database"
    return layers | _beyond_the_host(case, ports)


def unseen_by_check(
    case: Case, ports: Sequence[Port], to: str | None
) -> dict[str, str]:
    layers = dict(case.evidence.unseen)
    host = case.host(to)
    if host and not host.survey:
        layers["switch"] = f"{host.label!r} has no chassis agent that reports"
    return layers | _beyond_the_host(case, ports)


def _beyond_the_host(case: Case, ports: Sequence[Port]) -> dict[str, str]:
    if not any(any(exit_rules.exits(case, port)) for port in ports):
        return {}
    return {
        "physical-network": "its cables, VLANs and MTU beyond the host's own devices"
    }


def explain_vm(case: Case, vm: Vm, underlay_mtu: int | None = None) -> list[Finding]:
    findings = [
        *vm_rules.migration(vm),
        *vm_rules.storage(vm),
        *vm_rules.ports(case, vm),
        *(vm_rules.masquerade(case, vm) if vm.in_flight else ()),
    ]
    for port in case.ports_of(vm):
        findings += explain(case, port, underlay_mtu=underlay_mtu)
    return in_order(findings)


def check_move(
    case: Case,
    named: Collection[str],
    source: str | None,
    to: str | None,
    strategy: str,
    underlay_mtu: int | None,
) -> tuple[list[str], list[Finding]]:
    """Which ports would move, given these and all of `source`'s; and the findings."""
    ports = {port.name: port for name in named for port in case.ports_named(name)}
    for port in ports.values():
        if port.parent:
            raise RefusedError(
                f"{port.name!r} is a subport; check its parent {port.parent!r}"
            )
    if host := case.host(source):
        ports |= {port.name: port for port in ports_on(case, host)}
    vms = [
        vm
        for vm in case.vms.values()
        if (source and vm.node and case.same_host(vm.node, source))
        or any(port.name in ports for port in case.ports_of(vm))
    ]
    if source is not None and case.evidence.vms is not None:
        # A drain restarts ordinary pods, and migrates only VMs.
        ports = {n: p for n, p in ports.items() if n in named or not p.owner}
        ports |= {port.name: port for vm in vms for port in case.ports_of(vm)}
    findings = check(case, list(ports.values()), to, strategy, underlay_mtu)
    findings += [finding for vm in vms for finding in check_vm(case, vm)]
    if source is not None:
        findings += fleet_rules.name(case, source)
    return sorted(ports), in_order(findings)


def check_vm(case: Case, vm: Vm) -> list[Finding]:
    return [
        *vm_rules.storage(vm),
        *vm_rules.placement(case, vm),
        *vm_rules.future_stalls(case, vm),
        *vm_rules.egress(case, vm),
        *vm_rules.masquerade(case, vm),
    ]


def check(
    case: Case,
    ports: Sequence[Port],
    to: str | None,
    strategy: str,
    underlay_mtu: int | None = None,
) -> list[Finding]:
    """What would go wrong if these ports moved?"""
    host = case.host(to)
    findings = [
        *(fleet_rules.name(case, to) if to is not None else ()),
        *fleet_rules.acknowledgements(case, host),
        *fleet_rules.neutron_liveness(case),
        *fleet_rules.engine(case),
        *fleet_rules.northd(case),
        *(fleet_rules.chassis(case, host) if host else ()),
        *(_host_itself(case, host, "error") if host else ()),
        *claim_rules.strategy(case, None, strategy, None),
        *release_rules.future_requests(case, host),
        *release_rules.future_bumps(case),
        *address_rules.future_floating_ips(case, ports, host),
        *traffic_rules.connections(case, ports, host),
    ]
    for port in ports:
        findings += [
            *_port_itself(case, port),
            *_starting_point(case, port, host),
            *release_rules.future_subports(case, port, host),
            *address_rules.contested(case, port, host),
            *traffic_rules.tunnel_mtu(port, underlay_mtu),
            *address_rules.floating_ips(case, port),
            *manager_rules.leftover_binding(case, port, host),
        ]
        if host:
            findings += exit_rules.of_port(case, port, host)
            findings += exit_rules.to_gateways(case, port, host)
            if home := case.home(port):
                findings += tunnel_rules.between(case, home, host)
    return in_order(findings)


def audit(case: Case) -> list[Finding]:
    """What have past migrations left behind?"""
    findings = [
        *row_rules.gateways(case),
        *host_rules.settings_beyond(case, case.evidence.hosts),
        *host_rules.leftovers(case),
    ]
    for host in case.evidence.hosts:
        findings += service_rules.switch(case, host)
        findings += host_rules.settings(case, host)
        findings += tunnel_rules.health(case, host)
    for port in case.vm_ports:
        found = [
            *claim_rules.names(case, port),
            *manager_rules.agreement(case, port),
            *manager_rules.source_lost(case, port),
            *claim_rules.activation(case, port),
            *claim_rules.missed_finish(case, port),
        ]
        if len(set(port.requested_chassis)) > 1 and not found:
            asked = port.neutron or port.nova or case.vm_of(port)
            found.append(
                Finding(
                    "multichassis",
                    "info",
                    "The port is migrating"
                    if asked
                    else "The port is on several chassis; OVN alone cannot tell a "
                    "leftover from a migration",
                    manager_rules.said(case, port),
                    "" if asked else "Give its manager's credentials to find out.",
                    port.name,
                )
            )
        findings += [*found, *row_rules.of_port(case, port)]
        findings += manager_rules.leftover_binding(case, port, None, "warning")
        findings += traffic_rules.health_checks(case, port)
        findings += [
            f for f in address_rules.left_behind(case, port) if f.severity != "info"
        ]
        if holder := case.holder(port):
            findings += _on_host(case, port, holder, not case.destinations(port))
        elif home := case.home(port):
            # A stopped guest has no device, and an audit does not ask Nova about each.
            findings += [
                finding
                for finding in host_rules.interfaces(case, port, home, at_rest=False)
                if finding.code != "interface-broken"
                or manager_rules.guest_runs(case, port)
            ]
    for vm in case.vms.values():
        findings += vm_rules.placement(case, vm)
    return in_order(findings)


def ports_on(case: Case, host: Host) -> list[Port]:
    return [p for p in case.vm_ports if p.binding and p.binding.chassis == host.name]


def _port_itself(case: Case, port: Port) -> Iterator[Finding]:
    yield from claim_rules.names(case, port)
    yield from manager_rules.agreement(case, port)
    yield from manager_rules.source_lost(case, port)
    yield from nova_rules.failed(case, port)
    yield from claim_rules.missed_finish(case, port)
    yield from claim_rules.flapping(case, port)
    yield from claim_rules.installed_flaps(case, port)
    yield from claim_rules.propagation(case, port)
    yield from claim_rules.activation(case, port)
    yield from traffic_rules.subports(case, port)


def _starting_point(case: Case, port: Port, to: Host | None) -> Iterator[Finding]:
    request = [f"NB has requested-chassis={','.join(port.requested_chassis)!r}"]
    if destinations := case.destinations(port):
        same = to is None or destinations == [to]
        yield Finding(
            "already-migrating",
            "info" if same else "error",
            f"The port is already migrating to {destinations[0].label!r}",
            request,
            "" if same else "Finish that migration, or roll it back.",
            port.name,
        )
    elif to and port.binding and port.binding.chassis == to.name:
        summary = f"The port is already on {to.label!r}"
        yield Finding("already-there", "info", summary, request, "", port.name)
