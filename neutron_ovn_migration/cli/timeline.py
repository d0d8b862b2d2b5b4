"""`timeline`."""

import argparse
import datetime
import os
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output
from neutron_ovn_migration.cli.common import (
    CONFIG_FLAGS,
    Commands,
    add_command,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import ConfigError

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.history import ServerMigration, Totals
    from neutron_ovn_migration.diagnosis.timelines import Migration

#: Seconds before --since whose lines are kept, for a migration that had begun by then.
_LONGEST_MIGRATION = 24 * 3600
_COLUMNS = (
    "claimed",
    "bumped",
    "held",
    "acknowledged",
    "notified",
    "activated",
    "promoted",
    "ended",
)
#: These are shown only if the logs have them.
_RARE = ("held", "promoted")


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "timeline",
        _run,
        "show what each migration cost its server, from the logs of Neutron or the agents",
        "timeline /var/log/neutron/server.log --since 2026-12-01 --summary",
        unused=CONFIG_FLAGS,
    )
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log, or - for stdin")
    parser.add_argument(
        "--since",
        type=_moment,
        default=0,
        metavar="DATE",
        help="only those that began then or later, as in 2026-12-01 or 2026-12-01T22:00Z",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--summary", action="store_true", help="only the period's totals"
    )
    shown.add_argument(
        "--stages", action="store_true", help="each port's seconds until each stage"
    )
    parser.add_argument(
        "--html", metavar="FILE", help="write a page with a bar a stage"
    )


def _moment(text: str) -> float:
    try:
        return datetime.datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a date such as 2026-12-01 or 2026-12-01T22:00"
        ) from None


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis import history

    ports = _read(arguments.logs, arguments.since)
    servers = [
        each for each in history.by_server(ports) if each.began >= arguments.since
    ]
    ports = [each for each in ports if each.began >= arguments.since]
    if arguments.html:
        _write_page(ports, arguments)
    if arguments.json and arguments.summary:
        print_json({"summary": history.totals(servers)})
    elif arguments.json:
        print_json({"migrations": ports, "servers": servers})
    elif arguments.summary:
        _show_totals(history.totals(servers))
    elif not servers:
        output.line("No migration began in that period.")
    elif arguments.stages:
        _show_stages(ports)
    elif not arguments.html:
        _show_servers(servers)
    return 0


def _read(logs: list[str], since: float) -> list["Migration"]:
    from neutron_ovn_migration.diagnosis import timelines

    lines = []
    has_any = False
    for path in logs:
        for line in timelines.read_log(path):
            has_any = True
            if line.at >= since - _LONGEST_MIGRATION:
                lines.append(line)
    if not has_any:
        raise ConfigError("these logs hold no timeline line of the agent or the driver")
    return timelines.migrations(lines)


def _write_page(migrations: list["Migration"], arguments: argparse.Namespace) -> None:
    from neutron_ovn_migration.diagnosis import page

    if not migrations:
        raise ConfigError("there is no migration to draw")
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


def _show_servers(servers: list["ServerMigration"]) -> None:
    rows = [
        [
            f"{datetime.datetime.fromtimestamp(each.began):%Y-%m-%d %H:%M:%S}",
            each.label,
            each.source or "-",
            each.destination,
            each.outcome or "-",
            each.ending,
            output.number(each.seconds, 1),
            output.number(each.carried),
            output.number(each.lost),
            output.number(each.gap, 2),
            each.why,
        ]
        for each in servers
    ]
    header = ["Began", "Server", "From", "To", "Wait", "Ending", "Seconds"]
    output.table([*header, *output.SUFFERED, "Why"], rows)
    if any(each.gap is not None for each in servers):
        output.line((output.GAP_NOTE, "dim"))


def _show_stages(migrations: list["Migration"]) -> None:
    rows = []
    seen = {stage for each in migrations for stage in each.stages}
    columns = [stage for stage in _COLUMNS if stage in seen or stage not in _RARE]
    for each in migrations:
        seconds = (
            f"{each.stages[s] - each.began:.3f}" if s in each.stages else "-"
            for s in columns
        )
        rows.append(
            [each.port, each.host or each.chassis, each.outcome or "-", *seconds]
        )
    output.table(["Port", "To", "Outcome", *columns], rows, right=True)


def _show_totals(totals: "Totals") -> None:
    endings = ", ".join(f"{count} {name}" for name, count in totals.endings.items())
    output.line(f"Migrations: {totals.migrations}", f" ({endings})" if endings else "")
    uncounted = f"; not counted in {totals.uncounted}" if totals.uncounted else ""
    output.line(f"Connections: {totals.carried} carried, {totals.lost} lost{uncounted}")
    for name, spread in (("Gap", totals.gap), ("Duration", totals.seconds)):
        if spread:
            output.line(
                f"{name}: median {spread.median:.2f} s of {spread.count}, worst "
                f"{spread.worst:.2f} s ({spread.worst_of})"
            )
    if totals.gap:
        output.line((output.GAP_NOTE, "dim"))
