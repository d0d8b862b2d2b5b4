"""`timeline`."""

import argparse
import os

from neutron_ovn_migration.cli import output
from neutron_ovn_migration.cli.common import Commands, add_command, note, print_json
from neutron_ovn_migration.core.errors import ConfigError

_COLUMNS = (
    *("claimed", "bumped", "held", "acknowledged"),
    *("notified", "activated", "promoted", "ended"),
)
#: These are shown only if the logs have them.
_RARE = ("held", "promoted")


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "timeline",
        _run,
        "show each migration's stages, from the agent's or Neutron's logs",
        "timeline /var/log/neutron/server.log --html drain.html",
        uses_databases=False,
    )
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log, or - for stdin")
    parser.add_argument(
        "--html", metavar="FILE", help="write a page with a bar a stage"
    )


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis import page, timelines

    migrations = timelines.migrations(
        line for path in arguments.logs for line in timelines.read_log(path)
    )
    if not migrations:
        raise ConfigError("these logs hold no timeline line of the agent or the driver")
    if arguments.html:
        if os.path.realpath(arguments.html) in map(os.path.realpath, arguments.logs):
            raise ConfigError(f"--html would overwrite the log {arguments.html!r}")
        try:
            with open(arguments.html, "w", encoding="utf-8") as file:
                file.write(page.render(migrations))
        except OSError as error:
            raise ConfigError(
                f"cannot write {arguments.html!r}: {error.strerror}"
            ) from None
        note(f"Wrote {len(migrations)} migrations to {arguments.html}")
    if arguments.json:
        print_json({"migrations": [vars(migration) for migration in migrations]})
    elif not arguments.html:
        rows, seen = [], {stage for each in migrations for stage in each.stages}
        columns = [stage for stage in _COLUMNS if stage in seen or stage not in _RARE]
        for each in migrations:
            start = min(each.stages.values())
            seconds = (
                f"{each.stages[s] - start:.3f}" if s in each.stages else "-"
                for s in columns
            )
            rows.append(
                [each.port, each.host or each.chassis, each.outcome or "-", *seconds]
            )
        output.table(["Port", "To", "Outcome", *columns], rows, right=True)
    return 0
