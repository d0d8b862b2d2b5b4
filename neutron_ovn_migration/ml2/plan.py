"""Decides what a migrating port needs from an API worker. Pure.

The engine judges a claim that stands. All that surrounds it is here: Neutron's own
event, a claim while no engine works, a claim that never comes, the port's status,
and the start and the end, where Neutron's single writes can be lost or overtaken.
"""

import math
from dataclasses import replace

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.core.outcomes import NO_TAP, Outcome
from neutron_ovn_migration.core.settings import STATUS_ON_TIMEOUT, Settings
from neutron_ovn_migration.ml2.policy import (
    PLUGGED,
    NeutronPort,
    Treatment,
    is_stopped,
    treatment,
)
from neutron_ovn_migration.ml2.record import (
    NOT_FOUND,
    Action,
    Announce,
    Do,
    Ending,
    HeldEvent,
    Leftover,
    OvnPort,
    Plan,
    Record,
    Say,
    Seen,
    Task,
    Trunk,
    Update,
    Wait,
)

#: Nova's task state for a live migration, and for nothing else.
LIVE = "migrating"
#: The reason for the only event that the driver sends for a port with no TAP.
UNTOLD = f"{NO_TAP}, and Neutron has not told Nova"
#: Seconds between looks at a port that somebody waits for, and at any other.
LOOK_EVERY, SELDOM = 2.0, 30.0
#: Seconds for which Nova may fail. It calls Neutron to answer, which may be starting.
NOVA_PATIENCE = 60.0
#: Seconds for which Nova's word stands. A drain can queue hundreds of servers.
ASK_AGAIN = 300.0
#: Seconds between the events for a claim that is left from an earlier attempt.
REPEAT_EVERY = 10.0
#: Seconds that the worker which made a change has before the leader looks at it too.
_HEAD_START = 3
#: Seconds that Neutron's own threads have to put a fault right.
_CONFIRM_AFTER = 0.3
_SUBPORTS_DUE = 5
_CHECK_FOR = 60


def plan(record: Record, seen: Seen, settings: Settings) -> Plan:
    """Decide what to do for a port now. An infinite pause lets its record go."""
    parts = [_wait(record, seen, settings)]
    for part in (_request, _kept_claim, _leftover_claim, _status, _ending, _held_event):
        parts.append(part(parts[-1].record, seen))
    return Plan(
        replace(parts[-1].record, request_changed=False),
        tuple(action for each in parts for action in each.actions),
        min(each.pause for each in parts),
    )


# Neutron's own event. `migrating_to` and the inactive binding can be left over, or be
# yet to come, so Nova has the last word.


def _held_event(record: Record, seen: Seen) -> Plan:
    held = record.held
    port = seen.port
    if not held:
        return Plan(record)
    if port and treatment(port) is Treatment.HOLD:
        held = replace(held, is_replaced=True)
    if not (held.is_replaced or held.is_trailing or is_stopped(port)):
        return Plan(replace(record, held=None), (Do.RELEASE_EVENT,))
    if held.is_replaced and held.is_live:
        return Plan(replace(record, held=None))
    if answer := record.answer_since(held.ask_at):
        kept, actions = _go_by_nova(held, answer.task, seen.now)
    else:
        kept, actions = held, [Do.ASK_NOVA] if seen.now >= held.ask_at else []
    pause = LOOK_EVERY if kept else math.inf
    return Plan(replace(record, held=kept), tuple(actions), pause)


