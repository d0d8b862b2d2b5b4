"""From the claim to the notification: alone, in a burst, and in a steady drain."""

import contextlib
import statistics
import time

from benchmarks.measure import Result, spread
from benchmarks.rig import Contender, Rig, contender

#: By label: the kind, and its settings.
CONTENDERS = {
    "floor": ("floor", {}),
    "floor on python-ovs": ("idl", {}),
    "per-port": ("per-port", {}),
    "engine": ("engine", {}),
    "engine, peer_grace 0": ("engine", {"peer_grace": 0}),
}
_BUMP_INTERVAL = 0.5


def _time(rig: Rig, running: Contender, ports: list[str]) -> tuple[float, float]:
    """Seconds from the claim to the last release, and the contender's CPU meanwhile."""
    cpu, sent = running.cpu_seconds(), rig.claim(ports)
    released = running.take(len(ports))
    if len(released) < len(ports):
        raise RuntimeError(f"only {len(released)} of {len(ports)} ports were released")
    return max(released.values()) - sent, running.cpu_seconds() - cpu


def _over_floor(
    name: str, times: dict[str, list[tuple[float, float]]], target: float
) -> list[Result]:
    seconds, cpu = (
        {label: [each[column] for each in pairs] for label, pairs in times.items()}
        for column in (0, 1)
    )
    median = {label: statistics.median(samples) for label, samples in seconds.items()}
    spreads = {label: spread(samples) for label, samples in seconds.items()}
    return [
        Result(
            f"{name}: times the floor",
            median["engine"] / median["floor"],
            target,
            {"seconds": spreads, "CPU": {k: spread(v) for k, v in cpu.items()}},
        ),
        *(
            Result(
                f"{name}: the same for {label}", median[label] / median["floor"], None
            )
            for label in ("engine, peer_grace 0", "floor on python-ovs")
        ),
    ]


def lone() -> list[Result]:
    """Pacing is off, which is how the first bump after a quiet spell goes."""
    results = []
    for ports, target, pause in ((10, 1.5, 0.05), (1000, 1.1, 0.15)):
        times = {label: [] for label in CONTENDERS}
        with contextlib.ExitStack() as stack:
            rig = Rig(stack, ports, 3)
            # Only one port is migrating.
            rig.lab.request(list(rig.ports)[1:], "hv0")
            # Short turns, since northd's speed drifts by more than the difference.
            for _ in range(20):
                for label, (kind, settings) in CONTENDERS.items():
                    with contender(
                        rig.lab, kind, bump_interval=0, **settings
                    ) as running:
                        for turn in range(8):
                            rig.rest(pause)
                            times[label] += [_time(rig, running, ["p0"])] * (turn >= 2)
                        rig.rest(0)
        results += _over_floor(f"One migration, {ports:,} ports", times, target)
    return results


def burst() -> list[Result]:
    times, bumps = {label: [] for label in CONTENDERS}, dict.fromkeys(CONTENDERS, 0)
    with contextlib.ExitStack() as stack:
        rig = Rig(stack, 1000, 500)
        for _ in range(7):
            for label, (kind, settings) in CONTENDERS.items():
                with contender(rig.lab, kind, **settings) as running:
                    rig.rest(1)
                    before = rig.lab.generation
                    times[label].append(_time(rig, running, list(rig.ports)))
                    bumps[label] = max(bumps[label], rig.lab.generation - before)
                    rig.rest(0)
        everywhere = _with_every_chassis_a_peer(rig)
    name = "1,000 ports at once, 500 chassis"
    return [
        Result(f"{name}: bumps", bumps["engine"], 1, {"most bumps": bumps}),
        *_over_floor(name, times, 1.5),
        Result(
            f"{name}, all of them peers: times the floor",
            statistics.median(everywhere["engine"])
            / statistics.median(everywhere["floor"]),
            None,
            {"seconds": {label: spread(each) for label, each in everywhere.items()}},
        ),
    ]


def _with_every_chassis_a_peer(rig: Rig) -> dict[str, list[float]]:
    """The engine then waits for the whole fleet, and the floor still for ten."""
    for name in rig.chassis:
        rig.lab.add_ports(f"idle-on-{name}", on=name, switch="s0")
    seconds = {"floor": [], "engine": []}
    for _ in range(7):
        for kind, samples in seconds.items():
            with contender(rig.lab, kind) as running:
                rig.rest(1)
                samples.append(_time(rig, running, list(rig.ports))[0])
                rig.rest(0)
    return seconds


def _drain(rig: Rig, kind: str, replicas: int) -> dict:
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(contender(rig.lab, kind)) for _ in range(replicas)
        ]
        rig.rest(1)
        generation, writes, start, sent = (
            rig.lab.generation,
            rig.writes(),
            time.monotonic(),
            {},
        )
        ports = list(rig.ports)
        # A slow SB must not stretch the drain, so what is overdue goes together.
        while len(sent) < len(ports):
            time.sleep(max(start + len(sent) / 100 - time.monotonic(), 0))
            due = ports[len(sent) : int((time.monotonic() - start) * 100) + 1]
            sent |= dict.fromkeys(due, rig.claim(due))
        released = [each.take(len(ports)) for each in running]
        bumps = rig.lab.generation - generation
        rig.rest()
    # Nova obeys the first event from any replica.
    waits = [min(each[port] for each in released) - sent[port] for port in ports]
    return {"bumps": bumps, "writes": rig.writes() - writes, "waits": waits}


def drain() -> list[Result]:
    """The floor is a lone migration's, in the same fleet."""
    with contextlib.ExitStack() as stack:
        rig, floor = Rig(stack, 1000, 500), []
        with contender(rig.lab, "floor") as running:
            for port in list(rig.ports)[:20]:
                rig.rest(0.3)
                floor.append(_time(rig, running, [port])[0])
        rig.rest()
        rounds = [
            (_drain(rig, "engine", 3), _drain(rig, "per-port", 1)) for _ in range(3)
        ]
    ours, theirs = (
        {
            key: statistics.median(r[side][key] for r in rounds)
            for key in ("bumps", "writes")
        }
        for side in (0, 1)
    )
    waits = {
        label: spread([wait for r in rounds for wait in r[side]["waits"]])
        for side, label in enumerate(("engine", "per-port"))
    }
    latest = max(max(r[0]["waits"]) for r in rounds)
    name, allowed = (
        "1,000 ports over 10 s, three replicas",
        _BUMP_INTERVAL + 2 * statistics.median(floor),
    )
    return [
        Result(
            f"{name}: bumps", ours["bumps"], 22, {"engine": ours, "per-port": theirs}
        ),
        Result(
            f"{name}: times fewer SB writes",
            theirs["writes"] / ours["writes"],
            5,
            at_least=True,
        ),
        Result(
            f"{name}: latest port, seconds",
            latest,
            round(allowed, 3),
            {"seconds": waits | {"floor, alone": spread(floor)}},
        ),
    ]
