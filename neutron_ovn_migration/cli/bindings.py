"""`bindings clean`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import (
    PROGRAM,
    Commands,
    add_command,
    load_configuration,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.text import printable

if TYPE_CHECKING:
    from neutron_ovn_migration.conf.configuration import Configuration
    from neutron_ovn_migration.openstack.bindings import Cleaner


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
    clean.add_argument("ports", nargs="*", metavar="PORT", help="only these port IDs")
    clean.add_argument("--apply", action="store_true", help="delete the stale ones")


def _cleaner(configuration: "Configuration") -> "Cleaner":
    from neutron_ovn_migration.openstack.bindings import Cleaner

    neutron, nova = configuration.clients()
    if nova is None or neutron is None:
        group = "nova" if nova is None else "neutron"
        raise ConfigError(f"calling {group.title()} needs [{group}] auth_type")
    return Cleaner(neutron, nova)


def _clean(arguments: argparse.Namespace) -> int:
    cleaner = _cleaner(load_configuration(arguments, "nova", "neutron"))
    results, plan = [], cleaner.plan(arguments.ports)
    for result in cleaner.carry_out_all(plan) if arguments.apply else plan:
        results.append(result)
        if not arguments.json:
            action = "would delete" if result.action == "delete" else result.action
            print(
                printable(f"{result.port} on {result.host}: {action}: {result.reason}")
            )
    if arguments.json:
        bindings = [dataclasses.asdict(result) for result in results]
        print_json({"applied": arguments.apply, "bindings": bindings})
    elif not results:
        print("No port has an inactive binding.")
    elif any(result.action == "delete" for result in results):
        note(f"{PROGRAM}: this was a dry run; add --apply to delete")
    return 0
