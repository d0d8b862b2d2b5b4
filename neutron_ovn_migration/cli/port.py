"""`port prepare|wait|finish|rollback`."""

import argparse
import logging
from typing import TYPE_CHECKING

import neutron_ovn_migration as library
from neutron_ovn_migration.cli.common import (
    Commands,
    add_command,
    load_configuration,
    print_json,
)
from neutron_ovn_migration.core.text import printable

if TYPE_CHECKING:
    from neutron_ovn_migration.readiness.ports import PortChange


def register(commands: Commands) -> None:
    steps = commands.add_parser(
        "port", help="one migration, step by step, for a script or any other manager"
    ).add_subparsers(title="steps", metavar="STEP", required=True)
    prepare, wait, finish, rollback = (
        add_command(steps, name, run, summary, f"port {name} vm1{rest}")
        for name, run, summary, rest in (
            ("prepare", _prepare, "let the destination claim the port", " --to hv2"),
            ("wait", _wait, "wait until the guest may move", " --to hv2"),
            ("finish", _finish, "pin the port to its destination", ""),
            ("rollback", _rollback, "pin the port to its source", ""),
        )
    )
    for step in (prepare, wait, finish, rollback):
        step.add_argument("port", metavar="PORT", help="the logical switch port's name")
    prepare.add_argument(
        "--to",
        required=True,
        metavar="CHASSIS",
        help="the destination's name or host name",
    )
    prepare.add_argument(
        "--from",
        dest="source",
        metavar="CHASSIS",
        help="the source, for a port that is neither pinned nor bound",
    )
    prepare.add_argument(
        "--activation-strategy",
        metavar="LIST",
        help="rarp, '' for none, or from OVN 25.09 a list of rarp, garp and na",
    )
    prepare.add_argument(
        "--vif-type",
        choices=("ovs", "vhostuser"),
        default="ovs",
        help="vhostuser ports get no activation strategy",
    )
    wait.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for the claim and the flows together; by default ready_timeout",
    )
    for step in (wait, finish, rollback):
        step.add_argument(
            "--to", metavar="CHASSIS", help="refuse any other destination"
        )


def _prepare(arguments: argparse.Namespace) -> int:
    configuration = load_configuration(arguments)
    strategy = arguments.activation_strategy
    change = library.prepare_port(
        configuration.databases(arguments.nb, arguments.sb),
        arguments.port,
        to=arguments.to,
        source=arguments.source,
        activation_strategy=(
            configuration.activation_strategy if strategy is None else strategy
        ),
        vif_type=arguments.vif_type,
    )
    return _report(change, arguments)


def _finish(arguments: argparse.Namespace) -> int:
    databases = load_configuration(arguments).databases(arguments.nb, arguments.sb)
    change = library.finish_port(databases, arguments.port, to=arguments.to)
    return _report(change, arguments)


def _rollback(arguments: argparse.Namespace) -> int:
    databases = load_configuration(arguments).databases(arguments.nb, arguments.sb)
    change = library.rollback_port(databases, arguments.port, to=arguments.to)
    return _report(change, arguments)


def _report(change: "PortChange", arguments: argparse.Namespace) -> int:
    if arguments.json:
        print_json(change.as_dict())
    else:
        line = (
            f"{change.port}: requested-chassis={change.requested_chassis or '(none)'} "
            f"activation-strategy={change.activation_strategy or '(none)'}"
        )
        print(printable(line if change.changed else f"{line} (unchanged)"))
    return 0


def _wait(arguments: argparse.Namespace) -> int:
    configuration = load_configuration(arguments)
    # The outcome says all that the engine would log.
    logging.getLogger().addHandler(logging.NullHandler())
    event = library.wait_for_port(
        configuration.databases(arguments.nb, arguments.sb),
        arguments.port,
        timeout=arguments.timeout,
        settings=configuration.settings,
        to=arguments.to,
    )
    if arguments.json:
        print_json(event.as_dict())
    else:
        print(printable(f"{event.port}: {event.outcome}: {event.reason}"))
    if event.outcome in (library.Outcome.READY, library.Outcome.UNVERIFIED):
        return 0
    return 3 if event.laggard in ("northbound", "southbound") else 1
