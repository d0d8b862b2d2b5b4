"""What a drain does with each server, and how it judges the result. No I/O."""

import enum
from dataclasses import dataclass

from neutron_ovn_migration.diagnosis.rules import manager_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding
from neutron_ovn_migration.diagnosis.rules.fitness import Row
from neutron_ovn_migration.openstack.compute import Migration, Server
from neutron_ovn_migration.ovn.reports import Arrival

#: Seconds for Neutron and OVN to follow Nova, for Nova to show a migration that it has
#: accepted, and for a service that does not answer to come back.
GRACE = 60
ALREADY = "it was migrating already"
_STOPPED = ("SHUTOFF", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "SOFT_DELETED")
#: Nova's power states SHUTDOWN, CRASHED and SUSPENDED.
_POWERED_OFF = (4, 6, 7)
_RESIZING = ("RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE")
#: Faults that a host may keep, if it had them before its maintenance.
_TOLERATED = {"agent-down", "physical-network-missing", "tunnel-down", "uplink-down"}


class State(str, enum.Enum):
    """How far a drain has come with one server."""

    #: It has not been started.
    PLANNED = "planned"
    #: A live migration cannot move it, or Nova will not.
    UNMOVABLE = "unmovable"
    SKIPPED = "skipped"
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
#: In these, nothing has been done to a server.
STAYING = (State.PLANNED, State.UNMOVABLE, State.SKIPPED)


@dataclass
class Move:
    """One server's row in a drain's report."""

    server: str
    name: str
    state: State
    source: str
    destination: str | None = None
    seconds: float | None = None
    reason: str = ""
    #: Whether it would not notice a reboot of the host.
    is_stopped: bool = False
    #: As an Arrival has them, for all of its ports.
    gap: float | None = None
    carried: int | None = None
    lost: int | None = None

    def suffer(self, arrival: Arrival | None) -> None:
        """Record what the chassis agents have measured of the move."""
        if arrival:
            self.gap = arrival.gap
            self.carried = arrival.carried
            self.lost = arrival.lost
            self.reason = self.reason or arrival.problem


def first_move(server: Server) -> Move:
    """Plan the move of a server that Nova has on the host."""
    move = Move(server.id, server.name, State.UNMOVABLE, server.host or "")
    if server.status == "MIGRATING":
        move.state, move.reason = State.MIGRATING, ALREADY
    elif server.task_state:
        move.reason = f"its task is {server.task_state!r}"
    elif server.status in ("ACTIVE", "PAUSED"):
        move.state = State.PLANNED
    else:
        move.reason = f"it is {server.status}; only a running server can move live"
        is_off = server.status == "ERROR" and server.power_state in _POWERED_OFF
        move.is_stopped = is_off or server.status in _STOPPED
    return move


def move_under_way(
    server: Server, migration: Migration, host: str, age: float
) -> Move | None:
    """Plan for a server on another host, whose unfinished migration names `host`.

    Returns None if that is only a record which Nova abandoned `age` seconds ago.
    """
    move = Move(server.id, server.name, State.UNMOVABLE, host, migration.destination)
    is_busy = server.task_state or server.status in _RESIZING
    if not is_busy and age > GRACE:
        return None
    if migration.destination == host:
        move.source = migration.source or ""
        move.reason = "it is on its way to this host"
    elif server.status in _RESIZING or migration.status == "finished":
        move.reason = "its resize or cold migration has yet to be confirmed"
    else:
        move.state, move.reason = State.MIGRATING, ALREADY
    return move


def move_of_port_left(server: Server, host: str) -> Move:
    """Plan for a server that Nova has elsewhere, and whose guest may still run here."""
    reason = f"Nova has it on {server.host!r}, but a port of it is bound to this host"
    return Move(server.id, server.name, State.UNMOVABLE, host, reason=reason)


def why_unfit(before: Row, now: Row, findings: list[Finding]) -> str | None:
    """Say why a host may not take guests again, by its row before and now."""
    if before.chassis and not now.chassis:
        return "SB has no chassis for it"
    for finding in findings:
        is_old = finding.code in _TOLERATED and finding.code in before.findings
        if finding.severity == "error" and not is_old:
            return finding.summary
    if before.agent == "running" and now.agent != "running":
        return "its chassis agent does not run"
    if lacking := sorted({*before.physical_networks} - {*now.physical_networks}):
        return f"it has lost its bridge mapping for {lacking[0]!r}"
    return None


def disagreement(case: Case, port: Port, host: str) -> str | None:
    """Say why the port has not followed its server to `host`, if it has not."""
    if not (neutron := port.neutron):
        why = case.evidence.unseen.get("neutron", "it does not show the port's binding")
        return f"Neutron could not confirm port {port.name!r}: {why}"
    holder = case.holder(port)
    pins = port.requested_chassis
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
