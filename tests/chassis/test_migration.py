"""The record of a migration: its table alone, and then on two real hosts."""

import pytest

from neutron_ovn_migration import finish_port, prepare_port, rollback_port
from neutron_ovn_migration.chassis.migration import GuestSigns, Stage, advance, begin
from neutron_ovn_migration.chassis.switch.proof_rule import Proof
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn.state import HERE, LocalInterface, OwnPort

ARRIVING = ("src", HERE)


def follow(*looks, interfaces=()):
    record = None
    for now, columns in enumerate(looks):
        port = OwnPort(name="p", row="1", **{"pin": ARRIVING, **columns})
        if record := begin(record, port, now):
            record = advance(record, port, interfaces, Proof(), GuestSigns(), now)
    return record


@pytest.mark.parametrize("pin", [(), (HERE,), (HERE, HERE), ("a", "b")])
def test_these_pins_are_no_migration_of_ours(pin):
    assert follow({"pin": pin}) is None


def test_a_mark_from_before_the_claim_proves_nothing():
    marked = {"activated": (HERE,), "claimed": True}
    assert Stage.GUEST_RUNNING not in follow({"activated": (HERE,)}, marked).reached
    assert Stage.GUEST_RUNNING in follow({"activated": (HERE,)}, {}, marked).reached
    assert Stage.GUEST_RUNNING in follow(marked).reached


def test_a_claim_can_be_lost_but_not_a_guests_arrival():
    reached = follow({"activated": (HERE,), "claimed": True}, {}).reached
    assert (Stage.CLAIMED in reached, reached[Stage.GUEST_RUNNING]) == (False, 0)


def test_an_arrival_ends_only_when_the_port_has_followed_its_pin():
    assert follow({}, {"pin": (HERE,)}).is_arriving
    assert follow({}, {"pin": (HERE,), "resident": True}).reached[Stage.FINISHED] == 1


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(("pin", "target"), [(ARRIVING, HERE), ((HERE, "dst"), "dst")])
def test_a_pod_that_loses_its_pin_is_where_its_guest_was_last_seen(
    pin, target, resident
):
    pod = (LocalInterface("1", "veth", 1, {"pod_name": "vm"}),)
    endings = {Stage.FINISHED, Stage.ROLLED_BACK}
    for activated, ending in (((), Stage.ROLLED_BACK), ((target,), Stage.FINISHED)):
        before = {"pin": pin, "claimed": True, "activated": activated}
        record = follow(before, {"pin": (), "resident": resident}, interfaces=pod)
        assert record.reached.keys() & endings == {ending}


@pytest.mark.parametrize("overwritten", [(), ("src",)])
def test_a_pair_that_is_repaired_behind_a_pods_guest_is_the_same_migration(overwritten):
    pod = (LocalInterface("1", "veth", 1, {"pod_name": "vm"}),)
    looks = {"activated": (HERE,), "claimed": True}, {"pin": overwritten}
    repaired = follow(*looks, {}, interfaces=pod)
    assert (repaired.began, repaired.is_arriving, repaired.has_guest) == (0, True, True)
    retried = follow(*looks, {"strategy": ("rarp",)}, interfaces=pod)
    assert (retried.began, retried.has_guest) == (2, False)


def test_a_retry_is_another_migration():
    marked = {"activated": (HERE,), "claimed": True}
    record = follow(marked, {"pin": ("src",)}, {})
    assert (record.began, record.reached) == (2, {Stage.REQUESTED: 2})


@pytest.mark.parametrize(
    ("step", "ending"), [(finish_port, "finished"), (rollback_port, "rolled back")]
)
def test_both_hosts_know_of_it(lab, chassis_agent, step, ending):
    source, destination = chassis_agent(lab, "src"), chassis_agent(lab, "dst")
    prepare_port(lab.databases, "p", to="dst")
    guest = lab.chassis["dst"].plug("p")
    destination.wait_for_log("flows installed")
    wait_until(lambda: guest.announce() or lab.activated("p"))
    source.wait_for_log("Port 'p', leaving for 'dst': activated")
    destination.wait_for_log("guest running")
    step(lab.databases, "p")
    source.wait_for_log(f"Port 'p', leaving for 'dst': {ending}")
    destination.wait_for_log(
        ending
    )  # A claim that was lost for a moment can precede it.
