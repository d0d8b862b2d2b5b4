"""`explain`."""

import argparse
import re
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import Commands, add_command
from neutron_ovn_migration.core.errors import ConfigError, RefusedError

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.rules.questions import Summary


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "explain",
        _run,
        "say why a migration is stuck",
        "explain vm1 --ovs unix:/run/openvswitch/db.sock",
    )
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "port", nargs="?", metavar="PORT", help="the logical switch port's name"
    )
    subject.add_argument("--vm", metavar="NAMESPACE/NAME", help="a KubeVirt VM")
    parser.add_argument(
        "--to", metavar="CHASSIS", help="the chassis that needs the port"
    )
    sources.add_underlay_mtu(parser)
    sources.add_flags(parser, hypervisor=True)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.rules import questions

    if arguments.vm is not None:
        return _explain_vm(arguments)
    case = sources.of(arguments).case([arguments.port])
    port = case.port(arguments.port)
    if port.parent:
        raise RefusedError(
            f"{port.name!r} is a subport; explain its parent {port.parent!r}"
        )
    findings = questions.explain(case, port, arguments.to, arguments.underlay_mtu)
    summary = questions.summary(case, port)
    if not arguments.json:
        _show(summary)
    as_json = vars(summary) if arguments.json else None
    return output.report(findings, case.evidence.unseen, as_json, name_ports=False)


def _explain_vm(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.rules import questions

    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*/[^/]+", arguments.vm):
        raise ConfigError(f"--vm takes NAMESPACE/NAME, not {arguments.vm!r}")
    if arguments.to:
        raise ConfigError("--to is for a port; KubeVirt knows a VM's target")
    case = sources.of(arguments).case(vm=arguments.vm)
    vm = case.vm(arguments.vm)
    ports = [questions.summary(case, port) for port in case.ports_of(vm)]
    migration = next(iter([*vm.routes().values(), *vm.in_flight]), None)
    document = {
        "vm": vm.key,
        "node": vm.node or None,
        "migration": migration and migration.name,
        "phase": migration and migration.phase,
        "target": next(iter(vm.routes()), None),
        "ports": [vars(summary) for summary in ports],
    }
    if not arguments.json:
        state = f"on {vm.node or 'no node'}"
        if migration:
            state += f"; {migration.name} is {migration.phase or 'new'}"
            state += f", to {document['target']}" if document["target"] else ""
        output.line((vm.key, "bold"), f": {state}")
        for summary in ports:
            _show(summary, indent=2)
    findings = questions.explain_vm(case, vm, arguments.underlay_mtu)
    as_json = document if arguments.json else None
    return output.report(findings, case.evidence.unseen, as_json, len(ports) > 1)


def _show(summary: "Summary", indent: int = 0) -> None:
    route = f"on {summary.chassis or 'no chassis'}"
    if summary.destinations:
        route += f", to {', '.join(summary.destinations)}"
    output.line((summary.port, "bold"), f": {summary.stage} ({route})", indent=indent)
