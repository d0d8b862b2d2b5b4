"""When a guest's destination may become its port's main chassis, and how. Pure."""

from collections.abc import Mapping

from neutron_ovn_migration.ml2.policy import NeutronPort
from neutron_ovn_migration.ovn.placement import (
    REQUESTED,
    STRATEGY,
    Placement,
    placement_of,
)
from neutron_ovn_migration.ovn.state import Binding


def next_placement(
    binding: Binding, port: NeutronPort | None, now: Placement, spare: str | None
) -> Placement | None:
    """The next write for a port whose guest has announced itself, if there is one.

    Told at once, the source and the destination both write `chassis`, and the source's
    release can land last. With a `spare` chassis in its place, the source lets go first.
    """
    if not (port and port.destination and now.strategy) or port.is_foreign:
        return None
    host = port.destination.host
    arrived = [binding.requested[n] for n in binding.standing if n in binding.activated]
    # Any chassis can write the mark, so it counts only where all else agrees.
    if now.chassis[1:] != (host,) or not any(
        host in (chassis.name, chassis.hostname) for chassis in arrived
    ):
        return None
    if spare and binding.chassis and now.chassis[0] == port.active.host:
        return Placement((spare, host), now.strategy)
    return Placement((host,))


def keep_promotion(
    wanted: Mapping[str, str], current: Mapping[str, str]
) -> Mapping[str, str]:
    """The options that Neutron may write. Its database still has the port migrating."""
    destination = placement_of(wanted).chassis[1:]
    if not destination or placement_of(current).chassis != destination:
        return wanted
    rest = {key: value for key, value in wanted.items() if key != STRATEGY}
    return rest | {REQUESTED: current[REQUESTED]}
