"""Has each chassis agent show that it is alive, and report afresh.

An agent that is killed, frozen or cut off leaves its keys in SB, and one at rest
writes nothing. So we put a key in its row, which it deletes. One that stays there
tells every later command too.
"""

import time
from collections.abc import Container

from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.ovsdb.operations import Json, as_dict, as_map, mutate
from neutron_ovn_migration.ovsdb.reader import Reader

_TABLE = "Chassis_Private"
_ROWS_A_REQUEST = 200
_POLL = 0.2


def call_agents(sb: Reader, names: Container[str] | None) -> None:
    """Call the agents, and wait until all answer or time is up. SB must be writable."""
    rows = sb.client.rows(_TABLE, ["_uuid", "name", "external_ids"])
    called = {
        row["_uuid"][1]: said
        for row in rows
        if names is None or row["name"] in names
        if reports.VERSION in (said := as_dict(row["external_ids"]))
    }
    if not called:
        return
    now = int(time.time()) + 1
    uuids = list(called)
    change = [["external_ids", "insert", _mark(now)]]  # An earlier mark stays as it is.
    for first in range(0, len(uuids), _ROWS_A_REQUEST):
        piece = (["uuid", each] for each in uuids[first : first + _ROWS_A_REQUEST])
        sb.client.transact(*(mutate(_TABLE, change, ["_uuid", "==", u]) for u in piece))
    earlier = (reports.number_in(said, reports.ROLL_CALL) for said in called.values())
    for at in {now, *earlier}:
        unanswered = ["external_ids", "includes", _mark(at)]
        # A mark from the future is of a clock that is wrong.
        while time.time() < min(at, now) + reports.ANSWERS_WITHIN:
            if not sb.client.rows(_TABLE, ["_uuid"], unanswered):
                break
            time.sleep(_POLL)


def _mark(at: int) -> Json:
    return as_map({reports.ROLL_CALL: str(at)})
