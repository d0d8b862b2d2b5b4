"""A guest with open connections, under the controller and two chassis agents."""

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.kubernetes.kubevirt import Instance
from tests.chassis.pods import CHASSIS, Vpc, lost
from tests.kubevirt.world import World, becomes


@pytest.fixture
def world(as_root, kube, ovn_lab_factory, cleanup):
    lab = ovn_lab_factory(tuple(CHASSIS.values()), datapath="auto")
    world = World(kube, lab, cleanup)
    cleanup.callback(world.clear)
    world.vpc = Vpc(lab, cleanup, world.namespace)
    world.vpc.start_agents()
    return world


def copying(world, prepares_early=False, **options):
    """A migration up to its cut-over."""
    vm = Instance(world.kube, world.namespace, "vm", "a", **options)
    vm.net = world.vpc
    vm.net.follow(vm, prepares_early=prepares_early)
    world.controller()
    migration = world.prepared(vm)
    vm.net.add("b")
    migration.enter("Scheduling")
    world.told("FlowsReady")
    migration.hand_off()
    migration.copy()
    return migration


@pytest.mark.parametrize("prepares_early", [False, True])
def test_its_connections_go_on(world, prepares_early):
    vpc = world.vpc
    connections = vpc.connect()
    migration = copying(world, prepares_early)
    vpc.speak_as_the_pod("b", connections["to a pod"])
    assert lost(connections) == []
    assert not world.lab.activated(vpc.ports[0])
    vpc.cut_over()
    assert lost(connections) == []
    migration.arrive()
    migration.succeed()
    vpc.unplug("a")
    becomes(migration.vm, "b")
    world.lab.settle()
    assert (lost(connections), world.warnings()) == ([], [])


def test_a_guest_behind_masquerade_does_not_wait_for_northd(world):
    vpc = world.vpc
    connections = vpc.connect()
    migration = copying(world, binding="masquerade")
    with world.lab.northd.frozen():
        vpc.cut_over(announce=False)
        assert not vpc.guest.ping(vpc.old.address, 1)
        migration.arrive()
        assert vpc.guest.ping(vpc.old.address, 10)
        assert lost(connections) == []
    wait_until(lambda: not world.lab.claimed_by(vpc.ports[0]), "the finish")
    world.lab.settle()
    assert not world.lab.activated(vpc.ports[0])
    assert (lost(connections), world.warnings()) == ([], [])
