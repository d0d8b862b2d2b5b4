"""The seed fixes the faults and their order; the machine still decides the timing."""

import itertools
import os

import pytest

from tests.faults.oracle import HARMLESS

MIGRATIONS = int(os.environ.get("FAULTS_MIGRATIONS", "0"))
#: The share of them that must meet no fault.
UNDISTURBED = 0.4


@pytest.mark.timeout(7200 if MIGRATIONS else 600)
def test_no_event_is_wrong_and_no_connection_is_worse_off(start):
    """Each fault strikes twice. Without FAULTS_MIGRATIONS, once and with no rest."""
    campaign = start(guests=12 if MIGRATIONS else 6)
    kinds = list(itertools.chain(*campaign.manager.faults))
    if MIGRATIONS:
        turns = max(2 * len(kinds), 36)

        def is_enough(turn):
            return turn >= turns and len(campaign.finished) >= MIGRATIONS

        findings = campaign.play(
            kinds, is_enough, between=MIGRATIONS * UNDISTURBED / turns
        )
    else:
        findings = campaign.play(
            kinds, lambda turn: turn >= len(kinds), at_first=6, longest=1.5
        )
    assert findings.keys() <= HARMLESS
    assert campaign.undisturbed()
    assert len(campaign.history.failed_open) >= campaign.counts["lose_sb"]
    services = {**campaign.agents, **campaign.manager.engines}
    assert [
        name for name, each in services.items() if each.process.poll() is not None
    ] == []
    agents = (log.read_text() for log in campaign.lab.folder.glob("hv*/agent*/stderr"))
    assert "Traceback" not in campaign.manager.logs() + "".join(agents)
