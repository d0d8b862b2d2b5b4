"""Sixteen real workers, on an NB whose loop takes a tenth of a second for each turn."""

import time

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.ml2.conftest import on
from tests.ml2.test_one_engine import AT_MOST, OPEN, finishes, frozen
from tests.support.busy import busy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.parametrize("cloud", [on("busy")], indirect=True),
]
RUNS = "This worker runs the engine"


def test_only_a_frozen_leader_is_replaced(cloud, boot):
    server = boot()
    known, leader = len(cloud.log), cloud.leader
    with busy(cloud.lab.nb) as turn:
        time.sleep(120)
        assert turn() > 0.05
        assert RUNS not in cloud.log[known:]
        server.begin()
        with frozen(leader):
            began = time.monotonic()
            wait_until(lambda: RUNS in cloud.log[known:], timeout=AT_MOST)
            print(f"replaced in {time.monotonic() - began:.1f} s; turn {turn():.3f} s")
            assert finishes(server)
            time.sleep(AT_MOST)
    assert cloud.log[known:].count(RUNS) == 1
    assert OPEN not in cloud.log[known:]
