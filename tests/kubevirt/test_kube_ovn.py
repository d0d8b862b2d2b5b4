"""Beside Kube-OVN's own handler, as it was before pull request 7415 and is since."""

import time

import pytest

from neutron_ovn_migration import ConfigError, prepare_port
from neutron_ovn_migration.kubevirt import egress
from neutron_ovn_migration.lab.demos.hotplug import carry_out
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration
from tests.kubevirt.world import QUIET, becomes, finish, placement, stays
from tests.support.command import remotes, run, the_one_error
from tests.support.diagnosis import ask

EITHER_HANDLER = pytest.mark.parametrize("prepares_early", [False, True])


@EITHER_HANDLER
@pytest.mark.parametrize("hotplug", [False, True])
def test_healthy_migrations_raise_no_warning(real, prepares_early, hotplug):
    """From the sixth on, KubeVirt deletes an old launcher as each one ends."""
    vm = real.vm(pin=(), hotplug=hotplug)
    vm.net.follow(vm, prepares_early=prepares_early)
    real.controller()
    for node in "bcabcab":
        carry_out(real.lab, vm.net, migration := Migration(vm), node, 10)
        assert migration.phase == "Succeeded"
        real.lab.settle()
        # With no launcher left that could take the port, it needs no pin.
        assert placement(vm) in ((node,) if prepares_early else (node, ""))
    assert real.warnings() == []


@EITHER_HANDLER
def test_a_migration_that_ends_early_leaves_the_pin_on_its_source(
    world, prepares_early
):
    vm = world.vm()
    vm.net.follow(vm, prepares_early=prepares_early)
    world.controller()
    for ending in (Migration.fail, Migration.cancel):
        for steps in range(3):
            migration = world.prepared(vm)
            migration.enter("Scheduling")
            for step in (migration.hand_off, migration.copy)[:steps]:
                step()
            ending(migration)
            if migration.launcher != vm.launcher:
                vm.set_pod(migration.launcher, "Failed")
            becomes(vm, "a")
    stays(vm, "a")
    assert world.warnings() == []


def test_the_newer_handler_needs_no_controller_for_a_hotplug_volume(real):
    vm = real.vm(hotplug=True)
    vm.net.follow(vm, prepares_early=True)
    real.controller("observe")
    carry_out(real.lab, vm.net, migration := Migration(vm), "b", 10)
    real.told("Settled")
    assert (migration.phase, placement(vm), real.warnings()) == ("Succeeded", "b", [])


def test_a_handler_that_lags_cannot_block_a_guest_that_has_arrived(world):
    vm = world.vm()
    world.controller()
    migration = world.prepared(vm)
    migration.hand_off()
    migration.copy()
    migration.arrive()
    becomes(vm, "b")
    vm.net.set("a", "b")
    becomes(vm, "b")
    assert world.told("Repaired")


@pytest.mark.parametrize("succeeds", [False, True])
def test_an_egress_that_is_left_on_the_target_is_named(world, monkeypatch, succeeds):
    monkeypatch.setattr(egress, "SETTLES_WITHIN", 0.1)
    vm = world.vm()
    world.controller()
    vm.net.route_egress("b")
    migration = world.prepared(vm)
    if succeeds:
        finish(migration)
        time.sleep(QUIET)
        assert world.warnings() == []
    else:
        migration.cancel()
        assert "leaves through b" in world.told("EgressElsewhere")["note"]


def test_a_vm_with_a_gateway_of_its_own_is_not(world, monkeypatch):
    monkeypatch.setattr(egress, "SETTLES_WITHIN", 0.1)
    vm = world.vm()
    notes = {"ovn.kubernetes.io/north_gateway": "10.0.0.9"}
    vm.call("PATCH", f"{vm.pods}/{vm.launcher}", {"metadata": {"annotations": notes}})
    world.controller()
    vm.net.route_egress("b")
    world.prepared(vm).cancel()
    time.sleep(QUIET)
    assert world.warnings() == []
    flags = ["--kubeconfig", world.kube.ours]
    report = ask(world.lab, "check", "--from", "a", evidence=flags)
    assert "egress-elsewhere" not in report["codes"]


@pytest.mark.parametrize("strategy", ["garp", "rarp,na"])
def test_a_strategy_that_the_cni_would_trip_is_refused(world, config, strategy):
    file = config(f"[ovn]\nlive_migration_activation_strategy = {strategy}")
    flags = ["--kubeconfig", world.kube.ours, "--config-file", file]
    done = run("kubevirt", *flags, *remotes(world.lab))
    assert "CNI announces" in the_one_error(done, 2)
    (port,) = world.vm().net.ports
    with pytest.raises(ConfigError, match="CNI announces"):
        prepare_port(world.lab.databases, port, to="b", activation_strategy=strategy)
