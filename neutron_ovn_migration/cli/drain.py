"""`drain`."""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import (
    PROGRAM,
    Commands,
    add_command,
    exit_code,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
)
from neutron_ovn_migration.core.settings import check_seconds

if TYPE_CHECKING:
    from neutron_ovn_migration.drain.drain import Drain
    from neutron_ovn_migration.drain.plan import Move
    from neutron_ovn_migration.drain.window import Window


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "drain",
        _run,
        "check, live-migrate and verify all servers of each host, through Nova",
        "drain hv1 hv2 hv3 --then ./reboot-host",
    )
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="as Nova names it")
    parser.add_argument("--to", metavar="HOST", help="else Nova's scheduler chooses")
    parser.add_argument(
        "--parallel", type=int, default=1, metavar="N", help="at a time (default: 1)"
    )
    parser.add_argument("--dry-run", action="store_true", help="only check and plan")
    parser.add_argument(
        "--keep-going", action="store_true", help="go on after a server that fails"
    )
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="SERVER",
        help="leave this one where it is; it can be repeated",
    )
    parser.add_argument(
        "--disable", action="store_true", help="disable the compute service first"
    )
    parser.add_argument(
        "--then",
        metavar="PROGRAM",
        help="disable and empty each host in turn, run this with its name, and enable it "
        "once it is fit again",
    )
    parser.add_argument(
        "--fit-timeout",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="for a host to be fit after the program, and for an earlier run's program "
        "to end (default: %(default)s)",
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=30,
        metavar="SECONDS",
        help="after this long, an error in OVN stops the drain (default: %(default)s)",
    )
    sources.add_login(parser)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.drain.drain import Policy
    from neutron_ovn_migration.drain.window import Window

    if arguments.parallel < 1:
        raise ConfigError("--parallel must be 1 or more")
    check_seconds("--patience", arguments.patience)
    check_seconds("--fit-timeout", arguments.fit_timeout)
    flags = {f.name: getattr(arguments, f.name) for f in dataclasses.fields(Policy)}
    window = Window(
        sources.of(arguments), arguments.hosts, Policy(**flags), _Progress()
    )
    try:
        if arguments.dry_run:
            succeeded = window.rehearse(arguments.then)
        elif arguments.then is not None:
            succeeded = window.maintain(arguments.then, arguments.fit_timeout)
        else:
            succeeded = window.empty(arguments.disable)
    except MigrationError as error:
        if not window.has_begun:
            raise
        note(f"{PROGRAM}: error: {error}")
        _report(window, arguments, error)
        return exit_code(error)
    except BaseException:
        _report(window, arguments)
        raise
    _report(window, arguments)
    return int(not succeeded)


class _Progress:
    """Shows a line for each change, and on a terminal a bar below."""

    def say(self, text: str) -> None:
        note(text)

    def warn(self, text: str) -> None:
        note(f"{PROGRAM}: warning: {text}")

    @contextlib.contextmanager
    def moving(self, drain: "Drain") -> Iterator[Callable[["Move"], None]]:
        from rich import console, progress

        from neutron_ovn_migration.drain.plan import IN_FLIGHT, State

        for finding in drain.findings:
            subject = f" {finding.port}" if finding.port else ""
            note(f"{finding.severity}: {finding.code}{subject}: {finding.summary}")
        unfinished = (State.PLANNED, *IN_FLIGHT)
        waiting = {move.server for move in drain.moves if move.state in unfinished}
        ours = set(waiting)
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
                ours.add(move.server)
                waiting.add(move.server)
                if move.state not in unfinished:
                    waiting.remove(move.server)
                done = len(ours) - len(waiting)
                bar.update(task, completed=done, total=len(ours))
                route = f" (to {move.destination})" if move.destination else ""
                note(f"[{done}/{len(ours)}] {move.name}: {move.state.value}{route}")

            yield changed


def _report(
    window: "Window", arguments: argparse.Namespace, error: Exception | None = None
) -> None:
    from neutron_ovn_migration.diagnosis.rules.findings import in_order
    from neutron_ovn_migration.drain.plan import IN_FLIGHT, State
    from neutron_ovn_migration.drain.window import HostState

    drains = window.drains
    hosts = list(window.hosts.values())
    moves = [move for drain in drains for move in drain.moves]
    findings = in_order(finding for drain in drains for finding in drain.findings)
    is_empty = all(each.state is not HostState.PLANNED for each in hosts)
    is_empty &= all(drain.is_empty for drain in drains)
    if arguments.json:
        document = {
            "host": hosts[0].host,
            "hosts": hosts,
            "dry_run": arguments.dry_run,
            "empty": is_empty,
            "servers": moves,
            "warnings": window.warnings,
            "findings": findings,
            "unseen": {k: why for drain in drains for k, why in drain.unseen.items()},
        }
        print_json(document | ({"error": str(error)} if error else {}))
    else:
        for finding in findings:
            output.show_finding(finding, True)
        if findings:
            print()
        if moves:
            _table(moves)
        elif is_empty:
            output.line(f"There is no server on {', '.join(window.hosts)}.")
        if (hosts[1:] or arguments.then) and not arguments.dry_run:
            print()
            rows = [[each.host, each.state.value, each.reason] for each in hosts]
            output.table(["Host", "State", "Why"], rows)
    if going := [m for m in moves if m.state in (*IN_FLIGHT, State.STUCK)]:
        names = ", ".join(f"{move.name} ({move.server})" for move in going)
        note(
            f"Still in flight: {names}. Nova carries on, and this command can be run "
            f"again. 'release SERVER --fail' rolls back one that waits."
        )
    if disabled := window.still_disabled():
        note(
            f"Still disabled: {', '.join(disabled)}. Run this again to go on from there."
        )


def _table(moves: list["Move"]) -> None:
    rows = [
        [
            move.name,
            move.server,
            move.state.value,
            move.source,
            move.destination or "-",
            output.number(move.seconds, 0),
            output.number(move.carried),
            output.number(move.lost),
            output.number(move.gap, 2),
            move.reason,
        ]
        for move in moves
    ]
    header = ["Server", "ID", "State", "From", "To", "Seconds", *output.SUFFERED, "Why"]
    output.table(header, rows)
    if any(move.gap is not None for move in moves):
        output.line((output.GAP_NOTE, "dim"))