def _go_by_nova(
    held: HeldEvent, task: Task, now: float
) -> tuple[HeldEvent | None, list[Action]]:
    """Decide on a held event by Nova's task. Return it too, if it stays held."""
    its_event = f"Neutron's {PLUGGED} for port {held.body['tag']}"
    if isinstance(task, Exception):
        since = min(held.failing_since, now)
        if isinstance(task, UnreachableError) and now < since + NOVA_PATIENCE:
            return replace(held, failing_since=since, ask_at=now + LOOK_EVERY), []
        why = f"by Neutron's database alone: {task}"
        if held.is_replaced:
            return None, [Say(f"{its_event} is dropped, {why}", warns=True)]
        return None, [Say(f"{its_event} goes out, {why}", warns=True), Do.RELEASE_EVENT]
    if held.is_trailing and task in (None, LIVE):
        return None, []
    if held.is_replaced and task in (None, LIVE, NOT_FOUND):
        return None, []
    if held.is_replaced:
        # A failed rollback can leave the port like this, and a reboot must still work.
        text = (
            f"{its_event} goes out, since Nova's task is {task!r}; is migrating_to left "
            "from a failed migration?"
        )
        return None, [Say(text, warns=True), Do.RELEASE_EVENT]
    if task != LIVE:
        return None, [Do.RELEASE_EVENT]
    # Nova waits before it sets `migrating_to`, and would obey the event.
    kept = replace(held, is_live=True, failing_since=math.inf, ask_at=now + ASK_AGAIN)
    if held.is_live:
        return kept, []
    return kept, [Say(f"Putting off {its_event}: Nova prepares a live migration")]


# The start.


def _request(record: Record, seen: Seen) -> Plan:
    """Have Neutron write the port again if NB does not request the destination.

    With `ovs_create_tap`, Neutron writes `migrating_to` to NB once. It skips even that if
    a change of status has just written the port as it was, under a later revision.
    """
    update = record.update
    port = seen.port
    now = seen.now
    if not (update and port and port.migrating_to) or now > update.at + _CHECK_FOR:
        return Plan(replace(record, update=None))
    as_new = replace(record, update=Update(update.at))
    pause = max((now - update.at) / 2, _CONFIRM_AFTER)
    if not (seen.ovn and _is_bound_in_ovn(port)):
        return Plan(as_new, pause=pause)
    if port.migrating_to in seen.ovn.requested_chassis.split(","):
        return Plan(as_new, pause=pause)
    if update.write_at is None:
        suspect = Update(update.at, now + _CONFIRM_AFTER)
        return Plan(replace(record, update=suspect), pause=_CONFIRM_AFTER)
    if now < update.write_at:
        return Plan(record, pause=update.write_at - now)
    line = _disagreement(port, f"migrating to {port.migrating_to!r}", seen.ovn)
    written = replace(record, update=Update(update.at, now + pause))
    return Plan(written, (line, Do.REWRITE), pause)


def _is_bound_in_ovn(port: NeutronPort) -> bool:
    """Whether its `requested-chassis` must name the hosts that Neutron has for it."""
    return (
        port.active.bound and port.active.vnic_type == "normal" and not port.is_foreign
    )


def _disagreement(port: NeutronPort, place: str, ovn: OvnPort) -> Say:
    text = (
        f"Neutron has port {port.id} {place}, but OVN has "
        f"requested-chassis={ovn.requested_chassis!r}; writing it again"
    )
    return Say(text, warns=True)


# The claim.


def _kept_claim(record: Record, seen: Seen) -> Plan:
    """Hand a claim back to Neutron while no engine works."""
    if not record.claim_kept:
        return Plan(record)
    if seen.is_open:
        return Plan(replace(record, claim_kept=False), (Do.REPLAY_CLAIM,))
    is_held = seen.port and treatment(seen.port) is Treatment.HOLD
    if is_held or (seen.ovn and seen.ovn.is_requested):
        return Plan(record, pause=SELDOM)
    return Plan(replace(record, claim_kept=False))


