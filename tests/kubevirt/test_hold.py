"""The hold: the chart's policy and script, the controller, and real ovn-controllers."""

import contextlib
import os
import time

import pytest

from neutron_ovn_migration import Settings
from neutron_ovn_migration.kubevirt import hold, reconciler
from neutron_ovn_migration.lab import LabError, wait_until
from neutron_ovn_migration.lab.demos.hotplug import carry_out
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration
from tests.kubevirt.chart import installed
from tests.kubevirt.kubelet import InitContainer
from tests.kubevirt.world import (
    OPT_IN,
    QUIET,
    account,
    await_hold_policy,
    becomes,
    finish,
    started,
)

RELEASED = "ovn-migration/released"
HOLD = "ovn-migration-hold"
HOLD_SECONDS = int(os.environ.get("HOLD_SECONDS", "4"))


@pytest.fixture(scope="module")
def shared_kube():
    with (
        Kubernetes(mutating_policies=True) as kube,
        installed(started(kube), mode="assist", hold={"enabled": True}),
    ):
        kube.ours = account(kube)
        await_hold_policy(kube)
        yield kube


def pod_of(vm, name):
    return vm.call("GET", f"{vm.pods}/{name}")


def init_containers(vm, name):
    return [each["name"] for each in pod_of(vm, name)["spec"].get("initContainers", ())]


def released(migration):
    notes = pod_of(migration.vm, migration.launcher)["metadata"]["annotations"]
    return notes.get(RELEASED) == migration.uid


def annotate(migration, value):
    patch = {"metadata": {"annotations": {RELEASED: value}}}
    migration.vm.call("PATCH", f"{migration.vm.pods}/{migration.launcher}", patch)


def opted_in(world, *arguments, **options):
    """Admission reads namespaces from a cache, which the VM's making lets catch up."""
    world.label(OPT_IN)
    return world.vm(*arguments, **options)


@pytest.fixture
def start(cleanup, tmp_path):
    def start(migration, **options):
        made = InitContainer(migration.vm, migration.launcher, tmp_path, **options)
        return cleanup.enter_context(contextlib.closing(made))

    return start


# The policy.


def test_only_a_target_launcher_that_opted_in_is_patched(world):
    (early := Migration(world.vm("early"))).launch()
    vm = opted_in(world, hotplug=True)
    (migration := Migration(vm)).launch()
    ordinary = vm.add_pod("web", "a", {}, ("v1", "ReplicaSet", "web", "-"))
    assert init_containers(vm, migration.launcher) == [HOLD]
    for other in (early.launcher, vm.launcher, migration.attach("b"), ordinary):
        assert init_containers(vm, other) == []


def test_it_goes_last_and_only_once(world):
    (migration := Migration(vm := opted_in(world))).launch()
    pod = pod_of(vm, migration.launcher)
    pod["metadata"] = {"name": "copy", "labels": pod["metadata"]["labels"]}
    assert vm.call("POST", vm.pods, pod)["spec"] == pod["spec"]
    pod["metadata"]["name"] = "with-a-disk"
    pod["spec"]["initContainers"] = [{"name": "disk", "image": "other"}]
    pod["spec"]["volumes"] = [{"name": "private", "emptyDir": {}}]
    spec = vm.call("POST", vm.pods, pod)["spec"]
    assert [(each["name"], each["image"]) for each in spec["initContainers"]] == [
        ("disk", "other"),
        (HOLD, spec["containers"][0]["image"]),
    ]
    assert [each["name"] for each in spec["volumes"]] == ["private", HOLD]


def test_the_patched_pod_is_restricted_and_fits_a_quota(world):
    world.label({"pod-security.kubernetes.io/enforce": "restricted"})
    vm = opted_in(world)
    # Room for exactly one more launcher. No controller manager fills in the status.
    hard = {
        f"{kind}.{resource}": amount
        for kind in ("requests", "limits")
        for resource, amount in (("cpu", "100m"), ("memory", "256Mi"))
    }
    quotas = f"/api/v1/namespaces/{world.namespace}/resourcequotas"
    vm.call("POST", quotas, {"metadata": {"name": "q"}, "spec": {"hard": hard}})
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    vm.call("PATCH", f"{quotas}/q/status", {"status": status})
    time.sleep(QUIET)
    (migration := Migration(vm)).launch()
    assert init_containers(vm, migration.launcher) == [HOLD]
    assert pod_of(vm, migration.launcher)["status"]["qosClass"] == "Guaranteed"
    with pytest.raises(LabError, match="exceeded quota"):
        migration.launch()
    bare = {
        "metadata": {"name": "x"},
        "spec": {"containers": [{"name": "x", "image": "x"}]},
    }
    with pytest.raises(LabError, match="violates PodSecurity"):
        vm.call("POST", vm.pods, bare)


