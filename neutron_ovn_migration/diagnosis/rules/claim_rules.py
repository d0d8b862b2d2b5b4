"""Rules about a port's request, its claim and its activation."""

import functools
from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules import (
    fleet_rules,
    manager_rules,
    nova_rules,
    release_rules,
)
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding
from neutron_ovn_migration.ovn.placement import STRATEGIES

_LISTS_SINCE = (25, 9)


def names(case: Case, port: Port) -> Iterator[Finding]:
    heir = next((name for name in port.requested_chassis if case.matches(name)), None)
    for position, name in enumerate(port.requested_chassis):
        consequence = ""
        if position == 0 and heir:
            consequence = (
                f", so OVN makes {heir!r} the main chassis, and moves the port"
            )
        yield from fleet_rules.name(case, name, port.name, consequence)


def is_flapping(port: Port) -> bool:
    """Whether the port changed hands twice or more. A migration's end does so once."""
    return len(port.takeovers) >= 2


def flapping(case: Case, port: Port) -> Iterator[Finding]:
    if not is_flapping(port):
        return
    rivals = " and ".join(map(repr, sorted({*map(case.label, port.takeovers)})))
    yield Finding(
        "binding-flapping",
        "error",
        f"Chassis {rivals} take the port from each other",
        [
            f"it changed hands {len(port.takeovers)} times in {case.evidence.watched:g} s",
            f"NB has requested-chassis={','.join(port.requested_chassis)!r}",
            *_log_lines(case, port),
        ],
        "It is plugged on both, and nothing says which is the source. Run 'port prepare "
        "--from SOURCE --to DEST', or unplug the copy that is left over.",
        port.name,
    )


def installed_flaps(case: Case, port: Port) -> Iterator[Finding]:
    if not (hypervisor := case.evidence.hypervisor):
        return
    for interface in hypervisor.interfaces:
        if interface.port == port.name and (flaps := interface.flaps):
            now = case.evidence.taken_at
            yield Finding(
                "installed-flapping",
                "warning" if len(flaps) > 1 else "info",  # An ending blinks once.
                f"ovn-installed came and went on {interface.name!r}",
                [f"{len(flaps)} flaps are known"]
                + [f"{flap}, {max(now - flap.at, 0):.0f} s ago" for flap in flaps[-3:]],
                "A CNI that polls it succeeds only by luck. Request both chassis before "
                "the second one is plugged.",
                port.name,
            )


def pinned_elsewhere(case: Case, port: Port, to: Host | None) -> Iterator[Finding]:
    """Report a pin that shuts out `to`, or else the host whose database was read."""
    hypervisor = case.evidence.hypervisor
    host = to or case.host(hypervisor.chassis if hypervisor else None)
    pins = port.requested_chassis
    if not host or not pins or any(case.same_host(pin, host.name) for pin in pins):
        return
    interface = case.interface(port, host)
    if not (to or interface) or not port.steady:
        return
    facts = [f"NB has requested-chassis={','.join(pins)!r}"]
    if interface:
        facts.append(f"{host.label!r} has the interface {interface.name!r} for it")
    # Nova plugs before it asks, and unplugs the source after the finish.
    may_be_normal = not to and port.binding and port.binding.chassis
    yield Finding(
        "pinned-elsewhere",
        "warning" if may_be_normal else "error",
        f"requested-chassis keeps {host.label!r} from claiming the port",
        facts,
        "If the guest is to move there, run 'port prepare --to' with that chassis. If it "
        "already runs there, as after its old host has died, run 'port finish' after "
        "that. If it has left, unplug the interface.",
        port.name,
    )


def claim(case: Case, port: Port, host: Host) -> Iterator[Finding]:
    binding = port.binding
    if not binding or binding.requested_chassis != port.requested_chassis:
        return  # The destination has not been asked yet.
    if has_claimed(port, host) or host.name in binding.activated:
        return
    others = [case.label(name) for name in binding.claimed]
    facts = [f"it is requested, and additional_chassis is {others}"]
    waited = nova_rules.waited(case, port) or 0
    if waited >= 1:
        facts.append(f"Nova has waited for {waited:.0f} s")
    yield Finding(
        "not-claimed",
        # Every migration passes through this, but not for long.
        "error" if waited > nova_rules.TOO_LONG else "warning",
        f"Chassis {host.label!r} has not claimed the port",
        facts + _plugged(case, port, host),
        _how_to_get_a_claim(case, port, host),
        port.name,
    )


