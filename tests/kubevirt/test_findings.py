"""Each finding about a VM, provoked on a real API server and real OVN, comes first."""

import json
import threading

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration, condition
from tests.kubevirt.world import finish, placement
from tests.support.command import remotes, run, the_one_error
from tests.support.diagnosis import answer, ask

CASES = {}


def provokes(code, severity, *words, question=None, **options):
    def register(function):
        CASES[function.__name__] = (function, code, severity, words, question, options)

    return register


@provokes("vm-not-running", "error", "Failed")
def a_vm_that_died(vm):
    vm.net.clean()
    Migration(vm)
    vm.set_status(phase="Failed")


@provokes("decentralized-migration", "warning")
def across_clusters(vm):
    Migration(vm, sendTo={"migrationID": "x"})


@provokes("target-is-source", "error")
def back_to_the_same_node(vm):
    Migration(vm).launch("a")


@provokes("several-targets", "error", "'b'", "'c'")
def two_at_once(vm):
    Migration(vm).launch("b")
    Migration(vm).launch("c")


@provokes("target-not-scheduled", "warning", "on no node")
def unschedulable(vm):
    Migration(vm).launch()


@provokes(
    "volume-not-shared",
    "error",
    "claim 'root' is ReadWriteOnce",
    claims={"root": "ReadWriteOnce", "data": "ReadWriteMany"},
)
def a_claim_for_one_node(vm):
    pass


@provokes("not-migratable", "error", "HostDeviceNotLiveMigratable", tpm=True)
def a_host_device(vm):
    verdict = {"status": "False", "reason": "HostDeviceNotLiveMigratable"}
    vm.set_status(conditions=[{"type": "LiveMigratable", **verdict}])


@provokes("unknown-chassis", "error")
def a_node_with_no_chassis(vm):
    Migration(vm).launch("d")


@provokes("pinned-elsewhere", "error", "hotplug volume 'hot'", "1.14.0", hotplug=True)
def the_deadlock(vm):
    (migration := Migration(vm)).launch("b")
    migration.attach(None)


@provokes("pinned-elsewhere", "error", "where the guest is", question=["audit"])
def a_stale_pin(vm):
    vm.net.reset("c")


@provokes("pinned-elsewhere", "error", "where the guest is")
def a_reversed_pair(vm):
    Migration(vm).launch("b")
    vm.net.set("b", "a")


@provokes("pinned-elsewhere", "error", question=["check", "--from", "id-a"])
def a_drain_by_chassis_name(vm):
    vm.net.reset("c")


@provokes("left-multichassis", "error", "controller", question=["audit"])
def a_stopped_vm_with_a_pair(vm):
    vm.net.set("a", "b")
    vm.call("DELETE", vm.path)
    vm.delete_pod(vm.launcher)


@provokes("left-multichassis", "error", "no migration in flight", question=["audit"])
def a_pair_that_was_left(vm):
    vm.net.set("a", "b")


@provokes("nics-disagree", "warning", nics=2)
def one_nic_of_two(vm):
    vm.net._write(vm.net.ports[1], (), "")


@provokes(
    "hotplug-deadlock", "warning", question=["check", "--from", "a"], hotplug=True
)
def a_drain_with_hotplug(vm):
    pass


@provokes("pod-not-ready", "warning", "hp-volume", nics=0)
def a_slow_attachment(vm):
    (migration := Migration(vm)).launch("b")
    migration.attach("b")


@provokes(
    "target-not-scheduled", "warning", "ByResourceQuota: no room", "namespace's quota"
)
def a_quota(vm):
    said = condition("migrationRejectedByResourceQuota", message="no room")
    Migration(vm).set_status(conditions=[said])


@provokes("migration-aborting", "info", "deleted", "'requested'", nics=0)
def an_abort(vm):
    (migration := Migration(vm)).launch("b")
    migration.hand_off()
    migration.request_abort()


@provokes("migration-held", "info", "has not released", nics=0)
def a_hold(vm):
    (migration := Migration(vm)).launch("b")
    running = [{"name": "ovn-migration-hold", "state": {"running": {}}}]
    path = f"{vm.pods}/{migration.launcher}/status"
    vm.call("PATCH", path, {"status": {"initContainerStatuses": running}})


@provokes(
    "masquerade-binding",
    "warning",
    question=["check", "--from", "a"],
    binding="masquerade",
)
def behind_masquerade(vm):
    pass


@provokes("migration-failed", "warning", "before the target")
def an_early_failure(vm):
    Migration(vm).fail()


@provokes(
    "interface-gc-exposed", "warning", question=["check", "--from", "a"], hostname="w"
)
def a_host_name_of_its_own(vm):
    pass


@provokes("no-ovn-port", "info", nics=0)
def on_calico(vm):
    pass


@provokes("no-port-group", "info")
def in_no_group(vm):
    pass


@provokes("egress-elsewhere", "warning", "'b'", question=["check", "--from", "a"])
def after_a_cancellation(vm):
    vm.net.route_egress("b")


def flags(world):
    return ["--kubeconfig", world.kube.ours]


