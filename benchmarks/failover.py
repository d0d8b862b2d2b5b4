"""How soon bumps resume after the RAFT leader that the engine uses dies, over TLS."""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Result, spread
from neutron_ovn_migration import Databases, Engine, Settings
from neutron_ovn_migration.lab import Lab, wait_until
from tests.faults.tap import Taps
from tests.support.tls import make_tls


def _sample(
    lab: Lab, databases: Databases, taps: Taps, name: str
) -> tuple[float, float]:
    """Seconds to the bump, from the leader's death and from its successor's election."""
    database = getattr(lab, name)
    leader, engine = database.leader(), Engine(databases, [id], Settings())
    wait_until(lambda: lab.sb_generation == lab.generation)
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as others:  # The engine would take any member.
            for server in set(database.servers) - {leader}:
                others.enter_context(taps.cut(server))
            stack.enter_context(engine)
        before, killed = lab.generation, time.monotonic()
        leader.kill()
        database.leader()
        elected = time.monotonic()
        lab.simulated.claim({"p": "dst"})
        wait_until(lambda: lab.generation > before)
        bumped = time.monotonic()
    lab.simulated.withdraw("p")
    leader.start()
    time.sleep(2.5)  # For it to rejoin.
    return bumped - killed, bumped - elected


def failover() -> list[Result]:
    with contextlib.ExitStack() as stack:
        tls = make_tls(Path(stack.enter_context(tempfile.TemporaryDirectory()), "lab"))
        lab = stack.enter_context(Lab((), members=3, tls=tls))
        taps = stack.enter_context(contextlib.closing(Taps(tls)))
        lab.simulated.add("src", "dst")
        lab.add_ports("p", on="src")
        lab.request(["p"], "src", "dst")
        nb, sb = (
            ",".join(taps.add(s, s.listen("ssl"), lambda _: None) for s in db.servers)
            for db in (lab.nb, lab.sb)
        )
        databases, samples = Databases(nb=nb, sb=sb, tls=tls), {"nb": [], "sb": []}
        for name in list(samples) * 6:
            samples[name].append(_sample(lab, databases, taps, name))
    results = []
    for index, (start, target) in enumerate(
        (("a leader's death", None), ("a new leader", 3))
    ):
        seconds = {
            name.upper(): [s[index] for s in each] for name, each in samples.items()
        }
        results.append(
            Result(
                f"From {start} to the next bump: longest, seconds",
                max(map(max, seconds.values())),
                target,
                {"seconds": {name: spread(each) for name, each in seconds.items()}},
            )
        )
    return results