# The script.


def test_it_waits_for_its_own_migrations_uid(world, start):
    (migration := Migration(opted_in(world))).launch("b")
    container = start(migration)
    for inherited in (None, "an-earlier-migration", "true"):
        annotate(migration, inherited)
        time.sleep(0.4)
        assert container.waits
    annotate(migration, migration.uid)
    assert "has released" in container.wait()


def test_with_no_controller_it_ends_at_its_deadline(world, start):
    (migration := Migration(opted_in(world))).launch("b")
    container = pod_of(migration.vm, migration.launcher)["spec"]["initContainers"][0]
    assert container["command"][-1] == "60"
    began = time.monotonic()
    assert "Not released after 2 s" in start(migration, deadline=2).wait()
    assert time.monotonic() - began > 1.95


# The release.


@pytest.mark.parametrize("holds", [True, False])
def test_no_flow_is_missing_at_the_release(real, start, holds):
    vm = (
        opted_in(real, nics=2, hotplug=True) if holds else real.vm(nics=2, hotplug=True)
    )
    real.lab.add_load(vm.net.ports[1], 20_000)
    real.lab.settle()
    real.controller(hold=holds or None)
    target, migration = real.lab.chassis["b"], real.prepared(vm)
    for port in vm.net.ports:  # In turn, and at the earliest that the CNI can be done.
        target.plug(port)
        wait_until(lambda port=port: target.is_installed(port))
    if holds:
        assert "has released" in start(migration).wait()
    then = target.flows_right_now()
    real.lab.settle()
    missing = len((needed := target.flows()) - then)
    print(f"{missing} of {len(needed)} flows were missing")
    assert len(needed) > 20_000
    assert missing == 0 if holds else missing > len(needed) / 2


def test_it_waits_for_every_port_and_for_the_claim_that_stands(real):
    vm = opted_in(real, nics=2)
    real.controller(hold=True)
    migration, target = real.prepared(vm), real.lab.chassis["b"]
    first, second = vm.net.ports
    target.plug(first)
    real.told("FlowsReady")
    target.unplug(first)
    real.lab.settle()
    target.plug(second)
    wait_until(lambda: len(real.events("FlowsReady")) == 2)
    time.sleep(QUIET)
    assert not released(migration)
    target.plug(first)
    assert real.told("Released")["note"].count("is ready") == 2
    assert released(migration)


def claimed(world, vm):
    """The simulated target has claimed the ports, and acknowledges nothing."""
    migration = world.prepared(vm)
    world.lab.request(vm.net.ports, "a", "b")
    world.lab.simulated.claim(dict.fromkeys(vm.net.ports, "id-b"))
    return migration


def acknowledge(world, migration):
    def done():
        world.lab.simulated.acknowledge("id-b", world.lab.sb_generation)
        return released(migration)

    wait_until(done, "the release")


def test_a_cancel_ends_the_hold_and_the_retry_has_its_own(world, start):
    vm = opted_in(world)
    world.controller(hold=True, settings=Settings(peer_grace=0))
    container = start(first := claimed(world, vm))
    stays_held(container)
    first.cancel()
    assert container.wait() == ""
    becomes(vm, "a")
    vm.set_pod(first.launcher, "Failed")
    container = start(second := claimed(world, vm))
    stays_held(container)
    acknowledge(world, second)
    assert "has released" in container.wait()
    assert (released(first), world.warnings()) == (False, [])


def stays_held(container):
    time.sleep(QUIET)
    assert container.waits


