"""Benchmarks with real ovn-controllers."""

import contextlib
import statistics
import time

from benchmarks.measure import Result, spread
from benchmarks.rig import fleet
from neutron_ovn_migration import Engine, finish_port, prepare_port
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.lab.demos import qemu_demo
from tests.support.command import Background
from tests.support.inbox import Inbox
from tests.support.steps import turn_acks_off

_FLOWS = 80_000


def qemu() -> list[Result]:
    rounds = [
        [
            qemu_demo.measure(policy, _FLOWS * busy).silence_seconds
            for policy, busy in qemu_demo.RUNS
        ]
        for _ in range(9)
    ]
    samples = dict(
        zip(
            ("idle host", "at the claim", "when ready"),
            zip(*rounds, strict=True),
            strict=True,
        )
    )
    idle, claim, ready = map(statistics.median, samples.values())
    details = {"seconds": {label: spread(each) for label, each in samples.items()}}
    return [
        Result(
            "QEMU guest: silence over that on an idle host", ready / idle, 1.25, details
        ),
        Result(
            "QEMU guest: times shorter than at the claim",
            claim / ready,
            5,
            at_least=True,
        ),
    ]


def _writes_a_migration(chassis: int, acks_off: bool) -> float:
    """Changes to SB_Global and Chassis_Private, by a monitor of both."""
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Lab())
        if others := [f"hv{n}" for n in range(chassis - len(lab.chassis))]:
            stack.enter_context(fleet(lab, others))
        lab.add_ports("p", on="src")
        if acks_off:
            turn_acks_off(lab)
            for name, host in lab.chassis.items():
                (file := host.folder / "agent.conf").write_text(
                    f"[ovn_migration_chassis]\nstate_dir = {host.folder}\n"
                    f"ovs_run_dir = {host.folder}\n"
                )
                flags = ["--config-file", file, "--ovs", host.ovs.remote]
                agent = Background(
                    lab.folder / f"agent-{name}", "chassis", "agent", *flags
                )
                stack.callback(agent.kill)
                agent.wait_for_log("Watching chassis")
        stack.enter_context(Engine(lab.databases, [inbox := Inbox()]))
        request = {
            table: {"select": {"initial": False}}
            for table in ("SB_Global", "Chassis_Private")
        }
        counts = []
        for number, (old, new) in enumerate([("src", "dst"), ("dst", "src")] * 3, 1):
            time.sleep(1)
            with lab.sb._connect() as sb:
                updates = sb.monitor(request, 4)
                prepare_port(lab.databases, "p", to=new)
                lab.chassis[new].plug("p")
                counts.append(
                    sum(len(rows) for update in updates for rows in update.values())
                )
            if inbox.wait(number).outcome != "ready":
                raise RuntimeError("the port did not get ready")
            finish_port(lab.databases, "p")
            lab.chassis[old].unplug("p")
        return statistics.median(counts)


def reports() -> list[Result]:
    """Beyond three, chassis are simulated, and obey the option as OVN 25.09 does."""
    writes = {
        f"{'reports' if on else 'acknowledgements'}, {chassis} chassis": _writes_a_migration(
            chassis, on
        )
        for on in (True, False)
        for chassis in (3, 500)
    }
    added = writes["reports, 500 chassis"] - writes["reports, 3 chassis"]
    return [
        Result("Reports: more SB writes with 500 chassis than with 3", added, 0, writes)
    ]


def peer_lag() -> list[Result]:
    """How long a healthy chassis takes to answer a bump while it takes on a guest."""
    seconds = []
    for _ in range(9):
        with Lab(("src", "peer")) as lab:
            lab.add_ports("p", on="src")
            lab.add_load("p", _FLOWS)
            lab.chassis["peer"].plug("p")
            lab.settle()
            lab.request(["p"], "src", "peer")
            wait_until(lambda lab=lab: lab.claimed_by("p"))
            started = time.monotonic()
            lab.settle()
            seconds.append(time.monotonic() - started)
    details = {"seconds": {"peer": spread(seconds)}}
    name = "A peer that installs 80,000 flows: longest lag, seconds"
    return [Result(name, max(seconds), None, details)]
