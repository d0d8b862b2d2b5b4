"""Whole migrations, their endings, and what is no live migration."""

import re
import threading
import time

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ml2.plan import LOOK_EVERY, REPEAT_EVERY
from neutron_ovn_migration.ovsdb.operations import update
from tests.ml2.cloud import BATCH, READY_TIMEOUT
from tests.ml2.conftest import needs_tap, on
from tests.ml2.server import eventually


def complaints(log):
    return [
        line for line in log.splitlines() if re.search(r" [WEC]\w+ neutron_ovn_m", line)
    ]


@needs_tap
def test_a_migration_with_real_controllers(cloud, boot):
    server, known = boot(2, real=True), len(cloud.log)
    server.bind()
    server.plug("dst")
    cloud.lab.settle()
    with cloud.lab.chassis["dst"].stalled():
        server.mark()
        wait_until(lambda: all(map(cloud.lab.claimed_by, server.ports)))
        assert server.hears_nothing()
        assert server.statuses() == {"DOWN"}
    assert server.hears_all()
    assert eventually(server.is_active)
    time.sleep(BATCH)
    assert sorted(server.heard()) == sorted(server.ports)
    server.activate()
    server.unplug("src")
    assert eventually(lambda: server.requested() == "dst" and server.is_active())
    assert complaints(cloud.log[known:]) == []


@needs_tap
def test_a_timeout_fails_every_port_of_the_server(cloud, boot):
    server, bystander = boot(3).begin(), boot()
    *ready, stuck = server.ports
    cloud.lab.simulated.claim(dict.fromkeys(ready, server.chassis(server.dst)))
    assert eventually(lambda: server.ack() or set(server.heard()) == set(ready), 15)
    cloud.lab.simulated.claim({stuck: server.chassis(server.dst)})
    assert eventually(lambda: server.heard("failed"), READY_TIMEOUT + 5)
    time.sleep(1)
    assert sorted(server.heard("failed")) == sorted(server.ports)
    assert stuck not in server.heard()
    assert not bystander.heard("failed")


@needs_tap
def test_a_port_that_is_never_claimed_times_out_but_a_leftover_does_not(cloud, boot):
    leftover, unheard, stuck = boot(), boot(), boot(2)
    leftover.begin().tell_nova()
    stuck.begin()
    unheard.tell_nova("migrating", "MIGRATING", ["running"])
    unheard.bind()
    with cloud.lab.northd.frozen():
        unheard.mark()
        assert stuck.hears_nothing()
        assert not stuck.heard("failed")
        assert eventually(lambda: unheard.heard("failed"), READY_TIMEOUT + 20)
    assert set(stuck.heard("failed")) == set(stuck.ports)
    assert f"host '{stuck.dst}' has not claimed the port; is its" in cloud.log
    assert f"host '{unheard.dst}' has not claimed the port; SB does not" in cloud.log
    assert not leftover.heard("failed")


@needs_tap
def test_a_retry_gets_its_event_though_migrating_to_is_left_over(cloud, boot):
    """A request that Nova gave up on can take effect after the rollback."""
    server = boot(real=True)
    server.mark()
    server.await_request("src,dst")
    server.forget()
    server.tell_nova("migrating", "MIGRATING", ["preparing"])
    server.bind()
    server.plug(server.dst)  # Nova does not set `migrating_to` again.
    assert server.hears_all()


@needs_tap
def test_a_retry_gets_its_event_though_the_claim_is_left_over_too(cloud, boot):
    """The retry changes nothing in OVN, and Nova does not set `migrating_to` again."""
    server = boot(real=True).begin()
    assert server.hears_all()
    server.unbind(server.dst)
    server.tell_nova()
    time.sleep(2 * LOOK_EVERY)
    server.forget()
    server.tell_nova("migrating", "MIGRATING", ["queued"])
    server.bind()
    time.sleep(2 * LOOK_EVERY)
    server.forget()  # Nova does not listen while the migration is queued.
    server.tell_nova("migrating", "MIGRATING", ["preparing"])
    assert server.hears_all(2 * REPEAT_EVERY)


@needs_tap
def test_a_claim_by_the_ports_own_host_is_left_to_neutron(cloud, boot):
    """In an evacuation, Nova may have moved the binding before northd follows."""
    server = boot()
    server.mark()
    server.await_request(f"{server.src},{server.dst}")
    with cloud.lab.northd.frozen():
        moved = {"binding:host_id": server.dst, "binding:profile": {}}
        cloud.api("PUT", f"ports/{server.ports[0]}", {"port": moved})
        server.forget()
        server.claim(bump_within=0)
    assert server.hears_all()


@pytest.mark.parametrize("order", ["down first", "activation first", "at once"])
def test_the_sources_port_down_races_the_activation(cloud, boot, order):
    """LP 1967144, LP 1988199."""
    server = boot(real=True).begin()
    assert server.hears_all()
    steps = [lambda: server.unplug("src"), server.activate]
    if order == "at once":
        (racer := threading.Thread(target=steps.pop())).start()
        steps.append(racer.join)
    for step in reversed(steps) if order == "activation first" else steps:
        step()
    time.sleep(BATCH)
    assert eventually(lambda: server.requested() == "dst" and server.is_active())


