"""Rules about what moves with a port: subports, provider networks, connections."""

from collections.abc import Iterator, Sequence

from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.claim_rules import is_flapping
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding
from neutron_ovn_migration.diagnosis.rules.release_rules import TRUNK_ADVICE

#: Ethernet, IPv4, UDP and Geneve with OVN's option. IPv6 takes 20 more.
TUNNEL_OVERHEAD = 58
_DEFAULT_MTU = 1500
_MOST_NAMED = 10


def subports(case: Case, parent: Port) -> Iterator[Finding]:
    children = case.subports(parent)
    if flapping := [child for child in children if is_flapping(child)]:
        yield Finding(
            "subport-flapping",
            "warning",
            f"{len(flapping)} of {len(children)} subports keep changing chassis",
            [
                f"{child.name!r} changed hands {len(child.takeovers)} times"
                for child in flapping[:_MOST_NAMED]
            ],
            TRUNK_ADVICE,
            parent.name,
        )
    home = parent.binding.chassis if parent.binding and parent.steady else None
    lagging = [
        child
        for child in children
        if home and child.steady and not child.takeovers
        if not (child.binding and child.binding.up and child.binding.chassis == home)
    ]
    if lagging:
        yield Finding(
            "subport-lagging",
            "warning",
            f"{len(lagging)} of {len(children)} subports are not up on "
            f"{case.label(home or '')!r}, where their parent is",
            [
                f"{child.name!r} is on {(held := case.holder(child)) and held.label!r}"
                for child in lagging[:_MOST_NAMED]
            ],
            "Look at ovn-controller on both hosts. A trunk's status does not show this.",
            parent.name,
        )


def tunnel_mtu(port: Port, underlay_mtu: int | None) -> Iterator[Finding]:
    needed = (port.mtu or _DEFAULT_MTU) + TUNNEL_OVERHEAD
    if not port.physical_networks or (underlay_mtu and underlay_mtu >= needed):
        return
    yield Finding(
        "tunnel-mtu",
        "warning",
        f"While it is on two chassis, this provider port's traffic is tunnelled, and "
        f"full-size packets need an underlay MTU of {needed}",
        [
            f"the network's MTU is {port.mtu or f'taken to be {_DEFAULT_MTU}'}",
            f"the underlay's is {underlay_mtu or 'not known; give --underlay-mtu'}",
        ],
        "Raise the underlay's MTU, or keep the migration short. From OVN 23.06 senders "
        "are told to use smaller packets; before, the packets vanish.",
        port.name,
    )


def connections(
    case: Case, ports: Sequence[Port], destination: Host | None
) -> Iterator[Finding]:
    stateful = []
    balanced = []
    causes = set()
    for port in ports:
        family = [port, *case.subports(port)]
        home = case.home(port)
        hosts = [host for host in (home, destination) if host]
        found = {why for host in hosts if (why := _why_not_carried(case, host))}
        if found and home != destination:
            stateful += [each.name for each in family if each.stateful]
            balanced += [each.name for each in family if each.load_balanced]
            if any(each.stateful or each.load_balanced for each in family):
                causes |= found
    if not causes:
        return
    evidence = sorted(causes)[:_MOST_NAMED]
    if stateful:
        evidence.append(f"stateful ACLs apply to {some(stateful)}")
    if balanced:
        evidence.append(f"the switch of {some(balanced)} has a load balancer")
    yield Finding(
        "connections-stay",
        "warning",
        "Open connections can hang or be reset, since their tracking stays on the source",
        evidence,
        "Run the chassis agent on both hosts, with carry_connections on and OVN's usual "
        "tunnels. Until then, TCP keepalives in the guest shorten a hang.",
    )


def _why_not_carried(case: Case, host: Host) -> str | None:
    if not host.carries_connections:
        return f"{host.label!r} has no chassis agent that carries connections"
    seen = case.surveyed(host)
    if seen and seen.settings and seen.settings.flow_based:
        return f"{host.label!r} has flow-based tunnels, which the agent cannot use"
    return None


def health_checks(case: Case, port: Port) -> Iterator[Finding]:
    offline = [
        each
        for member in (port, *case.subports(port))
        for each in member.offline_services
    ]
    if not offline or not case.holder(port):
        return
    fix = "Check that the guest listens there, and that its ACLs let the probes in."
    if host := case.announced_on(port):
        fix = (
            f"The source still sends the probes, and the answers reach {host.label!r}. "
            "It is back in service soon after the migration is finished."
        )
    yield Finding(
        "load-balancer-offline",
        "warning",
        "A load balancer's health check has taken the guest out of service",
        [f"SB's Service_Monitor has it offline for {s}" for s in offline[:_MOST_NAMED]],
        fix,
        port.name,
    )


def some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(map(repr, sorted(names)[:_MOST_NAMED])) + more
