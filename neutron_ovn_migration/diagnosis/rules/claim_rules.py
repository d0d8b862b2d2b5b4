"""Rules about a port's request, its claim and its activation."""

from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules import fleet_rules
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
    """A migration's end is one takeover; a fight goes there and back."""
    return len(port.takeovers) >= 2


def flapping(case: Case, port: Port) -> Iterator[Finding]:
    if not is_flapping(port):
        return
    rivals = " and ".join(map(repr, sorted(set(port.takeovers))))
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
    hypervisor = case.evidence.hypervisor
    for interface in hypervisor.interfaces if hypervisor else ():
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
    """`to` is a chassis that the user says needs the port."""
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
        facts.append(f"{host.name!r} has the interface {interface.name!r} for it")
    # Nova plugs before it asks, and unplugs the source after the finish.
    may_be_normal = not to and port.binding and port.binding.chassis
    yield Finding(
        "pinned-elsewhere",
        "warning" if may_be_normal else "error",
        f"requested-chassis keeps {host.name!r} from claiming the port",
        facts,
        "If the guest is to move there, run 'port prepare --to' with that chassis. If it "
        "already runs there, as after its old host has died, run 'port finish' after "
        "that. If it has left, unplug the interface.",
        port.name,
    )


def claim(case: Case, port: Port, host: Host) -> Iterator[Finding]:
    binding, interface = port.binding, case.interface(port, host)
    if interface and (interface.error or interface.ofport == -1):
        yield Finding(
            "interface-broken",
            "error",
            f"Open vSwitch on {host.name!r} cannot open the port's interface",
            [f"{interface.name!r} has ofport {interface.ofport}: {interface.error}"],
            "The device is missing. With OpenStack, check that Nova 33 or later makes "
            "the TAP, or turn ovs_create_tap off.",
            port.name,
        )
    if not binding or binding.requested_chassis != port.requested_chassis:
        return  # The destination has not been asked yet.
    if host.name in (binding.chassis, *binding.claimed, *binding.activated):
        return
    facts = [f"it is requested, and additional_chassis is {list(binding.claimed)}"]
    hypervisor = case.evidence.hypervisor
    if interface:
        facts.append(
            f"{interface.name!r} is plugged there, with ofport {interface.ofport}"
        )
    elif hypervisor and hypervisor.chassis == host.name:
        facts.append("no interface there has this iface-id")
    yield Finding(
        "not-claimed",
        "warning",  # Every migration passes through this.
        f"Chassis {host.name!r} has not claimed the port",
        facts + _log_lines(case, port),
        "Look at that host's ovn-controller."
        if interface
        else "It claims once an interface with this iface-id is on br-int there. If the "
        "TAP appears only with the guest, nothing should wait for the claim.",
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
            f"The port is open on {name!r} from an earlier attempt",
            [f"additional-chassis-activated names {name!r}, which has not claimed it"],
            "An interface plugged there would get traffic before the guest arrives. "
            "Roll the migration back, which clears that option, before you try again.",
            port.name,
        )
    if case.stage(port) == "claimed" and port.activation_strategy and port.binding:
        yield Finding(
            "not-activated",
            "warning",  # Normal for as long as the guest's memory is being copied.
            "The port is claimed, and blocked until the guest announces itself",
            [
                f"activation-strategy is {port.activation_strategy!r}",
                f"{port.binding.claimed[0]!r} has claimed it, and seen no such packet",
            ],
            "Nothing, while the guest is on its way. If it already runs there, its "
            "announcement was missed: finish the migration, or have QEMU announce again.",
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
