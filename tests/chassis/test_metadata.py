"""Real haproxy and namespaces. The agent runs in the chassis's network namespace,
with a /run of its own. Guests ask at the metadata port's address in the lab's subnet.
"""

import contextlib
import hmac
import http.client
import http.server
import json
import os
import signal
import socket
import socketserver
import sys
import threading
import time
from pathlib import Path

import pytest

from neutron_ovn_migration import (
    finish_port,
    prepare_port,
    rollback_port,
    wait_for_port,
)
from neutron_ovn_migration.lab import programs, wait_until
from tests.support.steps import claim

NETWORK = "5b0c7d0e-64c1-4b7a-9a57-2f3e8d1c6a90"
NOTHING = {"namespaces": [], "ports": [], "devices": [], "haproxies": [], "files": []}
# Dies, with no clean-up, just before its Nth step that changes the host.
DYING = """
import os, signal, sys
from neutron_ovn_migration.chassis.extensions.metadata import haproxy
from neutron_ovn_migration.cli.main import main

left = int(os.environ["STEPS"])

def counted(step):
    def call(*args, **kwargs):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*args, **kwargs)
    return call

for owner, name in (
    (haproxy.Provisioner, "_run"), (haproxy.Provisioner, "_start_haproxy"),
    (haproxy.bridges, "add_port"), (haproxy.bridges, "delete_port"),
    (haproxy.Path, "write_text"), (haproxy.shutil, "rmtree"),
):
    setattr(owner, name, counted(getattr(owner, name)))
sys.exit(main())
"""


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps([(k.lower(), v) for k, v in self.headers.items()]).encode()
        )

    def log_message(self, *args):
        pass


class Host:
    def __init__(self, lab, background, file, cleanup):
        self.lab, self.chassis, self._background = lab, lab.chassis["dst"], background
        self.file = file
        script = "mount -t tmpfs none /run && touch /run/ready && exec sleep infinity"
        holder = lab._sandbox.spawn(
            ["unshare", "--mount", "sh", "-c", script], lab.folder
        )
        self.run = Path(f"/proc/{holder.pid}/root/run")
        wait_until((self.run / "ready").exists)
        self._enter = [
            *self.chassis.namespace.enter,
            f"--mount=/proc/{holder.pid}/ns/mnt",
        ]
        self._folders = {
            str(Path(programs.require(p)).parent) for p in ("ip", "haproxy")
        }
        cleanup.callback(self._end_haproxies)

    def start(self, steps=None):
        dying = {"command": [sys.executable, "-c", DYING], "STEPS": str(steps)}
        agent = self._background(
            *("chassis", "agent", "--config-file", self.file),
            prefix=self._enter,
            PATH=":".join([*self._folders, "/usr/bin", "/bin"]),
            **({} if steps is None else dying),
        )
        return agent

    def _end_haproxies(self):
        for pid in self.traces()["haproxies"]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def traces(self):
        state = Path(self.file).parent / "dst" / "metadata"
        haproxies = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                haproxies += [int(path.parent.name)] * (
                    bytes(state) in path.read_bytes()
                )
            except OSError:
                continue
        links = self.chassis.namespace.run(programs.require("ip"), "-json", "link")
        return {
            "namespaces": [path.name for path in self.run.glob("netns/*")],
            "ports": [
                p
                for p in self.chassis.vsctl("list-ports", "br-int").split()
                if "mig" in p
            ],
            "devices": [
                x["ifname"] for x in json.loads(links) if x["ifname"].startswith("mig")
            ],
            "haproxies": haproxies,
            "files": [path.name for path in state.glob("*")],
        }

    def provisioned(self):
        return all(len(found) == 1 for found in self.traces().values())

    def ask(self, port, timeout=0.9):
        """One try, too short for TCP to repeat a lost packet."""
        forged = {"X-Forwarded-For": "10.9.9.9", "X-OVN-Network-ID": "another"}
        headers = json.loads(self.request(port, "GET", forged, None, timeout)[1])
        return sorted(value for name, value in headers if name.startswith("x-"))

    def request(self, port, method, headers, body, timeout):
        namespace = self.chassis.guest(port).namespace
        with namespace.socket(socket.AF_INET, socket.SOCK_STREAM) as raw:
            raw.settimeout(timeout)
            raw.connect((self.lab.ports["metadata"].ip, 80))
            connection = http.client.HTTPConnection("metadata.invalid")
            connection.sock = raw
            connection.request(method, "/latest/meta-data/", body, headers)
            response = connection.getresponse()
            return response.status, response.read()


