"""The seed fixes the faults and their order; the machine still decides the timing."""

import collections
import contextlib
import itertools
import random
import re
import time

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.faults import faults as common
from tests.faults.test_broken_engines import BROKEN as BROKEN_ENGINES
from tests.faults.test_campaign import MIGRATIONS, SEED
from tests.ml2.campaign import faults
from tests.ml2.campaign.campaign import Campaign
from tests.ml2.campaign.oracle import judge, open_spells

ALL = list(itertools.chain(*faults.GROUPS))


def turns(kinds, dice):
    """Each kind in turn, shuffled, and every other time with a second on top."""
    for _ in range(60):
        for turn, kind in enumerate(dice.sample(kinds, len(kinds))):
            group = next(group for group in faults.GROUPS if kind in group)
            others = [k for k in kinds if k not in {*group, *faults.COME_FIRST}]
            yield [kind, dice.choice(others)] if others and turn % 2 else [kind]


def play(campaign, kinds, enough, between=0):
    """With `between` migrations for each turn."""
    dice, counts = random.Random(campaign.seed), collections.Counter()
    common.back_up(campaign.lab, campaign.lab.sb)
    managers, start = campaign.managers(), time.monotonic()
    for manager in managers:
        manager.start()
    try:
        for turn, together in enumerate(turns(kinds, dice), 1):
            due = max(turn * between, len(campaign.finished) + bool(between))
            wait_until(lambda due=due: len(campaign.finished) >= due, timeout=400)
            time.sleep(dice.uniform(1, 3))
            if faults.HIDE_A_LOSS.intersection(together):
                campaign.calm()
            names = [fault.__name__ for fault in together]
            print(time.strftime("%T"), len(campaign.finished), *names, flush=True)
            with contextlib.ExitStack() as stack:
                for fault in together:
                    stack.enter_context(fault(campaign, dice))
                    time.sleep(dice.uniform(1, 4))
            counts.update(names)
            if enough(turn):
                break
    finally:
        campaign.stopping.set()
        for manager in managers:
            manager.join()
    history, log = campaign.history, campaign.cloud.log
    verdict = judge(history, log)
    print(
        f"seed {campaign.seed}: {len(campaign.finished)} migrations in "
        f"{len(history.attempts)} attempts and {time.monotonic() - start:.0f} s; failed "
        f"open {len(open_spells(history, log))} times; {verdict}; "
        f"{counts.total()} faults: {counts}"
    )
    return verdict, counts


def test_nothing_is_early_lost_or_stale(cleanup):
    campaign, wanted = Campaign(cleanup, SEED), 2 * len(ALL) if MIGRATIONS else len(ALL)
    between = -(-MIGRATIONS // wanted) or 1
    verdict, counts = play(campaign, ALL, lambda turn: turn >= wanted, between)
    assert verdict.keys() <= {"early while open", "failed with no flows"}
    log = campaign.cloud.log
    assert len(open_spells(campaign.history, log)) >= counts["lose_sb"]
    assert not re.findall(r" ERROR neutron_ovn_migration\S* Traceback", log)


def rollbacks_meet_every_event(cleanup, sabotage=""):
    """Nova takes none, since a short outage ends before a slow Neutron rolls back."""
    campaign = Campaign(cleanup, SEED, sabotage, impatient=1)
    campaign.nova_fails = True
    return campaign


def test_no_event_is_retried_after_its_rollback(cleanup):
    campaign = rollbacks_meet_every_event(cleanup)
    history = campaign.history
    verdict, _ = play(campaign, [common.compact], lambda _: len(history.attempts) > 36)
    heard = itertools.chain(*history.deliveries.values())
    assert any(each.from_the_driver and not each.accepted for each in heard)
    assert not verdict


#: The oracle's verdict, the faults that expose the driver, and how it is broken.
BROKEN = {
    "it does not wait": (
        "early",
        [common.stall_switch],
        BROKEN_ENGINES["it does not wait"][2],
    ),
    "it holds nothing back": (
        "early",
        [common.stall_switch, faults.cut_links],
        "from neutron_ovn_migration.ml2.gate import Gate\n"
        "Gate.keep = lambda gate, batch: batch",
    ),
    "it does not retry": (
        "lost",
        [common.fail_nova],
        BROKEN_ENGINES["it does not retry"][2],
    ),
    "it ignores rollbacks": (
        "stale",
        [common.compact],
        BROKEN_ENGINES["it ignores rollbacks"][2] + "\n"
        "from neutron_ovn_migration.ml2.delivery import NovaEventSender\n"
        "NovaEventSender._still_wanted = lambda sender, events: events",
    ),
}


@pytest.mark.parametrize("flaw", BROKEN)
def test_the_oracle_catches_a_broken_driver(cleanup, flaw):
    kind, kinds, sabotage = BROKEN[flaw]
    if kind == "stale":
        campaign = rollbacks_meet_every_event(cleanup, sabotage)
    else:
        campaign = Campaign(cleanup, SEED, sabotage, patience=15)

    def is_caught(_):
        return kind in judge(campaign.history, campaign.cloud.log)

    assert kind in play(campaign, kinds, is_caught)[0]
