"""Rules about the addresses behind a port: floating IPs and virtual ports."""

from collections.abc import Iterable, Iterator, Sequence

from neutron_ovn_migration.diagnosis.rules import release_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import (
    FloatingIp,
    Host,
    Port,
    VirtualPort,
)
from neutron_ovn_migration.diagnosis.rules.findings import Finding
from neutron_ovn_migration.diagnosis.rules.traffic_rules import some


def floating_ips(case: Case, port: Port) -> Iterator[Finding]:
    distributed = case.evidence.distributed_floating_ips
    if distributed is False or not (port.binding and port.binding.up):
        return
    for ip in port.floating_ips:
        if not ip.external_mac:
            yield Finding(
                "floating-ip-centralized",
                "warning" if distributed else "info",
                f"Floating IP {ip.address!r} goes through the gateway, not the port's host",
                [
                    "its NAT row has a logical_port but no external_mac",
                    "floating IPs are distributed here"
                    if distributed
                    else "that is right if floating IPs are not meant to be distributed",
                ],
                "Neutron sets it when the port comes up: disable and enable the port, or "
                "associate the floating IP again.",
                port.name,
            )


def future_floating_ips(
    case: Case, ports: Sequence[Port], destination: Host | None
) -> Iterator[Finding]:
    silent = []
    hosts = set()
    for port in ports:
        host = destination or case.home(port)
        home = case.home(port)
        is_served = host and host.serves_floating_ips
        if not is_served and not (destination and destination == home):
            holders: list[Port | VirtualPort] = [
                port,
                *case.subports(port),
                *port.held_virtual_ports,
            ]
            found = [ip for each in holders for ip in _distributed(each.floating_ips)]
            silent += found
            hosts |= {host.label} if host and found else set()
    if silent:
        yield Finding(
            "floating-ip-silent",
            "warning",
            "Each distributed floating IP will be silent from its guest's move until the "
            "migration is finished, and connections through it can be reset",
            [
                f"that is {some(silent)}",
                *(
                    f"{each!r} has no chassis agent that serves them"
                    for each in sorted(hosts)
                ),
            ],
            "Run the chassis agent on each host, with serve_floating_ips on.",
        )


def contested(case: Case, port: Port, destination: Host | None) -> Iterator[Finding]:
    """Warn that each host with the parent will claim its virtual ports."""
    if not (held := port.held_virtual_ports) or destination == case.home(port):
        return
    driver = case.evidence.driver
    harms = []
    hosts = [each for each in (case.home(port), destination) if each]
    floating = [ip for each in held for ip in _distributed(each.floating_ips)]
    if floating and not all(each.serves_floating_ips for each in hosts):
        harms.append(
            f"without the chassis agent on both, {some(floating)} loses packets"
        )
    if case.evidence.neutron and not (driver and driver.attached):
        harms.append(
            "without the driver, each change can stall Neutron's event thread for seconds, "
            "until it takes hosts for dead"
        )
    yield Finding(
        "virtual-port-contested",
        "warning" if harms else "info",
        "While the port is on two hosts, they take its virtual ports from each other",
        [f"it holds {some([each.address for each in held])}", *harms],
        "Install those parts, or move the address to another guest first."
        if harms
        else "",
        port.name,
    )


def left_behind(case: Case, port: Port) -> Iterator[Finding]:
    if port.unfinished_on:
        yield Finding(
            "arrival-unfinished",
            "error",
            "OVN has left the port unbound, or a floating IP of it without flows",
            [f"the chassis agent on {case.label(port.unfinished_on)!r} says so"],
            "The agent has ovn-controller recompute once no other port is on its way to that "
            "host. Finish or roll back any migration to it that is stuck.",
            port.name,
        )
    holder = case.holder(port)
    if not (holder and port.steady) or case.destinations(port):
        return
    for each in port.virtual_ports:
        is_elsewhere = each.parent == port.name and each.chassis not in (
            None,
            holder.name,
        )
        if each.chassis and not is_elsewhere:
            continue
        dead = _distributed(each.floating_ips)
        where = repr(case.label(each.chassis)) if each.chassis else "no chassis"
        yield Finding(
            "virtual-port-unbound",
            "warning" if dead or is_elsewhere else "info",
            f"The virtual port {each.name!r}, for {each.address}, is bound to {where}",
            [
                f"this port may hold it, and is on {holder.label!r}",
                *([f"its floating IP {some(dead)} is dead meanwhile"] if dead else []),
            ],
            "That is right if no guest has the address. Else have that guest send a "
            "gratuitous ARP for it. The chassis agent does so after a migration.",
            port.name,
        )


def may_be_unannounced(case: Case, port: Port) -> bool:
    """Whether a physical switch may still send one of its MAC addresses to another host."""
    holder = case.holder(port)
    is_outside = port.physical_networks or _distributed(port.floating_ips)
    return bool(is_outside and holder and not holder.has_agent)


def floating_ip_may_be_dead(case: Case, port: Port) -> bool:
    """Whether this OVN may have lost a floating IP's flows, which we cannot see."""
    binding = port.binding
    if not (binding and binding.up) or binding.claimed:
        return False
    holder = case.holder(port)
    if holder and holder.unfinished is not None and holder.has_agent:
        return False  # Its agent would say so.
    has_fault = release_rules.LOSES_FLOATING_IPS.is_in(
        release_rules.release_on(case, holder)
    )
    return has_fault and any(ip.external_mac for ip in port.floating_ips)


def _distributed(floating_ips: Iterable[FloatingIp]) -> list[str]:
    return [each.address for each in floating_ips if each.external_mac]
