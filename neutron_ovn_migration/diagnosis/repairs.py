"""Repairs of what is provably stale. Each is conditional on what was read."""

from dataclasses import dataclass

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.core.writes import Writes
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.claim_rules import stale_activations
from neutron_ovn_migration.diagnosis.rules.evidence import Port
from neutron_ovn_migration.diagnosis.rules.manager_rules import (
    resting_host,
    shuts_guest_out,
)
from neutron_ovn_migration.ovn.placement import Placement
from neutron_ovn_migration.ovn.ports import (
    RowChangedError,
    SwitchPort,
    clear_activation,
)
from neutron_ovn_migration.ovsdb.client import Client

#: The findings that a port's repair ends.
MENDS = (
    "unknown-chassis",
    "left-multichassis",
    "host-mismatch",
    "pinned-elsewhere",
    "stale-activation",
    "multichassis",
)


@dataclass(frozen=True)
class Repair:
    """One planned write to a port."""

    port: str
    #: The `requested-chassis` that was found.
    requested_chassis: tuple[str, ...]
    #: The host to pin the port to; None only clears the stale activation.
    pin: str | None

    def __str__(self) -> str:
        if self.pin is None:
            return "remove additional-chassis-activated from its binding"
        was = ",".join(self.requested_chassis)
        return (
            f"change requested-chassis from {was!r} to {self.pin!r}, with no strategy"
        )


def plan(case: Case) -> list[Repair]:
    # Only a watch shows that a port was not in the middle of a change.
    steady = [port for port in case.vm_ports if case.evidence.watched and port.steady]
    return [repair for port in steady if (repair := repair_of(case, port))]


def repair_of(case: Case, port: Port) -> Repair | None:
    requested = port.requested_chassis
    if port.owner and len(set(requested)) < len(requested):
        return None  # Kube-OVN means something by X,X.
    gone = not all(map(case.matches, requested))
    if len(requested) > 1 or gone or shuts_guest_out(case, port):
        # OVN alone cannot tell a leftover from a migration, or a chassis that is
        # gone from one that is rebooting.
        home = case.host(name := resting_host(case, port))
        if home is None or _guest_may_be_elsewhere(port, home.name):
            return None
        return Repair(port.name, requested, name)
    return Repair(port.name, requested, None) if stale_activations(port) else None


def _guest_may_be_elsewhere(port: Port, home: str) -> bool:
    """Whether the guest has announced itself on a chassis other than its manager's."""
    binding = port.binding
    return bool(binding and ({*binding.activated} & {*binding.claimed}) - {home})


def _apply(repair: Repair, nb: Client, sb: Client) -> bool:
    """Make the repair. Return False, having written nothing, if the port has changed."""
    try:
        port = SwitchPort(nb, repair.port)
        if port.placement.chassis != repair.requested_chassis:
            return False
        if repair.pin is None:
            return clear_activation(sb, repair.port)
        port.write(Placement((repair.pin,)))
    except RowChangedError:
        return False
    return True


def carry_out(
    evidence: Sources, planned: list[Repair], writes: Writes
) -> dict[Repair, str]:
    """Make the repairs that still apply, and return what became of each."""
    # Look again, since the first look at a large cloud takes a while.
    case = evidence.case(find=lambda ovn: [repair.port for repair in planned])
    require_managers(evidence, case.evidence.unseen)
    still = set(plan(case))

    def one(repair: Repair) -> bool:
        # A retry to the same host changes nothing in OVN, so the managers, who were
        # asked before the watch, are asked once more.
        last = evidence.case(find=lambda ovn: [repair.port], watch=False)
        require_managers(evidence, last.evidence.unseen)
        if repair not in [repair_of(last, port) for port in last.vm_ports]:
            return False
        with evidence.ovn() as ovn:
            nb, sb = ovn.nb.client, ovn.sb.client
            return writes.make(
                f"{repair.port}: {repair}", lambda: _apply(repair, nb, sb)
            )

    return {
        repair: "done"
        if repair in still and one(repair)
        else "skipped: the port changed"
        for repair in planned
    }


def require_managers(evidence: Sources, unseen: dict[str, str]) -> None:
    if evidence.manager_failed:
        causes = "; ".join(f"{layer}: {why}" for layer, why in unseen.items())
        raise UnreachableError(f"a manager does not answer ({causes})")
