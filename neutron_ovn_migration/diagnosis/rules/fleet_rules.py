"""Rules about names, northd and chassis: what all ports depend on."""

import dataclasses
from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding, Severity
from neutron_ovn_migration.ovn import reports

#: Seconds of silence after which Neutron, too, calls a host dead.
DEAD_AFTER = 75
_MISSED_GENERATIONS = 3


def name(
    case: Case, wanted: str, port: str | None = None, consequence: str = ""
) -> Iterator[Finding]:
    matches = case.matches(wanted)
    if len(matches) > 1:
        yield Finding(
            "ambiguous-chassis",
            "error",
            f"{wanted!r} matches {len(matches)} chassis",
            [f"chassis {h.name!r} has the host name {h.hostname!r}" for h in matches],
            "Delete the chassis that is left over (ovn-sbctl chassis-del), or give "
            "each host its own name.",
            port,
        )
    elif not matches:
        near = case.near_names(wanted)
        yield Finding(
            "unknown-chassis",
            "error",
            f"No chassis has the name or host name {wanted!r}{consequence}",
            [f"a near miss: {other!r}" for other in near]
            or [f"none of the {len(case.evidence.hosts)} chassis has a similar name"],
            "Make the manager's name for the host and its external_ids:hostname agree "
            "exactly."
            if near
            else "Start ovn-controller on that host, or pin the port to another.",
            port,
        )


def acknowledgements(case: Case, to: Host | None) -> Iterator[Finding]:
    """Report that nothing acknowledges for `to`, or with None for any chassis."""
    if case.evidence.acks_enabled:
        return
    hosts = case.evidence.hosts
    lacking = [host for host in hosts if not host.has_agent]
    if len(lacking) < len(hosts):
        for host in lacking:
            if to in (None, host):
                yield Finding(
                    "no-chassis-agent",
                    "warning",
                    f"No chassis agent on {host.label!r} will report the acknowledgement",
                    [f"its {reports.AGENT} is {host.agent or 'not set'}"],
                    "Run 'chassis install' there. Until then, ports go to it unverified.",
                )
    else:
        yield Finding(
            "acks-disabled",
            "warning",
            "No chassis acknowledges nb_cfg, so nothing can show that the flows are in",
            ["SB_Global has options:enable_chassis_nb_cfg_update=false"],
            "Our engine lets ports go as unverified, while Neutron's own barrier never "
            "passes. Beside Neutron, remove the option: Neutron would soon call every "
            "chassis dead. Elsewhere, run the chassis agent on each host.",
        )


def neutron_liveness(case: Case) -> Iterator[Finding]:
    evidence = case.evidence
    if not evidence.acks_enabled and evidence.neutron:
        yield Finding(
            "acks-disabled-beside-neutron",
            "warning",
            "With acknowledgements off, Neutron calls every chassis dead and binds no port",
            [
                "SB_Global has options:enable_chassis_nb_cfg_update=false",
                "Neutron judges a chassis by Chassis_Private.nb_cfg, which the chassis "
                "agent does not write",
            ],
            "Remove that option from NB_Global. The chassis are dead two bumps and "
            "agent_down_time after it was set.",
        )


def northd(case: Case) -> Iterator[Finding]:
    before, after = case.evidence.before, case.evidence.after
    # A generation that came during the watch may simply be on its way.
    if after.sb < min(before.nb, after.nb):
        yield Finding(
            "northd-behind",
            lag_severity(case),
            f"ovn-northd has not passed generation {before.nb} on to SB",
            [
                f"NB_Global.nb_cfg is {after.nb}, SB_Global.nb_cfg is {after.sb}",
                _watch(case),
            ],
            "Check that one ovn-northd is active and connected to both databases, and "
            "look for long recomputes in its log.",
        )


def chassis(case: Case, host: Host) -> Iterator[Finding]:
    evidence = case.evidence
    if host.generation is None:
        yield _dead(host, ["it has no Chassis_Private row"])
        return
    wanted = min(evidence.before.sb, evidence.after.sb)
    # One above SB's dates from before a restore of the counter.
    if not evidence.acks_enabled or wanted <= host.generation <= evidence.after.sb:
        return
    if not evidence.after.sb:  # ovn-controller never reports 0.
        return
    facts = [
        f"it reports generation {host.generation}, and SB is at {evidence.after.sb}"
    ]
    silent = evidence.taken_at - host.reported_at if host.reported_at else 0
    if silent:
        facts.append(f"its last report was {silent:.0f} s ago")
    owed = (
        evidence.taken_at - evidence.after.bumped_at if evidence.after.bumped_at else 0
    )
    if evidence.controller_log and log_may_be_of(case, host):
        facts += [f"the controller log has: {s}" for s in evidence.controller_log.slow]
    missed = wanted - host.generation >= _MISSED_GENERATIONS
    if owed > DEAD_AFTER or (missed and silent > DEAD_AFTER):
        yield _dead(host, facts)
    else:
        yield Finding(
            "chassis-behind",
            lag_severity(case),
            f"Chassis {host.label!r} has not acknowledged generation {wanted}",
            [*facts, _watch(case)],
            "Its ovn-controller or its ovs-vswitchd is busy or stuck. Look for "
            "'Unreasonably long' in their logs on that host.",
        )


def is_dead(case: Case, host: Host) -> bool:
    return any(finding.code == "chassis-dead" for finding in chassis(case, host))


def holder(case: Case, port: Port) -> Iterator[Finding]:
    """Check the chassis that holds the port. Its flows are in, so a lag is no error."""
    if not (host := case.holder(port)):
        return
    for finding in chassis(case, host):
        if finding.code == "chassis-dead":
            fix = (
                "Check that ovn-controller runs on that host and reaches SB. If the host "
                "is lost, evacuate the guest. With no manager, run 'port prepare --to' "
                "with its new host, and then 'port finish'."
            )
            if case.announced_on(port):
                fix = "See source-lost: the guest has left that host."
            yield dataclasses.replace(finding, fix=fix)
        elif not case.destinations(port):
            yield dataclasses.replace(finding, severity="warning")


def engine(case: Case) -> Iterator[Finding]:
    driver = case.evidence.driver
    if driver and driver.attached and not driver.engine_works:
        yield Finding(
            "engine-down",
            "warning",
            "The Neutron driver is attached, but its engine does not work",
            [
                "a worker holds the election's lock, and does not report itself ready",
                f"the engine was last started on {driver.server or 'an unknown server'!r}",
            ],
            "Look for 'ovn-migration' in Neutron's log there. Meanwhile Neutron behaves "
            "as without the driver.",
        )


def lag_severity(case: Case) -> Severity:
    """An error only after a watch: one look cannot tell a lag from a change on its way."""
    return "error" if case.evidence.watched else "warning"


def _dead(host: Host, facts: list[str]) -> Finding:
    return Finding(
        "chassis-dead",
        "error",
        f"Chassis {host.label!r} is dead, or stuck for over a minute"
        if host.generation is not None
        else f"Chassis {host.label!r} cannot report, and is probably dead",
        facts,
        "Check that ovn-controller runs on that host and reaches SB. Until then, "
        "migrate to another host.",
    )


def _watch(case: Case) -> str:
    watched = case.evidence.watched
    return f"it did not catch up in {watched:g} s" if watched else "seen in one look"


def log_may_be_of(case: Case, host: Host) -> bool:
    hypervisor = case.evidence.hypervisor
    return hypervisor is None or hypervisor.chassis == host.name
