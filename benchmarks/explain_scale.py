"""`explain` with 100,000 bindings in SB against 1,000, in one run.

    tox -e bench-explain

The idle ports are written straight into NB and SB, with northd stopped.
Exits with 1 if a target is missed.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time

from neutron_ovn_migration.lab import Lab
from neutron_ovn_migration.ovsdb.operations import as_map, insert
from tests.support.command import COMMAND, remotes
from tests.support.steps import claim

SIZES = (1_000, 100_000)
ROUNDS = 7
_PER_SWITCH = 1_000


def fill(lab: Lab, count: int) -> None:
    lab.simulated.add("src", "dst")
    lab.add_ports("p", on="src")
    claim(lab, "p")
    lab.simulated.acknowledge("dst", lab.sb_generation)
    lab.northd.kill()
    ids = as_map({f"neutron:key{n}": "x" * 24 for n in range(9)})
    common = {"options": as_map({"requested-chassis": "src"}), "external_ids": ids}
    for switch in range(count // _PER_SWITCH):
        names = [f"port-{switch}-{n}" for n in range(_PER_SWITCH)]
        members = ["set", [["named-uuid", f"p{n}"] for n in range(_PER_SWITCH)]]
        lab.nb.transact(
            *(
                insert("Logical_Switch_Port", common | {"name": name}, f"p{n}")
                for n, name in enumerate(names)
            ),
            insert("Logical_Switch", {"name": f"s{switch}", "ports": members}),
        )
        row = common | {"datapath": ["named-uuid", "d"]}
        lab.sb.transact(
            insert("Datapath_Binding", {"tunnel_key": switch + 100}, "d"),
            *(
                insert("Port_Binding", row | {"logical_port": name, "tunnel_key": n})
                for n, name in enumerate(names, 1)
            ),
        )


def explain(lab: Lab, flags: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    started = time.monotonic()
    argv = [*COMMAND, "explain", "p", *flags, *remotes(lab)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"explain ended with status {status}")
    return time.monotonic() - started, usage.ru_maxrss / 1024


def main() -> int:
    results = {}
    with contextlib.ExitStack() as stack:
        labs = [stack.enter_context(Lab(())) for _ in SIZES]
        for lab, size in zip(labs, SIZES, strict=True):
            fill(lab, size)
        # Without the watch, the fixed 2.5 s cannot flatter the ratio.
        for name, flags in (("default", []), ("no_watch", ["--observe", "0"])):
            rounds = [[explain(lab, flags) for lab in labs] for _ in range(ROUNDS)]
            seconds, megabytes = (
                [
                    round(statistics.median(r[i][what] for r in rounds), 3)
                    for i in (0, 1)
                ]
                for what in (0, 1)
            )
            results[name] = {
                "seconds": seconds,
                "megabytes": megabytes,
                "time_ratio": round(seconds[1] / seconds[0], 2),
                "met": seconds[1] <= 2 * seconds[0]
                and megabytes[1] <= 1.1 * megabytes[0],
            }
    print(json.dumps({"bindings": SIZES, "rounds": ROUNDS, **results}, indent=2))
    return 0 if all(result["met"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
