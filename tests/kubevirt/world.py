"""Real OVN and a real API server, with the controller under its shipped role."""

import contextlib
import itertools
import time

import yaml

from neutron_ovn_migration.kubevirt.api import Api
from neutron_ovn_migration.kubevirt.controller import Controller
from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.lab.kubernetes.kube_ovn import KubeOvn
from neutron_ovn_migration.lab.kubernetes.kubevirt import Instance, Migration
from tests.kubevirt.chart import MANIFESTS

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ovn-migration"
OPT_IN = {"ovn-migration/hold": "true"}
QUIET = 0.7
_numbers = itertools.count()


def apply(kube, manifest, query=""):
    for item in yaml.safe_load_all((MANIFESTS / manifest).read_text()):
        version, namespace = item["apiVersion"], item["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else "/api/v1"
        path += f"/namespaces/{namespace}" if namespace else ""
        kube.call("POST", f"{path}/{item['kind'].lower()}s{query}", item)


def account(kube, name="ovn-migration"):
    """A kubeconfig for a service account."""
    path = f"/api/v1/namespaces/kube-system/serviceaccounts/{name}/token"
    token = kube.call("POST", path, {"spec": {"expirationSeconds": 86400}})
    return kube.write_kubeconfig(name, token["status"]["token"])


def started(kube):
    def namespace():
        with contextlib.suppress(LabError):
            return kube.call("GET", "/api/v1/namespaces/kube-system")

    wait_until(namespace)
    return kube


def install(kube):
    apply(started(kube), "rbac.yaml")
    kube.ours = account(kube)
    return kube


def await_hold_policy(kube):
    """The API server applies a new policy only a second or more after it has stored it."""
    (world := World(kube, None, None)).label(OPT_IN)
    migration = Migration(vm := Instance(kube, world.namespace, "vm", "a"))

    def is_applied():
        pod = vm.call("GET", f"{vm.pods}/{vm.add_launcher(None, migration)}")
        return "initContainers" in pod["spec"]

    wait_until(is_applied, "the policy")
    world.clear()


class World:
    def __init__(self, kube, lab, cleanup):
        self.kube, self.lab, self._cleanup = kube, lab, cleanup
        self.namespace = f"test{next(_numbers)}"
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def label(self, labels):
        path = f"/api/v1/namespaces/{self.namespace}"
        self.kube.call("PATCH", path, {"metadata": {"labels": labels}})

    def clear(self):
        root = f"/apis/kubevirt.io/v1/namespaces/{self.namespace}"
        migrations = f"{root}/virtualmachineinstancemigrations"
        for item in self.kube.call("GET", migrations)["items"]:
            path = f"{migrations}/{item['metadata']['name']}"
            self.kube.call("PATCH", path, {"metadata": {"finalizers": None}})
        self.kube.call("DELETE", migrations)
        self.kube.call("DELETE", f"{root}/virtualmachineinstances")

    def warnings(self):
        return [event["note"] for event in self.events() if event["type"] == "Warning"]

    def controller(self, mode="assist", **options):
        made = Controller(
            Api(self.kube.ours, 5), self.lab.databases, mode=mode, **options
        )
        self._cleanup.enter_context(made)
        return made

    def vm(self, name="vm", *, nics=1, pin=("a",), **options):
        """It runs on node a. Its port exists after it, as with Kube-OVN."""
        vm = Instance(self.kube, self.namespace, name, "a", **options)
        vm.net = KubeOvn(self.lab, self.namespace, name, nics, "a")
        vm.on_launcher_collected = vm.net.clean
        if vm.net.ports and "a" not in self.lab.chassis:
            self.lab.simulated.bind("id-a", *vm.net.ports)
        if pin:
            vm.net.overwrite(pin)
        return vm

    def prepared(self, vm, to="b"):
        migration = Migration(vm)
        migration.launch(to)
        becomes(vm, f"{vm.node},{to}+rarp")
        return migration

    def events(self, reason=None):
        path = f"/apis/events.k8s.io/v1/namespaces/{self.namespace}/events"
        found = sorted(
            self.kube.call("GET", path)["items"], key=lambda e: e["eventTime"]
        )
        return [event for event in found if reason in (None, event["reason"])]

    def told(self, reason):
        return wait_until(lambda: self.events(reason), f"a {reason} Event", 20)[-1]

    def versions(self):
        """These change with every write to a port, or to the counter."""
        rows = self.lab.nb.rows("Logical_Switch_Port", ["name", "_version"])
        return {row["name"]: row["_version"] for row in rows}, self.lab.generation

    @contextlib.contextmanager
    def no_write(self):
        before, _ = self.versions()
        yield
        time.sleep(QUIET)
        assert self.versions()[0] == before


def placement(vm):
    """Such as "a,b+rarp". A VM's ports must agree."""
    found = {
        "+".join(
            filter(None, (o.get("requested-chassis"), o.get("activation-strategy")))
        )
        for o in map(vm.net.options, vm.net.ports)
    }
    return " or ".join(sorted(found))


def becomes(vm, wanted, timeout=10):
    with contextlib.suppress(LabError):
        wait_until(lambda: placement(vm) == wanted, timeout=timeout)
    assert placement(vm) == wanted


def stays(vm, wanted):
    time.sleep(QUIET)
    assert placement(vm) == wanted


def finish(migration):
    migration.hand_off()
    migration.copy()
    migration.arrive()
    migration.succeed()
