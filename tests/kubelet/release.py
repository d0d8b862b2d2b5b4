"""The chart's release, and the pods that the kubelet runs for it."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.lab import wait_until
from tests.kubelet.commands import PATIENCE, run
from tests.kubevirt.chart import CHART

CONTROLLER, AGENT = "ovn-migration", "ovn-migration-chassis"
NAMESPACE = "kube-system"
#: The values of `chassis` for an agent in a network of its own, with no capability.
UNPRIVILEGED = {"hostNetwork": False}
_NAME = "ovn-migration"
_KINDS = (
    *("deployments", "daemonsets", "replicasets", "jobs", "pods", "configmaps"),
    *("services", "secrets", "serviceaccounts", "poddisruptionbudgets", "leases"),
    *("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
    *("mutatingadmissionpolicies", "mutatingadmissionpolicybindings"),
    *("validatingadmissionpolicies", "validatingadmissionpolicybindings"),
)


class Release:
    def __init__(self, cluster):
        self._cluster = cluster
        # A copy, so that it stays the chart of the image that was built.
        self._chart = shutil.copytree(CHART, cluster.folder / "chart")

    def install(self, wait=True, **values):
        self._apply("install", wait, values)

    def upgrade(self, wait=True, **values):
        self._apply("upgrade", wait, values, "--reuse-values")

    def upgrade_meanwhile(self, **values):
        """A future, which is done when the rollout is."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(self.upgrade, **values)
        pool.shutdown(wait=False)
        return future

    def uninstall(self, *flags):
        """Returns once the pods have ended."""
        self._helm("uninstall", _NAME, "--ignore-not-found", *flags)
        wait_until(
            lambda: not (self.pods(CONTROLLER) or self.pods(AGENT)),
            "the pods to end",
            PATIENCE,
        )

    def clear(self):
        """Make way for the next release, whatever state this one is in."""
        self.uninstall("--no-hooks")
        for name in self.objects():
            self.kubectl("delete", "--ignore-not-found", name)

    def objects(self):
        """All that has the release's name in its own, as kind/name."""
        listed = self.kubectl("get", ",".join(_KINDS), "--output=name")
        return [name for name in listed.split() if _NAME in name]

    def pods(self, app):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app={app}"
        return {
            pod["metadata"]["name"]: pod
            for pod in self._cluster.call("GET", path)["items"]
        }

    def ready(self, app):
        """The names of the pods that are ready, and are not being deleted."""
        return {
            name
            for name, pod in self.pods(app).items()
            if "deletionTimestamp" not in pod["metadata"]
            and conditions(pod).get("Ready", {}).get("status") == "True"
        }

    def metrics(self, pod):
        """Each sample's value, by its name with its labels."""
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}:9476/proxy/metrics"
        lines = self.kubectl("get", f"--raw={path}").splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    @contextlib.contextmanager
    def agent_frozen(self):
        (pod,) = self.pods(AGENT).values()
        (status,) = pod["status"]["containerStatuses"]
        container = status["containerID"].removeprefix("containerd://")
        run("ctr", "--namespace=k8s.io", "tasks", "pause", container)
        try:
            yield
        finally:
            run("ctr", "--namespace=k8s.io", "tasks", "resume", container)

    def in_agent(self, *argv):
        return self.kubectl("exec", f"daemonset/{AGENT}", "-c", "agent", "--", *argv)

    def kubectl(self, *arguments):
        return self._cluster.kubectl(f"--namespace={NAMESPACE}", *arguments)

    def _apply(self, verb, wait, values, *flags):
        flags += ("--wait",) if wait else ()
        self._helm(verb, _NAME, self._chart, "--values=-", *flags, values=values)

    def _helm(self, *arguments, values=None):
        run(
            *("helm", *arguments, f"--namespace={NAMESPACE}", f"--timeout={PATIENCE}s"),
            f"--kubeconfig={self._cluster.kubeconfig}",
            stdin=json.dumps(values),
        )


def conditions(pod):
    return {each["type"]: each for each in pod["status"].get("conditions", ())}
