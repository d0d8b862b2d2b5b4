"""A namespace whose VMs migrate to the node, where the kubelet runs their launchers."""

import contextlib
import itertools

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration
from tests.kubelet.commands import PATIENCE
from tests.kubelet.enclosure import NODE
from tests.kubevirt.world import OPT_IN, World

HOLD, RELEASED = "ovn-migration-hold", "ovn-migration/released"


class Tenant(World):
    def __init__(self, cluster, network, opts_in=True):
        super().__init__(cluster, network, None)
        self._numbers = itertools.count()
        self._root = f"/api/v1/namespaces/{self.namespace}"
        self.label(OPT_IN if opts_in else {})
        wait_until(
            lambda: cluster.call("GET", f"{self._root}/serviceaccounts")["items"],
            "the default account",
        )

    def migrate(self, plugged=True):
        """Start a new VM's migration. Its flows cannot be ready until it is plugged."""
        move = Move(self.kube, self.vm(f"vm{next(self._numbers)}"))
        move.launch(NODE)
        move.enter("Scheduling")
        move.vm.net.set(move.source, NODE)
        if plugged:
            move.plug()
        return move

    @contextlib.contextmanager
    def held_by_the_switch(self):
        """A migration whose target has claimed the port, and installs no flow."""
        move = Move(self.kube, self.vm(f"vm{next(self._numbers)}"))
        move.plug()  # A switch that is stalled would not take the interface.
        with self.lab.chassis[NODE].stalled():
            move.launch(NODE)
            yield move.held()

    def await_policy(self, applies=True):
        """The API server follows a change of policies a second or more late."""
        labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/migrationJobUID": "none"}
        pod = {
            "metadata": {"name": "trial", "labels": labels},
            "spec": {"containers": [{"name": "compute", "image": "none"}]},
        }

        def follows():
            made = self.kube.call("POST", f"{self._root}/pods?dryRun=All", pod)
            return ("initContainers" in made["spec"]) == applies

        wait_until(follows, "the API server to follow the policy")

    def events(self, reason):
        """The kubelet's own Events lack the time by which a World sorts them."""
        path = f"/apis/events.k8s.io/v1/namespaces/{self.namespace}/events"
        return self.kube.call("GET", f"{path}?fieldSelector=reason={reason}")["items"]

    def events_of(self, move, reason):
        return [
            event
            for event in self.events(reason)
            if event["regarding"]["name"] == move.vm.name
        ]

    def told_of(self, move, reason):
        return wait_until(lambda: self.events_of(move, reason), f"a {reason} Event")[-1]

    def clear(self):
        super().clear()
        self.kube.call("DELETE", f"{self._root}/pods?gracePeriodSeconds=0")
        # As the CNI and Kube-OVN would, so that the next test meets none of these ports.
        for chassis in self.lab.chassis.values():
            for port in filter(self._owns, list(chassis._guests)):
                chassis.unplug(port)
        for port in filter(self._owns, self.lab.ports):
            self.lab.nbctl("lsp-del", port)

    def _owns(self, port):
        return port.endswith(f".{self.namespace}")


class Move(Migration):
    """A migration, and what the kubelet makes of its target launcher."""

    def __init__(self, cluster, vm):
        super().__init__(vm)
        self._cluster = cluster

    @property
    def pod(self):
        return self.vm.call("GET", f"{self.vm.pods}/{self.launcher}")

    @property
    def has_hold(self):
        return any(
            c["name"] == HOLD for c in self.pod["spec"].get("initContainers", ())
        )

    @property
    def is_released(self):
        return self.pod["metadata"]["annotations"].get(RELEASED) == self.uid

    @property
    def is_held(self):
        statuses = self.pod["status"].get("initContainerStatuses", ())
        runs = any("running" in status["state"] for status in statuses)
        return runs and not self.is_released

    def plug(self):
        self.vm.net.plug(NODE)

    def held(self):
        wait_until(lambda: self.is_held, "the hold's container to run")
        return self

    def running(self, timeout=PATIENCE):
        wait_until(
            lambda: self.pod["status"]["phase"] == "Running",
            f"{self.launcher} to run",
            timeout,
        )
        return self

    def log(self, container, timestamps=False):
        return self._cluster.log(
            self.vm.namespace, self.launcher, container, timestamps
        )

    def ending(self):
        """Once the launcher runs: "released", "ran out" or "not held"."""
        if not self.running().has_hold:
            return "not held"
        said = self.log(HOLD)
        if f"has released migration {self.uid}" in said:
            return "released"
        return "ran out" if "Not released after" in said else said

    def end(self):
        """A cancel, since the node has room for only so many launchers."""
        self.cancel(grace=1)
        self.vm.net.unplug(NODE)
