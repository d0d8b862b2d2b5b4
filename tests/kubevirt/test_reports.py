"""Public reports about Kube-OVN's options, replayed. Each names its issue."""

import time

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.demos.hotplug import carry_out
from neutron_ovn_migration.lab.guests.traffic import Traffic
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration
from tests.kubevirt.world import becomes, finish, stays


@pytest.mark.parametrize("pin", [("a",), ()])
def test_a_hotplug_volume_is_prepared_for_in_pending(world, pin):
    """kube-ovn 7416."""
    vm = world.vm(hotplug=True, pin=pin)
    world.controller()
    migration = world.prepared(vm)
    with world.no_write():
        migration.attach(None)
        migration.attach("c")


@pytest.mark.parametrize("phase_first", [False, True])
def test_a_target_that_is_scheduled_late(world, phase_first):
    """kube-ovn 6823."""
    vm = world.vm()
    world.controller()
    with world.no_write():
        migration = Migration(vm)
        steps = [migration.launch, lambda: migration.enter("Scheduling")]
        for step in steps[:: -1 if phase_first else 1]:
            step()
    migration.bind("b")
    becomes(vm, "a,b+rarp", timeout=2)


@pytest.mark.parametrize("onwards", ["a", "c"])
def test_the_second_migration_does_not_use_the_first_ones_nodes(world, onwards):
    """kube-ovn 6220."""
    vm = world.vm()
    world.controller()
    finish(world.prepared(vm))
    becomes(vm, "b")
    world.prepared(vm, onwards)


def test_a_finished_migration_replayed_at_a_restart(world):
    """kube-ovn 7419, first race."""
    vm, controller = world.vm(), world.controller()
    finish(world.prepared(vm))
    world.prepared(vm, "c").enter("Scheduling")
    with world.no_write():
        controller.stop()
        world.controller()
    vm.net.reset("b")
    becomes(vm, "b,c+rarp")
    assert world.told("Repaired")["type"] == "Warning"


@pytest.mark.parametrize("ending", ["fail", "delete", "delete unseen", "overtaken"])
def test_a_failure_before_the_hand_off(world, ending):
    """kube-ovn 7419, second race; kubevirt 5373, in which the pod lives on."""
    vm, controller = world.vm(), world.controller()
    migration = world.prepared(vm)
    if ending == "overtaken":
        vm.set_pod(migration.launcher, "Failed")
        world.prepared(vm, "c")
        migration.fail()
        stays(vm, "a,c+rarp")
        return
    if ending == "delete unseen":
        controller.stop()
    migration.fail() if ending == "fail" else migration.delete()
    if ending == "delete unseen":
        world.controller()
    becomes(vm, "a")


@pytest.fixture
def traffic(real, as_root, cleanup):
    real.lab.add_ports("client", on="c")

    def start(vm):
        source, target = (real.lab.chassis[n].guest(vm.net.ports[0]) for n in "ab")
        flowing = cleanup.enter_context(
            Traffic(real.lab.chassis["c"].guest("client"), source)
        )
        flowing.add_copy(target)
        return flowing, target

    return start


def loses_nothing(traffic):
    traffic.wait_for_echoes()
    before = traffic.lost
    time.sleep(1.2)  # Over two turns of a fight for the port.
    traffic.wait_for_echoes()
    return traffic.lost == before


@pytest.mark.parametrize(
    ("moment", "wanted"), [("scheduling", "a,b+rarp"), ("moved", "a,b"), ("ready", "b")]
)
def test_an_old_launcher_is_deleted_in_mid_migration(real, traffic, moment, wanted):
    """kube-ovn 7419, third race. With rarp put back, "moved" gets no packet at all."""
    vm = real.vm()
    vm.set_pod(old := vm.add_launcher("c"), "Succeeded")
    controller = real.controller()
    flowing, guest = traffic(vm)
    migration = real.prepared(vm)
    migration.enter("Scheduling")
    assert vm.net.add("b")
    if moment != "scheduling":
        migration.hand_off()
        migration.copy()
        flowing.move_to(guest)
        guest.announce()
        wait_until(lambda: real.lab.activated(guest.port.name))
    if moment == "ready":
        migration.arrive()
    # Held back until OVN has forgotten the activation, which is the dangerous order.
    controller.stop()
    vm.delete_pod(old)
    vm.net.clean()
    wait_until(lambda: not real.lab.activated(guest.port.name))
    real.controller()
    becomes(vm, wanted)
    real.lab.settle()
    assert loses_nothing(flowing)


