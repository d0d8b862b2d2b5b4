"""`check`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import Commands, add_command
from neutron_ovn_migration.core.errors import ConfigError

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.collect.probe import Probe
    from neutron_ovn_migration.diagnosis.collect.sources import Sources
    from neutron_ovn_migration.diagnosis.rules.fitness import Row

_HEADER = (
    "Host",
    "Agent",
    "It does",
    "Switch",
    "Nova",
    "Neutron",
    "Mappings",
    "OVN",
    "Its faults",
    "Findings",
)
#: The table's word for each option of the agent that a guest would notice.
_JOBS = {
    "announce_addresses": "announce",
    "carry_connections": "carry",
    "libvirt_hook": "hold",
    "manage_ports": "pin",
    "metadata": "metadata",
    "serve_floating_ips": "serve",
}


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "check",
        _run,
        "say what would go wrong before anything moves, or whether every host is fit",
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
    from neutron_ovn_migration.diagnosis.collect.depth import Depth
    from neutron_ovn_migration.diagnosis.rules import questions

    source, to = arguments.source, arguments.to
    if arguments.probe and arguments.from_snapshot:
        raise ConfigError("--probe needs a live OVN, not a snapshot")
    evidence = sources.of(arguments)
    probe = evidence.probe(to) if arguments.probe else None
    if to is None and source is None and not arguments.ports:
        return _check_fleet(arguments, evidence, probe)
    if probe:
        evidence.call_agents(to)
    case = evidence.case(
        arguments.ports,
        lambda ovn: ovn.ports_on(source) if source else (),
        node=source,
        depth=Depth.SURROUNDINGS,
    )
    strategy = evidence.configuration.activation_strategy
    ports, findings = questions.check_move(
        case, arguments.ports, source, to, strategy, arguments.underlay_mtu
    )
    as_json = {"ports": ports, "probe": probe, "driver": case.evidence.driver}
    if not arguments.json:
        output.line(f"Ports checked: {len(ports)}")
        output.driver(case.evidence.driver)
        _show_probe(probe, to)
    unseen = questions.unseen_by_check(case, list(map(case.port, ports)), to)
    return output.report(findings, unseen, as_json if arguments.json else None)


def _check_fleet(
    arguments: argparse.Namespace, evidence: "Sources", probe: "Probe | None"
) -> int:
    from neutron_ovn_migration.diagnosis.collect.depth import Depth
    from neutron_ovn_migration.diagnosis.rules import fitness

    why_uncalled = evidence.call_agents()
    case = evidence.case(depth=Depth.SURROUNDINGS)
    rows, findings = fitness.of_fleet(case)
    unseen = fitness.unseen(case, rows)
    if why_uncalled and any(row.agent == "running" for row in rows):
        unseen["agents"] = f"one that was killed looks alive, and {why_uncalled}"
    as_json = {"hosts": rows, "probe": probe, "driver": case.evidence.driver}
    if not arguments.json:
        output.table(_HEADER, list(map(_cells, rows)))
        print()
        output.driver(case.evidence.driver)
        _show_probe(probe, None)
    return output.report(findings, unseen, as_json if arguments.json else None)


def _cells(row: "Row") -> list[str]:
    nova = f"{row.nova}, disabled" if row.enabled is False else row.nova
    cells = (
        row.host,
        " ".join(filter(None, (row.agent, row.agent_version))),
        ",".join(_JOBS[job] for job in row.agent_jobs if job in _JOBS),
        row.switch,
        nova,
        row.neutron,
        ",".join(row.physical_networks),
        row.ovn_version,
        ",".join(row.ovn_faults),
        ",".join(row.findings),
    )
    return [cell or "-" for cell in cells]


def _show_probe(probe: "Probe | None", to: str | None) -> None:
    if probe:
        northd, chassis = (
            "no answer" if seconds is None else f"{seconds * 1000:.0f} ms"
            for seconds in dataclasses.astuple(probe)
        )
        tail = f"; to the destination and back: {chassis}" if to else ""
        output.line(f"One bump through northd: {northd}{tail}")