@pytest.fixture
def host(as_root, ovn_lab_factory, chassis_config, background, cleanup):
    lab, switch = ovn_lab_factory(("src", "dst")), f"neutron-{NETWORK}"
    lab.add_ports("p", on="src", switch=switch)
    lab.add_ports("metadata", switch=switch)
    lab.nbctl(
        *("--wait=sb", "set", "Logical_Switch_Port", "metadata", "type=localport"),
        "port_security=[]",
        'external_ids:"neutron:mtu"=8942',
        'external_ids:"neutron:device_owner"="network:distributed"',
        f'external_ids:"neutron:cidrs"="{lab.ports["metadata"].ip}/8"',
    )
    proxy = socketserver.UnixStreamServer(str(lab.folder / "proxy"), Echo)
    threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
    cleanup.callback(proxy.server_close)
    cleanup.callback(proxy.shutdown)
    text = f"metadata = true\nmetadata_proxy_socket = {proxy.server_address}"
    return Host(lab, background, chassis_config(lab, "dst", text), cleanup)


def whose(host, port):
    return sorted([NETWORK, host.lab.ports[port].ip])


def test_the_guest_is_answered_on_arrival_and_after_the_finish(host):
    """LP 2036118, as are the next two."""
    lab, agent = host.lab, host.start().wait_for_log("Watching chassis")
    prepare_port(lab.databases, "p", to="dst")
    time.sleep(0.6)
    assert host.traces() == NOTHING
    guest = host.chassis.plug("p")
    wait_for_port(lab.databases, "p")
    agent.wait_for_log("is provisioned")
    time.sleep(0.3)  # The guest's memory is being copied.
    guest.announce()
    wait_until(lambda: lab.activated("p"))
    assert host.ask("p") == whose(host, "p")
    before = host.traces()
    outer = host.chassis.namespace.run(
        programs.require("ip"), "link", "show", *before["devices"]
    )
    assert "mtu 8942" in outer
    finish_port(lab.databases, "p")
    time.sleep(2)
    assert (host.traces(), host.ask("p")) == (before, whose(host, "p"))


@pytest.mark.parametrize("neighbour", [False, True])
def test_a_rollback_tears_down_unless_another_port_needs_it(host, neighbour):
    agent = host.start()
    claim(host.lab, "p")
    agent.wait_for_log("is provisioned")
    if neighbour:
        host.lab.add_ports("q", on="dst", switch=f"neutron-{NETWORK}")
    rollback_port(host.lab.databases, "p")
    if neighbour:
        time.sleep(2)
        assert host.ask("q") == whose(host, "q")
    else:
        agent.wait_for_log("is torn down")
        assert host.traces() == NOTHING


def test_a_restart_keeps_it_and_a_dead_haproxy_is_replaced(host):
    claim(host.lab, "p")
    agent = host.start().wait_for_log("is provisioned")
    before = host.traces()
    agent.process.terminate()
    assert (agent.process.wait(5), host.ask("p", 5)) == (0, whose(host, "p"))
    agent = host.start().wait_for_log("Watching chassis")
    time.sleep(1.5)
    assert host.traces() == before
    os.kill(before["haproxies"][0], signal.SIGKILL)
    agent.wait_for_log("is provisioned")
    assert (host.provisioned(), host.ask("p", 5)) == (True, whose(host, "p"))


def dies(agent, unless):
    wait_until(lambda: agent.process.poll() is not None or unless in agent.log)
    return unless not in agent.log


@pytest.mark.slow
@pytest.mark.parametrize("then", ["finishes", "undoes"])
def test_killed_at_any_step_of_provisioning(host, then):
    claim(host.lab, "p")
    # The first step only looks for leftovers.
    for steps in range(1, 30):
        host.lab.request(["p"], "src", "dst")
        if not dies(host.start(steps), "is provisioned"):
            break
        assert host.traces() != NOTHING
        if then == "finishes":
            agent = host.start().wait_for_log("is provisioned")
            assert (host.provisioned(), host.ask("p", 5)) == (True, whose(host, "p")), (
                steps
            )
        host.lab.request(["p"], "src")
        agent = agent if then == "finishes" else host.start()
        agent.wait_for_log("is torn down").kill()
        assert host.traces() == NOTHING, steps
    assert 9 <= steps < 29


