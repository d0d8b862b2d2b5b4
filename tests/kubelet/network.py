"""The lab's OVN, where the chart expects Kube-OVN's."""

import base64
import contextlib
import os
import tempfile
from pathlib import Path

from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.ovn.reports import AGENT
from tests.kubelet.cluster import SERVICE_ADDRESSES
from tests.kubelet.enclosure import ADDRESS, NODE
from tests.support.tls import make_tls

NOBODY = 65534
_PORTS = {"nb": 6641, "sb": 6642}
_SYSTEM = "namespaces/kube-system"


class Network(Lab):
    """Two real chassis: "a", where VMs start and no kubelet runs, and the node's."""

    def __init__(self, cluster):
        super().__init__(("a", NODE), datapath="dummy", tls=make_tls(_stem()))
        self._cluster = cluster

    def __enter__(self):
        super().__enter__()
        for name in _PORTS:
            self._listen("add", name, "tcp")
            self._add_service(name)
        self._add_secret()
        self._publish_sockets()
        return self

    def reports(self):
        """The external_ids of the node's Chassis_Private row."""
        (row,) = self.sb.rows("Chassis_Private", ["external_ids"], ["name", "==", NODE])
        return dict(row["external_ids"][1])

    def promise(self):
        """What the node's agent says that it can report, once it has said so."""
        return wait_until(lambda: self.reports().get(AGENT), "the agent's promise")

    def forget_agent(self):
        self.sbctl("clear", "Chassis_Private", NODE, "external_ids")

    @contextlib.contextmanager
    def only_tls(self):
        """As with ENABLE_SSL: the same Services, which then refuse plain TCP."""
        self._switch("tcp", "ssl")
        try:
            yield
        finally:
            self._switch("ssl", "tcp")

    def _switch(self, old, new):
        for name in _PORTS:
            self._listen("remove", name, old)
            self._listen("add", name, new)

    def _listen(self, verb, name, scheme):
        remote = f"p{scheme}:{_PORTS[name]}:{ADDRESS}"
        getattr(self, name).leader().appctl(f"ovsdb-server/{verb}-remote", remote)

    def _add_service(self, database):
        name, ports = f"ovn-{database}", [{"name": "ovsdb", "port": _PORTS[database]}]
        spec = {"clusterIP": SERVICE_ADDRESSES[name], "ports": ports}
        service = {"metadata": {"name": name}, "spec": spec}
        self._cluster.call("POST", f"/api/v1/{_SYSTEM}/services", service)
        behind = {
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [ADDRESS]}],
            "ports": ports,
        }
        slices = f"/apis/discovery.k8s.io/v1/{_SYSTEM}/endpointslices"
        self._cluster.call("POST", slices, behind)

    def _add_secret(self):
        tls = self._tls
        files = {"cacert": tls.ca_cert, "cert": tls.certificate, "key": tls.private_key}
        data = {
            key: base64.b64encode(Path(file).read_bytes()).decode()
            for key, file in files.items()
        }
        secret = {"metadata": {"name": "kube-ovn-tls"}, "data": data}
        self._cluster.call("POST", f"/api/v1/{_SYSTEM}/secrets", secret)

    def _publish_sockets(self):
        """The lab keeps them in one folder, which would hide a mix-up of the two."""
        chassis = self.chassis[NODE]
        control = f"ovn-controller.{chassis.controller.pid}.ctl"
        for folder, names in (
            ("/run/openvswitch", ("db.sock", "br-int.mgmt")),
            ("/run/ovn", ("ovn-controller.pid", control)),
        ):
            os.mkdir(folder)
            for name in names:
                os.link(chassis.folder / name, f"{folder}/{name}")
                os.chown(f"{folder}/{name}", NOBODY, NOBODY)


def _stem():
    return Path(tempfile.mkdtemp(), "kube-ovn")
