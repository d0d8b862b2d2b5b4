"""Rules about whether a host's programs run, as its agent and its managers see it."""

from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Compute, Host
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity
from neutron_ovn_migration.ovn import reports

_STATES = {"gone": "does not run", "silent": "does not answer"}


def of_host(case: Case, host: Host, severity: Severity) -> Iterator[Finding]:
    """Check a host's programs. `severity` is for a fault that only stops moves."""
    yield from switch(case, host)
    if host.survey and (state := _STATES.get(host.survey.controller)):
        yield Finding(
            "controller-halted",
            severity,
            f"ovn-controller on {host.label!r} {state}",
            ["its chassis agent says so"],
            "Start it, or see in its log whether it is busy or frozen.",
        )
    if host.survey and host.survey.will_shut_down:
        yield Finding(
            "shutdown-scheduled",
            severity,
            f"A shutdown of {host.label!r} is scheduled",
            ["its chassis agent says so"],
            "Move no guest there until it is over, or cancel it with 'shutdown -c'.",
        )
    if host.agent_is_dead:
        yield from agent(host, "warning")
    if compute := compute_on(case, host):
        yield from nova(host.label, compute, severity)
    if (case.evidence.alive_for_neutron or {}).get(host.hostname) is False:
        yield Finding(
            "dead-for-neutron",
            severity,
            f"Neutron takes {host.label!r} for dead, and binds no port there",
            ["its agent 'OVN Controller' is not alive"],
            "If ovn-controller runs there, a Neutron worker is behind with OVN's events: "
            "restart Neutron's API servers.",
        )


def switch(case: Case, host: Host) -> Iterator[Finding]:
    seen = case.seen_host(host)
    if not (seen and seen.switch != "unknown"):
        seen = host.survey
    if seen and (state := _STATES.get(seen.switch)):
        yield Finding(
            "switch-down",
            "error",
            f"ovs-vswitchd on {host.label!r} {state}, so its guests lose traffic",
            ["its integration bridge takes no OpenFlow connection"],
            "Start it, or see in its log why it hangs. Move no guest there meanwhile.",
        )


def why_switches_unseen(blind: int, hosts: int) -> str:
    """Say what cannot be seen of the `blind` hosts, which have no report in SB."""
    return (
        f"{blind} of {hosts} hosts have no chassis agent that reports. There, "
        "'check --probe' finds a dead ovn-controller, and 'audit --ovs' a dead switch"
    )


def agent(host: Host, severity: Severity) -> Iterator[Finding]:
    if host.agent_is_dead:
        what, fact = "is dead, or cut off from SB", "it has not answered a roll call"
    elif host.agent == reports.STOPPED:
        what, fact = "is stopped", f"its {reports.AGENT} is {reports.STOPPED}"
    else:
        return
    yield Finding(
        "agent-down",
        severity,
        f"The chassis agent on {host.label!r} {what}",
        [fact],
        "Start it there. If it is gone for good, delete its keys from that chassis's "
        "Chassis_Private.external_ids.",
    )


def nova(label: str, compute: Compute, severity: Severity) -> Iterator[Finding]:
    if compute.up:
        return
    if compute.is_known:
        summary = f"nova-compute on {label!r} is down"
        fact, fix = "Nova has had no heartbeat from it", "Start it there."
    else:
        summary = f"Nova cannot tell whether nova-compute on {label!r} runs"
        fact, fix = "its cell does not answer", "Check that cell's database."
    yield Finding("compute-down", severity, summary, [fact], fix)


def compute_on(case: Case, host: Host) -> Compute | None:
    return (case.evidence.computes or {}).get(host.hostname)
