"""How soon Nova hears, with stock Neutron and with the driver, which take turns."""

import contextlib
import statistics
import time

from benchmarks.measure import Result, spread
from neutron_ovn_migration.lab import wait_until
from tests.ml2.cloud import RELEASE, Cloud
from tests.ml2.server import Server


def until_nova_hears(server: Server, started: float) -> float:
    return wait_until(server.events, "Nova's event")[0][1] - started


def from_acknowledgement(server: Server) -> float:
    """A simulated destination answers once Neutron's batching is idle."""
    server.begin().claim()
    server.forget()
    generation = server.lab.sb_generation
    started = time.monotonic()
    server.ack(generation)
    return until_nova_hears(server, started)


def from_migrating_to(server: Server) -> float:
    """Real ovn-controllers; the clock starts as the PUT is sent."""
    server.bind()
    server.plug(server.dst)
    server.forget()
    newer = ["nb_cfg", ">", server.lab.generation]
    started = time.monotonic()
    server.mark()
    seconds = until_nova_hears(server, started)
    if not server.lab.sb.rows(
        "Chassis_Private", ["name"], ["name", "==", "dst"], newer
    ):
        raise RuntimeError("Nova heard before the destination acknowledged")
    return seconds


#: What is measured, whether with real chassis, and how much faster we must be.
MEASURES = (
    ("the acknowledgement", from_acknowledgement, False, 1),
    ("migrating_to", from_migrating_to, True, 3),
)


def neutron() -> list[Result]:
    results = []
    with contextlib.ExitStack() as stack:
        clouds = {
            name: stack.enter_context(Cloud(plugin=name == "driver"))
            for name in ("stock", "driver")
        }
        time.sleep(30)  # Until then, workers may cache a partial hash ring.
        for start, measure, real, target in MEASURES:
            seconds: dict[str, list[float]] = {name: [] for name in clouds}
            for _ in range(21):
                for name, cloud in clouds.items():
                    server = Server(cloud, real=real)
                    seconds[name].append(measure(server))
                    server.forget()
                    for port in server.ports:
                        cloud.api("DELETE", f"ports/{port}")
            stock, ours = map(statistics.median, seconds.values())
            details = {
                "seconds": {name: spread(each) for name, each in seconds.items()}
            }
            name = f"Neutron {RELEASE}, from {start} to Nova: times faster than stock"
            results.append(Result(name, stock / ours, target, details, at_least=True))
    return results
