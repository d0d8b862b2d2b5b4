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
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.switch.nat import FloatingIp
from neutron_ovn_migration.chassis.switch.proof_rule import Proof
from neutron_ovn_migration.ovn.state import HERE, LocalInterface, OwnPort


class Direction(enum.Enum):
    """Whether a port moves to this host or from it. The values are for the log."""

    ARRIVING = "arriving from"
    LEAVING = "leaving for"


class Stage(enum.Enum):
    """A point that a migration can reach. The values are for the log."""

    REQUESTED = "requested"
    PLUGGED = "plugged"
    CLAIMED = "claimed"
    FLOWS_INSTALLED = "flows installed"
    #: OVN has seen the announcement on the destination. QEMU sends it while still paused.
    ACTIVATED = "activated"
    #: This host has the only copy of the guest, which may be paused.
    GUEST_ARRIVED = "guest arrived"
    GUEST_RUNNING = "guest running"
    #: The guest runs on its source, although the destination has announced it.
    GUEST_RESUMED = "guest resumed"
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
    """What has been seen of a guest on this host. On its source, since its activation."""

    #: The latest state, if libvirt has had the domain during this migration.
    domain: DomainState | None = None
    #: Whether the interface has since sent a frame that only a guest would.
    has_sent: bool = False


@dataclass(frozen=True)
class Migration:
    """The tracker's record of one port's migration."""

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
    #: Its subports, and the virtual ports that it has held and no other has claimed.
    children: tuple[OwnPort, ...] = ()
    has_all_children: bool = False
    #: The address of each virtual port that it has held, whoever has it now.
    virtual_ips: frozenset[bytes] = frozenset()
    #: The distributed ones, its children's too, as far as they have been found.
    floating_ips: tuple[FloatingIp, ...] = ()
    #: Whether those were sought with the port's flows in, so that none is missing.
    has_all_floating_ips: bool = False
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

    @property
    def is_over_here(self) -> bool:
        """Whether it has ended with the port on the other host."""
        if self.direction is Direction.ARRIVING:
            return Stage.ROLLED_BACK in self.reached
        return Stage.FINISHED in self.reached

    @property
    def has_guest(self) -> bool:
        """Whether the guest has come to this host, or come back to it."""
        signs = _SIGNS_OF_GUEST[self.direction] & self.reached.keys()
        return bool(signs and self.interfaces) and not self.is_over_here

    @property
    def is_pods(self) -> bool:
        """Whether a pod is behind the port, whose kernel has the guest's addresses."""
        return any(each.is_pods for each in self.interfaces)

    @property
    def with_subports(self) -> list[OwnPort]:
        return [self.port, *(each for each in self.children if each.tag)]

    @property
    def unbound_children(self) -> list[OwnPort]:
        """Virtual ports that OVN has let go of, and binds again only at an announcement."""
        return [each for each in self.children if not each.parent]

    @property
    def left_undone(self) -> str | None:
        """What OVN still owes a port that is now pinned to this host alone."""
        port = self.port
        is_ours = port.pin == (HERE,) and port.requested and self.interfaces
        if self.direction is Direction.LEAVING or not is_ours:
            return None
        if not port.resident:
            return "it is not bound to this host"
        for each in self.with_subports:
            if not each.resident and each.pin in ((), (HERE,)):
                return f"its subport {each.name!r} is not bound to this host"
        resident = {each.name for each in (port, *self.children) if each.resident}
        for address in self.floating_ips:
            if address.port in resident and not address.has_ovns_flows:
                return f"its floating IP {address.ip} lacks its flows"
        return None


_SIGNS_OF_GUEST = {
    Direction.ARRIVING: {Stage.GUEST_ARRIVED, Stage.FINISHED},
    Direction.LEAVING: {Stage.GUEST_RESUMED, Stage.ROLLED_BACK},
}


