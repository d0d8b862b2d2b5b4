"""Modes, the Lease, what is left alone, and faults of the API server."""

import dataclasses
import json
import time

import pytest
import requests

from neutron_ovn_migration import Notifier
from neutron_ovn_migration.kubevirt import api, events, lease, reconciler
from neutron_ovn_migration.kubevirt.controller import Controller
from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.lab.kubernetes.kube_ovn import KubeOvn
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration
from tests.kubevirt.world import LEASE, account, apply, becomes, finish, install, stays
from tests.support.command import remotes, run, the_one_error
from tests.support.sabotage import FAULTS, broken


def test_observe_is_the_default_and_writes_nothing(world, background, tcp_port):
    vm, port = world.vm(), tcp_port
    flags = ["--kubeconfig", world.kube.ours, "--metrics", port, *remotes(world.lab)]
    running = background("kubevirt", *flags).wait_for_log("in mode observe")
    before = world.versions()
    Migration(vm).launch("b")
    assert "'a,b'" in world.told("WouldWrite")["note"]
    assert world.versions() == before
    vm.net.set("a", "b")
    world.lab.request(vm.net.ports, "a", "b")
    world.lab.simulated.claim({vm.net.ports[0]: "id-b"})
    world.told("Prepared")
    stays(vm, "a,b+rarp")
    assert world.lab.generation == before[1]
    with pytest.raises(LabError, match="404"):
        world.kube.call("GET", LEASE)
    page = requests.get(f"http://127.0.0.1:{port}/metrics").text
    assert 'kubevirt_events_total{reason="Prepared"} 1.0' in page
    assert requests.get(f"http://127.0.0.1:{port}/readyz").ok
    with world.kube.frozen():
        running.process.terminate()
        assert running.process.wait(5) == 0


def test_a_launcher_with_no_network_is_reported_as_stalled(world, monkeypatch):
    monkeypatch.setattr(reconciler, "STALLED_AFTER", 0.5)
    vm = world.vm()
    world.controller("observe")
    Migration(vm).launch("b")
    assert f"explain --vm {vm.key}" in world.told("Stalled")["note"]


@pytest.mark.parametrize("mode", ["observe", "assist"])
@pytest.mark.parametrize("waits_for", ["an attachment pod", "an image", "a volume"])
def test_a_launcher_that_waits_for_something_else_is_not_stalled(
    world, monkeypatch, mode, waits_for
):
    monkeypatch.setattr(reconciler, "STALLED_AFTER", 0.3)
    vm = world.vm(tpm=waits_for == "a volume")
    (migration := Migration(vm)).launch("b")
    vm.net.set("a", "b")
    if waits_for == "an image":
        world.lab.request(vm.net.ports, "a", "b")
        world.lab.simulated.claim({vm.net.ports[0]: "id-b"})
    elif waits_for == "an attachment pod":
        vm.set_pod(migration.launcher, "Running")
    world.controller(mode)
    world.told("Prepared")
    time.sleep(1)
    assert world.warnings() == []


def test_observe_says_nothing_of_a_write_that_kube_ovn_soon_makes(world, monkeypatch):
    monkeypatch.setattr(reconciler, "WOULD_WRITE_AFTER", 2)
    vm = world.vm()
    world.controller("observe")
    (migration := Migration(vm)).launch("b")
    stays(vm, "a")
    vm.net.set("a", "b")
    finish(migration)
    stays(vm, "a,b+rarp")
    vm.net.reset("b")
    time.sleep(2)
    assert world.events("WouldWrite") == []
    vm.net.reset("c")
    assert "from requested-chassis='c'" in world.told("WouldWrite")["note"]


@pytest.mark.parametrize("mode", ["assist", "own"])
def test_collecting_an_old_launcher_raises_no_warning(real, mode):
    world, vm = real, real.vm()
    world.controller(mode)
    for node in "bcabc":
        finish(world.prepared(vm, node))
        becomes(vm, node)
    vm.net.unplug("a")
    assert vm.net.add("c")
    migration = world.prepared(vm, "a")
    assert vm.net.add("a")
    migration.hand_off()
    migration.copy()
    migration.arrive()
    becomes(vm, "a")
    migration.succeed(source_ends=False)
    wait_until(lambda: any("again" in each["note"] for each in world.events("Settled")))
    becomes(vm, "a")
    world.lab.settle()
    stays(vm, "a")
    assert world.warnings() == []


