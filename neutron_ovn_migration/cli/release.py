"""`release`."""

import argparse
import logging

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import (
    Commands,
    add_command,
    print_json,
    reporting_writes,
)


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "release", _run, "end a wait of Nova's that hangs", "release web-1"
    )
    parser.add_argument("server", metavar="SERVER", help="its name or ID")
    parser.add_argument("--fail", action="store_true", help="have Nova roll back")
    parser.add_argument(
        "--force",
        action="store_true",
        help="let the guest go, with its flows or without",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=10,
        metavar="SECONDS",
        help="for each port to pass the barrier (default: %(default)s)",
    )
    sources.add_login(parser)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.release import release

    # The result says all that the engine would log.
    logging.getLogger().addHandler(logging.NullHandler())
    with reporting_writes() as writes:
        done = release(
            sources.of(arguments),
            arguments.server,
            writes,
            fail=arguments.fail,
            force=arguments.force,
            timeout=arguments.timeout,
        )
    if arguments.json:
        print_json(done)
        return 0
    host = done.destination or "the destination"
    if arguments.fail:
        said = (
            "Nova was told that the wait failed. It rolls back, unless its "
            "vif_plugging_is_fatal is off"
        )
    elif done.verified:
        said = f"{host} has the flows, and Nova was told to go on"
    else:
        said = f"Nova was told to go on; the flows on {host} were not verified"
    output.line((done.server_name or done.server, "bold"), f": {said}")
    if not done.went_on:
        output.line(
            "Its migration is still 'preparing'. If that lasts, Nova waits for something "
            "else: read nova-compute's log on the destination."
        )
    return 0
