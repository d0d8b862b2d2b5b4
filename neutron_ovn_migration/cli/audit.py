"""`audit`."""

import argparse

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import (
    Commands,
    add_command,
    note,
    reporting_writes,
)
from neutron_ovn_migration.core.errors import ConfigError


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "audit",
        _run,
        "find what past migrations have left behind",
        "audit --config-file /etc/neutron/neutron.conf --repair",
    )
    parser.add_argument(
        "--repair", action="store_true", help="carry out the repairs that it lists"
    )
    sources.add_flags(parser)
    sources.add_ovs(parser)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis import repairs
    from neutron_ovn_migration.diagnosis.collect.depth import Depth
    from neutron_ovn_migration.diagnosis.rules import questions

    if arguments.repair and (arguments.from_snapshot or arguments.observe < 1):
        raise ConfigError("--repair needs a live OVN, and --observe of 1 or more")
    evidence = sources.of(arguments)
    case = evidence.case(find=None, depth=Depth.OTHER_ROWS)
    plan = repairs.plan(case)
    states = dict.fromkeys(plan, "planned")
    if arguments.repair:
        with reporting_writes("nothing was repaired") as writes:
            repairs.require_managers(evidence, case.evidence.unseen)
            for repair in plan:
                note(f"Plan: {repair.port}: {repair}")
            states = repairs.carry_out(evidence, plan, writes) if plan else {}
    repaired = {repair.port for repair, state in states.items() if state == "done"}
    findings = [
        finding
        for finding in questions.audit(case)
        if finding.port not in repaired or finding.code not in repairs.MENDS
    ]
    listed = [{"port": r.port, "action": str(r), "state": s} for r, s in states.items()]
    as_json = {"repairs": listed} if arguments.json else None
    code = output.report(findings, questions.unseen(case, ()), as_json)
    if listed and not arguments.json:
        print()
        output.table(["Port", "Repair", "State"], [list(r.values()) for r in listed])
        if not arguments.repair:
            note("Nothing was changed; add --repair to carry these out.")
    return code
