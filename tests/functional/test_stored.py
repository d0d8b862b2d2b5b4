"""What the first release left behind. It must read alike in every later one."""

import gzip
import json
from pathlib import Path

import pytest

from neutron_ovn_migration.chassis import flap_file
from neutron_ovn_migration.chassis.flap_detector import Flap
from neutron_ovn_migration.diagnosis import timelines
from neutron_ovn_migration.kubevirt import lease
from neutron_ovn_migration.ovn import engine_record, reports
from neutron_ovn_migration.readiness import election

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


def test_the_names_of_keys_and_locks():
    """Processes of two releases run side by side during an upgrade."""
    names = [engine_record.HOST, reports.AGENT]
    names += [reports.REPORTED, reports.VERIFIED]
    assert names == [
        f"ovn-migration:{key}" for key in ("engine", "agent", "relayed", "verified")
    ]
    locks = (election.LEADER, election.SEATS[-1], election.READY[-1], lease.NAME)
    assert locks == (
        "ovn_migration_engine",
        "ovn_migration_seat_3",
        "ovn_migration_ready_7",
        "ovn-migration",
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_however_it_was_saved(config, encoding, newline, pack):
    lines = (DATA / "timeline-v1.log").read_text().splitlines()
    text = newline.join([json.dumps({"message": lines[0]}), *lines[1:]])
    saved = config(pack(f"\ufeff{text}".encode(encoding)))
    assert list(timelines.read_log(saved)) == list(timelines.read_lines(lines))
