"""What a port's `requested-chassis` and `activation-strategy` should become.

Each plan is a pure function of what was read, and gives the same answer when
applied to its own result, so every step of a migration can be repeated.
"""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from neutron_ovn_migration.core.errors import ConfigError, RefusedError
from neutron_ovn_migration.ovn.state import Binding, Chassis, split_list

REQUESTED, STRATEGY = "requested-chassis", "activation-strategy"
#: `garp`, `na` and lists need OVN 25.09.
STRATEGIES = ("rarp", "garp", "na")
#: The `vendor` in the external_ids of Kube-OVN's rows.
KUBE_OVN = "kube-ovn"


@dataclass(frozen=True)
class Placement:
    """A port's `requested-chassis` and `activation-strategy`. Empty means absent."""

    #: Chassis names or host names, the main one first.
    chassis: tuple[str, ...] = ()
    strategy: str = ""


@dataclass(frozen=True)
class PortState:
    """All that a plan for one port depends on."""

    placement: Placement
    binding: Binding
    fleet: Sequence[Chassis]
    #: Logical_Switch_Port.external_ids.
    external_ids: Mapping[str, str] = field(default_factory=dict)


def placement_of(options: Mapping[str, str]) -> Placement:
    return Placement(split_list(options.get(REQUESTED, "")), options.get(STRATEGY, ""))


def activation_strategy(text: str, vif_type: str = "ovs") -> str:
    """Check a strategy, and return the one that suits this kind of interface."""
    names = [name.strip() for name in text.split(",")] if text.strip() else []
    if not set(names) <= set(STRATEGIES):
        raise ConfigError(
            f"the activation strategy must be empty or a list of "
            f"{', '.join(STRATEGIES)}, not {text!r}"
        )
    # A vhost-user guest sends no RARP, and would stay blocked.
    return "" if vif_type == "vhostuser" else ",".join(dict.fromkeys(names))


def check_strategy_for_pods(strategy: str) -> None:
    """Refuse a strategy that a pod of Kube-OVN's would trip before its guest is there."""
    if tripped := sorted(set(split_list(strategy)) - {"rarp"}):
        raise ConfigError(
            f"the activation strategy must not have {' or '.join(tripped)} on Kube-OVN, "
            f"whose CNI announces the address from the target pod before the guest is "
            f"there; use rarp"
        )


def resolve(name: str, fleet: Sequence[Chassis]) -> str:
    """Return the name of the one chassis with this name or host name."""
    if not name or "," in name:
        raise RefusedError(f"{name!r} cannot be an entry of requested-chassis")
    matches = sorted(c.name for c in fleet if c.is_named(name))
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = ", ".join(map(repr, matches))
        raise RefusedError(f"{name!r} matches several chassis: {listed}")
    near = near_names(name, fleet)
    hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise RefusedError(f"no chassis is named {name!r}{hint}")


def near_names(name: str, fleet: Sequence[Chassis]) -> list[str]:
    """Guess which names were meant: above all, a short for a full one or the reverse."""
    known = sorted({text for c in fleet for text in (c.name, c.hostname) if text})
    short = name.strip().partition(".")[0].lower()
    near = [text for text in known if text.partition(".")[0].lower() == short]
    return near[:3] or difflib.get_close_matches(name, known)


def plan_prepare(
    state: PortState, to: str, source: str | None, strategy: str
) -> Placement:
    if state.external_ids.get("vendor") == KUBE_OVN:
        check_strategy_for_pods(strategy)
    current = state.placement
    binding = state.binding
    destination = resolve(to, state.fleet)
    # northd skips an unknown first entry, which hands the port to the second.
    requested = [resolve(name, state.fleet) for name in current.chassis]
    if requested == [destination]:
        return current  # Finished already.
    if requested[1:] not in ([], [destination]):
        raise RefusedError(
            f"port {binding.port!r} is already migrating "
            f"(requested-chassis={','.join(current.chassis)!r}); "
            f"finish it or roll it back first"
        )
    if requested and source and resolve(source, state.fleet) != requested[0]:
        raise RefusedError(
            f"port {binding.port!r} is pinned to {current.chassis[0]!r}, "
            f"not to {source!r}"
        )
    origin = current.chassis[0] if requested else source or binding.chassis
    if not origin:
        raise RefusedError(
            f"port {binding.port!r} is bound to no chassis; name its source"
        )
    if resolve(origin, state.fleet) == destination:
        if requested or source:
            raise RefusedError(f"{to!r} is both the source and the destination")
        return current  # Unpinned, and there already.

    # A guest announces itself once, so arming the port behind it blocks it for good.
    has_moved = destination == binding.chassis or destination in binding.activated
    if len(requested) == 2:
        may_have_moved = has_moved or destination in binding.claimed
        keep = strategy and may_have_moved
        return Placement(current.chassis, current.strategy if keep else strategy)
    return Placement((origin, to), "" if has_moved else strategy)


def destinations(state: PortState, to: str | None) -> tuple[str, ...]:
    """The requested destinations, or just `to`. Refuses a migration to another."""
    requested = state.placement.chassis[1:]
    if to is None or not requested:
        return requested
    if to in requested:  # Even if that chassis is gone.
        return (to,)
    wanted = resolve(to, state.fleet)
    (chassis,) = (c for c in state.fleet if c.name == wanted)
    if ours := tuple(n for n in requested if chassis.is_named(n)):
        return ours
    raise RefusedError(
        f"port {state.binding.port!r} is migrating to {','.join(requested)!r}, "
        f"not to {to!r}"
    )


def plan_finish(state: PortState, to: str | None) -> Placement:
    candidates = state.placement.chassis[1:] or state.placement.chassis
    port = state.binding.port
    if not candidates:
        raise RefusedError(f"no migration of port {port!r} was prepared")
    if to and _is_stranded(state):
        return _pin(state, to)
    if to:
        wanted = resolve(to, state.fleet)
        candidates = tuple(
            name for name in candidates if resolve(name, state.fleet) == wanted
        )
        if not candidates:
            raise RefusedError(f"port {port!r} is not migrating to {to!r}")
    if len(candidates) > 1:
        raise RefusedError(f"port {port!r} has several destinations; name one")
    return _pin(state, candidates[0])


def plan_rollback(state: PortState, to: str | None = None) -> Placement:
    destinations(state, to)
    chassis = state.placement.chassis
    return _pin(state, chassis[0]) if chassis else state.placement


def _is_stranded(state: PortState) -> bool:
    """Whether the port is pinned to one chassis, which SB no longer has."""
    pin = state.placement.chassis
    return len(pin) == 1 and not any(c.is_named(pin[0]) for c in state.fleet)


def _pin(state: PortState, name: str) -> Placement:
    resolve(name, state.fleet)
    return Placement((name,))
