"""`explain`."""

import argparse

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import Commands, add_command
from neutron_ovn_migration.core.errors import RefusedError


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "explain",
        _run,
        "say why a port's migration is stuck",
        "explain vm1 --ovs unix:/run/openvswitch/db.sock",
    )
    parser.add_argument("port", metavar="PORT", help="the logical switch port's name")
    parser.add_argument(
        "--to", metavar="CHASSIS", help="the chassis that needs the port"
    )
    sources.add_underlay_mtu(parser)
    sources.add_flags(parser, hypervisor=True)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis import questions

    case = sources.Sources(arguments).case([arguments.port])
    port = case.port(arguments.port)
    if port.parent:
        raise RefusedError(
            f"{port.name!r} is a subport; explain its parent {port.parent!r}"
        )
    findings = questions.explain(case, port, arguments.to, arguments.underlay_mtu)
    summary = questions.summary(case, port)
    if not arguments.json:
        route = f"on {summary.chassis or 'no chassis'}"
        if summary.destinations:
            route += f", to {', '.join(summary.destinations)}"
        output.line((port.name, "bold"), f": {summary.stage} ({route})")
    as_json = vars(summary) if arguments.json else None
    return output.report(findings, case.evidence.unseen, as_json, name_ports=False)