def _leftover_claim(record: Record, seen: Seen) -> Plan:
    """Repeat the event for a retry that finds a failed rollback's claim still standing.

    Such a retry only makes an inactive binding. Nova begins to listen at any time after
    that, and changes nothing then, since the TAP and `migrating_to` are there.
    """
    port = seen.port
    no_leftover = replace(record, leftover=None)
    if not (port and port.migrating_to and seen.request):
        return Plan(no_leftover)
    if not port.destination:
        found = Leftover(port.migrating_to, seen.now) if seen.request.standing else None
        return Plan(replace(record, leftover=found), pause=LOOK_EVERY)
    leftover = record.leftover
    is_awaited = seen.request.standing and treatment(port) is Treatment.HOLD
    if not (leftover and leftover.host == port.migrating_to and is_awaited):
        return Plan(no_leftover)
    if seen.now < leftover.repeat_at:
        return Plan(record, pause=LOOK_EVERY)
    if not (answer := record.answer_since(leftover.repeat_at)):
        return Plan(record, (Do.ASK_NOVA,), LOOK_EVERY)
    later = replace(record, leftover=Leftover(leftover.host, seen.now + REPEAT_EVERY))
    if isinstance(answer.task, Exception):
        return Plan(later, pause=LOOK_EVERY)
    if answer.task != LIVE:
        return Plan(no_leftover)
    return Plan(later, (Do.RENEW,), LOOK_EVERY)


def _wait(record: Record, seen: Seen, settings: Settings) -> Plan:
    """Time out a port that nobody claims. Only the leader has an engine for that."""
    port = seen.port
    now = seen.now
    found = treatment(port) if port and seen.leads else None
    if not (port and port.migrating_to and found in (Treatment.HOLD, Treatment.NO_TAP)):
        return Plan(replace(record, wait=None))
    wait = record.wait
    if not wait or wait.host != port.migrating_to:
        wait = Wait(port.migrating_to, now)
    if found is Treatment.HOLD and seen.request and seen.request.standing:
        # The engine has it, unless the claim is withdrawn.
        return Plan(replace(record, wait=replace(wait, began=now)), pause=LOOK_EVERY)
    record = replace(record, wait=wait)
    waited = now - wait.began
    if wait.is_over:
        return Plan(record, pause=SELDOM)
    limit = settings.ready_timeout if found is Treatment.HOLD else LOOK_EVERY
    if waited < limit:
        return Plan(record, pause=min(limit - waited, LOOK_EVERY))
    over = replace(record, wait=replace(wait, is_over=True))
    announced = replace(record, wait=replace(wait, is_over=True, had_outcome=True))
    if found is Treatment.NO_TAP:
        # Neutron tells Nova by faking the port's rise, but goes by the source's VIF
        # type. So it misses a move from a kernel switch to a vhost-user one.
        awaits_claim = settings.ovs_create_tap and port.active.vif_type == "ovs"
        if port.status == "ACTIVE" and not awaits_claim:
            return Plan(over, pause=SELDOM)
        outcome = Announce(Outcome.UNVERIFIED, UNTOLD, "completed", round(waited, 3))
        return Plan(announced, (outcome,), SELDOM)
    if seen.ovn and seen.ovn.requested_chassis == wait.host:
        return Plan(over, pause=SELDOM)  # Somebody has finished it in OVN.
    # What a failed rollback leaves behind looks the same, and must not fail a reboot.
    if not (answer := record.answer_since(wait.began + limit)):
        return Plan(record, (Do.ASK_NOVA,), LOOK_EVERY)
    task = answer.task
    if task != LIVE and not isinstance(task, Exception):
        return Plan(over, pause=SELDOM)
    return Plan(announced, (_timeout(wait, task, seen, settings),), SELDOM)


def _timeout(wait: Wait, task: Task, seen: Seen, settings: Settings) -> Announce:
    waited = seen.now - wait.began
    status = STATUS_ON_TIMEOUT[settings.on_timeout]
    why = (
        f"not ready after {waited:.1f} s: host {wait.host!r} has not claimed the port; "
    )
    if seen.request:
        why += "is its ovn-controller running, and the TAP plugged?"
    else:
        why += "SB does not request it. Has it a chassis, and does ovn-northd run?"
    if isinstance(task, Exception):
        status = None
        why = f"{why} Nova is not told, since {task}"
    return Announce(Outcome.TIMED_OUT, why, status, round(waited, 3))


