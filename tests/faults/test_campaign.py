"""The seed fixes the faults and their order; the machine still decides the timing."""

import collections
import contextlib
import itertools
import os
import random
import time

from tests.faults import faults
from tests.faults.campaign import Campaign
from tests.faults.oracle import judge

MIGRATIONS = int(os.environ.get("FAULTS_MIGRATIONS", "0"))
SEED = int(os.environ.get("FAULTS_SEED", "1"))
ALL = list(itertools.chain(*faults.GROUPS))


def play(campaign, kinds, enough, longest=2.5):
    """Each kind in turn, shuffled, and half of the time with a second on top."""
    dice, counts = random.Random(campaign.seed), collections.Counter()
    faults.back_up(campaign.lab, campaign.lab.nb)
    managers = campaign.managers()
    for manager in managers:
        manager.start()
    try:
        for _ in range(200):
            for kind in dice.sample(kinds, len(kinds)):
                group = next(group for group in faults.GROUPS if kind in group)
                others = [other for other in kinds if other not in group]
                together = [
                    kind,
                    *(dice.sample(others, dice.randint(0, 1)) if others else ()),
                ]
                time.sleep(dice.uniform(0.5, longest))
                if faults.HIDE_A_LOSS.intersection(together):
                    campaign.calm()
                with contextlib.ExitStack() as stack:
                    for fault in together:
                        stack.enter_context(fault(campaign, dice))
                        counts[fault.__name__] += 1
                        time.sleep(dice.uniform(0.3, longest))
            if enough():
                break
    finally:
        campaign.stopping.set()
        for manager in managers:
            manager.join()
    assert enough()
    history = campaign.history
    print(
        f"seed {campaign.seed}: {len(campaign.finished)} migrations in "
        f"{len(history.attempts)} attempts, {len(history.deliveries)} deliveries, "
        f"{counts.total()} faults: {counts}"
    )
    return judge(history)


def test_nothing_is_early_lost_or_stale(cleanup, tmp_path):
    campaign = Campaign(cleanup, tmp_path, SEED)
    wanted, longest = (MIGRATIONS, 3) if MIGRATIONS else (20, 1.5)
    verdict = play(campaign, ALL, lambda: len(campaign.finished) >= wanted, longest)
    assert verdict == {"early": [], "lost": [], "stale": []}
    assert all(agent.process.poll() is None for agent in campaign.agents)
    assert [
        log for log in tmp_path.glob("agent*/stderr") if "Traceback" in log.read_text()
    ] == []
