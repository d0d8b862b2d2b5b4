"""`snapshot`."""

import argparse

from neutron_ovn_migration.cli import sources
from neutron_ovn_migration.cli.common import Commands, add_command, note, print_json


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "snapshot",
        _run,
        "save the evidence, for a bug report or for --from-snapshot",
        "snapshot stuck.json vm1",
    )
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "ports", nargs="*", metavar="SERVER|PORT", help="only these; else all"
    )
    sources.add_flags(parser, snapshot=False, hypervisor=True)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis import snapshot
    from neutron_ovn_migration.diagnosis.collect.depth import Depth

    named = arguments.ports
    find = (lambda ovn: ()) if named else None
    evidence = sources.of(arguments).case(named, find, depth=Depth.OTHER_ROWS).evidence
    snapshot.save(evidence, arguments.file)
    count = len(evidence.ports)
    if arguments.json:
        print_json({"file": arguments.file, "ports": count, "unseen": evidence.unseen})
    else:
        note(
            f"Saved {count} ports and {len(evidence.hosts)} chassis to {arguments.file}"
        )
    return 0
