"""The oracle can fail: each test breaks one part on purpose."""

import contextlib

import pytest

from tests.faults import faults, standalone
from tests.faults.guests import STRANGER, Traffic
from tests.faults.oracle import KEPT_ON_STOCK, NEUTRON

_RULE = "neutron_ovn_migration.readiness.rule"
_CONNECTIONS = "neutron_ovn_migration.chassis.extensions.connections"
_IGNORES_ROLLBACKS = f"""
from {_RULE}.pending import PendingEvent
PendingEvent.withdraw = lambda *_: None
import importlib.util
if importlib.util.find_spec("neutron"):  # The driver asks again before it sends.
    from neutron_ovn_migration.ml2.delivery import NovaEventSender
    NovaEventSender._still_wanted = lambda sender, events: events
"""
#: What the oracle must find, the faults that expose the engine, and how it is broken.
BROKEN_ENGINES = {
    "it does not wait": (
        "early",
        [faults.stall_switch],
        f"from {_RULE}.barrier import Barrier\n"
        "Barrier._why_unverifiable = lambda *_: 'let go at the claim'",
    ),
    "it does not retry": (
        "lost",
        [faults.fail_nova],
        "from neutron_ovn_migration.readiness.delivery.retry_queue import RetryQueue\n"
        "RetryQueue.retry = lambda queue, delivery, now: queue.drop(delivery)",
    ),
}
#: The same, for the flaws that only one manager can show.
OF_THE_MANAGER = {
    "Standalone": (
        "stale",
        [standalone.cut_links],
        f"from {_RULE}.barrier import Barrier\n"
        "resume = Barrier.resume\n"
        "Barrier.resume = lambda b, *rest: (Barrier.__init__(b, b._settings), "
        "resume(b, *rest))",
    ),
    "Neutron": (
        "early",
        [faults.stall_switch],
        "from neutron_ovn_migration.ml2.gate import Gate\n"
        "Gate.keep = lambda gate, batch: batch",
    ),
}
_CARRIES_NOTHING = f"""
from {_CONNECTIONS}.copy import Copy
Copy.take = lambda *_: None
"""
_SERVES_NOTHING = """
from neutron_ovn_migration.chassis.extensions import floating_ips
floating_ips._flows = lambda migration: set()
"""
_OPENS_A_PORT = f"""
from {_CONNECTIONS}.copy import Copy
take = Copy.take

def take_more(copy, records, *rest):
    more = []
    for tag, entry in records:
        key = entry.key._replace(destination_port={STRANGER})
        more.append((tag, entry._replace(key=key, server_port={STRANGER})))
    take(copy, (*records, *more), *rest)

Copy.take = take_more
"""


def assert_caught(campaign, finding, kinds):
    findings = campaign.play(
        kinds, lambda turn: turn > 150 or finding in campaign.findings()
    )
    assert finding in findings


@pytest.mark.parametrize("flaw", [*BROKEN_ENGINES, "of the manager"])
def test_a_broken_engine(start, manager_class, flaw):
    finding, kinds, sabotage = (
        BROKEN_ENGINES.get(flaw) or OF_THE_MANAGER[manager_class.__name__]
    )
    if finding == "stale":  # Each event is then still being retried at its rollback.
        campaign = start(sabotage, patience=3)
        campaign.nova_fails = True
    else:
        campaign = start(sabotage, patience=15)
    assert_caught(campaign, finding, kinds)


@pytest.mark.parametrize("sabotage", ["", _IGNORES_ROLLBACKS], ids=["sound", "broken"])
def test_rollbacks_that_meet_every_event(start, sabotage):
    """Nova takes none, since a short outage ends before a slow manager rolls back."""
    campaign = start(sabotage, guests=6, patience=8, impatient=0)
    campaign.nova_fails = True
    findings = campaign.migrate(24)
    assert any(each.sender != NEUTRON for each in campaign.history.deliveries)
    assert ("stale" in findings) == bool(sabotage)


@pytest.mark.parametrize(
    ("sabotage", "finding", "lost"),
    [
        (_CARRIES_NOTHING, "connection lost", "TCP out"),
        (_SERVES_NOTHING, "connection lost", "floating IP, in"),
        (_OPENS_A_PORT, "let in", None),
    ],
    ids=["it carries nothing", "it serves nothing", "it opens a port"],
)
def test_a_broken_chassis_agent(start, sabotage, finding, lost):
    campaign = start(agent=sabotage, guests=4)
    assert finding in campaign.migrate(8)
    assert not lost or any(lost in each.lost for each in campaign.undisturbed())


def test_what_the_oracle_takes_for_stock_is_what_stock_keeps(start):
    campaign = start(agents=False, guests=4)
    campaign.migrate(12)
    attempts = campaign.undisturbed()
    lost = set().union(*(each.lost for each in attempts))
    assert attempts[0].connections - lost == KEPT_ON_STOCK


def test_both_strangers_would_get_in_if_a_rule_let_them(start):
    campaign = start(guests=1)
    rule = ("to-lport", "2000", f"udp.src == {STRANGER}", "allow")
    for switch in campaign.lab.nb.rows("Logical_Switch", ["name"]):
        campaign.lab.nbctl("acl-add", switch["name"], *rule)
    campaign.lab.settle()
    with contextlib.closing(Traffic(campaign._guests[0])) as traffic:
        traffic.knock()
        traffic._target.settimeout(10)
        assert len({traffic._target.recvfrom(1)[1] for _ in range(2)}) == 2