def test_a_new_leader_ends_the_hold(real, start):
    vm = opted_in(real)
    real.lab.add_load(vm.net.ports[0], 20_000)
    real.lab.settle()
    first, second = real.controller(hold=True), real.controller(hold=True)
    migration, target = real.prepared(vm), real.lab.chassis["b"]
    real.lab.settle()  # The target claims only what SB requests.

    def has_the_claim(controller):
        return (runner := controller._engine.runner) and runner.waiting

    with real.lab.northd.frozen():
        vm.net.plug("b")
        container = start(migration)
        wait_until(lambda: has_the_claim(first), "the first leader")
        first.stop()
        wait_until(lambda: has_the_claim(second), "the second leader")
        stays_held(container)
    assert "has released" in container.wait()
    then = target.flows_right_now()
    real.lab.settle()
    assert target.flows() - then == set()


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ("no port", "no port to wait for"),
        ("a foreign pin", "no port to wait for"),
        ("no chassis", "matches 0 OVN chassis"),
        ("a timeout", "is timed_out"),
        ("no acknowledgements", "is unverified"),
    ],
)
def test_it_fails_open(world, case, why):
    vm = opted_in(world, nics=case != "no port")
    if case == "a foreign pin":
        vm.net.annotate("a")
    if case == "no acknowledgements":
        world.lab.nbctl(
            "set", "NB_Global", ".", "options:enable_chassis_nb_cfg_update=false"
        )
        world.lab.sbctl(
            "set", "SB_Global", ".", "options:enable_chassis_nb_cfg_update=false"
        )
    world.controller(hold=True, settings=Settings(ready_timeout=2))
    if case in ("a timeout", "no acknowledgements"):
        migration = claimed(world, vm)
    else:
        (migration := Migration(vm)).launch("d" if case == "no chassis" else "b")
    assert why in world.told("Released")["note"]
    assert released(migration)


def test_a_launcher_that_nothing_holds_is_not_touched(world):
    (migration := Migration(world.vm(nics=0))).launch("b")
    before = pod_of(migration.vm, migration.launcher)
    world.controller(hold=True)
    world.told("LeftAlone")
    time.sleep(QUIET)
    assert pod_of(migration.vm, migration.launcher) == before
    assert world.events("Released") == []


def test_the_controller_from_before_the_hold_waits_for_the_flows(world, start):
    vm = opted_in(world)
    world.controller(settings=Settings(peer_grace=0))
    container = start(migration := claimed(world, vm))
    stays_held(container)
    acknowledge(world, migration)
    assert "has released" in container.wait()


def test_even_a_standby_releases_at_once_when_the_hold_is_turned_off(world):
    world.controller(hold=True)
    migration = world.prepared(opted_in(world))
    assert not released(migration)
    assert not world.controller(hold=False).in_charge
    assert "turned off" in world.told("Released")["note"]


def test_an_observer_releases_at_once(world):
    (migration := Migration(opted_in(world))).launch("b")
    world.controller("observe")
    assert "mode observe" in world.told("Released")["note"]
    assert released(migration)


def test_so_does_a_controller_with_another_selector(world, monkeypatch):
    monkeypatch.setattr(world.kube, "ours", world.kube.kubeconfig)
    (migration := Migration(opted_in(world))).launch("b")
    world.controller(namespace_selector="tenant=blue")
    assert "namespace" in world.told("Released")["note"]
    assert released(migration)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_hold_that_ran_out_is_a_warning(world, start, has_ended):
    (migration := Migration(opted_in(world, nics=0))).launch("b")
    container = start(migration, deadline=1)
    assert "Not released" in container.wait()
    container.close()
    if has_ended:
        finish(migration)
    registry = world.controller().registry
    assert world.told("HoldExpired")["type"] == "Warning"
    time.sleep(QUIET)
    assert (released(migration), world.events("Released")) == (False, [])
    metric = "ovn_migration_kubevirt_events_total"
    assert registry.get_sample_value(metric, {"reason": "HoldExpired"}) == 1


def test_one_that_ran_out_long_ago_is_not_told_again(world, start, monkeypatch):
    monkeypatch.setattr(hold, "_REPORTED_FOR", 0)
    (migration := Migration(opted_in(world, nics=0))).launch("b")
    container = start(migration, deadline=1)
    container.wait()
    container.close()
    finish(migration)
    world.controller()
    time.sleep(QUIET)
    assert world.warnings() == []


@pytest.mark.parametrize("mode", ["observe", "assist", "own"])
def test_a_healthy_migration_raises_no_warning(real, start, monkeypatch, mode):
    """The hold lasts a third longer than a launcher with no network may wait."""
    monkeypatch.setattr(reconciler, "STALLED_AFTER", HOLD_SECONDS * 3 / 4)
    vm = opted_in(real, tpm=True)
    monkeypatch.setattr(hold.Hold, "_release", lambda *_: None)
    real.controller(mode)
    if mode != "own":
        vm.net.follow(vm)
    migration = Migration(vm)

    def hold_for_long():
        container = start(migration)
        time.sleep(HOLD_SECONDS)
        annotate(migration, migration.uid)
        assert "has released" in container.wait()

    carry_out(
        real.lab,
        vm.net,
        migration,
        "b",
        10,
        hold_for_long,
    )
    real.told("Settled")
    assert (migration.phase, real.warnings()) == ("Succeeded", [])
    assert real.events("WouldWrite") == []
