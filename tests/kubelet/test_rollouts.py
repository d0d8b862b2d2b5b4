"""Upgrades and the removal, while migrations are held."""

import time

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn import reports
from tests.kubelet.commands import PATIENCE
from tests.kubelet.images import NEXT
from tests.kubelet.release import AGENT, CONTROLLER

#: Long enough to outlast a rollout on a busy machine.
HOLD_ON = {"enabled": True, "timeout": 150}
#: The manual has the user delete it.
LEASE = "lease.coordination.k8s.io/ovn-migration"


def migrate_until(rollout, tenant):
    """One migration after another, each held at first. Returns how the holds ended."""
    endings, deadline = [], time.monotonic() + PATIENCE
    while not rollout.done() and time.monotonic() < deadline:
        move = tenant.migrate(plugged=False).held()
        move.plug()
        endings.append(move.ending())
        tenant.told_of(move, "Released")
        move.end()
    rollout.result()
    print(f"{len(endings)} migrations began during the rollout")
    return endings


def test_turning_the_hold_on_strands_no_migration(release, tenant):
    release.install(mode="assist")
    # The default timeout, which a rollout may outlast.
    rollout = release.upgrade_meanwhile(hold={"enabled": True})
    tenant.await_policy()
    first = tenant.migrate()
    endings = migrate_until(rollout, tenant)
    assert {first.ending(), *endings} == {"released"}
    assert tenant.events("HoldExpired") == []


def test_the_old_controller_releases_while_the_rollout_is_stuck(release, tenant):
    release.install(mode="assist")
    old = release.ready(CONTROLLER)
    release.upgrade(wait=False, hold={"enabled": True}, image={"tag": "missing"})
    tenant.await_policy()
    # The first meets the old agent as it stops, and the others meet none.
    for _ in range(3):
        move = tenant.migrate()
        assert move.ending() == "released"
        tenant.told_of(move, "Released")
    assert release.ready(CONTROLLER) == old < release.pods(CONTROLLER).keys()
    assert release.ready(AGENT) == set()


def test_no_hold_runs_out_in_a_rolling_upgrade(release, tenant):
    release.install(mode="assist", hold=HOLD_ON)
    tenant.await_policy()
    old = release.ready(CONTROLLER) | release.ready(AGENT)
    throughout = tenant.migrate(plugged=False).held()
    rollout = release.upgrade_meanwhile(image={"tag": NEXT})
    assert set(migrate_until(rollout, tenant)) == {"released"}
    wait_until(
        lambda: old.isdisjoint(release.pods(CONTROLLER) | release.pods(AGENT)),
        "every old pod to end",
    )
    assert throughout.is_held
    throughout.plug()
    assert throughout.ending() == "released"
    assert "is ready" in tenant.told_of(throughout, "Released")["note"]
    assert tenant.events("HoldExpired") == []


def test_turning_the_hold_off_strands_no_pod(release, tenant):
    release.install(mode="assist", hold=HOLD_ON)
    tenant.await_policy()
    move = tenant.migrate(plugged=False).held()
    release.upgrade(hold={"enabled": False})
    move.plug()
    assert move.ending() == "released"
    tenant.await_policy(applies=False)
    assert tenant.migrate().ending() == "not held"
    assert [name for name in release.objects() if name.startswith("mutating")] == []


def test_the_manuals_removal_releases_a_held_pod(release, tenant):
    release.install(mode="assist", hold=HOLD_ON)
    tenant.await_policy()
    move = tenant.migrate(plugged=False).held()
    release.upgrade(hold={"enabled": False})
    release.uninstall()
    assert move.is_released, "no controller is left, so it will wait for its deadline"
    assert move.ending() == "released"


def test_an_uninstall_alone_leaves_a_held_pod_to_its_deadline(release, tenant):
    """helm takes the controller's rights away before its pods are told to stop."""
    release.install(mode="assist", hold=HOLD_ON | {"timeout": 15})
    tenant.await_policy()
    move = tenant.migrate(plugged=False).held()
    release.uninstall()
    assert move.ending() == "ran out"


def test_the_removal_leaves_nothing_that_acts(network, release, tenant):
    release.install(mode="assist", hold=HOLD_ON)
    tenant.await_policy()
    assert tenant.migrate().ending() == "released"
    release.uninstall()
    wait_until(lambda: release.objects() == [LEASE], "the release's objects to go")
    assert network.promise() == reports.STOPPED
    tenant.await_policy(applies=False)
    assert tenant.migrate().ending() == "not held"
