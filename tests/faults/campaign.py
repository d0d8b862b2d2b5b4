"""Migrations with rollbacks and retries, and the record that the oracle judges.

Real RAFT clusters, northd, ovn-controllers and switches, and two real agents.
The members and the agents use TLS. Nova is a stand-in.
"""

import contextlib
import itertools
import random
import re
import sys
import threading
import time
import uuid

from neutron_ovn_migration import MigrationError
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.ovsdb.operations import as_map, insert, mutate, update
from tests.faults.oracle import Attempt, Delivery, History
from tests.faults.switches import Switches
from tests.faults.tap import Taps
from tests.support.command import Background
from tests.support.http import Recorder
from tests.support.steps import notice_every_request
from tests.support.tls import make_tls

DESTINATIONS, PORTS, REPLICAS = ("dst", "peer"), 12, 2
#: How a port's device ID starts during an attempt, and after it. Both make UUIDs,
#: so that a wrong event for either reaches Nova.
_MOVING, _ENDED = "a" * 8, "e" * 8
_AGENT = (
    "import sys\n{}\nfrom neutron_ovn_migration.cli.main import main\nsys.exit(main())"
)


def retry(probe):
    def attempt():
        with contextlib.suppress(MigrationError):
            return probe()
        time.sleep(0.1)

    return wait_until(attempt, timeout=120)


