"""How soon bumps resume after the RAFT leader that the engine uses dies, over TLS."""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Result, spread
from neutron_ovn_migration import Databases, Engine, Settings
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.lab.ovn.database import Server
from neutron_ovn_migration.lab.ovn.link import Link
from tests.support.tls import make_tls


def _sample(
    lab: Lab, databases: Databases, links: dict[Server, Link], name: str
) -> tuple[float, float]:
    """Seconds to the bump, from the leader's death and from its successor's election."""
    database = getattr(lab, name)
    leader, engine = database.leader(), Engine(databases, [id], Settings())
    wait_until(lambda: lab.sb_generation == lab.generation)
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as others:  # The engine would take any member.
            for server in set(database.servers) - {leader}:
                links[server].cut()
                others.callback(links[server].mend)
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
        links = {s: lab.link(s.listen("ssl")) for s in lab.nb.servers + lab.sb.servers}
        lab.simulated.add("src", "dst")
        lab.add_ports("p", on="src")
        lab.request(["p"], "src", "dst")
        nb, sb = (
            ",".join(links[s].remote for s in db.servers) for db in (lab.nb, lab.sb)
        )
        databases, samples = Databases(nb=nb, sb=sb, tls=tls), {"nb": [], "sb": []}
        for name in list(samples) * 6:
            samples[name].append(_sample(lab, databases, links, name))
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
