"""`lab fetch`."""

import argparse

from neutron_ovn_migration.cli.common import (
    CONFIG_FLAGS,
    Commands,
    add_command,
    note,
    print_json,
)


def register(commands: Commands) -> None:
    steps = commands.add_parser(
        "lab", help="get OVN's programs for the demo and the test fixtures"
    ).add_subparsers(title="steps", metavar="STEP", required=True)
    parser = add_command(
        steps,
        "fetch",
        _fetch,
        "unpack Debian's OVN into your cache folder, unless OVN is already here",
        "lab fetch",
        unused=CONFIG_FLAGS,
    )
    parser.add_argument(
        "--kubernetes",
        action="store_true",
        help="also get etcd, kube-apiserver, kubectl and helm, from conda-forge",
    )
    parser.add_argument(
        "--qemu", action="store_true", help="also get what demo --qemu needs"
    )
    parser.add_argument("--suite", help="replace the cached OVN by this Debian suite's")


def _fetch(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.lab import programs
    from neutron_ovn_migration.lab.fetch import fetch

    fetch(note, arguments.suite, arguments.qemu, arguments.kubernetes)
    if arguments.json:
        print_json({name: programs.require(name) for name in programs.PROGRAMS})
    else:
        print(f"The lab uses {programs.require('ovn-northd')}")
    return 0