@pytest.mark.parametrize("mode", ["assist", "observe"])
def test_a_first_migration_has_no_pin(real, traffic, mode):
    """kube-ovn 5343."""
    vm = real.vm(pin=())
    real.controller(mode)
    flowing, _ = traffic(vm)
    Migration(vm).launch("b")
    if mode == "assist":
        becomes(vm, "a,b+rarp")
    vm.net.plug("b")
    if mode == "assist":
        assert loses_nothing(flowing)
        assert (flowing.lost, real.events("BindingFlapping")) == (0, [])
    else:
        assert real.told("BindingFlapping")["type"] == "Warning"
        wait_until(lambda: flowing.lost > 10, "lost packets", 20)


def test_deleting_the_old_launcher_removes_nothing(world):
    """kube-ovn 6665."""
    vm = world.vm()
    world.controller()
    source = vm.launcher
    finish(world.prepared(vm))
    becomes(vm, "b")
    with world.no_write():
        vm.delete_pod(source)


@pytest.mark.parametrize("side", ["sendTo", "receive"])
def test_a_decentralized_migration_is_left_alone(world, side):
    """ovn-kubernetes 6461."""
    vm, controller = world.vm(), world.controller()
    with world.no_write():
        migration = Migration(vm, **{side: {"migrationID": "x"}})
        migration.enter("Synchronizing" if side == "sendTo" else "WaitingForSync")
        migration.target = "c"
        if side == "receive":
            vm.set_status(nodeName=None)
            migration.launch("b")
        migration.hand_off()
        migration.copy()
        migration._note(completed=True)
    (event,) = world.events()
    assert (event["reason"], "decentralized" in event["note"]) == ("LeftAlone", True)
    assert vm.key not in controller._queue._due


def test_a_target_on_the_source_node(world):
    """kubevirt 18946."""
    vm = world.vm()
    world.controller()
    with world.no_write():
        Migration(vm).launch("a")
    assert "on its source node" in world.told("Stalled")["note"]


def test_finished_migrations_whose_pods_are_gone(world, caplog):
    """kube-ovn 5009."""
    vm = world.vm()
    for phase in ("Succeeded", "Failed") * 10:
        Migration(vm).enter(phase)
    vm.delete_pod(vm.launcher)
    with world.no_write():
        controller = world.controller()
    assert (world.events(), caplog.records, controller._retries) == ([], [], {})


@pytest.mark.parametrize("mode", ["assist", "own"])
def test_a_vm_with_several_nics_moves_as_one(real, mode):
    vm = real.vm("db.prod", nics=3, hotplug=True)
    real.lab.nbctl(
        "set", "Logical_Switch_Port", vm.net.ports[1], "options:mcast_flood=true"
    )
    real.controller(mode)
    if mode != "own":
        vm.net.follow(vm)
    request = {"Logical_Switch_Port": {"columns": ["options"]}}
    with real.lab.nb._connect() as nb:
        updates = nb.monitor(request, 20)
        carry_out(real.lab, vm.net, migration := Migration(vm), "b", 10)
        assert len(next(updates)["Logical_Switch_Port"]) == 3
    assert migration.phase == "Succeeded"
    becomes(vm, "b")
    assert vm.net.options(vm.net.ports[1])["mcast_flood"] == "true"
    real.told("Settled")
    assert sorted(event["reason"] for event in real.events()) == sorted(
        ["Prepared", *["FlowsReady", "Activated"] * 3, "Settled"]
    )
