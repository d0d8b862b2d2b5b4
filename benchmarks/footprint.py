"""CPU, memory and start-up, as the cloud grows and as time passes."""

import contextlib
import os
import statistics
import subprocess
import time

from benchmarks.measure import Result, resident_megabytes, spread
from benchmarks.rig import Contender, add_bindings, contender, fill, fleet
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.ovsdb.operations import update
from tests.support.command import COMMAND, Background, remotes
from tests.support.meter import Meter
from tests.support.steps import claim

_SIZES = (1_000, 100_000)


@contextlib.contextmanager
def _without_northd():
    with (
        Lab(()) as lab,
        fleet(lab, ["src", "dst"]),
        contender(lab, "engine", bump_interval=0) as ours,
    ):
        lab.northd.kill()
        yield lab, ours


def _migrate(lab: Lab, ours: Contender, batch: int, count: int) -> None:
    """New ports are requested, claimed at once, and deleted. We pass the bump on."""
    src, dst = (lab.simulated._uuids[name] for name in ("src", "dst"))
    names = [f"port-{batch}-{n}" for n in range(count)]
    add_bindings(lab, names, 1, {"chassis": src, "requested_additional_chassis": dst})
    before = lab.generation
    lab.sb.transact(update("Port_Binding", {"additional_chassis": dst}))
    wait_until(lambda: lab.generation > before)
    lab.sb.transact(update("SB_Global", {"nb_cfg": lab.generation}))
    if len(ours.take(count)) != count:
        raise RuntimeError("a port was not notified")
    tables = ("Port_Binding", "Datapath_Binding")
    lab.sb.transact(
        *({"op": "delete", "table": table, "where": []} for table in tables)
    )


def cpu() -> list[Result]:
    seconds = {1_000: [], 10_000: []}
    with _without_northd() as (lab, ours):
        for batch in range(5):
            for count, samples in seconds.items():
                before = ours.cpu_seconds()
                _migrate(lab, ours, batch, count)
                time.sleep(1 + count / 10_000)
                samples.append(ours.cpu_seconds() - before)
    small, large = map(statistics.median, seconds.values())
    details = {
        "seconds": {f"{n:,} ports": spread(samples) for n, samples in seconds.items()}
    }
    return [
        Result(
            "10,000 ports at once: CPU over that of 1,000", large / small, 12, details
        )
    ]


def endurance() -> list[Result]:
    samples = []
    with _without_northd() as (lab, ours):
        for batch in range(1, 201):
            _migrate(lab, ours, batch, 500)
            if batch % 20 == 0:
                time.sleep(1)
                counts = {
                    what: len(os.listdir(f"/proc/{ours.pid}/{folder}"))
                    for what, folder in (("threads", "task"), ("descriptors", "fd"))
                }
                counts |= {
                    "watchers": ours.watchers(),
                    "megabytes": resident_megabytes(ours.pid),
                }
                samples.append(counts)
    first, last, name = samples[0], samples[-1], "100,000 migrations in a row"
    added = max(
        last[what] - first[what] for what in ("threads", "descriptors", "watchers")
    )
    return [
        Result(
            f"{name}: memory over that after 10,000",
            last["megabytes"] / first["megabytes"],
            1.05,
            {"every 10,000": samples},
        ),
        Result(f"{name}: threads, watchers and descriptors added", added, 0),
    ]


def _explain(lab: Lab, *flags: str) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    started, argv = time.monotonic(), [*COMMAND, "explain", "p", *flags, *remotes(lab)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        peak = 0.0
        # Not its rusage, which would start from this process's own peak.
        while process.poll() is None:
            with contextlib.suppress(OSError, TypeError):
                peak = resident_megabytes(process.pid, "VmHWM")
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"explain ended with {process.returncode}")
    return time.monotonic() - started, peak


def _engine(lab: Lab) -> tuple[float, float]:
    with contender(lab, "engine") as ours:
        return ours.start_up, resident_megabytes(ours.pid)


def large_cloud() -> list[Result]:
    # Without the watch, its fixed 2.5 s cannot flatter the ratio.
    jobs = (
        ("the engine's start-up", _engine, 1.5),
        ("explain", _explain, 2),
        ("explain --observe 0", lambda lab: _explain(lab, "--observe", "0"), 2),
    )
    results = []
    with contextlib.ExitStack() as stack:
        labs = [stack.enter_context(Lab(())) for _ in _SIZES]
        for lab, size in zip(labs, _SIZES, strict=True):
            lab.simulated.add("src", "dst")
            lab.add_ports("p", on="src")
            claim(lab, "p")
            lab.simulated.acknowledge("dst", lab.sb_generation)
            fill(lab, size)
        for label, job, target in reversed(jobs):  # The engine's bump would stay in NB.
            rounds = [[job(lab) for lab in labs] for _ in range(7)]
            for index, (unit, most) in enumerate(
                (("seconds", target), ("megabytes", 1.1))
            ):
                small, large = ([r[size][index] for r in rounds] for size in (0, 1))
                results.append(
                    Result(
                        f"100,000 bindings over 1,000: {label}, {unit}",
                        statistics.median(large) / statistics.median(small),
                        most,
                        {unit: {"1,000": spread(small), "100,000": spread(large)}},
                    )
                )
    return results


def idle_agent() -> list[Result]:
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Lab(("dst",), datapath="dummy"))
        lab.simulated.add("src")
        host = lab.chassis["dst"]
        host.controller.kill()  # It would only spend minutes on ports that are not its.
        fill(lab, 50_000)
        sb = stack.enter_context(Meter(lab.sb))
        (file := host.folder / "agent.conf").write_text(
            f"[ovn_migration_chassis]\nstate_dir = {host.folder}\n"
        )
        flags = ["--config-file", file, "--ovs", host.ovs.remote, "--sb", sb.remote]
        agent = Background(lab.folder / "agent", "chassis", "agent", *flags)
        stack.callback(agent.kill)
        agent.wait_for_log("Watching chassis")
        time.sleep(2)
        before = sb.bytes
        for number in range(20):
            where = ["logical_port", "==", f"port-{number}-0"]
            lab.sb.transact(update("Port_Binding", {"up": False}, where))
            time.sleep(1)
        read, megabytes = sb.bytes - before, resident_megabytes(agent.process.pid)
    name = "An idle agent at 50,000 ports"
    return [
        Result(f"{name}: bytes from SB in 20 s, while others' ports change", read, 0),
        Result(f"{name}: MB", megabytes, 60),
    ]
