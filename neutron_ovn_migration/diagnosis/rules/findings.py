"""What a rule returns, and the order of the chain."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "info"]

#: Every code, link by link: a break early in the chain explains the later ones.
CODES = (
    # KubeVirt, before the network.
    "vm-not-running",
    "decentralized-migration",
    "target-is-source",
    "several-targets",
    "target-not-scheduled",
    "volume-not-shared",
    "not-migratable",
    # What makes the advice of later findings unsafe.
    "source-lost",
    # The host itself, which may be why it has no chassis.
    "switch-down",
    "host-misconfigured",
    "controller-halted",
    "shutdown-scheduled",
    "compute-down",
    "agent-down",
    # Names.
    "unknown-chassis",
    "ambiguous-chassis",
    # The fleet's settings.
    "no-chassis-agent",
    "acks-disabled",
    "acks-disabled-beside-neutron",
    # The host's networks.
    "physical-network-missing",
    "uplink-down",
    "no-tunnel",
    "tunnel-down",
    # What the manager wants.
    "left-multichassis",
    "host-mismatch",
    "pinned-elsewhere",
    "nics-disagree",
    "hotplug-deadlock",
    "already-migrating",
    "leftover-binding",
    # The claim.
    "binding-flapping",
    "installed-flapping",
    "interface-broken",
    "interface-mismatch",
    "not-claimed",
    "request-may-be-overlooked",
    # northd.
    "northd-behind",
    "request-not-in-sb",
    # The chassis.
    "chassis-dead",
    "chassis-behind",
    "dead-for-neutron",
    "arrival-unfinished",
    "port-down",
    # The event.
    "engine-down",
    "event-lost",
    "migration-stalled",
    # Activation.
    "activation-unsatisfiable",
    "stale-activation",
    "not-activated",
    # What moves along with the port.
    "subport-flapping",
    "subport-lagging",
    "subports-will-flap",
    "tunnel-mtu",
    "mtu-too-small",
    "load-balancer-offline",
    "floating-ip-centralized",
    "virtual-port-unbound",
    "virtual-port-contested",
    # Other rows.
    "port-security-mismatch",
    "address-conflict",
    "stale-mac-binding",
    "stale-mac-table",
    "gateway-unhosted",
    "egress-elsewhere",
    "leftover-interface",
    # KubeVirt, after the network.
    "pod-not-ready",
    "migration-failed",
    "interface-gc-exposed",
    "masquerade-binding",
    # Nothing wrong, as far as can be seen.
    "migration-aborting",
    "migration-held",
    "floating-ip-silent",
    "connections-stay",
    "bump-may-recompute",
    "no-ovn-port",
    "no-port-group",
    "multichassis",
    "already-there",
)


@dataclass(frozen=True)
class Finding:
    """One thing that a rule has found, with its evidence and the next step."""

    code: str
    severity: Severity
    summary: str
    evidence: list[str] = field(default_factory=list)
    #: The next step to take.
    fix: str = ""
    port: str | None = None
    #: NAMESPACE/NAME, for a finding about a KubeVirt VM.
    vm: str | None = None


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings along the chain. Of two that say the same, the graver one stays."""
    gravest_last = sorted(findings, key=lambda each: each.severity == "error")
    unique = {(f.code, f.port, f.vm, f.summary): f for f in gravest_last}
    return sorted(
        unique.values(),
        key=lambda f: (f.severity == "info", CODES.index(f.code), f.port or ""),
    )