@pytest.mark.parametrize("damage", ["spec", "status"])
def test_the_lab_requires_what_kubevirt_does(world, damage):
    vm = world.vm()
    patch = {
        "spec": {"domain": {"devices": None}},
        "status": {"volumeStatus": [{"name": "x"}]},
    }
    with pytest.raises(LabError, match=r"(devices|target): Required"):
        vm.call("PATCH", vm.path, {damage: patch[damage]})


def test_one_replica_writes_and_the_other_takes_over(world, monkeypatch):
    monkeypatch.setattr(lease, "DURATION", 7)
    vm, first, second = world.vm(), world.controller(), world.controller()
    migration = world.prepared(vm)
    assert (first.in_charge, second.in_charge) == (True, False)
    first.stop()
    wait_until(lambda: second.in_charge, timeout=3)
    # Somebody else holds it, and then dies.
    taken = {"holderIdentity": "other", "leaseDurationSeconds": 4}
    world.kube.call("PATCH", LEASE, {"spec": taken})
    wait_until(lambda: not second.in_charge, timeout=3)
    migration.fail()
    stays(vm, "a,b+rarp")
    becomes(vm, "a")


def test_a_leader_that_is_cut_off_from_ovn_gives_way(world, cleanup, monkeypatch):
    monkeypatch.setattr(f"{Controller.__module__}._GIVE_WAY_AFTER", 1)
    link, vm = world.lab.link(world.lab.nb.leader()), world.vm()
    databases = dataclasses.replace(world.lab.databases, nb=link.remote)
    first = Controller(api.Api(world.kube.ours, 5), databases, mode="assist")
    assert cleanup.enter_context(first).in_charge
    second = world.controller()
    link.cut()
    wait_until(lambda: second.in_charge)
    world.prepared(vm)


@pytest.mark.parametrize("mode", ["assist", "own"])
def test_repairs_are_capped_and_a_competitor_is_named(world, mode):
    vm = world.vm()
    world.controller(mode)
    migration = world.prepared(vm)
    for _ in range(reconciler.REPAIRS_A_MINUTE):
        vm.net.reset("a")
        becomes(vm, "a,b+rarp")
    assert bool(world.events("CompetingWriter")) == (mode == "own")
    vm.net.reset("a")
    stays(vm, "a")
    assert "repairs pause" in world.told("CompetingWriter")["note"]
    finish(migration)
    becomes(vm, "b")


@pytest.mark.parametrize("phase", ["TargetReady", "Running", "SomethingNew"])
def test_the_strategy_is_not_put_back_once_the_guest_may_move(world, phase):
    vm = world.vm()
    world.controller()
    world.prepared(vm).enter(phase)
    vm.net.clean()
    becomes(vm, "a,b")


@pytest.mark.parametrize(("arrived", "wanted"), [(False, "a"), (True, "b")])
def test_a_failure_settles_where_the_guest_is(world, arrived, wanted):
    vm = world.vm()
    world.controller()
    migration = world.prepared(vm)
    migration.hand_off()
    migration.copy()
    if arrived:
        migration.arrive()
    migration.fail()
    becomes(vm, wanted)
    assert world.told("Settled")["note"].endswith(wanted)


def test_a_cancellation_can_lose(world):
    vm = world.vm()
    world.controller()
    migration = world.prepared(vm)
    migration.hand_off()
    migration.copy()
    with world.no_write():
        migration.request_abort()
    migration.arrive()
    migration.succeed()
    becomes(vm, "b")


def test_a_restarted_vm_is_not_kept_from_its_new_node(world):
    vm = world.vm()
    vm.set_status(nodeName=None, phase="Scheduling")
    vm.add_launcher("c")
    world.controller()
    stays(vm, "a")  # The old launcher may still be plugged.
    vm.set_pod(vm.launcher, "Succeeded")
    becomes(vm, "c")


