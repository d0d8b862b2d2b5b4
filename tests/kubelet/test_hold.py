"""The hold's container under a real kubelet, with the controller and the agent in pods."""

import time

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn import reports
from tests.kubelet.enclosure import NODE
from tests.kubelet.release import CONTROLLER, UNPRIVILEGED

#: Several times what a release takes, from the claim until the launcher runs.
A_WHILE = 8


@pytest.mark.parametrize("chassis", [{}, UNPRIVILEGED], ids=["default", "unprivileged"])
def test_the_pod_is_held_until_its_flows_are_verified(
    network, release, tenant, chassis
):
    def verified():
        return reports.number_in(network.reports(), reports.VERIFIED)

    release.install(mode="assist", hold={"enabled": True}, chassis=chassis)
    tenant.await_policy()
    before = network.generation
    with tenant.held_by_the_switch() as move:
        (port,) = move.vm.net.ports
        wait_until(lambda: network.claimed_by(port) == [NODE], "the claim")
        wait_until(lambda: network.generation > before, "the controller's bump")
        time.sleep(A_WHILE)
        assert move.is_held
        assert verified() < network.generation
    assert move.ending() == "released"
    assert verified() == network.generation
    assert f"{port!r} is ready" in tenant.told_of(move, "Released")["note"]
    assert "started" in move.log("compute")


def test_the_release_waits_for_the_agent_and_not_only_for_ovn(network, release, tenant):
    release.install(mode="assist", hold={"enabled": True})
    tenant.await_policy()
    assert network.promise() == "relay,verify"
    move, before = tenant.migrate(plugged=False).held(), network.generation

    def acknowledged():
        (row,) = network.sb.rows("Chassis_Private", ["nb_cfg"], ["name", "==", NODE])
        return row["nb_cfg"] == network.generation > before

    with release.agent_frozen():
        move.plug()
        wait_until(acknowledged, "ovn-controller's own acknowledgement")
        time.sleep(1)
        assert move.is_held
    assert move.ending() == "released"
    assert "is ready" in tenant.told_of(move, "Released")["note"]


def test_a_hold_that_ran_out_is_reported_by_the_next_controller(release, tenant):
    release.install(mode="assist", hold={"enabled": True, "timeout": 5})
    release.kubectl("scale", f"deployment/{CONTROLLER}", "--replicas=0")
    wait_until(lambda: not release.pods(CONTROLLER), "the controllers to end")
    tenant.await_policy()
    move = tenant.migrate()
    assert move.ending() == "ran out"
    assert "started" in wait_until(lambda: move.log("compute"), "the launcher's line")

    release.kubectl("scale", f"deployment/{CONTROLLER}", "--replicas=1")
    assert tenant.told_of(move, "HoldExpired")["type"] == "Warning"
    tenant.told_of(move, "FlowsReady")  # A release would follow at once.
    time.sleep(2)
    assert tenant.events("Released") == []
    (controller,) = release.pods(CONTROLLER)
    counts = release.metrics(controller)
    assert counts['ovn_migration_kubevirt_events_total{reason="HoldExpired"}'] == 1
    assert counts['ovn_migration_kubevirt_events_total{reason="Released"}'] == 0
