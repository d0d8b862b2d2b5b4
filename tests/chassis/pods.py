"""A VPC as Kube-OVN writes it, with a VM's launchers, two pods and a Service."""

import itertools
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.chassis.extensions.connections import packets
from neutron_ovn_migration.chassis.extensions.connections.entries import Key
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.guests.connection import Connection
from neutron_ovn_migration.lab.kubernetes.kube_ovn import KubeOvn
from tests.chassis.provider import OUTSIDE, Provider, join, nb

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
#: A chassis's name is random, and its host name is its node's.
CHASSIS = {"a": "id-a", "b": "id-b", "c": "id-c"}
GATEWAY, FLOATING, SERVICE = "10.0.255.254", "198.51.100.50", "10.96.0.10"
_SERVICE_PORTS = range(80, 88)
_OPTIONS = (
    "use_ct_inv_match=false",
    # Only Kube-OVN's own build of OVN knows these two.
    "ls_dnat_mod_dl_dst=true",
    "ls_ct_skip_dst_lport_ips=true",
)


class Vpc(KubeOvn):
    """Its VM runs on node a, and the pods and the gateway on node c."""

    def __init__(self, lab, stack, namespace="shop", name="vm"):
        super().__init__(lab, namespace, name, 0, "a")
        self.lab, self._stack, self._numbers = lab, stack, itertools.count(2000)
        self.ports = [port := f"{name}.{namespace}"]
        for node, chassis in CHASSIS.items():
            lab.chassis[chassis].vsctl(
                "set", "Open_vSwitch", ".", f"external_ids:hostname={node}"
            )
        self.guest = lab.add_traveller(port, on="id-a", external_ids=self._ids)
        owner = f"external_ids:vendor=kube-ovn external_ids:pod={namespace}/{name}"
        nb(
            lab,
            f"set Logical_Switch_Port {port} {owner}",
            f"lsp-set-port-security {port}",
        )
        lab.add_ports("old", "new", on="id-c")
        self.old, self.new = map(lab.chassis["id-c"].guest, ("old", "new"))
        self.provider = Provider(lab, stack, "external")
        for host in lab.chassis.values():
            host.vsctl(
                "set", "Bridge", "br-ex", "other_config:mac-learning-fallback=false"
            )
        self._add_router(port)
        self._add_security_group(port)
        self.serve(self.old)
        self.overwrite(["a"])
        lab.settle()
        assert self.guest.ping(OUTSIDE, 30)
        assert self.guest.ping(self.old.address, 30)

    def _add_router(self, port):
        lab, guest = self.lab, self.guest.port
        join(lab, "vpc", "net", f"02:aa:00:00:01:01 {GATEWAY}/16")
        join(lab, "vpc", "external", "02:aa:00:00:02:01 198.51.100.2/24")
        nb(
            lab,
            *(f"set NB_Global . options:{option}" for option in _OPTIONS),
            "lrp-set-gateway-chassis vpc-external id-c",
            f"lr-route-add vpc 0.0.0.0/0 {OUTSIDE}",
            "lr-nat-add vpc snat 198.51.100.2 10.0.0.0/16",
            # A floating IP is stateless, and has the port's own MAC address.
            f"--stateless lr-nat-add vpc dnat_and_snat {FLOATING} {guest.ip} "
            f"{port} {guest.mac}",
        )
        lab.nbctl("lr-policy-add", "vpc", "31000", "ip4.dst == 10.0.0.0/16", "allow")
        self.guest.namespace.ip(
            f"route add default via {GATEWAY}", f"route add {SERVICE} via {GATEWAY}"
        )

    def _add_security_group(self, port):
        served = "ip4 && tcp && 2000 <= tcp.dst <= 2999"
        rules = (
            ("ovn.sg.kubeovn_deny_all", "to-lport", 2003, "ip", "drop"),
            ("ovn.sg.kubeovn_deny_all", "from-lport", 2003, "ip", "drop"),
            ("ovn.sg.web", "from-lport", 18483, "ip4", "allow-related"),
            ("ovn.sg.web", "to-lport", 18483, served, "allow-related"),
        )
        has_tiers = not self.lab.version.startswith("23.03")
        for group in {rule[0] for rule in rules}:
            self.lab.nbctl("pg-add", group, port)
        for group, direction, priority, match, action in rules:
            side = "outport" if direction == "to-lport" else "inport"
            flags = ["--tier=2"] if has_tiers else []
            rule = (direction, str(priority), f"{side} == @{group} && {match}", action)
            self.lab.nbctl(*flags, "acl-add", group, *rule)

    def serve(self, *pods):
        """Make these the Service's backends."""
        for protocol, port in itertools.product(("tcp", "udp"), _SERVICE_PORTS):
            name = f"cluster-{protocol}-loadbalancer"
            backends = ",".join(f"{pod.address}:{8000 + port}" for pod in pods)
            nb(
                self.lab,
                f"--may-exist lb-add {name} {SERVICE}:{port} {backends} {protocol}",
                f"--may-exist ls-lb-add net {name}",
            )

    def plug(self, node):
        for _ in self.ports:
            self.guest.plug(CHASSIS[node], external_ids=self._ids)

    def unplug(self, node):
        self.guest.unplug(CHASSIS[node])

    def add(self, node):
        self.plug(node)
        host = self.lab.chassis[CHASSIS[node]]
        wait_until(lambda: host.is_installed(self.ports[0]), "ovn-installed")

    def start_agents(self, **options):
        for node in "ab":
            self._stack.enter_context(self.lab.chassis[CHASSIS[node]].agent(**options))

    def log(self, node="b"):
        return (self.lab.chassis[CHASSIS[node]].folder / "agent.log").read_text()

    def await_log(self, text, node="b"):
        wait_until(lambda: text in self.log(node), repr(text))

    def connect(self):
        """Open one of each kind of connection, and then give the Service a backend more."""
        guest, pod = self.guest.namespace, self.old.namespace
        outside, number = self.provider.outside, self._numbers.__next__
        made = {
            "to a pod": Connection(guest, pod, (self.old.address, number() + 5000)),
            "to a pod, UDP": Connection(guest, pod, (self.old.address, 7999), UDP),
            "from a pod": Connection(pod, guest, (self.guest.port.ip, number())),
            "floating IP, in": Connection(outside, guest, (FLOATING, number())),
            "floating IP, out": Connection(guest, outside, (OUTSIDE, number())),
            "Service, UDP": Connection(guest, pod, (SERVICE, 80), UDP, 8080),
        }
        for port in _SERVICE_PORTS:
            made[f"Service {port}"] = Connection(
                guest, pod, (SERVICE, port), TCP, 8000 + port
            )
        for connection in made.values():
            self._stack.callback(connection.close)
        self.serve(self.old, self.new)
        self.lab.settle()
        return made

    def speak_as_the_pod(self, node, connection):
        """What a CNI and the pod's own kernel may send while the guest is elsewhere."""
        mac = frames.mac_bytes(self.guest.port.mac)
        ends = connection.client.getsockname(), connection.client.getpeername()
        own, far = (socket.inet_aton(address) for address, _ in ends)
        segment = packets.craft(
            Key(socket.IPPROTO_TCP, own, far, ends[0][1], ends[1][1])
        )
        for frame in (
            frames.gratuitous_arp(mac, own),
            frames.neighbour_advertisement(
                mac, socket.inet_pton(socket.AF_INET6, "fd00::1")
            ),
            frames.probe(mac, own),
            segment[:6] + mac + segment[12:],
        ):
            self.guest.leak(CHASSIS[node], frame)

    def cut_over(self, node="b", announce=True):
        self.guest.pause()
        time.sleep(0.1)
        self.guest.resume(CHASSIS[node], announce=announce)


def lost(connections, timeout=10):
    """The names of those that do not work both ways. The far end speaks first."""

    def works(name):
        connection = connections[name]
        ways = [connection.reaches_client, connection.reaches_server]
        if name in ("from a pod", "floating IP, in"):
            ways.reverse()
        if "UDP" not in name:
            return all(way(timeout) for way in ways)
        # A datagram is not sent again.
        return all(any(way(timeout / 20) for _ in range(20)) for way in ways)

    with ThreadPoolExecutor(len(connections)) as pool:
        results = pool.map(works, connections)
    return [name for name, ok in zip(connections, results, strict=True) if not ok]