def test_a_stopped_vm_loses_its_pin_and_an_ordinary_pod_keeps_it(world):
    vm, lab = world.vm(), world.lab
    pod = vm.add_pod("web", "a", {}, ("v1", "ReplicaSet", "web", "-"))
    (other := KubeOvn(lab, world.namespace, pod, 1, "a")).overwrite(["a"])
    vm.call("DELETE", vm.path)
    vm.delete_pod(vm.launcher)
    world.controller()
    becomes(vm, "")
    time.sleep(0.5)
    assert other.options(other.ports[0]) == {"requested-chassis": "a"}


@pytest.mark.parametrize(
    "case", ["no port", "vendor", "a,a", "strategy", "no chassis", "two targets"]
)
def test_what_is_not_ours_is_left_alone(world, case):
    vm = world.vm(nics=case != "no port")
    if case == "vendor":
        world.lab.nbctl(
            "set", "Logical_Switch_Port", *vm.net.ports, "external_ids:vendor=x"
        )
    elif case == "a,a":
        vm.net.annotate("a")
    elif case == "strategy":
        vm.net.overwrite(["a"], "magic")
    Migration(vm).launch("d" if case == "no chassis" else "b")
    if case == "two targets":
        Migration(vm).launch("c")
    with world.no_write():
        controller = world.controller()
    (event,) = world.events()
    stalled = case in ("no chassis", "two targets")
    assert event["reason"] == ("Stalled" if stalled else "LeftAlone")
    assert not controller._retries
    if case == "no chassis":
        world.lab.simulated.add("id-d", hostname="d")
        becomes(vm, "a,d+rarp")


def test_an_outage_of_nb_loses_nothing(world):
    vm = world.vm()
    world.controller()
    migration = world.prepared(vm)
    (server := world.lab.nb.leader()).kill()
    finish(migration)
    server.start()
    becomes(vm, "b")


def test_watches_survive_a_restart_and_a_410(world, caplog, monkeypatch):
    caplog.set_level("INFO")
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    vms = [world.vm(f"vm{n}") for n in range(5)]
    controller = world.controller()
    migration = world.prepared(vms[-1])
    # The watches see neither the deletion nor, later, the history that holds it.
    with monkeypatch.context() as blind:
        blind.setattr(api.Api, "watch", lambda *_: iter(()))
        world.kube.kill()
        world.kube.start()
        migration.delete()
        world.kube.kill()
        world.kube.start()
    becomes(vms[-1], "a", timeout=30)
    assert "the watch has expired" in caplog.text
    world.prepared(vms[0])
    # A server that has just started refuses everybody, until it has read its roles.
    wait_until(controller.healthy, "the controller's health")


def test_a_frozen_server_is_noticed(world, monkeypatch):
    monkeypatch.setattr(api, "WATCH_SECONDS", 1)
    vm, controller = world.vm(), world.controller()
    with world.kube.frozen():
        wait_until(lambda: not controller.connections["kubernetes"](), timeout=10)
    world.prepared(vm)


def refusal(world, kubeconfig, *flags):
    done = run("kubevirt", "--kubeconfig", kubeconfig, *flags, *remotes(world.lab))
    assert done.returncode == 2, done.stderr
    assert "hunter2" not in done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_missing_crd_or_right_is_named(world, config):
    with Kubernetes(crds=False) as bare:
        install(bare)
        assert "CRD virtualmachineinstances.kubevirt.io" in refusal(world, bare.ours)
        bindings = (
            "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings"
        )
        bare.call("DELETE", f"{bindings}/ovn-migration")
        said = refusal(world, account(bare), "--mode", "own")
        assert "update leases.coordination.k8s.io in 'kube-system'" in said
        assert "pods" not in said
        wider = config(
            "[ovn_migration_kubevirt]\nhold = true\nnamespace_selector = a=b"
        )
        said = refusal(world, bare.ours, "--mode", "own", "--config-file", wider)
        assert "list namespaces, watch namespaces, patch pods/status" in said


