"""Rules about rows that take a port's addresses or its traffic away."""

from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules import addresses, exit_rules, fleet_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Gateway, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity


def of_port(case: Case, port: Port) -> Iterator[Finding]:
    # One that no guest uses has no traffic to lose.
    if port.steady and case.holder(port):
        yield from _port_security(port)
        yield from _conflicts(port)
        yield from _detours(case, port)


def _port_security(port: Port) -> Iterator[Finding]:
    if not port.port_security or port.port_security == port.addresses:
        return
    allowed = list(addresses.entries(port.port_security))
    for mac, ips in addresses.entries(port.addresses):
        lists = [networks for other, networks in allowed if other == mac]
        barred = [
            ip for ip in ips if not any(addresses.is_within(ip, n) for n in lists)
        ]
        if not lists or (barred and all(lists)):
            yield Finding(
                "port-security-mismatch",
                "error",
                f"Port security drops the port's own address {barred[0] if lists else mac}",
                [
                    f"its addresses are {list(port.addresses)}",
                    f"its port_security is {list(port.port_security)}",
                ],
                "Make them agree. With a manager, update the port so that it writes both.",
                port.name,
            )


def _conflicts(port: Port) -> Iterator[Finding]:
    for row in port.conflicts:
        code, fix = "address-conflict", "Delete or correct the row that is left over."
        if row.table == "FDB":
            code, fix = (
                "stale-mac-table",
                "Have the guest send a frame from that address.",
            )
            summary = (
                f"OVN sends the port's address {row.address} to the provider network"
            )
            fact = f"SB's FDB has learnt it on {row.owner!r}"
        elif not row.found:
            summary = f"The port {row.owner!r} has the address {row.address} too"
            fact = "both are on one logical switch, so either may get the traffic"
        elif row.table == "NAT":
            summary = (
                f"A NAT row of {row.owner!r} takes the floating IP {row.address} away"
            )
            fact = f"it names {row.found!r}, where this port has {row.expected!r}"
        else:
            code = "stale-mac-binding"
            summary = f"{row.owner!r} sends the floating IP {row.address} to an old MAC"
            fact = f"its {row.table} has {row.found}, where {row.expected} is right"
            fix = (
                "Delete that row with 'ovn-sbctl destroy MAC_Binding'. From OVN 22.09, "
                "a router's mac_binding_age_threshold can do so by itself."
                if row.table == "MAC_Binding"
                else "Delete that row with 'ovn-nbctl static-mac-binding-del'."
            )
        yield Finding(code, "warning", summary, [fact], fix, port.name)


def _detours(case: Case, port: Port) -> Iterator[Finding]:
    hosts = [host for host in (case.holder(port), *case.destinations(port)) if host]
    for each in port.detours:
        fact = f"router {each.router!r} sends {each.source!r} to {list(each.next_hops)}"
        if each.node and not any(case.same_host(each.node, h.name) for h in hosts):
            yield Finding(
                "egress-elsewhere",
                "warning" if case.matches(each.node) else "error",
                f"The port is in the group {each.source!r} of another node, {each.node!r}",
                [fact, f"the port is on {hosts[0].label!r}"],
                "Its traffic leaves through that node, and stops when that node does. "
                "Move the port to its own node's group. A restart of kube-ovn-controller "
                "does that.",
                port.name,
            )
        elif each.unbound:
            yield Finding(
                "egress-elsewhere",
                "error",
                "The port's traffic is routed to a next hop that is on no chassis",
                [fact, f"no chassis has {list(each.unbound)}"],
                "Bring that next hop back, or change the router's policy or route.",
                port.name,
            )


def gateways(case: Case, port: Port | None = None) -> Iterator[Finding]:
    """Check the gateways that the port's network uses; for None, all."""
    found = case.gateways_of(port) if port else case.evidence.gateways
    for gateway in found or ():
        yield from _gateway(case, gateway)
        yield from exit_rules.of_gateway(case, gateway)


def _gateway(case: Case, gateway: Gateway) -> Iterator[Finding]:
    holder = case.host(gateway.chassis)
    severity: Severity = "error"
    if holder and not fleet_rules.is_dead(case, holder):
        return
    if holder:
        fact = f"it is on {holder.label!r}, which is dead"
    elif any(map(case.matches, gateway.candidates)):
        severity, fact = "warning", "none of them has claimed it"  # It may be new.
    else:
        fact = "SB has no such chassis" if gateway.candidates else "none was eligible"
    what = f"port {gateway.port!r} of the " if gateway.port else ""
    yield Finding(
        "gateway-unhosted",
        severity,
        f"No live chassis hosts the gateway {what}router {gateway.router!r}",
        [
            f"NB schedules it on {[case.label(name) for name in gateway.candidates]}",
            fact,
        ],
        "Schedule it on a live gateway chassis. Until then, what passes it is dropped.",
    )
