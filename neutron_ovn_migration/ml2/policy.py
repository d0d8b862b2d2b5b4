"""When to hold back Neutron's `network-vif-plugged`. Pure.

Holding an event that Nova needs before the claim can happen fails every
migration, so only one row of the table holds.
"""

import enum
from dataclasses import dataclass

PLUGGED = "network-vif-plugged"


@dataclass(frozen=True, kw_only=True)
class HostBinding:
    """A port's binding to one host, in Neutron."""

    host: str
    vif_type: str
    vnic_type: str = "normal"
    #: `ovs_create_tap` of its vif_details, which is what Nova obeys.
    create_tap: bool = False
    migrating_to: str | None = None
    #: The mechanism drivers that bound it, one for each level.
    drivers: tuple[str, ...] = ("ovn",)

    @property
    def bound(self) -> bool:
        return bool(self.host) and self.vif_type not in ("unbound", "binding_failed")


@dataclass(frozen=True, kw_only=True)
class NeutronPort:
    """A port and its bindings, as Neutron's database has them."""

    id: str
    status: str = "ACTIVE"
    device_id: str = ""
    device_owner: str = "compute:nova"
    #: Neutron raises it at each change of the port or of a binding.
    revision: int = 0
    #: In seconds since 1970.
    created_at: float = 0
    active: HostBinding
    inactive: tuple[HostBinding, ...] = ()

    @property
    def migrating_to(self) -> str | None:
        """The profile's `migrating_to`, unless it is a leftover that names its own host."""
        host = self.active.migrating_to
        return host if host and host != self.active.host else None

    @property
    def destination(self) -> HostBinding | None:
        return next((b for b in self.inactive if b.host == self.migrating_to), None)

    @property
    def is_foreign(self) -> bool:
        """Whether another mechanism driver has it. One that is unbound has none."""
        drivers = (self.destination or self.active).drivers
        return bool(drivers) and "ovn" not in drivers


class Treatment(enum.Enum):
    """How the driver treats Neutron's `network-vif-plugged` for a port."""

    #: Not ours: Neutron's events go out as they are.
    CONTINUE = "continue"
    #: Nova is told after the claim and the barrier, and not before.
    HOLD = "hold"
    #: No claim can come until the guest does, so Neutron tells Nova at once.
    NO_TAP = "no TAP"
    #: It would be held if `migrating_to` were set. Only Nova knows whether it will be.
    ASK_NOVA = "ask Nova"


#: By the destination's VIF type, and whether its TAP is made beforehand.
_TABLE = {
    ("ovs", True): Treatment.HOLD,
    ("ovs", False): Treatment.NO_TAP,
    ("vhostuser", True): Treatment.NO_TAP,
    ("vhostuser", False): Treatment.NO_TAP,
}


def treatment(port: NeutronPort) -> Treatment:
    # With no host Neutron requests no chassis, so nothing could be claimed. The
    # source's VIF type does not count: setting `migrating_to` unbinds it briefly.
    if not port.active.host:
        return Treatment.CONTINUE
    # A live migration has `migrating_to` and an inactive binding. An evacuation
    # has only the first.
    if port.destination:
        return _moving_to(port.destination)
    # A cross-cell move or a leftover has only the inactive binding, but so has a
    # live migration while Nova, which already waits, prepares the destination.
    if Treatment.HOLD in map(_moving_to, port.inactive):
        return Treatment.ASK_NOVA
    return Treatment.CONTINUE


def is_stopped(port: NeutronPort | None) -> bool:
    """Whether Neutron's event for it must wait for Nova's word."""
    return port is not None and treatment(port) in (Treatment.HOLD, Treatment.ASK_NOVA)


def _moving_to(destination: HostBinding) -> Treatment:
    if destination.vnic_type != "normal" or "ovn" not in destination.drivers:
        return Treatment.CONTINUE
    return _TABLE.get(
        (destination.vif_type, destination.create_tap), Treatment.CONTINUE
    )
