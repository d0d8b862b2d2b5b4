"""`check`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import Commands, add_command
from neutron_ovn_migration.core.errors import ConfigError, RefusedError

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.collect.probe import Probe


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "check",
        _run,
        "say what would go wrong, before anything moves",
        "check --from hv1 --to hv2 --probe",
    )
    parser.add_argument("ports", nargs="*", metavar="PORT", help="the ports to move")
    parser.add_argument("--to", metavar="CHASSIS", help="the destination")
    parser.add_argument(
        "--from",
        dest="source",
        metavar="CHASSIS",
        help="move all of this chassis's ports",
    )
    parser.add_argument("--probe", action="store_true", help="time one real bump")
    sources.add_underlay_mtu(parser)
    sources.add_flags(parser)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.rules import fleet_rules, questions
    from neutron_ovn_migration.diagnosis.rules.findings import in_order

    source = arguments.source
    if arguments.to is None and source is None:
        raise ConfigError("check needs --to or --from")
    if arguments.probe and arguments.from_snapshot:
        raise ConfigError("--probe needs a live OVN, not a snapshot")
    evidence = sources.Sources(arguments)
    probe = _probe(evidence, arguments.to) if arguments.probe else None
    case = evidence.case(
        arguments.ports, lambda ovn: ovn.ports_on(source) if source else (), node=source
    )
    ports = {name: case.port(name) for name in arguments.ports}
    for port in ports.values():
        if port.parent:
            raise RefusedError(
                f"{port.name!r} is a subport; check its parent {port.parent!r}"
            )
    if host := case.host(source):
        ports |= {port.name: port for port in questions.ports_on(case, host)}
    vms = [
        vm
        for vm in case.vms.values()
        if (source and vm.node and case.same_host(vm.node, source))
        or any(port.name in ports for port in case.ports_of(vm))
    ]
    if source is not None and case.evidence.vms is not None:
        # A drain restarts ordinary pods, and migrates only VMs.
        ports = {n: p for n, p in ports.items() if n in arguments.ports or not p.owner}
        ports |= {port.name: port for vm in vms for port in case.ports_of(vm)}
    findings = questions.check(
        case,
        list(ports.values()),
        arguments.to,
        evidence.configuration.activation_strategy,
        arguments.underlay_mtu,
    )
    findings += [finding for vm in vms for finding in questions.check_vm(case, vm)]
    if source is not None:
        findings += fleet_rules.name(case, source)
    as_json = {"ports": sorted(ports), "probe": probe and dataclasses.asdict(probe)}
    if not arguments.json:
        output.line(f"Ports checked: {len(ports)}")
        if probe:
            northd, chassis = (
                "no answer" if seconds is None else f"{seconds * 1000:.0f} ms"
                for seconds in dataclasses.astuple(probe)
            )
            tail = f"; to the destination and back: {chassis}" if arguments.to else ""
            output.line(f"One bump through northd: {northd}{tail}")
    return output.report(
        in_order(findings), case.evidence.unseen, as_json if arguments.json else None
    )


def _probe(evidence: sources.Sources, to: str | None) -> "Probe":
    from neutron_ovn_migration.diagnosis.collect.probe import probe
    from neutron_ovn_migration.diagnosis.rules.case import Case

    with evidence.ovn() as ovn:
        case = Case(ovn.read(()))
        host = case.host(to) if case.evidence.acks_enabled else None
        return probe(ovn.nb, ovn.sb, host.name if host else None, ovn.sb.timeout)