def direction_of(port: OwnPort) -> Direction | None:
    """The way that a port is migrating; None if it is neither to nor from this host."""
    if HERE not in port.pin or set(port.pin) == {HERE} or not port.is_vm_port:
        return None
    return Direction.LEAVING if port.pin[0] == HERE else Direction.ARRIVING


def with_children(migration: Migration, ports: Iterable[OwnPort]) -> Migration:
    held = {each.row for each in migration.children if each.virtual_ip}
    children = tuple(
        each
        for each in ports
        if each.parent == migration.port.name or (each.row in held and not each.parent)
    )
    ips = migration.virtual_ips | {
        each.virtual_ip for each in children if each.virtual_ip
    }
    return dataclasses.replace(
        migration, children=children, has_all_children=True, virtual_ips=ips
    )


def _is_activated(migration: Migration) -> bool:
    return HERE in migration.port.activated and not migration.stale_mark


def _guest_is(least: DomainState, migration: Migration) -> bool:
    """Whether the guest has reached at least this state here.

    libvirt has the last word, since only it knows of a guest that is paused.
    """
    if not (guest := migration.guest):
        return False
    if guest.domain:
        return guest.domain >= least
    return guest.has_sent or _is_activated(migration)


def _is_unpinned_pod(migration: Migration) -> bool:
    """Whether it is a pod's port with no `requested-chassis`.

    Kube-OVN may remove that at any moment. Who has the port then proves nothing.
    """
    return migration.is_pods and not migration.port.pin


def _is_finished(migration: Migration) -> bool:
    port = migration.port
    if _is_unpinned_pod(migration):
        return Stage.ACTIVATED in migration.reached
    if migration.direction is Direction.ARRIVING:
        return port.resident and not direction_of(port)
    return bool(port.pin) and HERE not in port.pin


def _is_rolled_back(migration: Migration) -> bool:
    port = migration.port
    if _is_unpinned_pod(migration):
        return Stage.ACTIVATED not in migration.reached
    if migration.direction is Direction.ARRIVING:
        return not port.resident and HERE not in port.pin
    return set(port.pin) <= {HERE}


STAGES: Mapping[Direction, Mapping[Stage, Callable[[Migration], object]]] = {
    Direction.ARRIVING: {
        Stage.REQUESTED: lambda m: True,
        Stage.PLUGGED: lambda m: m.interfaces,
        Stage.CLAIMED: lambda m: m.port.claimed,
        Stage.FLOWS_INSTALLED: lambda m: m.port.claimed and m.flows.outcome,
        Stage.ACTIVATED: _is_activated,
        Stage.GUEST_ARRIVED: lambda m: _guest_is(DomainState.PAUSED, m),
        Stage.GUEST_RUNNING: lambda m: _guest_is(DomainState.RUNNING, m),
        Stage.FINISHED: _is_finished,
        Stage.ROLLED_BACK: _is_rolled_back,
    },
    Direction.LEAVING: {
        Stage.REQUESTED: lambda m: True,
        Stage.PLUGGED: lambda m: m.interfaces,
        Stage.ACTIVATED: lambda m: set(m.port.activated) - {HERE},
        Stage.GUEST_RESUMED: lambda m: _guest_is(DomainState.RUNNING, m),
        Stage.FINISHED: _is_finished,
        Stage.ROLLED_BACK: _is_rolled_back,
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
    if before and _is_repaired(before, port, direction):
        endings = (Stage.FINISHED, Stage.ROLLED_BACK)
        reached = {k: at for k, at in before.reached.items() if k not in endings}
        return dataclasses.replace(before, other=other, reached=reached)
    return Migration(port, direction, other, now)


def _is_repaired(before: Migration, port: OwnPort, direction: Direction) -> bool:
    """Whether Kube-OVN overwrote the pair after the cut-over, and it is now put back.

    A repair has no activation strategy, and the guest will not announce itself again.
    """
    has_moved = before.is_pods and Stage.ACTIVATED in before.reached
    return has_moved and before.direction is direction and not port.strategy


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