def _how_to_get_a_claim(case: Case, port: Port, host: Host) -> str:
    plugged = case.interface(port, host)
    if host.survey and host.survey.controller in ("silent", "gone"):
        return "Mend that host's ovn-controller."
    fix = (
        "Look at that host's ovn-controller."
        if plugged
        else "It claims once an interface with this iface-id is on br-int there. If the "
        "TAP appears only with the guest, nothing should wait for the claim."
    )
    affected = release_rules.may_overlook_requests(case, host)
    if affected and (plugged or not case.seen_host(host)):
        fix += (
            f" OVN {release_rules.release_on(case, host)} can overlook the request for an "
            f"interface that was plugged first. {release_rules.MONITOR_ADVICE}"
        )
    return fix


def has_claimed(port: Port, host: Host) -> bool:
    binding = port.binding
    return bool(binding and host.name in (binding.chassis, *binding.claimed))


def _plugged(case: Case, port: Port, host: Host) -> list[str]:
    facts = []
    if interface := case.interface(port, host):
        facts.append(
            f"{interface.name!r} is plugged there, with ofport {interface.ofport}"
        )
    elif case.seen_host(host):
        facts.append("no interface there has this iface-id")
    return facts + _log_lines(case, port)


def down(case: Case, port: Port) -> Iterator[Finding]:
    """Report a port that is not up on the chassis where its guest should be."""
    binding = port.binding
    home = case.home(port)
    holder = case.holder(port)
    if not binding or not port.steady or port.takeovers:
        return
    if binding.requested_chassis != port.requested_chassis:
        return
    if _has_missed_finish(case, port):
        return  # `missed_finish` says more.
    finding = functools.partial(Finding, "port-down", port=port.name)
    facts = manager_rules.said(case, port)
    if home:
        facts += _plugged(case, port, home)
    if not holder:
        runs = manager_rules.guest_runs(case, port)
        seen = home and case.seen_host(home)
        yield finding(
            "error" if runs else "warning" if seen and runs is None else "info",
            "The port is bound to no chassis",
            facts,
            "That is right if the guest is stopped. If it runs, its interface has left "
            "the bridge: plug it again, as a hard reboot does.",
        )
    elif not port.enabled:
        fix = "Enable it. In Neutron, that is the port's admin state."
        yield finding("warning", "The port is disabled", ["NB has enabled=false"], fix)
    elif home and home != holder and not case.destinations(port):
        yield finding(
            "warning",
            f"The port is pinned to {home.label!r}, and still bound to {holder.label!r}",
            facts,
            "Look at ovn-controller on both hosts.",
        )
    elif not binding.up and not case.destinations(port):
        yield finding(
            "warning",
            f"The port is bound to {holder.label!r}, but not up",
            facts,
            "Its flows are not in. Look at ovn-controller and ovs-vswitchd there.",
        )


def _has_missed_finish(case: Case, port: Port) -> bool:
    home = case.home(port)
    if not (port.binding and home and port.steady) or case.holder(port):
        return False
    return home.name in port.binding.claimed and not case.destinations(port)


def missed_finish(case: Case, port: Port) -> Iterator[Finding]:
    """Report a port that its new host has in `additional_chassis`, and not in `chassis`."""
    if _has_missed_finish(case, port) and (home := case.home(port)):
        yield Finding(
            "port-down",
            "error",
            "The port is bound to no chassis, since its host has missed the finish",
            [
                *manager_rules.said(case, port),
                f"{home.label!r} still has it only as an additional chassis",
            ],
            "Run 'ovn-appctl -t ovn-controller recompute' on that host while no other port "
            "is migrating there. The chassis agent does so by itself.",
            port.name,
        )


