"""Simulated chassis, each with a connection of its own, that answer every bump at once.

    python -m benchmarks.fleet REMOTE NAME...

Each line on standard input is answered with the number of writes so far.
"""

import resource
import selectors
import sys

from benchmarks.wire import Wire


def main(remote: str, *names: str) -> None:
    resource.setrlimit(
        resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
    )
    selector, writes = selectors.DefaultSelector(), 0
    selector.register(sys.stdin, selectors.EVENT_READ)
    for name in names:
        wire = Wire(remote, "OVN_Southbound")
        wire.send(
            "monitor", None, {"SB_Global": {"columns": ["nb_cfg", "options"]}}, id=1
        )
        selector.register(wire, selectors.EVENT_READ, name)
    while True:
        for key, _ in selector.select():
            if key.data is None:
                if not sys.stdin.readline():
                    return
                print(writes, flush=True)
                continue
            latest = None
            for message in key.fileobj.receive():
                if message["id"] != 0:
                    tables = message.get("result") or message["params"][1]
                    (latest,) = (row["new"] for row in tables["SB_Global"].values())
            if (
                latest
                and ["enable_chassis_nb_cfg_update", "false"]
                not in latest["options"][1]
            ):
                writes += 1
                row = {
                    "op": "update",
                    "table": "Chassis_Private",
                    "row": {"nb_cfg": latest["nb_cfg"]},
                }
                key.fileobj.send(
                    "transact", row | {"where": [["name", "==", key.data]]}
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
