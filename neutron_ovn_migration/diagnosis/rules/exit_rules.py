"""Rules about each way by which a port's traffic leaves its host."""

from collections.abc import Iterator
from dataclasses import dataclass

from neutron_ovn_migration.chassis.hypervisor import Uplink
from neutron_ovn_migration.diagnosis.rules import tunnel_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import (
    Gateway,
    Host,
    Port,
    ProviderNetwork,
)
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity


@dataclass(frozen=True)
class Exit:
    """A provider network by which traffic leaves a host."""

    network: ProviderNetwork
    #: What the network is to the port, for a sentence.
    role: str
    #: The severity of a fault that cuts it.
    severity: Severity = "error"


def exits(case: Case, port: Port) -> Iterator[Exit]:
    for member in (port, *case.subports(port)):
        whose = "the port's" if member is port else f"subport {member.name!r}'s"
        if member.physical_networks:
            network = ProviderNetwork(
                physical_networks=member.physical_networks,
                mtu=member.mtu,
                vlan=member.vlan,
            )
            yield Exit(network, f"{whose} provider network")
        floating_ips = list(member.floating_ips)
        for virtual in member.held_virtual_ports:
            floating_ips += virtual.floating_ips
        for ip in floating_ips:
            if ip.network:
                yield Exit(ip.network, f"the network of floating IP {ip.address}")
        for network in member.routed:
            role = (
                f"the network on {network.physical_networks[0]!r} behind {whose} router"
            )
            yield Exit(network, role, "warning")


def of_port(case: Case, port: Port, host: Host) -> Iterator[Finding]:
    """Check each of the port's exits, as if it were on that host."""
    for each in exits(case, port):
        yield from _through(case, host, each, port.name)


def to_gateways(case: Case, port: Port, host: Host) -> Iterator[Finding]:
    for gateway in case.gateways_of(port):
        if holder := case.host(gateway.chassis):
            yield from tunnel_rules.between(case, host, holder)


def of_gateway(case: Case, gateway: Gateway) -> Iterator[Finding]:
    if holder := case.host(gateway.chassis):
        role = f"the external network of router {gateway.router!r}"
        for network in gateway.outside:
            yield from _through(case, holder, Exit(network, role), None)


def of_host(case: Case, host: Host) -> Iterator[Finding]:
    """Check each of a host's bridge mappings, whether a port needs it now or not."""
    for name in host.physical_networks:
        network = ProviderNetwork(physical_networks=(name,))
        yield from _through(
            case, host, Exit(network, f"physical network {name!r}"), None
        )


def _through(case: Case, host: Host, way: Exit, port: str | None) -> Iterator[Finding]:
    wanted = way.network.physical_networks
    seen = case.surveyed(host)
    needs = f"the network is on {list(wanted)}"
    if not {*wanted} & {*host.physical_networks}:
        yield Finding(
            "physical-network-missing",
            way.severity,
            f"Chassis {host.label!r} is not connected to {way.role}",
            [needs, f"its ovn-bridge-mappings have {list(host.physical_networks)}"],
            "Add the bridge mapping on that host, or choose another.",
            port,
        )
    elif seen and (own := seen.settings):
        # SB repeats a mapping even if ovn-controller cannot use it.
        if not any(name in wanted for name, _ in own.usable_mappings):
            yield Finding(
                "physical-network-missing",
                way.severity,
                f"Chassis {host.label!r} has no bridge for {way.role}",
                [
                    needs,
                    f"its ovn-bridge-mappings are {','.join(own.bridge_mappings)!r}",
                    f"its bridges are {list(own.bridges)}",
                ],
                "Make that bridge, or correct the mapping.",
                port,
            )
        for uplink in seen.uplinks or ():
            if uplink.network in wanted:
                yield from _uplink(host, uplink, way, port)


def _uplink(
    host: Host, uplink: Uplink, way: Exit, port: str | None
) -> Iterator[Finding]:
    where = f"Bridge {uplink.bridge!r} on {host.label!r}"
    mapped = f"it is mapped to {uplink.network!r}"
    for is_certain, fact, fix in _breaks(uplink, way.network.vlan):
        severity = way.severity if is_certain else "warning"
        summary = f"{where} does not reach {way.role}"
        yield Finding("uplink-down", severity, summary, [mapped, fact], fix, port)
    needed = way.network.mtu
    working = [d for d in uplink.devices if not d.problem]
    if needed and working and all(each.mtu and each.mtu < needed for each in working):
        yield Finding(
            "mtu-too-small",
            "warning",
            f"{where} drops full-size packets of {way.role}",
            [f"the network's MTU is {needed}"]
            + [f"that of {each.name!r} is {each.mtu}" for each in working],
            "Raise that device's MTU, and the physical switch's.",
            port,
        )


def _breaks(uplink: Uplink, vlan: int | None) -> Iterator[tuple[bool, str, str]]:
    """Yield each break: whether it is certain, the fact and the fix.

    One is uncertain where the host may route what its bridge gets.
    """
    working = [each for each in uplink.devices if not each.problem]
    if uplink.has_flows is False:
        fix = (
            "Give it a flow with the action NORMAL, or set its fail_mode to standalone."
        )
        yield True, "it has no flow, so it drops everything", fix
    elif uplink.devices and not working:
        facts = (f"{each.name!r}: {each.problem}" for each in uplink.devices)
        yield True, "; ".join(facts), "Bring that device up, and check its cable."
    elif not (uplink.devices or uplink.may_be_routed):
        fix = "Add the host's device for that network to the bridge."
        yield False, "it has no device that leads off the host", fix
    elif vlan and working and all(d.vlans and vlan not in d.vlans for d in working):
        names = ", ".join(repr(each.name) for each in working)
        yield True, f"the trunks of {names} leave out VLAN {vlan}", "Add that VLAN."
