"""The oracle can fail."""

import pytest

from tests.faults import faults
from tests.faults.campaign import Campaign
from tests.faults.oracle import judge
from tests.faults.test_campaign import SEED, play

#: What each breaks, the fault that exposes it, and how.
BROKEN = {
    "early": (
        faults.stall_switch,
        "from neutron_ovn_migration.core.barrier import Barrier\n"
        "Barrier._why_unverifiable = lambda *_: 'let go at the claim'",
    ),
    "lost": (
        faults.fail_nova,
        "from neutron_ovn_migration.readiness.mailbag import Mailbag\n"
        "Mailbag.retry = lambda bag, letter, now: bag.drop(letter)",
    ),
    "stale": (
        faults.fail_nova,
        "from neutron_ovn_migration.core.outcomes import Announcement\n"
        "Announcement.withdraw = lambda *_: None",
    ),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_the_oracle_catches_a_broken_engine(cleanup, tmp_path, kind):
    fault, sabotage = BROKEN[kind]
    campaign = Campaign(cleanup, tmp_path, SEED, sabotage, patience=8)
    assert play(campaign, [fault], lambda: judge(campaign.history)[kind], longest=4)[
        kind
    ]
