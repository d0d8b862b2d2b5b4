"""`drain`."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import (
    PROGRAM,
    Commands,
    add_command,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.core.settings import check_seconds

if TYPE_CHECKING:
    from neutron_ovn_migration.drain.drain import Drain
    from neutron_ovn_migration.drain.plan import Move


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "drain",
        _run,
        "check, live-migrate and verify all servers of a host, through Nova",
        "drain hv3 --parallel 2",
    )
    parser.add_argument("host", metavar="HOST", help="as Nova names it")
    parser.add_argument("--to", metavar="HOST", help="else Nova's scheduler chooses")
    parser.add_argument(
        "--parallel", type=int, default=1, metavar="N", help="at a time (default: 1)"
    )
    parser.add_argument("--dry-run", action="store_true", help="only check and plan")
    parser.add_argument(
        "--patience",
        type=float,
        default=30,
        metavar="SECONDS",
        help="after this long, an error in OVN stops the drain (default: %(default)s)",
    )
    sources.add_login(parser)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.drain.drain import Drain

    if arguments.parallel < 1:
        raise ConfigError("--parallel must be 1 or more")
    check_seconds("--patience", arguments.patience)
    drain = Drain(sources.of(arguments), arguments.host, arguments.to)
    may_start = drain.check(probe=not arguments.dry_run)
    for warning in drain.warnings:
        note(f"{PROGRAM}: warning: {warning}")
    if may_start and not arguments.dry_run:
        for finding in drain.findings:
            note(f"{finding.severity}: {finding.code}: {finding.summary}")
        try:
            with _progress(drain) as changed:
                drain.run(arguments.parallel, arguments.patience, changed)
        except MigrationError as error:
            note(f"{PROGRAM}: error: {error}")
            _report(drain, arguments, error)
            return 2 if isinstance(error, ConfigError) else 3
        except BaseException:
            _report(drain, arguments)
            raise
    _report(drain, arguments)
    return int(not (may_start if arguments.dry_run else drain.is_empty))


@contextlib.contextmanager
def _progress(drain: "Drain") -> Iterator[Callable[["Move"], None]]:
    """A line for each change; on a terminal, with a bar below."""
    from rich import console, progress

    from neutron_ovn_migration.drain.plan import IN_FLIGHT, State

    waiting = (State.PLANNED, *IN_FLIGHT)
    ours = [move for move in drain.moves if move.state in waiting]
    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
    ) as bar:
        task = bar.add_task("", total=len(ours))

        def changed(move: "Move") -> None:
            done = sum(each.state not in waiting for each in ours)
            bar.update(task, completed=done)
            route = f" (to {move.destination})" if move.destination else ""
            note(f"[{done}/{len(ours)}] {move.name}: {move.state.value}{route}")

        yield changed


def _report(
    drain: "Drain", arguments: argparse.Namespace, error: Exception | None = None
) -> None:
    from neutron_ovn_migration.drain.plan import IN_FLIGHT, State

    if arguments.json:
        document = {
            "host": arguments.host,
            "dry_run": arguments.dry_run,
            "empty": drain.is_empty,
            "servers": drain.moves,
            "warnings": drain.warnings,
            "findings": drain.findings,
            "unseen": drain.unseen,
        }
        print_json(document | ({"error": str(error)} if error else {}))
    else:
        for finding in drain.findings:
            output.show_finding(finding, True)
        print(end="\n" * bool(drain.findings))
        _table(drain.moves, arguments.host)
    if going := [m for m in drain.moves if m.state in (*IN_FLIGHT, State.STUCK)]:
        names = ", ".join(f"{move.name} ({move.server})" for move in going)
        note(
            f"Still in flight: {names}. Nova carries on, and this command can be run "
            f"again. 'release SERVER --fail' rolls back one that waits."
        )


def _table(moves: list["Move"], host: str) -> None:
    if not moves:
        output.line(f"There is no server on {host}.")
        return
    rows = [
        [
            *(move.name, move.server, move.state.value, move.destination or "-"),
            *("-" if move.seconds is None else f"{move.seconds:.0f}", move.reason),
        ]
        for move in moves
    ]
    output.table(["Server", "ID", "State", "To", "Seconds", "Why"], rows)
