"""One of the programs that are compared, in a process of its own.

    python -m benchmarks.contender KIND NB SB SETTINGS

It prints a line when it watches, and then each port with the time of its release.

    engine     ours, with SETTINGS as JSON
    driver     ours as the Neutron driver runs it, beside a replica of Chassis_Private
    floor      raw JSON-RPC: one conditional bump for each batch of claims
    idl        the floor's rule on python-ovs, with the engine's columns and JSON parser
    per-port   raw JSON-RPC: one bump for each port, which is Neutron's rule without
               Neutron's overhead or its lost events

The last three trust every number, and know nothing of reconnects, rollbacks or peers.
"""

import collections
import json
import select
import signal
import sys
import threading
import time

from benchmarks.wire import Wire

_NONE = ["set", []]


def release(ports: list[str]) -> None:
    now = time.monotonic()
    sys.stdout.write("".join(f"{port} {now}\n" for port in ports))
    sys.stdout.flush()


def _notifier():
    from neutron_ovn_migration import Notifier

    class Release(Notifier):
        def notify(self, events):
            release([event.port for event in events if event.outcome == "ready"])

    return Release()


def engine(nb: str, sb: str, settings: str) -> None:
    from neutron_ovn_migration import Databases, Engine, Settings

    started = time.monotonic()
    with Engine(
        Databases(nb=nb, sb=sb), [_notifier()], Settings(**json.loads(settings))
    ) as ours:
        print(time.monotonic() - started, flush=True)
        watchers = ours._runner._connections.handler
        for _ in sys.stdin:
            print("watchers", len(list(watchers._watched_events)), flush=True)
        signal.pause()


def driver(nb: str, sb: str) -> None:
    from neutron_ovn_migration import Databases, Settings
    from neutron_ovn_migration.readiness.delivery.receiver import Receiver
    from neutron_ovn_migration.readiness.runner import EngineRunner

    reports, replica = {}, Wire(sb, "OVN_Southbound")
    replica.send("monitor", None, {"Chassis_Private": {"columns": ["name", "nb_cfg"]}})

    def follow() -> None:
        while True:
            for message in replica.receive():
                tables = message.get("result") or message["params"][1]
                rows = [each["new"] for each in tables["Chassis_Private"].values()]
                reports.update({row["name"]: row["nb_cfg"] for row in rows})

    threading.Thread(target=follow, daemon=True).start()
    receivers = [Receiver(_notifier())]
    EngineRunner(Databases(nb=nb, sb=sb), receivers, Settings(), reports=reports.copy)
    print(0, flush=True)
    signal.pause()


def idl(nb_remote: str, sb_remote: str) -> None:
    """One thread. What it takes beyond the floor is the library's cost."""
    from ovs import poller
    from ovs.db.idl import SchemaHelper

    from neutron_ovn_migration.ovn.bump import bump_operation
    from neutron_ovn_migration.ovn.schema import SOUTHBOUND
    from neutron_ovn_migration.ovsdb import compat

    nb, sb = Wire(nb_remote, "OVN_Northbound"), Wire(sb_remote, "OVN_Southbound")
    sb.send("get_schema")
    schema = next(filter(None, iter(sb.receive, None)))[0]["result"]
    helper, changed = SchemaHelper(schema_json=schema), []
    for table, columns in SOUTHBOUND.columns.items():
        helper.register_columns(table, list(columns))
    replica = compat.Idl([sb_remote], helper)
    replica.accepts, replica.cooperative_yield = bool, lambda: None
    replica.notify = lambda event, row, old=None: changed.append(row)
    replica.cond_change("Port_Binding", [["requested_additional_chassis", "!=", _NONE]])
    followed = [["name", "==", f"hv{n}"] for n in range(1, 11)]
    replica.cond_change("Chassis_Private", followed)
    generation, waits, watching = 0, collections.defaultdict(list), False
    while True:
        replica.wait(waiter := poller.Poller())
        waiter.fd_wait(nb.fileno(), poller.POLLIN)
        waiter.block()
        if select.select([nb], [], [], 0)[0]:
            nb.receive()
        replica.run()
        if not watching and (watching := compat.current_session(replica) is not None):
            print(0, flush=True)
        claimed = False
        for row in changed:
            if (table := compat.table_of(row)) == "SB_Global":
                generation = compat.single(row, "nb_cfg")
            elif table == "Port_Binding":
                for chassis in compat.members(row, "additional_chassis"):
                    port, claimed = compat.single(row, "logical_port"), True
                    waits[compat.single(chassis, "name")].append(port)
            elif table == "Chassis_Private":
                release(waits.pop(compat.single(row, "name"), []))
        changed.clear()
        if claimed:
            nb.send("transact", bump_operation(generation))


