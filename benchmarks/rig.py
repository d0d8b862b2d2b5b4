"""Real databases and northd, a simulated fleet, and contenders to time against them."""

import contextlib
import json
import queue
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Sequence

from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovsdb.operations import as_map, insert, update

_PER_SWITCH = 100


@contextlib.contextmanager
def _program(*arguments: str) -> Iterator[subprocess.Popen]:
    argv = [sys.executable, "-m", *arguments]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _prompt(process: subprocess.Popen) -> None:
    print(file=process.stdin, flush=True)


@contextlib.contextmanager
def fleet(lab: Lab, names: Sequence[str]):
    """Yields a function that gives their writes so far."""
    lab.simulated.add(*names)
    with _program("benchmarks.fleet", lab.sb.remote, *names) as process:

        def writes() -> int:
            _prompt(process)
            return int(process.stdout.readline())

        writes()
        yield writes


class Contender:
    def __init__(self, process: subprocess.Popen, spawned: float) -> None:
        self._process, self.pid = process, process.pid
        self.connecting = float(process.stdout.readline())
        self.start_up = time.monotonic() - spawned
        self.released: dict[str, float] = {}
        self._watchers: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._news = threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with contextlib.suppress(ValueError):
            for name, value in map(str.split, self._process.stdout):
                if name == "watchers":
                    self._watchers.put(int(value))
                    continue
                with self._news:
                    self.released.setdefault(name, float(value))
                    self._news.notify()

    def take(self, count: int, timeout: float = 120) -> dict[str, float]:
        with self._news:
            self._news.wait_for(lambda: len(self.released) >= count, timeout)
            released, self.released = self.released, {}
        return released

    def watchers(self) -> int:
        _prompt(self._process)
        return self._watchers.get(timeout=10)

    def cpu_seconds(self) -> float:
        """From Linux's clock for that process, since /proc counts only in ticks."""
        return time.clock_gettime(~self.pid << 3 | 2)


@contextlib.contextmanager
def contender(lab: Lab, kind: str, **settings) -> Iterator[Contender]:
    spawned, remotes = time.monotonic(), (lab.nb.remote, lab.sb.remote)
    with _program(
        "benchmarks.contender", kind, *remotes, json.dumps(settings)
    ) as process:
        yield Contender(process, spawned)


class Rig:
    """Ports on "hv0", each with one of the next ten chassis as its destination."""

    def __init__(self, stack: contextlib.ExitStack, ports: int, chassis: int) -> None:
        self.lab = lab = stack.enter_context(Lab(()))
        self.chassis = names = [f"hv{n}" for n in range(chassis)]
        self.writes = stack.enter_context(fleet(lab, names))
        self.ports = {
            f"p{n}": names[1 + n % min(chassis - 1, 10)] for n in range(ports)
        }
        for first in range(0, ports, _PER_SWITCH):
            some = list(self.ports)[first : first + _PER_SWITCH]
            lab.add_ports(*some, on="hv0", switch=f"s{first}")
        for name in set(self.ports.values()):
            lab.request([p for p, to in self.ports.items() if to == name], "hv0", name)
        self._sb = stack.enter_context(lab.sb._connect())
        self._uuids = {
            r["name"]: r["_uuid"] for r in self._sb.rows("Chassis", ["_uuid", "name"])
        }
        bindings = self._sb.rows("Port_Binding", ["_uuid", "logical_port"])
        self._rows = {
            row["logical_port"]: ["_uuid", "==", row["_uuid"]] for row in bindings
        }
        self.rest()

    def claim(self, ports: Sequence[str]) -> float:
        """In one transaction. Returns when it was sent."""
        operations = [
            update(
                "Port_Binding",
                {"additional_chassis": self._uuids[self.ports[p]]},
                self._rows[p],
            )
            for p in ports
        ]
        sent = time.monotonic()
        self._sb.transact(*operations)
        return sent

    def rest(self, seconds: float = 0.6) -> None:
        """Withdraw all claims, and let northd and the fleet fall idle."""
        none = ["set", []]
        claimed = ["additional_chassis", "!=", none]
        self._sb.transact(update("Port_Binding", {"additional_chassis": none}, claimed))
        behind = ["nb_cfg", "<", self.lab.generation]
        wait_until(
            lambda: not self._sb.rows("Chassis_Private", ["name"], behind), timeout=300
        )
        time.sleep(seconds)


def fill(lab: Lab, count: int) -> None:
    """Idle ports on "src", written straight into NB and SB, with northd stopped.

    Like Neutron's, they have servers and addresses, and are all in one port group.
    """
    lab.northd.kill()
    options, rows = as_map({"requested-chassis": "src"}), []
    bound = {"chassis": lab.simulated._uuids["src"], "up": True}
    for switch in range(count // 1000):
        ports = {}
        for n in range(1000):
            high, low = divmod(n, 256)
            address = (
                f"02:01:00:{switch:02x}:{high:02x}:{low:02x} 10.{switch}.{high}.{low}"
            )
            ids = {f"neutron:key{key}": "x" * 24 for key in range(8)}
            ids["neutron:device_id"] = str(uuid.uuid4())
            row = {"options": options, "external_ids": as_map(ids)}
            ports[f"port-{switch}-{n}"] = (row | {"port_security": address}, address)
        members = ["set", [["named-uuid", f"p{n}"] for n in range(len(ports))]]
        *inserted, network = lab.nb.transact(
            *(
                insert(PORTS, row | {"name": name, "addresses": address}, f"p{n}")
                for n, (name, (row, address)) in enumerate(ports.items())
            ),
            insert("Logical_Switch", {"name": f"s{switch}", "ports": members}),
        )
        rows += [result["uuid"] for result in inserted]
        datapath = {
            "tunnel_key": switch + 100,
            "external_ids": as_map({"logical-switch": network["uuid"][1]}),
        }
        common = bound | {"datapath": ["named-uuid", "d"]}
        lab.sb.transact(
            insert("Datapath_Binding", datapath, "d"),
            *(
                insert(
                    "Port_Binding",
                    common
                    | row
                    | {"logical_port": name, "tunnel_key": n, "mac": address},
                )
                for n, (name, (row, address)) in enumerate(ports.items(), 1)
            ),
        )
    lab.nb.transact(insert("Port_Group", {"name": "drop", "ports": ["set", rows]}))


def add_bindings(lab: Lab, names: Sequence[str], key: int, columns: dict) -> None:
    row = columns | {"datapath": ["named-uuid", "d"]}
    lab.sb.transact(
        insert("Datapath_Binding", {"tunnel_key": key}, "d"),
        *(
            insert("Port_Binding", row | {"logical_port": name, "tunnel_key": n})
            for n, name in enumerate(names, 1)
        ),
    )
