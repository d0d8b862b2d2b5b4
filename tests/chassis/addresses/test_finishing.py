"""What OVN leaves undone at the finish. Its faults are races, so the tests stage them."""

import time

import pytest

from neutron_ovn_migration import prepare_port, rollback_port
from neutron_ovn_migration.chassis.switch import openflow
from neutron_ovn_migration.chassis.switch.messages import ALL_TABLES
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.ovsdb.operations import as_dict, update
from tests.support.diagnosis import ask

NOBODY = ["set", []]
RECOMPUTING = "Having ovn-controller recompute"


def finished(world):
    world.lab.settle()
    world.start_agents("dst")
    world.begin()
    world.wait()
    world.cut_over()
    world.finish()
    world.await_log("finished")


def release(world):
    """As the source's write does, if it lands last."""
    where = ["logical_port", "==", "vm"]
    world.lab.sb.transact(update("Port_Binding", {"chassis": NOBODY}, where))


def lose_its_flows(world):
    """ovn-controller believes that they are in, as it does after OVN's own fault."""
    destination = world.lab.chassis["dst"]
    (row,) = [
        row
        for row in world.lab.sb.rows("Logical_Flow", ["_uuid", "match", "external_ids"])
        if '"vm"' in row["match"] and "lr_in_gw_redirect" in str(row["external_ids"])
    ]
    cookie = int(row["_uuid"][1][:8], 16)
    with openflow.connected(str(destination.folder / "br-int.mgmt")) as channel:
        channel.bundle(channel.flows(ALL_TABLES, b"", cookie), [])


def reported(lab):
    (row,) = lab.sb.rows("Chassis_Private", ["external_ids"], ["name", "==", "dst"])
    return as_dict(row["external_ids"]).get(reports.UNFINISHED)


def recomputes(world):
    controller = world.lab.chassis["dst"].controller
    return int(controller.appctl("coverage/read-counter", "lflow_run"))


def test_a_late_release_is_undone_while_the_controller_is_busy(world):
    finished(world)
    with world.lab.chassis["dst"].controller.frozen():
        release(world)
        wait_until(lambda: world.host_of("vm") == "dst", "the binding", 5)
    world.lab.settle()
    assert world.binding("vm")["up"] is True
    world.await_contact()


def test_a_port_that_was_unplugged_is_not_bound_again(world):
    finished(world)
    world.vm.unplug("dst")
    wait_until(lambda: not world.host_of("vm"), "the release")
    time.sleep(1)
    assert world.host_of("vm") is None


def test_a_healthy_arrival_costs_no_recompute(world):
    world.add_floating_ip("vm")
    finished(world)
    time.sleep(4)
    # OVN itself now and then misses the finish, which is no fault of the agent's.
    assert (RECOMPUTING in world.log()) == ("it is not bound" in world.log())


@pytest.mark.slow
def test_missing_flows_are_served_and_reported_until_no_port_is_on_its_way(world):
    floating, lab = world.add_floating_ip("vm"), world.lab
    lab.add_ports("next", on="src")
    prepare_port(lab.databases, "next", to="dst")
    finished(world)
    lose_its_flows(world)
    world.await_log(
        f"has moved here, but its floating IP {floating.ip} lacks its flows"
    )
    wait_until(lambda: reported(lab), "the report")
    time.sleep(10)  # By now the record of a sound migration has gone.
    assert world.our_flows()
    assert world.answers(floating)
    assert RECOMPUTING not in world.log()
    world.kill_agent("dst")
    world.start_agents("dst")
    assert "arrival-unfinished" in ask(lab, "explain", "vm")["codes"]
    with world.agents_frozen("dst"):
        rollback_port(lab.databases, "next", to="dst")
        lab.settle()
        before = recomputes(world)
    wait_until(lambda: recomputes(world) > before, "a recompute", 10)
    wait_until(lambda: not reported(lab), "the end of the report")