def raw(nb_remote: str, sb_remote: str, per_port: bool) -> None:
    nb, sb = Wire(nb_remote, "OVN_Northbound"), Wire(sb_remote, "OVN_Southbound")
    claims = {
        "columns": ["logical_port", "additional_chassis"],
        "where": [["additional_chassis", "!=", _NONE]],
    }
    tables = {
        "SB_Global": [{"columns": ["nb_cfg"]}],
        "Chassis": [{"columns": ["name"]}],
        "Chassis_Private": [{"columns": ["name", "nb_cfg"]}],
        "Port_Binding": [claims],
    }
    sb.send("monitor_cond", None, tables)
    generation, names, waits, acks = 0, {}, {}, {}
    unbumped, bumping = collections.deque(), False
    add_one = {"op": "mutate", "table": "NB_Global", "mutations": [["nb_cfg", "+=", 1]]}
    read = {"op": "select", "table": "NB_Global", "where": [], "columns": ["nb_cfg"]}
    while True:
        for wire in select.select([nb, sb], [], [])[0]:
            for message in wire.receive():
                if wire is nb:
                    if per_port:
                        name, port = unbumped.popleft()
                        bumping = False
                        target = message["result"][1]["rows"][0]["nb_cfg"]
                        waits.setdefault(name, []).append((target, port))
                    continue
                update = message.get("result") or message["params"][1]
                rows = {
                    table: {
                        u: r
                        for u, c in update.get(table, {}).items()
                        for r in c.values()
                        if r
                    }
                    for table in tables
                }
                for row in rows["SB_Global"].values():
                    generation = row.get("nb_cfg", 0)
                for uuid, row in (rows["Chassis"] | rows["Chassis_Private"]).items():
                    names.setdefault(uuid, row.get("name"))
                    if "nb_cfg" in row:
                        acks[names[uuid]] = row["nb_cfg"]
                for row in rows["Port_Binding"].values():
                    name, port = (
                        names[row["additional_chassis"][1]],
                        row["logical_port"],
                    )
                    if per_port:
                        unbumped.append([name, port])
                    else:
                        waits.setdefault(name, []).append((generation + 1, port))
                if rows["Port_Binding"] and not per_port:
                    nb.send(
                        "transact", add_one | {"where": [["nb_cfg", "<=", generation]]}
                    )
                if "result" in message:
                    print(0, flush=True)
        if unbumped and not bumping:
            nb.send("transact", add_one | {"where": []}, read)
            bumping = True
        for name, waiting in waits.items():
            if waiting and waiting[0][0] <= (ack := acks.get(name, 0)):
                release([port for target, port in waiting if target <= ack])
                waiting[:] = [each for each in waiting if each[0] > ack]


if __name__ == "__main__":
    kind, nb, sb, settings = sys.argv[1:]
    if kind == "engine":
        engine(nb, sb, settings)
    elif kind == "driver":
        driver(nb, sb)
    elif kind == "idl":
        idl(nb, sb)
    else:
        raw(nb, sb, kind == "per-port")
