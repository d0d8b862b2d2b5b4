"""How soon bumps resume after a RAFT leader dies, over TLS."""

import tempfile
import time
from pathlib import Path

from benchmarks.measure import Result, spread
from neutron_ovn_migration import Databases, Engine, Settings
from neutron_ovn_migration.lab import Lab, wait_until
from tests.support.tls import make_tls


def failover() -> list[Result]:
    seconds = {"nb": [], "sb": []}
    with tempfile.TemporaryDirectory() as folder:
        tls = make_tls(Path(folder, "lab"))
        with Lab((), members=3, tls=tls) as lab:
            lab.simulated.add("src", "dst")
            lab.add_ports("p", on="src")
            lab.request(["p"], "src", "dst")
            nb, sb = (
                ",".join(s.listen("ssl") for s in db.servers) for db in (lab.nb, lab.sb)
            )
            with Engine(
                Databases(nb=nb, sb=sb, tls=tls), [id], Settings(bump_interval=0)
            ):
                for name in list(seconds) * 6:
                    wait_until(lambda: lab.sb_generation == lab.generation)
                    before, database = lab.generation, getattr(lab, name)
                    (leader := database.leader()).kill()
                    database.leader()
                    elected = time.monotonic()
                    lab.simulated.claim({"p": "dst"})
                    wait_until(lambda before=before: lab.generation > before)
                    seconds[name].append(time.monotonic() - elected)
                    lab.simulated.withdraw("p")
                    leader.start()
                    time.sleep(2.5)  # For it to rejoin.
    details = {
        "seconds": {name.upper(): spread(samples) for name, samples in seconds.items()}
    }
    longest = max(seconds["nb"] + seconds["sb"])
    return [
        Result(
            "From a new leader to the next bump: longest, seconds", longest, 3, details
        )
    ]
