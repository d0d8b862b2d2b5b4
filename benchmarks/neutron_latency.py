"""How soon Nova hears, with stock Neutron and with the driver, in one run.

    tox -e bench-neutron [-- --rounds N]

Two clouds run side by side and take turns. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time

from neutron_ovn_migration.lab import wait_until
from tests.neutron.cloud import RELEASE, Cloud
from tests.neutron.server import Server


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
    started = time.monotonic()
    server.mark()
    return until_nova_hears(server, started)


#: What is measured, whether with real chassis, and how much faster we must be.
MEASURES = ((from_acknowledgement, False, 1), (from_migrating_to, True, 3))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    results = {}
    with contextlib.ExitStack() as stack:
        clouds = {
            name: stack.enter_context(Cloud(plugin=name == "driver"))
            for name in ("stock", "driver")
        }
        time.sleep(30)  # Until then, workers may cache a partial hash ring.
        for measure, real, target in MEASURES:
            seconds: dict[str, list[float]] = {name: [] for name in clouds}
            for _ in range(rounds):
                for name, cloud in clouds.items():
                    server = Server(cloud, real=real)
                    seconds[name].append(round(measure(server), 4))
                    server.forget()
            medians = {name: statistics.median(s) for name, s in seconds.items()}
            ratio = medians["stock"] / medians["driver"]
            results[measure.__name__] = {
                "median": medians,
                "range": {name: [min(s), max(s)] for name, s in seconds.items()},
                "times_faster": round(ratio, 2),
                "target": target,
                "met": ratio >= target,
            }
    print(json.dumps({"neutron": RELEASE, "rounds": rounds, **results}, indent=2))
    return 0 if all(result["met"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
