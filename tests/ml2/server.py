"""Plays Nova's part in a live migration, call for call."""

import time
import uuid

from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.lab.guests.guest import Port
from tests.ml2.cloud import BATCH


def eventually(probe, timeout=10):
    try:
        return wait_until(probe, timeout=timeout)
    except LabError:
        return False


class Server:
    """A running server. Its hosts are the real chassis, or two new simulated ones."""

    def __init__(self, cloud, ports=1, *, real=False, datapath="system", subports=0):
        self.cloud, self.lab, self.real = cloud, cloud.lab, real
        self.id = str(uuid.uuid4())
        self.src, self.dst = "src", "dst"
        if not real:
            self.src, self.dst = f"src-{self.id[:6]}", f"dst-{self.id[:6]}"
            # As in a real cloud, a chassis's name is not its host's.
            self.lab.simulated.add(self.chassis(self.src), hostname=self.src)
            self.lab.simulated.add(
                self.chassis(self.dst), hostname=self.dst, datapath_type=datapath
            )
            time.sleep(0.5)  # For every worker to learn of them.
        self._since = 0
        bound = {
            "device_id": self.id,
            "device_owner": "compute:nova",
            "binding:host_id": self.src,
        }
        self.ports = [self._port(**bound) for _ in range(ports)]
        self.subports = [self._port() for _ in range(subports)]
        if subports:
            members = [
                {"port_id": port, "segmentation_type": "vlan", "segmentation_id": tag}
                for tag, port in enumerate(self.subports, 100)
            ]
            self.trunk = cloud.create("trunk", port_id=self.ports[0], sub_ports=members)
        self.lab._wait_for_bindings(self.ports + self.subports)
        self.run_on(self.src)
        wait_until(lambda: set(self.heard()) == set(self.ports), "the boot's events")
        # Neutron announces a boot twice, and on a busy machine seconds apart. A worker
        # that has only just started can merge the two.
        eventually(lambda: all(self.heard().count(p) >= 2 for p in self.ports), 30)
        # And once more for each further worker that first announced the port down.
        eventually(lambda: self._told("plugged") >= self._told("unplugged") + ports)
        wait_until(self.is_active, "the ports to be ACTIVE")
        self.forget()

    def chassis(self, host):
        return host if self.real else f"id-of-{host}"

    def _port(self, **fields):
        def create():
            made = self.cloud.create("port", network_id=self.cloud.network, **fields)
            if made["binding:vif_type"] != "binding_failed":
                return made
            self.cloud.api(
                "DELETE", f"ports/{made['id']}"
            )  # A worker lacks the host yet.
            return None

        port = wait_until(create, "a port that is bound")
        self.lab.ports[port["id"]] = Port(port["id"], port["mac_address"], "")
        return port["id"]

    # Nova's calls.

    def bind(self):
        for port in self.ports:
            self.cloud.api(
                "POST", f"ports/{port}/bindings", {"binding": {"host": self.dst}}
            )

    def update(self, fields):
        for port in self.ports:
            self.cloud.api("PUT", f"ports/{port}", {"port": fields})

    def mark(self):
        self.update({"binding:profile": {"migrating_to": self.dst}})

    def begin(self):
        self.tell_nova("migrating", "MIGRATING", ["running"])
        self.bind()
        if self.real:
            self.plug(self.dst)
        self.mark()
        self.await_request(f"{self.src},{self.dst}")
        return self

    def activate(self):
        for port in self.ports:
            self.cloud.api("PUT", f"ports/{port}/bindings/{self.dst}/activate")

    def roll_back(self):
        self.update({"binding:profile": {}})
        self.unbind(self.dst)
        self.await_request(self.src)
        if self.real:
            self.unplug(self.dst)
        else:
            self.lab.simulated.withdraw(*self.ports)

    def unbind(self, host):
        for port in self.ports:
            self.cloud.api("DELETE", f"ports/{port}/bindings/{host}")

    def tell_nova(self, task=None, status="ACTIVE", migrations=(), host=None):
        """Set what Nova's stand-in says of this server."""
        self.cloud.nova.show_server(self.id, host or self.src, task, status, migrations)

    # The hosts.

    def plug(self, host):
        for port in self.ports:
            self.lab.chassis[host].plug(port)

    def unplug(self, host):
        for port in self.ports:
            self.lab.chassis[host].unplug(port)

    def run_on(self, host):
        if self.real:
            self.plug(host)
        else:
            self.lab.simulated.bind(self.chassis(host), *self.ports, *self.subports)

    def claim(self, bump_within=5):
        """Claim all ports at once. Returns the generation from before."""
        before = self.lab.generation
        self.lab.simulated.claim(dict.fromkeys(self.ports, self.chassis(self.dst)))
        eventually(lambda: self.lab.sb_generation > before, bump_within)
        time.sleep(0.5)
        return before

    def ack(self, generation=None):
        generation = generation or self.lab.sb_generation
        for host in (self.src, self.dst):
            self.lab.simulated.acknowledge(self.chassis(host), generation)

    # What can be seen.

    def events(self, status="completed"):
        """Each `network-vif-plugged` that Nova took since `forget`, with its time."""
        return [
            (event["tag"], request.at)
            for request in self.cloud.nova.requests[self._since :]
            if request.status == 200
            for event in request.body["events"]
            if event["name"] == "network-vif-plugged"
            and (event["server_uuid"], event["status"]) == (self.id, status)
        ]

    def _told(self, what):
        return sum(
            (event["server_uuid"], event["name"]) == (self.id, f"network-vif-{what}")
            for request in self.cloud.nova.requests
            for event in (request.body or {}).get("events", [])
        )

    def heard(self, status="completed"):
        return [port for port, _ in self.events(status)]

    def hears_all(self, timeout=8):
        """With a simulated destination that answers every bump."""

        def done():
            if not self.real:
                self.ack()
            return set(self.heard()) == set(self.ports)

        return eventually(done, timeout)

    def hears_nothing(self):
        time.sleep(BATCH)
        return not self.heard()

    def forget(self):
        """Wait until Neutron's batches have drained, and then ignore the past."""

        def drained():
            requests = self.cloud.nova.requests
            return not requests or time.monotonic() - requests[-1].at > BATCH

        wait_until(drained, "Neutron to fall silent")
        self._since = len(self.cloud.nova.requests)

    def statuses(self):
        return {
            self.cloud.api("GET", f"ports/{p}")["port"]["status"] for p in self.ports
        }

    def is_active(self):
        return self.statuses() == {"ACTIVE"}

    def bindings(self):
        found = self.cloud.api("GET", f"ports/{self.ports[0]}/bindings")["bindings"]
        return {binding["host"]: binding["status"] for binding in found}

    def requested(self):
        key = "options:requested-chassis"
        return self.lab.nbctl("get", "Logical_Switch_Port", self.ports[0], key).strip(
            '"\n'
        )

    def await_request(self, value):
        option = ["map", [["requested-chassis", value]]]
        self.lab._wait_for_bindings(self.ports, ["options", "includes", option])