def _status(record: Record, seen: Seen) -> Plan:
    """Make the port ACTIVE once its guest may move, as Neutron would."""
    port = seen.port
    done = replace(record, bring_up_until=-math.inf)
    if seen.now > record.bring_up_until or not port or port.status == "ACTIVE":
        return Plan(done)
    if port.active.bound:
        return Plan(done, (Do.BRING_UP,))
    # Setting `migrating_to` unbinds it for a moment, and Neutron would spin. The pause
    # is short, so that this is over before the cut-over, which it would delay.
    return Plan(record, pause=0.1)


# The end.


def _ending(record: Record, seen: Seen) -> Plan:
    port = seen.port
    ending = record.ending
    now = seen.now
    if port and port.migrating_to:
        # The leader sees all ports, so a check outlives the worker that made the change.
        ending = Ending(now + _HEAD_START) if seen.leads else None
        return Plan(
            replace(record, ending=ending), pause=SELDOM if ending else math.inf
        )
    if ending and now > ending.began + _CHECK_FOR:
        ending = None
    if record.request_changed and not (ending and ending.is_ours):
        ending = None
    if not ending and (seen.request or record.request_changed):
        ending = Ending(now + _HEAD_START)
    if not (ending and port):
        return Plan(
            replace(record, ending=None), pause=SELDOM if seen.request else math.inf
        )
    if now < ending.began:
        return Plan(replace(record, ending=ending), pause=ending.began - now)
    actions: list[Action] = []
    if _is_bound_in_ovn(port):
        ending, actions = _settle(ending, port, seen)
        if ending.is_ours and seen.trunk:
            ending, said = _report_subports(ending, port, seen.trunk, now)
            actions += said
    pause = 0 if ending.suspect else (now - ending.began) / 2
    return Plan(
        replace(record, ending=ending), tuple(actions), max(pause, _CONFIRM_AFTER)
    )


def _settle(
    ending: Ending, port: NeutronPort, seen: Seen
) -> tuple[Ending, list[Action]]:
    if not (found := _fault(port, seen)):
        return replace(ending, suspect=None), []
    line, cure = found
    if cure is not ending.suspect:
        return replace(ending, suspect=cure, suspect_since=seen.now), []
    if seen.now < ending.suspect_since + _CONFIRM_AFTER:
        return ending, []
    return replace(ending, suspect=None), [line, cure]


def _fault(port: NeutronPort, seen: Seen) -> tuple[Say, Do] | None:
    host = port.active.host
    ovn = seen.ovn
    trunk = seen.trunk
    if ovn and set(ovn.requested_chassis.split(",")) != {host}:
        return _disagreement(port, f"on {host!r}", ovn), Do.REWRITE
    if port.status == "DOWN" and ovn and ovn.is_up_on(host):
        return Say(f"Port {port.id} is up on {host!r} after its migration"), Do.BRING_UP
    # Activation puts the trunk DOWN, which can land after its parent's rise.
    if port.status == "ACTIVE" and trunk and trunk.status == "DOWN":
        text = f"Trunk {trunk.id} follows its parent {port.id} to ACTIVE"
        return Say(text), Do.BRING_TRUNK_UP
    return None


def _report_subports(
    ending: Ending, parent: NeutronPort, trunk: Trunk, now: float
) -> tuple[Ending, list[Action]]:
    """Log the subports that have not arrived, which the trunk's status does not show."""
    host = parent.active.host
    subports = trunk.subports
    absent = frozenset(
        name for name, ovn in subports.items() if not (ovn and ovn.is_up_on(host))
    )
    is_early = absent and now < ending.began + _SUBPORTS_DUE
    if is_early or absent == ending.absent or not subports:
        return ending, []
    line = Say(f"All subports of port {parent.id} are up on {host!r}")
    if absent:
        text = (
            f"{len(absent)} of {len(subports)} subports of port {parent.id} have not "
            f"arrived on {host!r}: {' '.join(sorted(absent))}"
        )
        line = Say(text, warns=True)
    return replace(ending, absent=absent), [line]
