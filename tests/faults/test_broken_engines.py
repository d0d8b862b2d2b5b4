"""The oracle can fail."""

import pytest

from tests.faults import faults
from tests.faults.campaign import Campaign
from tests.faults.oracle import judge
from tests.faults.test_campaign import SEED, play

#: The oracle's verdict, the faults that expose the engine, and how it is broken.
BROKEN = {
    "it does not wait": (
        "early",
        [faults.stall_switch],
        "from neutron_ovn_migration.readiness.rule.barrier import Barrier\n"
        "Barrier._why_unverifiable = lambda *_: 'let go at the claim'",
    ),
    "it does not retry": (
        "lost",
        [faults.fail_nova, faults.restore],
        "from neutron_ovn_migration.readiness.delivery.retry_queue import RetryQueue\n"
        "RetryQueue.retry = lambda queue, delivery, now: queue.drop(delivery)",
    ),
    "it ignores rollbacks": (
        "stale",
        [faults.fail_nova],
        "from neutron_ovn_migration.readiness.rule.pending import PendingEvent\n"
        "PendingEvent.withdraw = lambda *_: None",
    ),
    "it ignores what ended while it was away": (
        "stale",
        [faults.fail_nova, faults.cut_links],
        "from neutron_ovn_migration.readiness.rule.barrier import Barrier\n"
        "resume = Barrier.resume\n"
        "Barrier.resume = lambda b, *rest: (Barrier.__init__(b, b._settings), "
        "resume(b, *rest))",
    ),
}


@pytest.mark.parametrize("flaw", BROKEN)
def test_the_oracle_catches_a_broken_engine(cleanup, tmp_path, flaw):
    kind, kinds, sabotage = BROKEN[flaw]
    campaign = Campaign(cleanup, tmp_path, SEED, sabotage, patience=8)
    verdict = play(campaign, kinds, lambda: judge(campaign.history)[kind], longest=4)
    assert verdict[kind]
