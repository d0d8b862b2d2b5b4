"""Rules that compare a host's own OVS database with NB and SB."""

import functools
from collections.abc import Iterable, Iterator

from neutron_ovn_migration.chassis.hypervisor import HostSettings, Interface
from neutron_ovn_migration.diagnosis.rules import addresses, manager_rules
from neutron_ovn_migration.diagnosis.rules.case import Case, working
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding

_TUNNEL_TYPES = {"geneve", "vxlan", "stt"}


def settings(case: Case, host: Host | None = None) -> Iterator[Finding]:
    """Check a host's OVN settings; by default, those in the database that was read."""
    hypervisor = case.surveyed(host) if host else case.evidence.hypervisor
    if not (hypervisor and (own := hypervisor.settings)):
        return
    name = hypervisor.chassis
    label = own.hostname or case.label(name) or "that host"
    for what, fact, fix in _faults(case, name, own):
        yield Finding(
            "host-misconfigured", "error", f"On {label!r}, {what}", [fact], fix
        )


def settings_beyond(case: Case, hosts: Iterable[Host]) -> Iterator[Finding]:
    """Check the settings of the host that was read, unless it is among these."""
    if not any(map(case.seen_host, hosts)):
        yield from settings(case)


def _faults(case: Case, name: str, own: HostSettings) -> Iterator[tuple[str, str, str]]:
    hosts = case.evidence.hosts
    unset = "its Open_vSwitch row has no external_ids:"
    registered = next((host for host in hosts if host.name == name), None)
    for key, value in (
        ("system-id", name),
        ("ovn-remote", own.has_remote),
        ("ovn-encap-type", own.encap_types),
        ("ovn-encap-ip", own.encap_ips),
    ):
        if not value:
            yield f"ovn-controller lacks {key}", unset + key, "Set it."
    if unknown := set(own.encap_types) - _TUNNEL_TYPES:
        fact = f"ovn-encap-type has {min(unknown)!r}"
        yield "the tunnel type is unknown", fact, "Use geneve."
    # If SB has this host under another name, its address there is no news.
    former = case.matches(own.hostname) if own.hostname and not registered else []
    taken = [
        (host, encap.ip)
        for host in hosts
        for encap in host.encaps
        if host.name != name
        and host not in former
        and encap.ip in own.encap_ips
        and encap.type in own.encap_types
    ]
    for host, ip in taken:
        yield (
            f"the encap address {ip!r} is a duplicate, so SB refuses the host's writes",
            f"chassis {host.name!r} of {host.label!r} has the same",
            "Give the host an ovn-encap-ip of its own. If the other chassis is this host "
            "under an old name, delete it with 'ovn-sbctl chassis-del'.",
        )
    if name and not registered:
        yield (
            f"the system-id {name!r} is no chassis's name in SB",
            f"SB has that host as {former[0].name!r}"
            if former
            else "nor has SB its host name",
            "Restore the system-id, or delete the old chassis with 'ovn-sbctl "
            "chassis-del': while that has the encap address, SB refuses the host's writes."
            if former
            else "Check that ovn-controller runs there, and reaches this SB.",
        )
    elif registered and not taken:
        yield from _unapplied(own, registered)
    if own.integration_bridge not in own.bridges:
        fact = f"there is no bridge {own.integration_bridge!r}"
        yield "the integration bridge is missing", fact, "Start ovn-controller there."
    if own.switch_lags:
        fact = "cur_cfg stayed below next_cfg"
        yield "ovs-vswitchd does not apply changes", fact, "Check that it runs there."


def _unapplied(own: HostSettings, host: Host) -> Iterator[tuple[str, str, str]]:
    for key, local, in_sb in (
        ("hostname", {own.hostname} - {""}, {host.hostname}),
        ("ovn-encap-ip", set(own.encap_ips), {encap.ip for encap in host.encaps}),
        ("ovn-encap-type", set(own.encap_types), {encap.type for encap in host.encaps}),
    ):
        if local and local != in_sb:
            yield (
                f"{key} is not what SB has",
                f"the host has {sorted(local)}, and SB has {sorted(in_sb)}",
                "Its ovn-controller has not passed that on. Check that it runs, and "
                "reaches SB.",
            )


