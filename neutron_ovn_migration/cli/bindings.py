"""`bindings clean`."""

import argparse
import dataclasses

from neutron_ovn_migration.cli.common import (
    PROGRAM,
    Commands,
    add_cloud_flag,
    add_command,
    load_configuration,
    note,
    print_json,
    reporting_writes,
)
from neutron_ovn_migration.core.text import printable


def register(commands: Commands) -> None:
    steps = commands.add_parser(
        "bindings", help="remove Neutron's duplicated port bindings safely"
    ).add_subparsers(title="steps", metavar="STEP", required=True)
    clean = add_command(
        steps,
        "clean",
        _clean,
        "list the inactive port bindings, and which of them no migration needs",
        "bindings clean --config-file /etc/neutron/neutron.conf --apply",
    )
    clean.add_argument(
        "ports", nargs="*", metavar="PORT", help="only these ports or servers"
    )
    add_cloud_flag(clean)
    clean.add_argument("--apply", action="store_true", help="delete the stale ones")


def _clean(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.openstack.bindings import Cleaner

    configuration = load_configuration(arguments, "nova", "neutron")
    cleaner = Cleaner(*configuration.both_clients(arguments.os_cloud))
    results = []
    plan = cleaner.plan(arguments.ports)
    with reporting_writes() as writes:
        for planned in plan:
            result = cleaner.carry_out(planned, writes) if arguments.apply else planned
            results.append(result)
            if not arguments.json:
                action = "would delete" if result.action == "delete" else result.action
                print(
                    printable(
                        f"{result.port} on {result.host}: {action}: {result.reason}"
                    )
                )
    if arguments.json:
        bindings = [dataclasses.asdict(result) for result in results]
        print_json({"applied": arguments.apply, "bindings": bindings})
    elif not results:
        print("No port has an inactive binding.")
    elif any(result.action == "delete" for result in results):
        note(f"{PROGRAM}: this was a dry run; add --apply to delete")
    return 0