def test_a_finish_that_was_overwritten_is_reported_and_repeated(cloud, boot):
    """LP 1967144: the write of the port-down lands last."""
    server = boot().begin()
    server.activate()
    option = f'options:requested-chassis="{server.src},{server.dst}"'
    cloud.lab.nbctl("set", "Logical_Switch_Port", server.ports[0], option)
    assert eventually(lambda: server.requested() == server.dst)
    assert f"Neutron has port {server.ports[0]} on '{server.dst}', but" in cloud.log


def test_the_port_comes_up_though_ovn_shows_no_edge_at_the_finish(cloud, boot):
    """LP 1988199."""
    server = boot().begin()
    server.claim()
    if not cloud.create_tap:
        server.forget()  # Neutron has told Nova at the request.
    server.activate()
    assert server.hears_nothing()
    assert server.statuses() == {"DOWN"}  # It is not on its destination yet.
    server.run_on(server.dst)
    assert eventually(server.is_active, 20)


def test_a_plain_change_of_chassis_is_announced_by_neutron(cloud, boot):
    server = boot()
    before = cloud.lab.generation
    server.run_on(server.dst)
    assert eventually(server.heard)
    assert cloud.lab.generation == before


@pytest.mark.parametrize("kind", ["cold", "cross-cell", "evacuation"])
def test_other_moves_pass_untouched(cloud, boot, kind):
    server = boot(real=True)
    before = cloud.lab.generation
    server.unplug("src")
    if kind == "cross-cell":
        server.bind()
        server.activate()
    else:
        if kind == "evacuation":
            server.mark()
        server.update({"binding:host_id": "dst", "binding:profile": {}})
    server.plug("dst")
    assert server.hears_all()
    assert eventually(server.is_active)
    assert cloud.lab.generation == before
    assert f"for port {server.ports[0]}, which is migrating" not in cloud.log


@pytest.mark.parametrize("marked", [True, False])
def test_marks_do_not_stop_another_tasks_event(cloud, boot, marked):
    """A reboot after a failed rollback, and a cross-cell move's inactive binding."""
    server = boot()
    server.begin() if marked else server.bind()
    server.tell_nova("reboot_started_hard" if marked else "resize_prep")
    where = ["logical_port", "==", server.ports[0]]
    cloud.lab.sb.transact(update("Port_Binding", {"chassis": ["set", []]}, where))
    time.sleep(1)
    server.run_on(server.src)
    assert eventually(server.heard)


@needs_tap
@pytest.mark.parametrize("restarts", [False, True])
def test_just_after_a_migration_nova_gets_only_an_event_that_it_awaits(
    cloud, boot, restarts
):
    """One that is slow on its way would free the guest in its next migration."""
    server = boot(real=True).begin()
    assert server.hears_all()
    server.forget()
    server.activate()
    server.unplug("src")
    server.unbind("src")
    server.tell_nova(host="dst")
    if restarts:
        cloud.restart()

    def plug_again():
        assert eventually(server.is_active)
        server.unplug("dst")
        assert eventually(lambda: server.statuses() == {"DOWN"})
        server.plug("dst")
        assert eventually(server.is_active)

    plug_again()
    time.sleep(BATCH)
    assert server.hears_nothing()
    server.tell_nova("reboot_started_hard", host="dst")
    plug_again()
    assert server.hears_all()


def test_a_new_binding_raises_the_ports_revision(cloud, boot):
    """The gate tells by it whether a migration has begun since it released an event."""
    server = boot()

    def revision():
        return cloud.api("GET", f"ports/{server.ports[0]}")["port"]["revision_number"]

    for _ in range(2):
        before = revision()
        server.bind()
        assert revision() > before
        server.unbind(server.dst)


def assert_released_unverified(cloud, server):
    before, known = cloud.lab.generation, len(cloud.log)
    server.begin()
    assert eventually(server.heard)
    assert eventually(server.is_active)
    server.claim(bump_within=0)
    line = f"port='{server.ports[0]}' chassis='{server.chassis(server.dst)}' outcome="
    assert eventually(lambda: f"{line}unverified" in cloud.log)
    time.sleep(2 * BATCH)
    assert cloud.log.count(line) == 1
    assert complaints(cloud.log[known:]) == []
    assert cloud.lab.generation == before
    return cloud.log[known:].count("Nova took network-vif-plugged")


def test_vhost_user_is_released_before_any_claim(cloud, boot):
    server = boot(datapath="netdev")
    row = {
        "other_config": [
            "map",
            [["datapath-type", "netdev"], ["iface-types", "dpdkvhostuser"]],
        ]
    }
    cloud.lab.sb.transact(update("Chassis", row, ["hostname", "==", server.dst]))
    time.sleep(0.5)
    # Neutron takes the port for one with a TAP, as on its source, if it can have one.
    assert assert_released_unverified(cloud, server) == int(cloud.create_tap)


@pytest.mark.parametrize("cloud", [on("legacy")], indirect=True)
def test_without_a_premade_tap_only_neutron_tells_nova(cloud, boot):
    server = boot()
    assert assert_released_unverified(cloud, server) == 0
    server.activate()
    server.run_on(server.dst)
    assert eventually(lambda: server.requested() == server.dst and server.is_active())


@pytest.mark.parametrize("cloud", [on("legacy")], indirect=True)
def test_without_a_premade_tap_a_rollback_ends_active(cloud, boot):
    server = boot().begin()
    server.roll_back()
    assert eventually(server.is_active)