def propagation(case: Case, port: Port) -> Iterator[Finding]:
    copied = port.binding.requested_chassis if port.binding else None
    if copied != port.requested_chassis and port.steady:
        yield Finding(
            "request-not-in-sb",
            fleet_rules.lag_severity(case),
            "ovn-northd has not copied the port's request to SB",
            [
                f"NB has requested-chassis={','.join(port.requested_chassis)!r}",
                "SB has no binding"
                if copied is None
                else f"SB has {','.join(copied)!r}",
            ],
            "Check that one ovn-northd is active and connected to both databases.",
            port.name,
        )


def strategy(
    case: Case, port: Port | None, text: str, to: Host | None
) -> Iterator[Finding]:
    wanted = set(filter(None, text.split(",")))
    if unknown := wanted - set(STRATEGIES):
        why, fix = f"OVN has no strategy {min(unknown)!r}", "Use rarp, or none."
    elif text not in ("", "rarp") and case.version and case.version < _LISTS_SINCE:
        why = f"OVN {case.evidence.ovn_version} knows only rarp; the rest needs 25.09"
        fix = "Use rarp, or none."
    elif wanted == {"rarp"} and port and to and (seen := _vhost_user(case, port, to)):
        why = f"{seen}, and such a guest sends no RARP"
        fix = "Use no strategy for it, or from OVN 25.09 rarp,garp,na."
    else:
        return
    yield Finding(
        "activation-unsatisfiable",
        "error",
        f"The activation strategy {text!r} cannot work here",
        [why],
        fix,
        port.name if port else None,
    )


def stale_activations(port: Port) -> list[str]:
    binding = port.binding
    if not binding or not port.steady:
        return []
    return [
        c for c in binding.activated if c not in (binding.chassis, *binding.claimed)
    ]


def activation(case: Case, port: Port) -> Iterator[Finding]:
    for name in stale_activations(port):
        yield Finding(
            "stale-activation",
            "error",
            f"The port is open on {case.label(name)!r} from an earlier attempt",
            [f"additional-chassis-activated names {name!r}, which has not claimed it"],
            "An interface plugged there would get traffic before the guest arrives. "
            "Roll the migration back, which clears that option, before you try again.",
            port.name,
        )


def announcement(case: Case, port: Port, destination_lags: bool) -> Iterator[Finding]:
    if not (
        case.stage(port) == "claimed" and port.activation_strategy and port.binding
    ):
        return
    host = case.label(port.binding.claimed[0])
    nova = port.nova
    migration = nova and nova.migration
    arrived = nova and (
        case.same_host(nova.host or "", host)
        or (migration and migration.status == "post-migrating")
    )
    missed = (
        "announcement was missed: finish the migration, or have QEMU announce again."
    )
    if arrived:
        fix = f"Nova has the guest there, so its {missed}"
    elif destination_lags:
        fix = "Mend what is named above first. Until then no guest should be let go."
    elif migration and migration.status == nova_rules.WAITING:
        fix = "Nova has not started the guest's move, and is waiting for its event."
    elif migration:
        fix = (
            f"Wait while Nova copies the guest. If it already runs there, its {missed}"
        )
    else:
        fix = (
            "If its manager has not started the move, it may have lost the event; with "
            f"Nova's credentials this command tells. If the guest runs there, its {missed}"
        )
    yield Finding(
        "not-activated",
        "warning",  # It lasts for as long as the guest's memory is being copied.
        "The port is claimed, and blocked until the guest announces itself",
        [
            f"activation-strategy is {port.activation_strategy!r}",
            f"{host!r} has claimed it, and seen no such packet",
        ],
        fix,
        port.name,
    )


def _vhost_user(case: Case, port: Port, to: Host) -> str | None:
    interface = case.interface(port, to)
    if interface and "vhostuser" in interface.type:
        return f"the interface is of type {interface.type!r}"
    inactive = (port.neutron.inactive if port.neutron else None) or {}
    if any(
        t == "vhostuser" and case.same_host(h, to.name) for h, t in inactive.items()
    ):
        return "Neutron has bound it there as vhostuser"
    return None


def _log_lines(case: Case, port: Port) -> list[str]:
    log = case.evidence.controller_log
    lines = log.claims.get(port.name, ()) if log else ()
    return [f"the controller log has: {line}" for line in lines]
