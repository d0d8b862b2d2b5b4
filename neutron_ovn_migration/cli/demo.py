"""`demo`."""

import argparse
import dataclasses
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
    from neutron_ovn_migration.lab.demos.connections import Survivors
    from neutron_ovn_migration.lab.demos.demo import Run

_LET_GO = {
    "immediate": "at the plug",
    "claim": "at the claim",
    "barrier": "when ready",
}
_FEWEST_FLOWS, _MOST_FLOWS = 200, 200_000


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "demo",
        _run,
        "migrate a port in a private OVN, with and without the agent and the barrier",
        "demo --flows 80000",
        unused=CONFIG_FLAGS,
    )
    parser.add_argument(
        "--flows",
        type=int,
        metavar="N",
        help="about how many flows the destination must install "
        "(default: 40000, or 80000 with --qemu)",
    )
    parser.add_argument(
        "--datapath",
        choices=("auto", "netdev", "dummy"),
        default="auto",
        help="netdev carries real packets and needs root (default: it, if possible)",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--qemu", action="store_true", help="migrate a real QEMU guest; needs root"
    )
    instead.add_argument(
        "--kubevirt",
        action="store_true",
        help="show KubeVirt's hotplug deadlock instead, and how the controller ends it",
    )


def _run(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.lab import Lab
    from neutron_ovn_migration.lab.demos import connections, demo

    if arguments.kubevirt:
        return _kubevirt(arguments)
    if arguments.flows is None:
        arguments.flows = 80_000 if arguments.qemu else 40_000
    if not _FEWEST_FLOWS <= arguments.flows <= _MOST_FLOWS:
        raise ConfigError(f"--flows must be from {_FEWEST_FLOWS} to {_MOST_FLOWS}")
    if arguments.qemu:
        return _qemu(arguments)
    with Lab(datapath=arguments.datapath) as lab:
        version = lab.version
        note(
            f"Started OVN {version} with three chassis, on the {lab.datapath} datapath"
        )
        if lab.why_dummy:
            note(f"Packets are not counted: {lab.why_dummy}")
        survivors = []
        if lab.datapath != "dummy":
            note(
                "Migrating a guest that has connections, without the agent and with it"
            )
            survivors = connections.compare(lab)
        demo.set_up(lab, arguments.flows)
        runs = []
        for number, policy in enumerate(demo.POLICIES, 1):
            note(f"[{number}/3] Migrating, and letting the guest go {_LET_GO[policy]}")
            runs.append(demo.measure(lab, policy))
    if arguments.json:
        rows = [dataclasses.asdict(run) for run in runs]
        found = {"connections": [vars(each) for each in survivors], "runs": rows}
        print_json({"datapath": lab.datapath, "ovn_version": version, **found})
    else:
        _print_connections(survivors)
        _print(runs)
    return 0


def _qemu(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.lab.demos import qemu_demo

    runs = []
    for number, (policy, busy) in enumerate(qemu_demo.RUNS, 1):
        host = "a busy" if busy else "an idle"
        note(f"[{number}/3] Letting a guest go to {host} host {_LET_GO[policy]}")
        runs.append(qemu_demo.measure(policy, arguments.flows if busy else 0))
    if arguments.json:
        print_json({"datapath": "netdev", "runs": [vars(run) for run in runs]})
    else:
        print()
        output.table(
            ["Guest let go", "Flows to install", "Silent for"],
            [
                [_LET_GO[r.policy], f"{r.flows:,}", f"{r.silence_seconds:.3f} s"]
                for r in runs
            ],
            right=True,
        )
    return 0


def _kubevirt(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.lab.demos import hotplug

    datapath, runs = hotplug.compare(arguments.datapath, note)
    if arguments.json:
        rows = [{"controller": k == "on", **vars(run)} for k, run in runs.items()]
        print_json({"datapath": datapath, "runs": rows})
    else:
        print()
        output.table(
            ["Controller", "Phase", "After", "requested-chassis"],
            [
                [k, r.phase, f"{r.seconds:.1f} s", r.requested_chassis]
                for k, r in runs.items()
            ],
        )
    return 0


def _print_connections(survivors: list["Survivors"]) -> None:
    if survivors:
        print()
        output.table(
            ["Connections that go on", "Without the agent", "With it"],
            [
                [
                    s.kind,
                    f"{s.without_agent} of {s.opened}",
                    f"{s.with_agent} of {s.opened}",
                ]
                for s in survivors
            ],
            right=True,
        )


def _print(runs: list["Run"]) -> None:
    print()
    output.table(
        ["Seconds", *runs[0].timeline],
        [
            [
                run.policy,
                *("-" if t is None else f"{t:.3f}" for t in run.timeline.values()),
            ]
            for run in runs
        ],
        right=True,
    )
    print()
    output.table(
        ["Policy", "Guest let go", "Flows missing", "Packets lost"],
        [
            [
                run.policy,
                _LET_GO[run.policy],
                f"{run.flows_missing:,} of {run.flows_total:,}",
                "-" if run.packets_lost is None else str(run.packets_lost),
            ]
            for run in runs
        ],
        right=True,
    )