class Campaign:
    """`sabotage` is code that each agent runs first."""

    destinations = DESTINATIONS

    def __init__(self, stack, folder, seed, sabotage="", patience=45):
        self.seed, self._patience, self.history = seed, patience, History()
        self._stack, self._folder, self._sabotage = stack, folder, sabotage
        self._numbers, self._runs = itertools.count(2000), itertools.count()
        self.restores, self.nova_fails, self.stopping = 0, False, threading.Event()
        self.finished, self._awaiting = [], set()
        self._tls = make_tls(folder / "lab")
        self.lab = lab = stack.enter_context(
            Lab(datapath="dummy", members=3, tls=self._tls)
        )
        self._ports = [f"p{n}" for n in range(PORTS)]
        self._add_ports()
        switches = Switches(lab, DESTINATIONS, r".*?tp_dst=(\d+)", self._see_flow)
        stack.callback(switches.close)
        self._nova = stack.enter_context(contextlib.closing(Recorder()))
        self._nova.answer = self._hear
        self.taps = stack.enter_context(contextlib.closing(Taps(self._tls)))
        self._remotes = {
            name: [server.listen("ssl") for server in getattr(lab, name).servers]
            for name in ("nb", "sb")
        }
        self._configs = [self._configure(replica) for replica in range(REPLICAS)]
        self.agents = [
            self.start_agent(r).wait_for_log("Watching SB") for r in range(REPLICAS)
        ]

    def start_agent(self, replica):
        agent = Background(
            self._folder / f"agent{replica}-{next(self._runs)}",
            *("agent", "--config-file", self._configs[replica]),
            command=[sys.executable, "-c", _AGENT.format(self._sabotage)],
        )
        self._stack.callback(agent.kill)
        return agent

    def managers(self):
        return [
            threading.Thread(target=self._manage, args=(port,)) for port in self._ports
        ]

    def calm(self):
        """Wait until each attempt now open is heard, or is given up as lost."""
        open_now = set(self._awaiting)
        wait_until(lambda: not open_now & self._awaiting, timeout=self._patience + 130)

    def _add_ports(self):
        """Each is plugged everywhere, so that a stalled switch cannot stop its claim."""
        lab = self.lab
        notice_every_request(lab)
        lab.add_ports(*self._ports, on="src")
        for port in self._ports:
            acl = {
                "name": port,
                "direction": "to-lport",
                "priority": 1,
                "action": "drop",
            }
            lab.nb.transact(
                insert("ACL", acl | {"match": "0"}, "a"),
                mutate("Logical_Switch", [["acls", "insert", ["named-uuid", "a"]]]),
            )
            for name in DESTINATIONS:
                lab.chassis[name].plug(port)
        lab.settle()

    def _see_flow(self, name, number):
        self.history.flows.setdefault((name, number), time.monotonic())

    def _configure(self, replica):
        def passed(data):
            for tail in re.findall(_ENDED.encode() + rb"([0-9a-f-]{28})", data):
                self.history.endings.setdefault(
                    (replica, _MOVING + tail.decode()), time.monotonic()
                )

        lines = ["[ovn]", "ovsdb_probe_interval = 1000"]
        for name, remotes in self._remotes.items():
            taps = (
                self.taps.add((replica, name), remote, passed) for remote in remotes
            )
            lines.append(f"ovn_{name}_connection = {','.join(taps)}")
            lines += [
                f"ovn_{name}_{role} = {path}" for role, path in vars(self._tls).items()
            ]
        lines += [
            "[ovn_migration]",
            "notifiers = log,nova",
            "[nova]",
            "auth_type = none",
        ]
        lines.append(f"endpoint = {self._nova.url}/{replica}/v2.1")
        (path := self._folder / f"{replica}.conf").write_text("\n".join(lines))
        return path

    def _hear(self, request):
        replica, accepted = int(request.path.split("/")[1]), not self.nova_fails
        self.history.deliveries += [
            Delivery(event["server_uuid"], replica, request.at, accepted)
            for event in request.body["events"]
        ]
        return Recorder.accept(request) if accepted else 503

    def _write(self, port, chassis, device_id, match="0"):
        ids = {"neutron:device_id": device_id, "neutron:device_owner": "compute:nova"}
        row = {
            "options": as_map({"requested-chassis": chassis}),
            "external_ids": as_map(ids),
        }
        named = ["name", "==", port]
        retry(
            lambda: self.lab.nb.transact(
                update("Logical_Switch_Port", row, named),
                update("ACL", {"match": match}, named),
            )
        )

    def _manage(self, port):
        """Plays Nova and Neutron for one port."""
        dice, destination = random.Random(f"{self.seed} {port}"), None
        while not self.stopping.is_set():
            # After a rollback, half of the retries go to the same host.
            destination = (
                destination
                if destination and dice.random() < 0.5
                else dice.choice(DESTINATIONS)
            )
            number, tail = next(self._numbers), str(uuid.uuid4())[8:]
            attempt = Attempt(_MOVING + tail, destination)
            self.history.attempts[number] = attempt
            rolls_back = dice.random() < 0.3
            gives_up_in = (
                dice.expovariate(dice.choice([2, 0.5])) if rolls_back else None
            )
            if self._ask_and_wait(port, number, gives_up_in):
                self._write(port, destination, _ENDED + tail)
                self.finished.append(number)
                destination = None
            self._write(port, "src", _ENDED + tail)
            # Nova, too, cleans up before it retries. Else SB may never show the gap.
            self._await_idle(port, attempt)
            attempt.over = time.monotonic()

    def _ask_and_wait(self, port, number, gives_up_in):
        """Whether Nova heard."""
        attempt, restores = self.history.attempts[number], self.restores

        def asked():
            # A restore takes the request away, and an odd count means one is under way.
            return self.restores == restores and not restores % 2

        if gives_up_in is None:
            self._awaiting.add(number)
        match = f'outport == "{port}" && tcp.dst == {number}'
        self._write(port, f"src,{attempt.destination}", attempt.server, match)
        deadline, heard = time.monotonic() + (gives_up_in or self._patience), False
        while not heard and time.monotonic() < deadline and asked():
            time.sleep(0.03)
            heard = any(
                d.server == attempt.server and d.accepted
                for d in self.history.deliveries[-400:]
            )
        attempt.awaited = gives_up_in is None and asked()
        self._awaiting.discard(number)
        return heard

    def _await_idle(self, port, attempt):
        idle = [
            ["logical_port", "==", port],
            ["additional_chassis", "==", ["set", []]],
            ["requested_additional_chassis", "==", ["set", []]],
            ["external_ids", "excludes", as_map({"neutron:device_id": attempt.server})],
        ]
        nudge_at = time.monotonic() + 5

        def is_idle():
            nonlocal nudge_at
            time.sleep(0.05)
            # OVN 23.03 can overlook the end of a claim that it has only just made.
            # Nova would unplug the port, but here it stays plugged.
            if time.monotonic() > nudge_at:
                nudge_at += 5
                self.lab.chassis[attempt.destination].controller.appctl("recompute")
            return self.lab.sb.rows("Port_Binding", ["up"], *idle)

        retry(is_idle)
