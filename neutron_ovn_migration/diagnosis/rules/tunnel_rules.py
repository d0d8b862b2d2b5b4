"""Rules about the tunnels between a port's chassis and the others."""

from collections.abc import Callable, Iterator

from neutron_ovn_migration.diagnosis.rules import fleet_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Host
from neutron_ovn_migration.diagnosis.rules.findings import Finding

_MOST_NAMED = 10
#: Two chassis have a tunnel only if they have one of each of these in common.
_SHARED: dict[str, Callable[[Host], set[str]]] = {
    "transport zones": lambda host: set(host.transport_zones),
    "tunnel types": lambda host: {encap.type for encap in host.encaps},
    "protocols": lambda host: {"IPv6" if ":" in e.ip else "IPv4" for e in host.encaps},
}


def between(case: Case, source: Host, to: Host) -> Iterator[Finding]:
    """Report a missing tunnel. On two chassis, all of a port's traffic needs one."""
    if source == to or not (source.encaps and to.encaps):
        return
    facts = []
    for what, of in _SHARED.items():
        ours, theirs = of(source), of(to)
        if (ours or theirs) and not ours & theirs:
            facts.append(f"their {what} are {sorted(ours)} and {sorted(theirs)}")
    fix = "Give them one in common, or choose another host."
    if not facts:
        for near, far in ((source, to), (to, source)):
            if fact := _missing_tunnel(case, near, far):
                facts.append(fact)
                fix = f"ovn-controller on {near.label!r} has not made it. Read its log."
    if facts:
        summary = f"There is no tunnel between {source.label!r} and {to.label!r}"
        yield Finding("no-tunnel", "error", summary, facts, fix)


def _missing_tunnel(case: Case, near: Host, far: Host) -> str | None:
    hypervisor = case.seen_host(near)
    # Newer OVN can use one tunnel for all chassis, which names none of them.
    if not (hypervisor and hypervisor.settings) or hypervisor.settings.flow_based:
        return None
    ips = sorted({encap.ip for encap in far.encaps})
    found = [t.remote_ip for t in hypervisor.tunnels if t.chassis == far.name]
    if {*found} & {*ips}:
        return None
    return f"SB has {far.label!r} at {ips}; the tunnels to it go to {found}"


def health(case: Case, host: Host) -> Iterator[Finding]:
    hypervisor = case.surveyed(host)
    tunnels = hypervisor.tunnels if hypervisor else ()
    if not (down := [each for each in tunnels if each.error or each.bfd_up is False]):
        return
    far_ends = [case.host(each.chassis) for each in down]
    # A far end that lags may simply be off, and then a spare gateway has taken over.
    alive = any(far and not any(fleet_rules.chassis(case, far)) for far in far_ends)
    names = sorted({case.label(each.chassis) for each in down})
    yield Finding(
        "tunnel-down",
        fleet_rules.lag_severity(case) if alive else "warning",
        f"The tunnels from {host.label!r} to {', '.join(map(repr, names[:_MOST_NAMED]))} "
        f"are down",
        [
            f"{each.name!r}, to {each.remote_ip}: "
            + (each.error or f"BFD is down ({each.bfd_diagnostic})")
            for each in down[:_MOST_NAMED]
        ]
        + [f"its own encap addresses are {sorted({e.ip for e in host.encaps})}"],
        "Check that both ends have their encap addresses and a route to each other, and "
        "that no firewall drops UDP port 6081 (Geneve) or 4789 (VXLAN).",
    )
