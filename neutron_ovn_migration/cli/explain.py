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
        "say why a migration is stuck, or a guest is cut off",
        "explain web-1 --ovs unix:/run/openvswitch/db.sock",
    )
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "port",
        nargs="?",
        metavar="SERVER|PORT",
        help="a server's name or ID, or a logical switch port's name",
    )
    subject.add_argument("--vm", metavar="NAMESPACE/NAME", help="a KubeVirt VM")
    parser.add_argument(
        "--to", metavar="CHASSIS", help="the chassis that needs the port"
    )
    sources.add_underlay_mtu(parser)
    sources.add_flags(parser, hypervisor=True)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.collect.depth import Depth
    from neutron_ovn_migration.diagnosis.rules import questions
    from neutron_ovn_migration.diagnosis.rules.findings import in_order

    if arguments.vm is not None:
        return _explain_vm(arguments)
    case = sources.of(arguments).case([arguments.port], depth=Depth.OTHER_ROWS)
    server = case.server(arguments.port)
    ports = case.ports_named(arguments.port)
    if parent := ports[0].parent:
        raise RefusedError(
            f"{ports[0].name!r} is a subport; explain its parent {parent!r}"
        )
    findings = in_order(
        finding
        for port in ports
        for finding in questions.explain(
            case, port, arguments.to, arguments.underlay_mtu
        )
    )
    summaries = [questions.summary(case, port) for port in ports]
    document = vars(summaries[0])
    if server:
        nova = next((port.nova for port in ports if port.nova), None)
        migration = nova and nova.migration
        document = {
            "server": server,
            "server_name": (nova and nova.name) or None,
            "host": nova and nova.host,
            "status": (nova and nova.status) or None,
            "migration": migration,
            "ports": summaries,
        }
        if not arguments.json:
            state = f"{nova.status} on {nova.host}" if nova else "Nova was not asked"
            if migration:
                state += f"; its migration is {migration.status}"
                state += (
                    f", to {migration.destination}" if migration.destination else ""
                )
            output.line(((nova and nova.name) or server, "bold"), f": {state}")
    if not arguments.json:
        for summary in summaries:
            _show(summary, indent=2 if server else 0)
        output.driver(case.evidence.driver)
    as_json = document | {"driver": case.evidence.driver} if arguments.json else None
    return output.report(
        findings, questions.unseen(case, ports), as_json, len(ports) > 1
    )


def _explain_vm(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.collect.depth import Depth
    from neutron_ovn_migration.diagnosis.rules import questions

    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*/[^/]+", arguments.vm):
        raise ConfigError(f"--vm takes NAMESPACE/NAME, not {arguments.vm!r}")
    if arguments.to:
        raise ConfigError("--to is for a port; KubeVirt knows a VM's target")
    case = sources.of(arguments).case(vm=arguments.vm, depth=Depth.OTHER_ROWS)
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
    unseen = questions.unseen(case, case.ports_of(vm))
    return output.report(findings, unseen, as_json, len(ports) > 1)


def _show(summary: "Summary", indent: int = 0) -> None:
    route = f"on {summary.host or 'no chassis'}"
    if summary.destinations:
        route += f", to {', '.join(summary.destination_hosts)}"
    output.line((summary.port, "bold"), f": {summary.stage} ({route})", indent=indent)
