"""What `check` and `audit` cost their client and the databases, as the cloud grows."""

import contextlib
import dataclasses
import os
import statistics
import subprocess
import time

from benchmarks.measure import Result, resident_megabytes
from benchmarks.rig import fill
from neutron_ovn_migration.lab import Lab
from tests.support.command import COMMAND
from tests.support.meter import Meter

_SIZES = (1_000, 100_000)
_NAMED = [f"port-0-{n}" for n in range(100)]


@dataclasses.dataclass
class Cost:
    cpu: float
    bytes: int
    megabytes: float
    longest_request: float


def cost_of(lab: Lab, *words: str) -> Cost:
    before, peak = sum(os.times()[2:4]), 0.0
    with Meter(lab.nb) as nb, Meter(lab.sb) as sb:
        argv = [*COMMAND, *words, "--nb", nb.remote, "--sb", sb.remote]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with contextlib.suppress(OSError, TypeError):
                    peak = resident_megabytes(process.pid, "VmHWM")
                time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{words[0]} ended with {process.returncode}")
    cpu = sum(os.times()[2:4]) - before
    return Cost(cpu, nb.bytes + sb.bytes, peak, max(nb.longest, sb.longest))


def diagnosis() -> list[Result]:
    with contextlib.ExitStack() as stack:
        labs = [stack.enter_context(Lab(())) for _ in _SIZES]
        for lab, size in zip(labs, _SIZES, strict=True):
            for name in ("src", "dst"):
                lab.simulated.add(name)
                lab.simulated.acknowledge(name, lab.sb_generation)
            fill(lab, size)
        check = ("check", *_NAMED, "--to", "dst")
        rounds = [[cost_of(lab, *check) for lab in labs] for _ in range(5)]
        costs = {
            "check": max((each[1] for each in rounds), key=lambda c: c.longest_request),
            "status": cost_of(labs[1], "status"),
            "explain": cost_of(labs[1], "explain", _NAMED[0]),
            "audit": cost_of(labs[1], "audit"),
        }

    def ratio(field: str) -> float:
        small, large = (
            statistics.median(getattr(each[size], field) for each in rounds)
            for size in (0, 1)
        )
        return large / small

    name, details = "100,000 ports", {k: vars(cost) for k, cost in costs.items()}
    longest = max(cost.longest_request for cost in costs.values())
    return [
        Result(f"{name} over 1,000: check of 100, CPU", ratio("cpu"), 2),
        Result(f"{name} over 1,000: check of 100, bytes", ratio("bytes"), 2),
        Result(f"{name}: audit's memory, MB", costs["audit"].megabytes, 300),
        Result(
            f"{name}: a database's CPU for one request, seconds", longest, 0.5, details
        ),
    ]
