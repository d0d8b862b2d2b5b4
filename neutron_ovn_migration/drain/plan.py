"""What a drain does with each server, and how it judges the result. No I/O."""

import enum
from dataclasses import dataclass

from neutron_ovn_migration.diagnosis.rules import manager_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Port


class State(str, enum.Enum):
    #: It has not been started.
    PLANNED = "planned"
    #: A live migration cannot move it.
    UNMOVABLE = "unmovable"
    #: Nova has been asked, and has not finished.
    MIGRATING = "migrating"
    #: Nova has finished, and Neutron or OVN has yet to agree.
    VERIFYING = "verifying"
    MOVED = "moved"
    #: It was deleted, or somebody else moved it.
    GONE = "gone"
    FAILED = "failed"
    #: Nova is still at it, and a finding says that waiting will not help.
    STUCK = "stuck"


IN_FLIGHT = (State.MIGRATING, State.VERIFYING)


@dataclass
class Move:
    server: str
    name: str
    state: State
    destination: str | None = None
    seconds: float | None = None
    reason: str = ""


def first_state(status: str, task: str | None) -> tuple[State, str]:
    """With its reason, for a server that Nova has on the host."""
    if status == "MIGRATING":
        return State.MIGRATING, "it was migrating already"
    if task:
        return State.UNMOVABLE, f"its task is {task!r}"
    if status not in ("ACTIVE", "PAUSED"):
        return State.UNMOVABLE, f"it is {status}; only a running server can move live"
    return State.PLANNED, ""


def disagreement(case: Case, port: Port, host: str) -> str | None:
    """Why the port has not followed its server to `host`."""
    if not (neutron := port.neutron):
        why = case.evidence.unseen.get("neutron", "it does not show the port's binding")
        return f"Neutron could not confirm port {port.name!r}: {why}"
    holder, pins = case.holder(port), port.requested_chassis
    if (
        neutron.host == host
        and not neutron.migrating_to
        and holder
        and all(case.same_host(pin, holder.name) for pin in pins)
        and (neutron.on_dpu or case.same_host(holder.name, host))
        and port.binding
        and (port.binding.up or not port.enabled)
    ):
        return None
    up = "up" if port.binding and port.binding.up else "down"
    in_sb = (
        f"SB has it {up} on {holder.label!r}" if holder else "SB has it on no chassis"
    )
    return f"port {port.name!r}: " + "; ".join([*manager_rules.said(case, port), in_sb])
