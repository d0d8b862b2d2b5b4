"""Migrations that hang and connections that are lost, on stock Neutron and with us.

These are the fault campaign's guests, with no fault. Twelve migrate at once among three
hosts, and Nova is a stand-in.
"""

import contextlib

from benchmarks.measure import Result
from tests.faults.campaign import Campaign
from tests.faults.neutron import Neutron
from tests.faults.oracle import Attempt

_ATTEMPTS = 100
#: Seconds after which a migration is taken to hang. Nova would wait for 300.
_PATIENCE = 60
#: Stock Neutron skips its barrier on a userspace switch, so it is told otherwise.
_AS_ON_KERNEL_SWITCHES = """
from types import SimpleNamespace
from neutron.plugins.ml2.drivers.ovn.mech_driver.ovsdb import ovsdb_monitor
ovsdb_monitor.ovs_constants = SimpleNamespace(OVS_DATAPATH_SYSTEM="netdev")
"""


def _attempts(with_us: bool) -> list[Attempt]:
    with contextlib.ExitStack() as stack:
        prelude = "" if with_us else _AS_ON_KERNEL_SWITCHES
        manager = Neutron(stack, prelude, driver=with_us)
        campaign = Campaign(
            stack, manager, 1, patience=_PATIENCE, impatient=0, agents=with_us
        )
        campaign.migrate(_ATTEMPTS)
        return list(campaign.history.attempts.values())[:_ATTEMPTS]


def beside_stock() -> list[Result]:
    results = []
    for name, with_us, target in (("Stock", False, None), ("With us", True, 0)):
        attempts = _attempts(with_us)
        moved = [each for each in attempts if each.moved]
        hung = sum(each.given_up for each in attempts)
        lost = sum(len(each.lost) for each in moved)
        held = sum(len(each.connections) for each in moved)
        results += [
            Result(f"{name}: migrations that hang, of {len(attempts)}", hung, target),
            Result(f"{name}: connections lost, of {held}", lost, target),
        ]
    return results
