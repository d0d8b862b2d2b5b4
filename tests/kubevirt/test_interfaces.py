"""`chassis interfaces`, on a real API server and a real OVS database. kube-ovn 5811."""

import json

import pytest

from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.kubernetes.kubevirt import Instance
from neutron_ovn_migration.lab.ovn.database import Database
from neutron_ovn_migration.ovn import bridges
from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovsdb.operations import as_map, insert, update
from tests.support.command import run

LONG = "vm-" + "a" * 67


class Node:
    def __init__(self, world):
        self.world, lab = world, world.lab
        self.ovs = Database(
            lab._sandbox, lab.folder / "ovs", VSWITCH, programs.schema("vswitch")
        )
        root = {
            "bridges": ["named-uuid", "b"],
            "external_ids": as_map({"hostname": "b"}),
        }
        self.ovs.transact(
            insert("Bridge", {"name": "br-int"}, "b"), insert("Open_vSwitch", root)
        )
        spec = {"nodeName": "b", "containers": [{"name": "c", "image": "none"}]}
        cni = {"metadata": {"name": "kube-ovn-cni"}, "spec": spec}
        world.kube.call("POST", f"/api/v1/namespaces/{world.namespace}/pods", cni)
        self.flags = ["chassis", "interfaces", "--json", "--ovs", self.ovs.remote]
        self.flags += ["--kubeconfig", world.kube.ours]

    def plug(self, name, link="down", **ids):
        ids = {"pod_name": name, "pod_namespace": self.world.namespace} | ids
        with self.ovs._connect() as ovs:
            bridges.add_port(ovs, "br-int", name, {k: v for k, v in ids.items() if v})
        self.link(name, link)

    def link(self, name, state):
        self.ovs.transact(
            update("Interface", {"link_state": state}, ["name", "==", name])
        )

    def vm(self, name, *phases, node="b", hostname="web"):
        """With a launcher in each phase, and an interface."""
        vm = Instance(
            self.world.kube, self.world.namespace, name, node, hostname=hostname
        )
        for number, phase in enumerate(phases):
            vm.set_pod(vm.add_launcher(node) if number else vm.launcher, phase)
        self.plug(name)
        return vm

    def names(self):
        return {row["name"] for row in self.ovs.rows("Interface", ["name"])}


@pytest.fixture
def node(world):
    return Node(world)


def verdicts(text):
    document = json.loads(text)
    return {row["name"]: row["verdict"] for row in document["interfaces"]}


def test_the_whole_matrix(node):
    def patch(vm, metadata):
        vm.call("PATCH", f"{vm.pods}/{vm.launcher}", {"metadata": metadata})

    def plain(name, phase):
        spec = {"nodeName": "b", "containers": [{"name": "c", "image": "none"}]}
        running.call("POST", running.pods, {"metadata": {"name": name}, "spec": spec})
        running.set_pod(name, phase)
        node.plug(name)

    running = node.vm("running", "Running")
    node.vm("pending", "Pending")
    node.vm("dotted.name")
    node.vm("old-and-new", "Succeeded", "Pending")
    (deleting := node.vm("deleting", "Running")).delete_pod(
        deleting.launcher, grace=600
    )
    patch(node.vm("no-label"), {"labels": {"vmi.kubevirt.io/id": None}})
    patch(node.vm(LONG), {"ownerReferences": None})
    plain("ordinary", "Running")
    node.plug("link-up", "up")
    used = node.names()
    node.vm("succeeded", "Succeeded")
    node.vm("failed", "Failed")
    node.vm("elsewhere", "Running", node="a")
    plain("job", "Succeeded")
    node.plug("web")  # The host name of all the others.
    node.plug("other-namespace", pod_name="running", pod_namespace="default")
    orphans = node.names() - used
    node.plug("not-a-pods", pod_name="")
    everything = node.names()

    expected = dict.fromkeys(used, "in-use") | dict.fromkeys(orphans, "orphan")
    assert (verdicts(run(*node.flags).stdout), node.names()) == (expected, everything)
    done = run(*node.flags, "--apply", "--grace", 0)
    assert verdicts(done.stdout) == expected | dict.fromkeys(orphans, "deleted")
    assert (done.returncode, node.names()) == (0, everything - orphans)


def test_the_second_look_spares_what_came_alive(node, background):
    late = node.vm("late", "Failed")
    node.plug("link")
    running = background(*node.flags, "--apply", "--grace", 2).wait_for_log("Plan:")
    late.add_launcher("b")
    node.link("link", "up")
    node.plug("new")
    assert running.process.wait(30) == 0
    assert node.names() == {"late", "link", "new"}


@pytest.mark.parametrize("look", ["first", "second"])
def test_everything_is_kept_if_the_server_cannot_be_asked(
    node, background, config, look
):
    node.plug("gone")
    flags = [*node.flags, "--apply", "--grace", 1]
    flags += ["--config-file", config("[ovn]\novsdb_connection_timeout = 2")]
    running = background(*flags).wait_for_log("Plan:") if look == "second" else None
    with node.world.kube.frozen():
        running = running or background(*flags)
        assert running.process.wait(30) == 3
    assert (verdicts(running.output), node.names()) == ({"gone": "unknown"}, {"gone"})


@pytest.mark.parametrize(
    ("name", "hint"), [("b.example.org", "--node 'b'"), ("x", "--node")]
)
def test_a_wrong_node_name_deletes_nothing(node, name, hint):
    node.vm("vm", "Pending")
    done = run(*node.flags, "--node", name, "--apply", "--grace", 0)
    assert (done.returncode, hint in done.stderr, node.names()) == (
        2,
        True,
        {"vm"},
    )


def test_the_host_name_of_this_chassis_comes_first(node):
    ids = {"system-id": "c1", "hostname": "other", "hostname-c1": "b"}
    node.ovs.transact(update("Open_vSwitch", {"external_ids": as_map(ids)}))
    assert json.loads(run(*node.flags).stdout)["node"] == "b"
