"""`status`."""

import argparse
import contextlib
import sys
import time
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import (
    Commands,
    add_command,
    add_metrics_flag,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.service.signals import Terminated

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.status import Status

_INTERVAL = 1
_STAGES = ("requested", "claimed", "activated")


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "status", _run, "list the migrations in flight", "status --watch"
    )
    parser.add_argument(
        "--watch", action="store_true", help="show changes until stopped"
    )
    add_metrics_flag(parser)
    sources.add_flags(parser, observe=0)


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.diagnosis.status import Status

    if arguments.watch and arguments.from_snapshot:
        raise ConfigError("--watch needs a live OVN, not a snapshot")
    if arguments.metrics and not arguments.watch:
        raise ConfigError("--metrics needs --watch")
    status = Status(sources.of(arguments))
    if arguments.watch:
        with contextlib.suppress(Terminated):
            _watch(status, arguments)
    else:
        status.refresh()
        if not arguments.json:
            _show(status)
    if arguments.json:
        print_json({"migrations": status.rows, "driver": status.driver})
    return int(
        not arguments.watch and any(r["severity"] == "error" for r in status.rows)
    )


def _watch(status: "Status", arguments: argparse.Namespace) -> None:
    import prometheus_client as prometheus

    from neutron_ovn_migration.service.http import PREFIX, serving

    registry = prometheus.CollectorRegistry()
    gauge = prometheus.Gauge(
        "ports", "Migrating ports.", ["stage"], PREFIX, registry=registry
    )
    # Only the flag: the configured port is the engine service's.
    with serving(
        arguments.metrics, registry, lambda: True, {"ovn": lambda: status.connected}
    ):
        shown: object = None
        while True:
            try:
                status.refresh()
            except UnreachableError as error:
                status.connected = False
                if shown != str(error):
                    shown = str(error)
                    note(f"Waiting: {error}")
            else:
                status.connected = True
                for stage in _STAGES:
                    gauge.labels(stage).set(
                        sum(r["stage"] == stage for r in status.rows)
                    )
                has_changed = shown != status.rows
                shown = status.rows
                if has_changed and not arguments.json:
                    print(end="\x1b[H\x1b[J" if sys.stdout.isatty() else "\n")
                    output.line((time.strftime("%H:%M:%S"), "dim"))
                    _show(status)
                    sys.stdout.flush()
            time.sleep(_INTERVAL)


def _show(status: "Status") -> None:
    output.driver(status.driver)
    if not status.rows:
        output.line("No migration is in flight.")
        return
    header = ["Server", "Port", "From", "To", "Stage", "First finding"]
    rows = [
        [
            row["server_name"] or row["server"] or "-",
            row["port"],
            row["host"] or "-",
            ",".join(row["destination_hosts"]),
            row["stage"],
            f"{row['severity']}: {row['code']}" if row["code"] else "-",
        ]
        for row in status.rows
    ]
    if any(row["server"] for row in status.rows):
        output.table(header, rows)
    else:
        output.table(header[1:], [row[1:] for row in rows])