def test_a_bad_kubeconfig_is_named(world, tmp_path, make_tls):
    with open(world.kube.ours) as file:
        good = file.read()
    token = json.loads(good)["users"][0]["user"]["token"]
    authority = json.loads(good)["clusters"][0]["cluster"]["certificate-authority"]
    path = tmp_path / "kubeconfig"
    assert "No such file" in refusal(world, path)
    for content, cause in (
        ("", "cannot use the kubeconfig"),
        ("token: hunter2: [", "line 1 is not YAML"),
        ("just words", "cannot use the kubeconfig"),
        (good.replace(token, "hunter2"), "does not accept"),
        (good.replace(authority, make_tls().ca_cert), "does not vouch"),
    ):
        path.write_text(content)
        assert cause in refusal(world, path)
    done = run("kubevirt", *remotes(world.lab))
    assert "not in a Kubernetes pod" in the_one_error(done, 2)


def test_in_a_pod_it_uses_the_service_account(world, tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    with open(world.kube.ours) as file:
        known = json.load(file)
    (tmp_path / "token").write_text(known["users"][0]["user"]["token"])
    authority = known["clusters"][0]["cluster"]["certificate-authority"]
    monkeypatch.setattr(
        incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token")
    )
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", authority)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", world.kube.url.rpartition(":")[2])
    monkeypatch.setattr(world.kube, "ours", None)
    world.controller()
    world.prepared(world.vm())


def test_the_server_accepts_the_deployment(kube):
    apply(kube, "controller.yaml", "?fieldValidation=Strict")
    path = "/apis/apps/v1/namespaces/kube-system/deployments/ovn-migration"
    pod = kube.call("GET", path)["spec"]["template"]["spec"]
    assert pod["serviceAccountName"] == "ovn-migration"


def test_a_plan_that_waited_for_nb_is_made_again(world):
    vm = world.vm(pin=())
    world.controller()
    with world.lab.nb.leader().frozen():
        (migration := Migration(vm)).launch("b")
        time.sleep(0.3)
        migration.hand_off()
        migration.copy()
        time.sleep(2)
    becomes(vm, "a,b")


def test_an_old_launcher_is_kept_out_while_the_next_migration_waits(world):
    vm = world.vm()
    world.controller()
    first = world.prepared(vm)
    Migration(vm)
    first.fail()
    becomes(vm, "a")
    vm.net.clean()
    becomes(vm, "a")


def test_one_clean_of_many_nics_is_no_competitor(world):
    vm = world.vm(nics=6)
    world.controller()
    world.prepared(vm)
    for port in vm.net.ports:
        vm.net._write(port, (), "")
        becomes(vm, "a,b+rarp")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_thread_is_supervised(world, monkeypatch, fault):
    monkeypatch.setattr(api, "WATCH_SECONDS", 1)
    vm, controller = world.vm(), world.controller()
    loops = {loop.job: loop for loop in controller.supervisor.loops}
    assert len(loops) == 10
    for loop in loops.values():
        with broken(loop, fault):
            wait_until(lambda: not controller.healthy())
        wait_until(controller.healthy)
    world.prepared(vm)
    world.told("Prepared")


@pytest.mark.parametrize("fault", ["rejected", "unexpected"])
def test_an_event_that_fails_holds_up_no_other(world, monkeypatch, fault):
    make = events._event

    def spoiled(key, uid, digest, reason, note):
        event = make(key, uid, digest, reason, note)
        if reason is events.Reason.PREPARED:
            event["type"] = "Odd" if fault == "rejected" else object()
        return event

    monkeypatch.setattr(events, "_event", spoiled)
    vm, controller = world.vm(), world.controller()
    finish(world.prepared(vm))
    world.told("Settled")
    assert controller.healthy() == (fault == "rejected")


def test_each_term_has_notifiers_of_its_own(world):
    made = []

    class Closable(Notifier):
        closed, notify = False, print

        def close(self):
            self.closed = True

    controller = world.controller(
        notifiers=lambda: made.append(Closable()) or made[-1:]
    )
    wait_until(lambda: controller._engine.runner)
    taken = {"holderIdentity": "other", "leaseDurationSeconds": 2}
    world.kube.call("PATCH", LEASE, {"spec": taken})
    wait_until(lambda: [each.closed for each in made] == [True, False])
