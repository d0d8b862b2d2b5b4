"""Plays Nova for a dozen servers, which migrate, roll back and try again."""

import contextlib
import itertools
import os
import pickle
import random
import shutil
import threading
import time
import uuid
from pathlib import Path

import requests

from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.lab.guests.guest import Port
from neutron_ovn_migration.ovsdb.operations import as_map
from tests.faults.campaign import retry
from tests.faults.switches import Switches
from tests.ml2.campaign.cloud import HOSTS, ClusteredCloud
from tests.ml2.campaign.oracle import Attempt, Delivery, History
from tests.support.http import Recorder

_SERVERS = 12
_OWN_FLOW = r" table=0 .*?in_port=(\d+)"
#: Seconds that Nova takes to reach the source, and to clean up after a migration.
_BEFORE, _AFTER = 0.3, 2


class Campaign:
    destinations = HOSTS

    def __init__(self, stack, seed, sabotage="", patience=150, impatient=0.2):
        """`impatient` is the share of attempts that roll back unless ready at once."""
        self._impatient = impatient
        self.seed, self._patience, self.history = seed, patience, History()
        self.nova_fails, self.stopping = False, threading.Event()
        self.finished, self._awaiting = [], set()
        self._plugged = {}  # Each attempt's number, by chassis and OpenFlow port.
        self._numbers, self._plugging = itertools.count(1), threading.Lock()
        self.cloud = stack.enter_context(ClusteredCloud(sabotage))
        self.lab = self.cloud.lab
        if folder := os.environ.get("FAULTS_LOGS"):
            stack.callback(self._keep, folder)
        self._servers = dict(self._boot() for _ in range(_SERVERS))
        self.cloud.nova.answer = self._hear
        self.switches = Switches(self.lab, HOSTS, _OWN_FLOW, self._see_flow)
        stack.callback(self.switches.close)
        time.sleep(5)  # For the boots' own events.

    def managers(self):
        return [threading.Thread(target=self._manage, args=[p]) for p in self._servers]

    def calm(self):
        """Wait until each attempt that has its flow is heard, or is given up as lost."""
        attempts, flows = self.history.attempts, self.history.flows
        due = {n for n in set(self._awaiting) if (attempts[n].destination, n) in flows}
        wait_until(lambda: not due & self._awaiting, timeout=self._patience + 130)

    def _keep(self, folder):
        """The logs and the history, for reading afterwards."""
        for log in (*self.lab.folder.rglob("*.log"), *self.lab.folder.rglob("stderr")):
            copy = Path(folder) / log.relative_to(self.lab.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(log, copy)
        offset = time.time() - time.monotonic()
        (Path(folder) / "history").write_bytes(pickle.dumps((offset, self.history)))

    def _boot(self):
        server = str(uuid.uuid4())
        made = self.cloud.create(
            "port",
            network_id=self.cloud.network,
            device_id=server,
            device_owner="compute:nova",
            **{"binding:host_id": HOSTS[0]},
        )
        port = made["id"]
        self.lab.ports[port] = Port(port, made["mac_address"], "")
        self.history.deliveries[port] = []
        self._plug(port, HOSTS[0])
        return port, server

    def _hear(self, request):
        accepted = not self.nova_fails
        is_neutrons = "novaclient" in request.headers["User-Agent"]
        for event in request.body["events"]:
            if event["name"] == "network-vif-plugged":
                self.history.deliveries[event["tag"]].append(
                    Delivery(
                        *(event["tag"], event["status"], request.at),
                        *(accepted, not is_neutrons),
                    )
                )
        return Recorder.accept(request) if accepted else 503

    def _manage(self, port):
        dice = random.Random(f"{self.seed} {list(self._servers).index(port)}")
        host, destination = HOSTS[0], None
        while not self.stopping.is_set():
            # After a rollback, half of the retries go to the same host.
            if destination in (None, host) or dice.random() < 0.5:
                destination = dice.choice([each for each in HOSTS if each != host])
            rolls_back = dice.random() < self._impatient
            gives_up_in = dice.expovariate(2) if rolls_back else None
            host = self._migrate(port, host, destination, gives_up_in)
            time.sleep(_AFTER)

    def _migrate(self, port, source, destination, gives_up_in):
        """Returns the host that the server is then on."""
        nova, server, number = self.cloud.nova, self._servers[port], next(self._numbers)
        nova.show_server(server, source, "migrating", "MIGRATING", ["preparing"])
        self._plugged[destination, self._plug(port, destination)] = number
        attempt, heard = Attempt(port, destination, 0), False
        with contextlib.suppress(requests.RequestException):  # Nova then rolls back.
            self._call("POST", port, "/bindings", {"binding": {"host": destination}})
            time.sleep(_BEFORE)
            attempt.began, self.history.attempts[number] = time.monotonic(), attempt
            self._set_profile(port, {"migrating_to": destination})
            heard = self._wait(number, gives_up_in)
        host, other = (destination, source) if heard else (source, destination)
        _insist(lambda: self._end(attempt, host, other))
        self.lab.chassis[other].unplug(port)
        self._await_idle(port, host)
        nova.show_server(server, host)
        self.finished += [number] * heard
        return host

    def _wait(self, number, gives_up_in):
        """Whether the guest may move."""
        attempt = self.history.attempts[number]

        def statuses():
            recent = self.history.deliveries[attempt.port][-50:]
            return [d.status for d in recent if d.accepted and d.at >= attempt.began]

        if gives_up_in is None:
            self._awaiting.add(number)
        try:
            found = wait_until(statuses, timeout=gives_up_in or self._patience)
        except LabError:
            attempt.awaited = gives_up_in is None
            return False
        finally:
            self._awaiting.discard(number)
        return found[0] == "completed"

    def _end(self, attempt, host, other):
        """A call that failed may have taken effect, so this can be repeated."""
        with _unless_answered(409):
            if host == attempt.destination:
                self._call("PUT", attempt.port, f"/bindings/{host}/activate")
            else:
                self._set_profile(attempt.port, {})
        attempt.ended = min(attempt.ended, time.monotonic())
        with _unless_answered(404):
            self._call("DELETE", attempt.port, f"/bindings/{other}")

    def _await_idle(self, port, host):
        """Nova, too, cleans up before it retries. Else SB may never show the gap."""
        idle = [
            ["logical_port", "==", port],
            ["options", "includes", as_map({"requested-chassis": host})],
            ["additional_chassis", "==", ["set", []]],
        ]
        nudge_at = time.monotonic() + 20

        def is_idle():
            nonlocal nudge_at
            time.sleep(0.2)
            if time.monotonic() > nudge_at:
                nudge_at += 20
                # Neutron's maintenance, which does not run here, repairs a lost write.
                _insist(lambda: self._set_profile(port, {}))
                for each in self.lab.chassis.values():
                    each.controller.appctl("recompute")
            return self.lab.sb.rows("Port_Binding", ["up"], *idle)

        retry(is_idle)

    def _set_profile(self, port, profile):
        self._call("PUT", port, "", {"port": {"binding:profile": profile}})

    def _call(self, method, port, path, body=None):
        url = random.choice(self.cloud.urls)
        self.cloud.api(method, f"ports/{port}{path}", body, url)

    def _plug(self, port, host):
        """Returns its OpenFlow port."""
        hypervisor = self.lab.chassis[host]
        with self._plugging:
            named = ["name", "==", hypervisor.guest(port).interface]
        hypervisor.plug(port)
        found = retry(
            lambda: hypervisor.ovs.rows(
                "Interface", ["ofport"], named, ["ofport", ">", 0]
            )
        )
        return found[0]["ofport"]

    def _see_flow(self, host, ofport):
        if number := self._plugged.get((host, ofport)):
            self.history.flows.setdefault((host, number), time.monotonic())


@contextlib.contextmanager
def _unless_answered(status):
    try:
        yield
    except requests.HTTPError as error:
        if error.response.status_code != status:
            raise


def _insist(call):
    for _ in range(200):
        try:
            return call()
        except requests.RequestException as error:
            last = error
            time.sleep(1)
    raise last
