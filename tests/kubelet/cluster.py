"""The lab's control plane, with all else that a cluster of one node has."""

import json
import os
from pathlib import Path

from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from tests.kubelet import contents, images
from tests.kubelet.commands import PATIENCE, run
from tests.kubelet.enclosure import ADDRESS, INSIDE, NODE, SERVICES

#: Kube-OVN's Services. Their addresses are fixed, so a plain name server will do.
SERVICE_ADDRESSES = {"ovn-nb": "10.96.0.11", "ovn-sb": "10.96.0.12"}

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# A profile would be loaded into the machine's kernel.
disable_apparmor = true
# Root may lack the capability to lower a score.
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{folder}"
"""
_ADDRESSING = {"subnet": "10.16.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
_POD_NETWORK = {
    "name": "pods",
    "cniVersion": "1.0.0",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", **_ADDRESSING}}],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # Only the node's own processes can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "failCgroupV1": False,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "volumePluginDir": "/var/lib/kubelet/flex",
    # The machine's disk may be nearly full, and no image can be pulled again.
    "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
}


class Cluster(Kubernetes):
    """For use in a `with` block, inside the enclosure. Its logs are in /var/log."""

    def __init__(self):
        if INSIDE not in os.environ:
            raise LabError("a kubelet must run only through tools/test-kubelet")
        super().__init__(mutating_policies=True)
        self._daemons = {}

    def kubectl(self, *arguments):
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", *arguments)

    def log(self, namespace, pod, container, timestamps=False):
        flags = (f"--container={container}", f"--timestamps={timestamps}")
        return self.kubectl("logs", f"--namespace={namespace}", pod, *flags)

    def watch(self, collection, name):
        """Each version of one object, from the present one on."""
        query = {"fieldSelector": f"metadata.name={name}", "timeoutSeconds": PATIENCE}
        # Without this it waits for a report of progress that this etcd does not send.
        query["resourceVersion"] = "0"
        with self._session.get(
            f"{self.url}{collection}?watch=true",
            params=query,
            stream=True,
            verify=self._authority,
            timeout=PATIENCE,
        ) as answer:
            for line in answer.iter_lines(chunk_size=None):
                yield json.loads(line)["object"]

    def start(self):
        """The lab's API server, but open to pods, and with service accounts."""
        dropped = ("--disable-admission-plugins", "--endpoint-reconciler-type")
        self._argv = [word for word in self._argv if not word.startswith(dropped)]
        self._argv += [  # Of two flags with one name, the later counts.
            *(f"--bind-address={ADDRESS}", f"--advertise-address={ADDRESS}"),
            f"--service-cluster-ip-range={SERVICES}",
            "--kubelet-preferred-address-types=InternalIP",
        ]
        self.url = self.url.replace("127.0.0.1", ADDRESS)
        super().start()

    def _start(self):
        self._start_containerd()
        super()._start()
        images.build_and_load()
        self._start_controllers()
        self._start_node()
        wait_until(self._is_ready, "the node to be ready", PATIENCE)

    def _start_containerd(self):
        (networks := self.folder / "cni").mkdir()
        (networks / "pods.conflist").write_text(json.dumps(_POD_NETWORK))
        plugins = contents.RUNTIME / "root/usr/lib/cni"
        (self.folder / "containerd.toml").write_text(
            _CONTAINERD.format(pause=images.PAUSE, plugins=plugins, folder=networks)
        )
        self._spawn("containerd", "--config=containerd.toml")

    def _start_controllers(self):
        alone = ("--leader-elect=false", "--secure-port=0")
        self._spawn("kube-scheduler", f"--kubeconfig={self.kubeconfig}", *alone)
        self._spawn(
            *("kube-controller-manager", f"--kubeconfig={self.kubeconfig}", *alone),
            f"--root-ca-file={self._authority}",
            f"--flex-volume-plugin-dir={_KUBELET['volumePluginDir']}",
            # It would delete the source launchers, whose node has no kubelet.
            "--controllers=*,-pod-garbage-collector-controller",
        )

    def _start_node(self):
        self._spawn(
            *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-hosts"),
            *("--no-resolv", "--local=/#/"),
            *(
                f"--host-record={name}.kube-system.svc.cluster.local,{address}"
                for name, address in SERVICE_ADDRESSES.items()
            ),
        )
        self._spawn(
            *("kube-proxy", f"--kubeconfig={self.kubeconfig}", "--oom-score-adj=0"),
            "--conntrack-max-per-core=0",  # That limit is the whole machine's.
        )
        (self.folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        self._spawn(
            *("kubelet", f"--kubeconfig={self.kubeconfig}", "--config=kubelet.json"),
            f"--node-ip={ADDRESS}",
        )

    def _spawn(self, program, *arguments):
        log = Path(f"/var/log/{program}.log")
        child = self._sandbox.spawn([program, *arguments], self.folder, log)
        self._daemons[log] = child

    def _is_ready(self):
        for log, child in self._daemons.items():
            if child.poll() is not None:
                raise LabError(f"{log.stem} exited: {log.read_text()[-1000:]}")
        return any(
            node["metadata"]["name"] == NODE and not node["spec"].get("taints")
            for node in self.call("GET", "/api/v1/nodes")["items"]
        )
