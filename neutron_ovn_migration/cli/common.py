"""The flags and the output that all commands share."""

import argparse
import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.core.writes import Writes
from neutron_ovn_migration.service.signals import Terminated

if TYPE_CHECKING:
    from neutron_ovn_migration.conf.configuration import Configuration
    from neutron_ovn_migration.service.process import Service

PROGRAM = "neutron-ovn-migration"

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"  # noqa: SLF001


#: The common flags, for the commands that have no use for them.
DATABASE_FLAGS = ("--nb", "--sb")
CONFIG_FLAGS = ("--config-file", "--config-dir", *DATABASE_FLAGS)


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], int],
    summary: str,
    example: str,
    *,
    unused: Collection[str] = (),
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  {PROGRAM} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    shared = parser.add_argument_group("common options")
    for flag, metavar, action, text in (
        ("--config-file", "FILE", "append", "read this file; a later one wins"),
        ("--config-dir", "DIR", "append", "then read the *.conf files here"),
        ("--nb", "REMOTE", "store", "NB's remotes; else the config's, else OVN_NB_DB"),
        ("--sb", "REMOTE", "store", "SB's remotes; else the config's, else OVN_SB_DB"),
    ):
        # Every command accepts them, so that a script can pass one set to all.
        shown = argparse.SUPPRESS if flag in unused else text
        shared.add_argument(flag, metavar=metavar, action=action, help=shown)
    shared.add_argument("--json", action="store_true", help="print one JSON document")
    return parser


def add_service(
    commands: Commands,
    name: str,
    build: Callable[[argparse.Namespace, "Configuration"], "Service"],
    uses: Sequence[str],
    summary: str,
    example: str,
) -> argparse.ArgumentParser:
    """Add a command for which SIGTERM is the normal end. It reads the groups in `uses`."""

    def run(arguments: argparse.Namespace) -> int:
        with contextlib.suppress(Terminated):
            from neutron_ovn_migration.service.process import serve

            configuration = load_configuration(arguments, *uses)
            listen = arguments.metrics or configuration.conf.ovn_migration.metrics
            serve(lambda: build(arguments, configuration), configuration.conf, listen)
        if arguments.json:
            print_json({"stopped": True})
        return 0

    parser = add_command(commands, name, run, summary, example)
    add_metrics_flag(parser)
    return parser


def add_kubeconfig_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--kubeconfig", metavar="FILE", help="else the config's, else the pod's account"
    )


def add_cloud_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--os-cloud",
        metavar="NAME",
        help="a login in clouds.yaml, else OS_*; where the configuration has none",
    )


def add_metrics_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        metavar="[HOST:]PORT",
        help="serve /metrics, /healthz and /readyz; on loopback unless HOST is given",
    )


def load_configuration(arguments: argparse.Namespace, *uses: str) -> "Configuration":
    from neutron_ovn_migration.conf import files
    from neutron_ovn_migration.conf.configuration import read_files

    paths = list(arguments.config_file or ())
    for folder in arguments.config_dir or ():
        paths += files.files_in(folder)
    extensions = []
    if "ovn_migration_chassis" in uses:
        from neutron_ovn_migration.chassis.extension import all_options

        extensions = all_options()
    configuration = read_files(paths, uses, extensions)
    for warning in configuration.warnings:
        note(f"{PROGRAM}: warning: {warning}")
    return configuration


@contextlib.contextmanager
def reporting_writes(if_none: str = "") -> Iterator[Writes]:
    """Record writes, and name them if an error or a signal ends the block."""
    writes = Writes()
    try:
        yield writes
    except MigrationError as error:
        if said := str(writes) or if_none:
            error.args = (f"{error}; {said}",)
        raise
    except BaseException:
        if said := str(writes) or if_none:
            note(f"{PROGRAM}: stopped; {said}")
        raise


def exit_code(error: MigrationError) -> int:
    if isinstance(error, ConfigError | RefusedError):
        return 2
    return 3 if isinstance(error, UnreachableError) else 1


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=dataclasses.asdict))
