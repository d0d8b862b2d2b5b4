"""`status`."""

import argparse
import contextlib
import sys
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from neutron_ovn_migration.cli import output, sources
from neutron_ovn_migration.cli.common import (
    Commands,
    Terminated,
    add_command,
    add_metrics_flag,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.collect.ovn import Ovn

_INTERVAL = 1
#: Reading all of NB is dear, so a watch does it only once in this many rounds.
_WHOLE_EVERY = 30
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


class _Status:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.sources = sources.Sources(arguments)
        self.rows: list[dict[str, Any]] = []
        self.connected = False
        self._rounds = 0

    def refresh(self) -> None:
        from neutron_ovn_migration.diagnosis.rules import questions

        case = self.sources.case(find=self._find, moving_vms=True)
        rows = []
        for port in case.vm_ports:
            vm = case.vm_of(port)
            if len(set(port.requested_chassis)) > 1 or (vm and vm.in_flight):
                findings = questions.explain(case, port)
                first = findings[0] if findings else None
                rows.append(
                    vars(questions.summary(case, port))
                    | {
                        "code": first and first.code,
                        "severity": first and first.severity,
                    }
                )
        self.rows = rows

    def _find(self, ovn: "Ovn") -> Collection[str]:
        whole = self._rounds % _WHOLE_EVERY == 0
        known = ovn.migrating_in_nb() if whole else {row["port"] for row in self.rows}
        self._rounds += 1
        return known | ovn.migrating_in_sb()

    def show(self) -> None:
        if not self.rows:
            output.line("No migration is in flight.")
            return
        output.table(
            ["Port", "From", "To", "Stage", "First finding"],
            [
                [
                    row["port"],
                    row["chassis"] or "-",
                    ",".join(row["destinations"]),
                    row["stage"],
                    f"{row['severity']}: {row['code']}" if row["code"] else "-",
                ]
                for row in self.rows
            ],
        )


def _run(arguments: argparse.Namespace) -> int:
    if arguments.watch and arguments.from_snapshot:
        raise ConfigError("--watch needs a live OVN, not a snapshot")
    if arguments.metrics and not arguments.watch:
        raise ConfigError("--metrics needs --watch")
    status = _Status(arguments)
    if arguments.watch:
        with contextlib.suppress(Terminated):
            _watch(status, arguments)
    else:
        status.refresh()
        if not arguments.json:
            status.show()
    if arguments.json:
        print_json({"migrations": status.rows})
    return int(
        not arguments.watch and any(r["severity"] == "error" for r in status.rows)
    )


def _watch(status: _Status, arguments: argparse.Namespace) -> None:
    import prometheus_client as prometheus

    from neutron_ovn_migration.cli import service
    from neutron_ovn_migration.service.http import PREFIX

    registry = prometheus.CollectorRegistry()
    gauge = prometheus.Gauge(
        "ports", "Migrating ports.", ["stage"], PREFIX, registry=registry
    )
    # Only the flag: the configured port is the agent's.
    with service.metrics(
        arguments.metrics, registry, lambda: True, {"ovn": lambda: status.connected}
    ):
        shown: object = None
        while True:
            try:
                status.refresh()
            except UnreachableError as error:
                status.connected = False
                if shown != (shown := str(error)):
                    note(f"Waiting: {error}")
            else:
                status.connected = True
                for stage in _STAGES:
                    gauge.labels(stage).set(
                        sum(r["stage"] == stage for r in status.rows)
                    )
                if shown != (shown := status.rows) and not arguments.json:
                    print(end="\x1b[H\x1b[J" if sys.stdout.isatty() else "\n")
                    output.line((time.strftime("%H:%M:%S"), "dim"))
                    status.show()
                    sys.stdout.flush()
            time.sleep(_INTERVAL)