@pytest.mark.parametrize("name", CASES)
def test_it_comes_first(world, name):
    provoke, code, severity, words, question, options = CASES[name]
    provoke(vm := world.vm(**options))
    question = question or ["explain", "--vm", vm.key]
    report = ask(world.lab, *question, evidence=flags(world))
    assert report["codes"][:1] == [code], report["findings"]
    assert report["findings"][0]["severity"] == severity
    assert [word for word in words if word not in report["first"]] == []
    assert not {"neutron", "nova", "kubevirt"} & report["unseen"].keys()


def test_a_healthy_migration_gives_no_error_at_any_stage(real):
    vm = real.vm(hotplug=True, tpm=True)
    real.lab.nbctl("pg-add", "group", *vm.net.ports)
    real.controller()
    live = ["--json", "--observe", 0.2, *flags(real), *remotes(real.lab)]

    def expect(phase, codes):
        ovs = ["--ovs", real.lab.chassis["b"].ovs.remote]
        report = answer(run("explain", "--vm", vm.key, *ovs, *live))
        assert (report["phase"], report["codes"]) == (phase, codes)

    expect(None, [])
    migration = real.prepared(vm)
    expect("Pending", ["not-claimed", "pod-not-ready"])
    assert vm.net.add("b")
    vm.set_pod(migration.launcher, "Running")
    expect("Pending", ["not-activated"])
    migration.hand_off()
    migration.copy()
    expect("Running", ["not-activated"])
    migration.arrive()
    wait_until(lambda: placement(vm) == "b")
    expect("Running", [])
    migration.succeed()
    assert answer(run("audit", *live))["codes"] == []


def test_repair_follows_kubevirt_and_spares_a_migration(world):
    stale, moving, special = world.vm("stale"), world.vm("moving"), world.vm("special")
    (migration := Migration(stale)).launch("b")
    finish(migration)
    Migration(moving).launch("b")
    moving.net.set("a", "b")
    special.net.annotate("a")
    done = run("audit", "--repair", "--observe", 1, *flags(world), *remotes(world.lab))
    assert done.returncode == 0, done.stdout
    assert list(map(placement, (stale, moving, special))) == [
        "b",
        "a,b+rarp",
        "a,a+rarp",
    ]


def test_a_wrong_name_and_a_server_that_is_away(world, config):
    vm, common = world.vm("web-1"), [*flags(world), *remotes(world.lab)]
    done = run("explain", "--vm", f"{world.namespace}/web1", *common)
    assert f"did you mean {vm.key!r}" in the_one_error(done, 2)
    assert "NAMESPACE/NAME" in the_one_error(
        run("explain", "--vm", "web-1", *common), 2
    )
    short = ["--config-file", config("[ovn]\novsdb_connection_timeout = 1")]
    with world.kube.frozen():
        done = run("explain", "--vm", vm.key, *common, *short)
    assert "API server" in the_one_error(done, 3)


def test_the_deadlock_shows_in_status_and_by_port(world):
    vm = world.vm(hotplug=True)
    Migration(vm).launch("b")
    common = ["--json", "--observe", 0, *flags(world), *remotes(world.lab)]
    explained = json.loads(run("explain", "--vm", vm.key, *common).stdout)
    assert explained["findings"][0]["code"] == "pinned-elsewhere"
    (row,) = json.loads(run("status", *common).stdout)["migrations"]
    assert row["code"] == "pinned-elsewhere"
    assert answer(run("explain", *vm.net.ports, *common))["errors"] == [row["code"]]


def test_kube_ovn_alone_resets_only_at_succeeded(world):
    vm = world.vm()
    (migration := Migration(vm)).launch("b")
    vm.net.set("a", "b")
    migration.hand_off()
    migration.arrive()
    migration._note(completed=True)
    report = ask(world.lab, "audit", evidence=flags(world))
    assert (report["errors"], report["repairs"]) == ([], [])


def test_a_retry_that_begins_during_the_repairs_watch_is_spared(world, background):
    vm = world.vm()
    vm.net.set("a", "b")
    running = background(
        "audit", "--repair", "--observe", 3, *flags(world), *remotes(world.lab)
    )
    running.wait_for_log("Plan:")
    (retry := threading.Timer(1.5, lambda: Migration(vm).launch("b"))).start()
    running.process.wait(30)
    retry.join()
    assert ("skipped" in running.output, placement(vm)) == (True, "a,b+rarp")


@pytest.mark.parametrize(("version", "warns"), [("v1.15.22", True), ("v1.16.0", False)])
def test_a_fault_that_this_kube_ovn_has_mended_is_not_named(world, version, warns):
    world.vm(hostname="w")
    world.lab.nbctl("set", "NB_Global", ".", f"external_ids:kube-ovn-version={version}")
    report = ask(world.lab, "check", "--from", "a", evidence=flags(world))
    assert ("interface-gc-exposed" in report["codes"]) == warns


def test_in_a_pod_with_no_token_kubernetes_is_not_seen(world, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from kubernetes.config import incluster_config as c\n"
        f"c.SERVICE_TOKEN_FILENAME = {str(tmp_path / 'none')!r}\n"
    )
    done = run(
        *("explain", *world.vm().net.ports, "--json", "--observe", 0),
        *remotes(world.lab),
        PYTHONPATH=str(tmp_path),
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=world.kube.url.rpartition(":")[2],
    )
    assert done.returncode == 0, done.stderr
    assert "token" in json.loads(done.stdout)["unseen"]["kubevirt"]
