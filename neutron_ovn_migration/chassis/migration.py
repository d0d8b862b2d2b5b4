"""One port's migration, as this host sees it. Pure.

A migration begins when the port's `requested-chassis` names this host and another.
That option is NB's own text, so it stands while northd is behind or this chassis
registers anew. It is *leaving* if this host comes first, and else *arriving*.

Its stages need not come in order: a guest can run before its flows are in. `STAGES`
says when each one holds, and `advance` is the only function that sets them.
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.switch.proof_rule import Proof
from neutron_ovn_migration.ovn.state import HERE, LocalInterface, OwnPort


class Direction(enum.Enum):
    ARRIVING = "arriving from"
    LEAVING = "leaving for"


class Stage(enum.Enum):
    REQUESTED = "requested"
    PLUGGED = "plugged"
    CLAIMED = "claimed"
    FLOWS_INSTALLED = "flows installed"
    #: OVN has seen the announcement on the destination. QEMU sends it while still paused.
    ACTIVATED = "activated"
    #: This host has the only copy of the guest, which may be paused.
    GUEST_ARRIVED = "guest arrived"
    GUEST_RUNNING = "guest running"
    FINISHED = "finished"
    ROLLED_BACK = "rolled back"


class DomainState(enum.IntEnum):
    """What libvirt says of a guest on this host."""

    #: It waits for its memory, or for the source's word that it may run.
    INCOMING = 1
    PAUSED = 2
    RUNNING = 3


@dataclass(frozen=True)
class GuestSigns:
    """What has been seen of an arriving port's guest."""

    #: The latest state, if libvirt has had the domain during this migration.
    domain: DomainState | None = None
    #: Whether the interface has since sent a frame that only a guest would.
    has_sent: bool = False


@dataclass(frozen=True)
class Migration:
    port: OwnPort
    direction: Direction
    #: The other host, as `requested-chassis` names it.
    other: str
    #: On the monotonic clock. With the port's name, it identifies the migration.
    began: float
    #: The port's working interfaces on this host.
    interfaces: tuple[LocalInterface, ...] = ()
    flows: Proof = field(default_factory=Proof)
    #: None until the guest has been looked for.
    guest: GuestSigns | None = None
    #: Whether the activation mark was there before the claim, so that it proves nothing.
    stale_mark: bool = False
    #: The jobs of the extensions for which it is still worth holding the guest back.
    awaited: tuple[str, ...] = ()
    #: When its flows were first in. They can be lost again.
    first_proved_at: float = math.inf
    #: Since when each stage has held.
    reached: Mapping[Stage, float] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, float]:
        return self.port.name, self.began

    @property
    def ended_at(self) -> float | None:
        return self.reached.get(Stage.FINISHED, self.reached.get(Stage.ROLLED_BACK))

    @property
    def is_arriving(self) -> bool:
        return self.direction is Direction.ARRIVING and self.ended_at is None


def direction_of(port: OwnPort) -> Direction | None:
    """None if the port is not migrating to or from this host."""
    if HERE not in port.pin or set(port.pin) == {HERE} or not port.is_vm_port:
        return None
    return Direction.LEAVING if port.pin[0] == HERE else Direction.ARRIVING


def _is_activated(migration: Migration) -> bool:
    return HERE in migration.port.activated and not migration.stale_mark


def _guest_is(least: DomainState, migration: Migration) -> bool:
    """libvirt has the last word, since only it knows of a guest that is paused."""
    if not (guest := migration.guest):
        return False
    if guest.domain:
        return guest.domain >= least
    return guest.has_sent or _is_activated(migration)


STAGES: Mapping[Direction, Mapping[Stage, Callable[[Migration], object]]] = {
    Direction.ARRIVING: {
        Stage.REQUESTED: lambda m: True,
        Stage.PLUGGED: lambda m: m.interfaces,
        Stage.CLAIMED: lambda m: m.port.claimed,
        Stage.FLOWS_INSTALLED: lambda m: m.port.claimed and m.flows.outcome,
        Stage.ACTIVATED: _is_activated,
        Stage.GUEST_ARRIVED: lambda m: _guest_is(DomainState.PAUSED, m),
        Stage.GUEST_RUNNING: lambda m: _guest_is(DomainState.RUNNING, m),
        Stage.FINISHED: lambda m: m.port.resident and not direction_of(m.port),
        Stage.ROLLED_BACK: lambda m: not m.port.resident and HERE not in m.port.pin,
    },
    Direction.LEAVING: {
        Stage.REQUESTED: lambda m: True,
        Stage.PLUGGED: lambda m: m.interfaces,
        Stage.ACTIVATED: lambda m: set(m.port.activated) - {HERE},
        Stage.FINISHED: lambda m: m.port.pin and HERE not in m.port.pin,
        Stage.ROLLED_BACK: lambda m: set(m.port.pin) <= {HERE},
    },
}
#: These are lost when they cease to hold. The others last.
REVOCABLE = {Stage.PLUGGED, Stage.CLAIMED, Stage.FLOWS_INSTALLED}


def begin(before: Migration | None, port: OwnPort, now: float) -> Migration | None:
    """The record that this port should have: the one from before, a new one or none."""
    direction = direction_of(port)
    if not direction:
        return before
    other = next(entry for entry in reversed(port.pin) if entry != HERE)
    if before and before.ended_at is None and before.direction is direction:
        return dataclasses.replace(before, other=other)
    return Migration(port, direction, other, now)


def advance(
    before: Migration,
    port: OwnPort,
    interfaces: tuple[LocalInterface, ...],
    flows: Proof,
    guest: GuestSigns | None,
    now: float,
) -> Migration:
    """The record after a new look at the port. One that has ended keeps its stages."""
    stale = HERE in port.activated and (before.stale_mark or not port.claimed)
    seen = dataclasses.replace(
        before,
        port=port,
        interfaces=interfaces,
        flows=flows,
        guest=guest,
        stale_mark=stale,
    )
    if before.ended_at is not None:
        return seen
    reached = {
        stage: before.reached.get(stage, now)
        for stage, holds in STAGES[before.direction].items()
        if holds(seen) or (stage in before.reached and stage not in REVOCABLE)
    }
    proved_at = min(
        before.first_proved_at, reached.get(Stage.FLOWS_INSTALLED, math.inf)
    )
    return dataclasses.replace(seen, reached=reached, first_proved_at=proved_at)
