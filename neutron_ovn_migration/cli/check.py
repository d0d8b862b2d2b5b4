"""`check`."""

import argparse
import dataclasses

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import Commands, add_command
from neutron_ovn_migration.core.errors import ConfigError


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "check",
        _run,
        "say what would go wrong, before anything moves",
        "check --from hv1 --to hv2 --probe",
    )
    parser.add_argument("ports", nargs="*", metavar="SERVER|PORT", help="those to move")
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
    from neutron_ovn_migration.diagnosis.rules import questions

    source = arguments.source
    if arguments.to is None and source is None:
        raise ConfigError("check needs --to or --from")
    if arguments.probe and arguments.from_snapshot:
        raise ConfigError("--probe needs a live OVN, not a snapshot")
    evidence = sources.of(arguments)
    probe = evidence.probe(arguments.to) if arguments.probe else None
    case = evidence.case(
        arguments.ports, lambda ovn: ovn.ports_on(source) if source else (), node=source
    )
    strategy = evidence.configuration.activation_strategy
    ports, findings = questions.check_move(
        case, arguments.ports, source, arguments.to, strategy, arguments.underlay_mtu
    )
    as_json = {"ports": ports, "probe": probe, "driver": case.evidence.driver}
    if not arguments.json:
        output.line(f"Ports checked: {len(ports)}")
        output.driver(case.evidence.driver)
        if probe:
            northd, chassis = (
                "no answer" if seconds is None else f"{seconds * 1000:.0f} ms"
                for seconds in dataclasses.astuple(probe)
            )
            tail = f"; to the destination and back: {chassis}" if arguments.to else ""
            output.line(f"One bump through northd: {northd}{tail}")
    return output.report(
        findings, case.evidence.unseen, as_json if arguments.json else None
    )
