"""What the first release left behind. It must read alike in every later one."""

from pathlib import Path

from neutron_ovn_migration import MigrationEvent, Notifier, Outcome
from neutron_ovn_migration.chassis import flap_file
from neutron_ovn_migration.chassis.flap_detector import Flap
from neutron_ovn_migration.diagnosis import timelines
from neutron_ovn_migration.readiness.delivery.lease import DeliveryLease, _Lease

DATA = Path(__file__).parent / "data"


def test_a_log():
    lines = (DATA / "timeline-v1.log").read_text().splitlines()
    whole, *others = timelines.migrations(timelines.read_lines(lines))
    stages = ["requested", "claimed", "bumped", "acknowledged"]
    stages += ["notified", "activated", "ended"]
    assert whole.stages == {stage: 1798192800 + n for n, stage in enumerate(stages)}
    assert (whole.outcome, whole.ending) == ("ready", "the migration finished")
    assert [(each.outcome, each.reason) for each in others] == [
        ("unverified", "no TAP"),
        ("cancelled", "rolled back"),
        ("timed_out", "it lags"),
    ]


def test_the_chassis_agents_flaps():
    (flaps,) = flap_file.load(str(DATA), now=1798192801).values()
    assert flaps == [Flap(at=1798192800.5, installed=True, seconds=0.02)]


def test_a_turn_that_an_older_worker_shares_during_an_upgrade():
    class Quiet(Notifier):
        def notify(self, events):
            pass

    event = MigrationEvent(port="p", chassis="hv2", outcome=Outcome.READY, reason="")
    assert DeliveryLease("nova", Quiet(), None)._key(event) == "nova:p:hv2:ready"
    text = "sent 1798192800.250 7-0a1b2c3d"
    assert _Lease.parse(text) == _Lease("sent", 1798192800.25, "7-0a1b2c3d")
    assert str(_Lease.parse(text)) == text