def interfaces(case: Case, port: Port, host: Host, at_rest: bool) -> Iterator[Finding]:
    if not (hypervisor := case.surveyed(host)):
        return
    mismatch = functools.partial(Finding, "interface-mismatch", port=port.name)
    stopped = at_rest and manager_rules.guest_runs(case, port) is False
    found = [each for each in hypervisor.interfaces if each.port == port.name]
    where = f"on {host.label!r}"
    if not (interface := working(found)):
        macs = {mac for mac, _ in addresses.entries(port.addresses)}
        for other in hypervisor.interfaces:
            if other.attached_mac in macs:
                yield mismatch(
                    "error",
                    f"The guest's interface {other.name!r} {where} lacks the port's iface-id",
                    [
                        f"its MAC is {other.attached_mac}, and its iface-id {other.port!r}"
                    ],
                    "Set its external_ids:iface-id to the port's name.",
                )
    elif interface.error or interface.ofport == -1:
        if stopped:
            return  # libvirt takes its TAP along, and the port stays on the bridge.
        yield Finding(
            "interface-broken",
            "error",
            f"Open vSwitch {where} cannot open the port's interface",
            [f"{interface.name!r} has ofport {interface.ofport}: {interface.error}"],
            "The device is missing. Make it again, as a hard reboot does."
            if at_rest
            else "The device is missing. With OpenStack, check that Nova 33 or later "
            "makes the TAP, or turn ovs_create_tap off.",
            port.name,
        )
    elif own := hypervisor.settings:
        for what, fact, fix in _mismatches(port, interface, own):
            summary = f"The interface {interface.name!r} {where} {what}"
            yield mismatch("error", summary, [fact], fix)
        rivals = [i.name for i in found if i.bridge == own.integration_bridge]
        if rivals[1:]:
            yield mismatch(
                "error",
                f"Several interfaces {where} have the port's iface-id, and OVN binds one",
                [f"they are {rivals}"],
                "Delete the one that is left over, with 'ovs-vsctl del-port'.",
            )
        if interface.mtu and port.mtu and interface.mtu < port.mtu:
            yield Finding(
                "mtu-too-small",
                "warning",
                f"The interface {interface.name!r} {where} drops full-size packets",
                [f"its MTU is {interface.mtu}, and the network's is {port.mtu}"],
                "Raise the device's MTU, and have whatever makes it do the same.",
                port.name,
            )
        # A destination's link stays down until its guest has started.
        if at_rest and not stopped and interface.link_state == "down":
            disabled = interface.admin_state == "down"
            yield mismatch(
                "error" if disabled else "warning",
                f"The link of the interface {interface.name!r} {where} is down",
                [f"its admin_state is {interface.admin_state!r}"],
                "Set the device up." if disabled else "No guest is attached to it.",
            )


def _mismatches(
    port: Port, interface: Interface, own: HostSettings
) -> Iterator[tuple[str, str, str]]:
    if interface.bridge != own.integration_bridge:
        yield (
            "is on the wrong bridge",
            f"it is on {interface.bridge!r}, and OVN uses {own.integration_bridge!r}",
            "Plug it into that one.",
        )
    if port.iface_id_ver and port.iface_id_ver != interface.iface_id_ver:
        yield (
            "will never be claimed, because of its iface-id-ver",
            f"the port's is {port.iface_id_ver!r}, and its own {interface.iface_id_ver!r}",
            "Plug it with the port's iface-id-ver, or remove that option from the port.",
        )
    entries = addresses.entries((*port.addresses, *port.port_security))
    macs = sorted({mac for mac, _ in entries})
    takes_any = "unknown" in port.addresses and not port.port_security
    if macs and not takes_any and interface.attached_mac not in (None, *macs):
        yield (
            "has a MAC address that is not the port's",
            f"its attached-mac is {interface.attached_mac!r}, and the port has {macs}",
            "Give the guest the port's address, or the port the guest's.",
        )


def leftovers(case: Case) -> Iterator[Finding]:
    """Report interfaces that belong elsewhere. This needs the evidence of all ports."""
    hypervisor = case.evidence.hypervisor
    ports = {p.name: p for p in case.vm_ports}
    if not hypervisor:
        return
    for interface in hypervisor.interfaces:
        port = ports.get(interface.port)
        if interface.orphan:
            fact = f"NB has no port {interface.port!r}"
        elif (
            port and port.steady and _belongs_elsewhere(case, port, hypervisor.chassis)
        ):
            fact = "; ".join(manager_rules.said(case, port))
        else:
            continue
        yield Finding(
            "leftover-interface",
            "warning",
            f"The interface {interface.name!r} on {case.label(hypervisor.chassis)!r} is of "
            f"a port that does not belong there",
            [fact],
            "Unless a guest uses it or a migration has just begun, delete it there with "
            "'ovs-vsctl del-port'.",
            interface.port,
        )


def _belongs_elsewhere(case: Case, port: Port, chassis: str) -> bool:
    if pins := port.requested_chassis:
        return not any(case.same_host(pin, chassis) for pin in pins)
    return bool(port.neutron and not port.neutron.host)