@pytest.mark.slow
def test_killed_at_any_step_of_tearing_down(host):
    claim(host.lab, "p")
    for steps in range(4):
        host.lab.request(["p"], "src", "dst")
        host.start().wait_for_log("is provisioned").kill()
        host.lab.request(["p"], "src")
        assert dies(host.start(steps), "is torn down")
        host.start().wait_for_log("is torn down").kill()
        assert host.traces() == NOTHING, steps


@pytest.mark.parametrize("sign", ["mark", "namespace"])
def test_it_refuses_to_run_beside_neutrons_agent(host, sign):
    claim(host.lab, "p")
    host.start().wait_for_log("is provisioned").kill()
    if sign == "mark":
        key = 'external_ids:"neutron:ovn-metadata-id"=x'
        host.lab.sbctl("set", "Chassis_Private", "dst", key)
    else:
        (host.run / "netns" / f"ovnmeta-{NETWORK}").touch()
    agent = host.start()
    assert agent.process.wait(30) == 2
    assert "Neutron's own agent serves metadata" in agent.log
    assert host.traces() | {"namespaces": []} == NOTHING


def test_a_chassis_that_registers_again_keeps_it(host):
    lab, controller = host.lab, host.chassis.controller
    claim(lab, "p")
    host.start().wait_for_log("is provisioned")
    before = host.traces()
    with lab.northd.frozen():
        controller.kill()
        lab.sbctl("chassis-del", "dst")
        lab.simulated.add("dst")
        time.sleep(3)
    assert host.traces() == before


class Nova(Echo):
    def do_POST(self):
        self.server.posted = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


@pytest.fixture
def proxied(host, cleanup):
    """Our own proxy, before a stand-in for Nova on the chassis's loopback."""
    nova = socketserver.TCPServer(None, Nova, bind_and_activate=False)
    nova.socket.close()
    nova.socket = host.chassis.namespace.socket(socket.AF_INET, socket.SOCK_STREAM)
    nova.socket.bind(("127.0.0.1", 8775))
    nova.socket.listen()
    threading.Thread(target=nova.serve_forever, args=(0.05,), daemon=True).start()
    cleanup.callback(nova.server_close)
    cleanup.callback(nova.shutdown)
    with open(host.file, "a") as file:
        file.write("\nnova_metadata_url = http://127.0.0.1:8775\n")
        file.write("metadata_proxy_shared_secret = hunter #2\n")
    for name in ("a", "b", "nameless"):
        host.lab.add_ports(name, on="dst", switch=f"neutron-{NETWORK}")
        ids = {"cidrs": f"{host.lab.ports[name].ip}/8", "project_id": f"project-{name}"}
        ids |= {} if name == "nameless" else {"device_id": f"server-{name}"}
        changes = [f'external_ids:"neutron:{k}"="{v}"' for k, v in ids.items()]
        host.lab.nbctl("--wait=sb", "set", "Logical_Switch_Port", name, *changes)
    host.agent, host.nova = host.start().wait_for_log("is provisioned"), nova
    host.lab.settle()
    return host


def test_nova_hears_whose_request_it_is_and_no_header_of_the_guests(proxied):
    forged = {"X-Instance-ID": "server-b", "X-Metadata-Provider": "another"}
    forged["X-Forwarded-For"] = proxied.lab.ports["b"].ip
    status, body = proxied.request("a", "POST", forged, b"password", 5)
    heard = {name: value for name, value in json.loads(body) if name.startswith("x-")}
    assert (status, proxied.nova.posted) == (200, b"password")
    assert heard == {
        "x-forwarded-for": proxied.lab.ports["a"].ip,
        "x-instance-id": "server-a",
        "x-tenant-id": "project-a",
        "x-instance-id-signature": hmac.digest(
            b"hunter #2", b"server-a", "sha256"
        ).hex(),
    }
    (pid,) = proxied.traces()["haproxies"]
    assert "Uid:\t65534\t" in Path(f"/proc/{pid}/status").read_text()
    assert "hunter" not in proxied.agent.log


def test_the_proxy_refuses_what_it_cannot_vouch_for(proxied):
    assert proxied.request("nameless", "GET", {}, None, 5)[0] == 404
    assert proxied.request("a", "POST", {"Content-Length": "70000"}, None, 5)[0] == 413
    same = f'external_ids:"neutron:cidrs"="{proxied.lab.ports["a"].ip}/8"'
    proxied.lab.nbctl("set", "Logical_Switch_Port", "b", same)
    wait_until(lambda: proxied.request("a", "GET", {}, None, 5)[0] == 404)
