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
    theirs, now = placement_of(wanted).chassis, placement_of(current).chassis
    destination = theirs[1:]
    # After the first write, a spare chassis has the source's place.
    half_done = now[1:] == destination and theirs[:1] not in (now[:1], destination)
    if not (destination and (now == destination or half_done)):
        return wanted
    pin = (REQUESTED, STRATEGY)
    rest = {key: value for key, value in wanted.items() if key not in pin}
    return rest | {key: current[key] for key in pin if key in current}
