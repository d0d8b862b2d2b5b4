"""Servers through Nova's API, and what their guests answer."""

import contextlib
import itertools
import re
import signal
import socket
import subprocess
import tempfile
import time

from neutron_ovn_migration.lab import wait_until
from tests.cloud.contents import SHELL


def slowly(probe, what, timeout=400):
    return wait_until(lambda: probe() or time.sleep(1), what, timeout)


class Server:
    def __init__(self, api, host, networks, name="guest", group=None):
        """Each network is a name, or a port."""
        self._api, self.nova = api, api.compute
        self.id = self.nova.create_server(
            name=name,
            flavor_id=self.nova.find_flavor("tiny").id,
            image_id=api.image.find_image("guest").id,
            availability_zone=f"nova:{host}",
            networks=[
                {"uuid": api.network.find_network(n).id}
                if isinstance(n, str)
                else {"port": n.id}
                for n in networks
            ],
            **({"scheduler_hints": {"group": group}} if group else {}),
        ).id

    @property
    def now(self):
        return self.nova.get_server(self.id)

    @property
    def ports(self):
        return list(self._api.network.ports(device_id=self.id))

    @property
    def addresses(self):
        return [port.fixed_ips[0]["ip_address"] for port in self.ports]

    @property
    def migration(self):
        """The latest."""
        return max(self.nova.migrations(server_id=self.id), key=lambda m: int(m.id))

    def at_rest(self, status="ACTIVE"):
        """Returns its host."""

        def settled():
            now = self.now
            assert now.status != "ERROR", now.fault
            return now.status == status and not now.task_state and now

        return slowly(settled, f"the server to be {status}").compute_host

    def answers(self, *more):
        for address in (*self.addresses, *more):
            ping = ["ping", "-c1", "-W1", address]
            slowly(
                lambda ping=ping: (
                    not subprocess.run(ping, capture_output=True).returncode
                ),
                f"an answer from {address}",
                150,
            )
        return True

    def sh(self, script):
        """Run it in the guest, and return its output."""
        with socket.create_connection((min(self.addresses), SHELL), 60) as shell:
            shell.sendall(f"exec 2>&1; {script}; exit\n".encode())
            return shell.makefile().read()

    def add_floating_ip(self):
        address = self._float(self._first_port)
        # If Neutron restarts while Nova looks, Nova forgets the network's MTU.
        slowly(lambda: address in str(self.now.addresses), "Nova to show the address")
        return address

    def add_virtual_ip(self):
        """As for keepalived. Returns its floating IP."""
        neutron, parent = self._api.network, self._first_port
        port = neutron.create_port(network_id=parent.network_id)
        address = port.fixed_ips[0]["ip_address"]
        neutron.update_port(parent, allowed_address_pairs=[{"ip_address": address}])
        self.sh(f"ip address add {address}/32 dev eth0")
        self.answers(address)  # Its answer to the ARP binds the virtual port.
        return self._float(port)

    def migrate_and_finish_late(self, cloud, host, seconds):
        source = self.now.compute_host
        with self.before_the_finish(cloud, host):
            time.sleep(seconds)
            pin = cloud.ovn("ovn-nbctl", "lsp-get-options", self._first_port.id)
            assert f"requested-chassis={source},{host}" in pin

    @contextlib.contextmanager
    def before_the_finish(self, cloud, host):
        """The guest runs there, and Nova on the source stands still."""
        source, name = cloud.nodes[self.now.compute_host], self.now.instance_name
        source.virsh("migrate-setspeed", name, "1")
        self.migrate(host)
        slowly(
            lambda: "Memory remaining" in source.virsh("domjobinfo", name), "the copy"
        )
        with source.frozen("nova-compute"):
            source.virsh("migrate-setspeed", name, "1000")
            state = cloud.nodes[host].virsh
            slowly(lambda: "running" in state("domstate", name), "the cut-over")
            yield

    @property
    def _first_port(self):
        return min(self.ports, key=lambda port: port.fixed_ips[0]["ip_address"])

    def _float(self, port):
        neutron = self._api.network
        public = neutron.find_network("public").id
        return neutron.create_ip(
            floating_network_id=public, port_id=port.id
        ).floating_ip_address

    def migrate(self, host):
        self.nova.live_migrate_server(self.id, host=host, block_migration="auto")

    def result(self):
        """How Nova says that the migration ended, and where the server is."""
        host = self.at_rest()
        ended = ("completed", "error", "failed", "cancelled")
        return slowly(
            lambda: (s := self.migration.status) in ended and s, "an end"
        ), host


@contextlib.contextmanager
def pinging(addresses, interval=0.1, measure=max):
    """Afterwards the dictionary has a measure of each address's gaps, in seconds."""
    silences, argv = {}, ["ping", "-nD", "-i", str(interval), "-w", "1000"]
    with contextlib.ExitStack() as stack:
        logs = {
            each: stack.enter_context(tempfile.TemporaryFile("w+"))
            for each in addresses
        }
        began = time.time()
        pings = [
            subprocess.Popen([*argv, each], stdout=log) for each, log in logs.items()
        ]
        try:
            yield silences
            time.sleep(3)  # Nova's activation reaches OVN after it has finished.
        finally:
            ended = time.time()
            for ping in pings:
                ping.send_signal(signal.SIGINT)
                ping.wait(10)
        for address, log in logs.items():
            log.seek(0)
            replies = map(
                float, re.findall(r"^\[([\d.]+)\] \d+ bytes", log.read(), re.M)
            )
            pairs = itertools.pairwise([began, *replies, ended])
            silences[address] = round(measure(b - a for a, b in pairs), 2)
    print("Silences:", silences)
