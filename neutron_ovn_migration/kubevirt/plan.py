"""What a VM's ports should have, from its current state alone. Pure.

A is the source node and B the target.

    no target launcher on a node yet     no change
    a target launcher on B               A,B and the activation strategy
    the same, once copying may begin     A,B; a strategy is kept, but never added
    the guest runs on B                  B
    no migration                         the guest's node, if there is a pin at all
    no guest and no launcher             neither option

The third line matters most. OVN forgets an activation when the pair is dropped,
and a guest announces itself only once, so a strategy put back behind it blocks
it for good.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from neutron_ovn_migration.kubevirt.vms import Migration, Vm
from neutron_ovn_migration.ovn.placement import STRATEGIES, Placement

#: Every other phase, a new one included, may have the guest moving.
_BEFORE_COPYING = (
    "",
    "WaitingForSync",
    "Synchronizing",
    "Pending",
    "Scheduling",
    "Scheduled",
    "PreparingTarget",
)

#: The names of the chassis that have each name or host name.
Fleet = Mapping[str, Sequence[str]]


class Action(enum.Enum):
    """What is to be done with a VM's ports."""

    PAIR = "pair"
    PIN = "pin"
    CLEAR = "clear"
    #: An object that we need may be on its way.
    WAIT = "wait"
    #: Not ours to coordinate.
    LEAVE = "leave"


@dataclass(frozen=True)
class DesiredState:
    """The action for a VM's ports, with the nodes and the migration that it is for."""

    action: Action
    #: The source and the target, or the guest's node.
    nodes: tuple[str, ...] = ()
    migration: Migration | None = None
    #: Whether the guest is certain to be on the source still.
    may_arm: bool = False
    #: Nodes with a second launcher, which would take a port that has no pin.
    contested: frozenset[str] = frozenset()
    why: str = ""


def desired_state(vm: Vm, fleet: Fleet) -> DesiredState:
    desired = _desired(vm)
    if desired.action is Action.WAIT:
        return desired
    for node in desired.nodes:
        if len(found := fleet.get(node, ())) != 1:
            why = f"node {node!r} matches {len(found)} OVN chassis"
            return DesiredState(Action.LEAVE, migration=desired.migration, why=why)
    return desired


def _desired(vm: Vm) -> DesiredState:
    in_flight = vm.in_flight
    routes = vm.routes()
    home = vm.node
    for migration in vm.unfinished:
        if migration.decentralized:
            why = "a decentralized migration shares no port between its two VMIs"
            return DesiredState(Action.LEAVE, migration=migration, why=why)
    if not home:
        if vm.launchers:
            return DesiredState(
                Action.WAIT, why="it is not known which launcher has the guest"
            )
        return DesiredState(Action.CLEAR)
    contested = frozenset(pod.node for pod in vm.launchers) - {home}
    if len(routes) > 1:
        why = f"it has live target launchers on {' and '.join(sorted(routes))}"
        return DesiredState(Action.LEAVE, migration=in_flight[0], why=why)
    for target, migration in routes.items():
        return _on_its_way(vm, migration, target)
    if in_flight:
        why = "no target launcher is on a node yet"
        return DesiredState(
            Action.WAIT, (home,), in_flight[0], contested=contested, why=why
        )
    return DesiredState(Action.PIN, (home,), contested=contested)


def _on_its_way(vm: Vm, migration: Migration, target: str) -> DesiredState:
    handoff = vm.handoff(migration)
    source = (handoff and handoff.source) or vm.node
    if source == target:
        # Kube-OVN's OVN takes A,A to mean "blocked".
        why = f"its target launcher is on its source node {source!r}"
        return DesiredState(Action.LEAVE, migration=migration, why=why)
    if vm.node == target or any(pod.has_guest for pod in vm.targets(migration)):
        return DesiredState(
            Action.PIN, (target,), migration, contested=frozenset([source])
        )
    may_arm = migration.phase in _BEFORE_COPYING and not (handoff and handoff.may_copy)
    return DesiredState(Action.PAIR, (source, target), migration, may_arm)


def is_foreign(current: Placement) -> bool:
    """Whether these are values that neither we nor Kube-OVN's handler would write."""
    names = current.chassis
    strategies = set(filter(None, current.strategy.split(",")))
    return (
        len(names) > 2
        or len(set(names)) < len(names)
        or not strategies <= {*STRATEGIES}
    )


def placement_for(
    desired: DesiredState, current: Placement, fleet: Fleet, strategy: str
) -> Placement:
    """The placement that a port should have; `current` if nothing is to be written."""
    if desired.action is Action.LEAVE or is_foreign(current):
        return current
    if desired.action is Action.CLEAR:
        return Placement()

    def chassis(names: Sequence[str]) -> list[Sequence[str]]:
        return [fleet.get(name, (name,)) for name in names]

    nodes = desired.nodes
    in_place = chassis(current.chassis) == chassis(nodes)
    if desired.action is Action.PAIR:
        armed = strategy if desired.may_arm else ""
        if in_place:
            return Placement(current.chassis, current.strategy or armed)
        return Placement(nodes, armed)
    if desired.action is Action.WAIT:
        # Two things cannot wait: a guest that is shut out, and an old launcher let in.
        let_in = not current.chassis or not desired.contested.isdisjoint(
            current.chassis
        )
        shut_out = current.chassis and chassis(current.chassis[:1]) != chassis(nodes)
        urgent = shut_out or (desired.contested and let_in)
        return Placement(nodes) if urgent and nodes and nodes[0] in fleet else current
    if not (current.chassis or desired.contested):
        return current
    return Placement(current.chassis if in_place else nodes)
