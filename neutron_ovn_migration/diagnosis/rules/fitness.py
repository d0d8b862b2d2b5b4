"""Whether each host of the fleet is fit to take guests."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

from neutron_ovn_migration.diagnosis.rules import (
    exit_rules,
    fleet_rules,
    host_rules,
    release_rules,
    service_rules,
    tunnel_rules,
)
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Compute, Host
from neutron_ovn_migration.diagnosis.rules.findings import Finding, in_order
from neutron_ovn_migration.ovn.reports import STOPPED

_SWITCH = {"answers": "up", "silent": "down", "gone": "down"}


@dataclass(frozen=True, kw_only=True)
class Row:
    """One host's row in `check`. None stands for what was not seen, or does not apply."""

    host: str
    chassis: str | None = None
    #: running, stopped, dead or none.
    agent: str = "none"
    agent_version: str | None = None
    agent_jobs: tuple[str, ...] = ()
    switch: str | None = None
    #: up, down or unknown; and whether its service is enabled.
    nova: str | None = None
    enabled: bool | None = None
    #: alive or dead.
    neutron: str | None = None
    physical_networks: tuple[str, ...] = ()
    ovn_version: str | None = None
    ovn_faults: tuple[str, ...] = ()
    #: The codes of its findings, and whether none of those is an error.
    findings: tuple[str, ...] = ()
    fit: bool = True


def of_fleet(case: Case) -> tuple[list[Row], list[Finding]]:
    peers = _Peers(case)
    rows = []
    findings = [
        *fleet_rules.acknowledgements(case, None),
        *fleet_rules.neutron_liveness(case),
        *fleet_rules.engine(case),
        *fleet_rules.northd(case),
        *release_rules.future_requests(case, None),
        *release_rules.future_bumps(case),
    ]
    computes = case.evidence.computes or {}
    judged = [_judge(case, host, peers) for host in case.evidence.hosts]
    judged += [
        _without_chassis(case, name) for name in computes if not case.matches(name)
    ]
    for row, found in judged:
        rows.append(row)
        findings += found
    return sorted(rows, key=lambda row: row.host), in_order(findings)


def of_host(case: Case, name: str) -> tuple[Row, list[Finding]]:
    """Judge one host, by the name that Nova has for it."""
    if not (hosts := case.matches(name)):
        return _without_chassis(case, name)
    return _judge(case, hosts[0], _Peers(case))


def unseen(case: Case, rows: list[Row]) -> dict[str, str]:
    layers = {k: why for k, why in case.evidence.unseen.items() if k != "flapping"}
    if blind := sum(bool(row.chassis and not row.switch) for row in rows):
        layers["switches"] = service_rules.why_switches_unseen(blind, len(rows))
    return layers


def _faults(case: Case, host: Host) -> Iterator[Finding]:
    yield from fleet_rules.name(case, host.label)
    yield from fleet_rules.chassis(case, host)
    yield from service_rules.of_host(case, host, "error")
    yield from service_rules.agent(host, "error")
    yield from host_rules.settings(case, host)
    yield from exit_rules.of_host(case, host)
    yield from tunnel_rules.health(case, host)


class _Peers:
    """What most of a host's peers have. Those are the hosts of the same role."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._hosts = collections.Counter[bool]()
        self._agents = collections.Counter[bool]()
        self._networks = {role: collections.Counter[str]() for role in (False, True)}
        for host in case.evidence.hosts:
            role = self._takes_guests(host)
            self._hosts[role] += 1
            if host.has_agent:
                self._agents[role] += 1
            self._networks[role].update(set(host.physical_networks))

    def differences(self, host: Host) -> Iterator[Finding]:
        role = self._takes_guests(host)
        others = self._hosts[role] - 1
        lacking = sorted(
            (name, count)
            for name, count in self._networks[role].items()
            if count > others / 2 and name not in host.physical_networks
        )
        if lacking:
            yield Finding(
                "physical-network-missing",
                "warning",
                f"Chassis {host.label!r} lacks a bridge mapping that its peers have",
                [f"{n} of {others} have {name!r}" for name, n in lacking],
                "Add it there. Until then, a guest that needs it is cut off on that host.",
            )
        if role and host.agent is None and self._agents[role] > others / 2:
            yield Finding(
                "no-chassis-agent",
                "warning",
                f"There is no chassis agent on {host.label!r}",
                [f"{self._agents[role]} of its {others} peers have one"],
                "Run 'chassis install' there. Until then, connections do not follow a "
                "guest to that host or from it.",
            )

    def _takes_guests(self, host: Host) -> bool:
        computes = self._case.evidence.computes
        return host.hostname in computes if computes else not host.is_gateway


def _without_chassis(case: Case, name: str) -> tuple[Row, list[Finding]]:
    found = [
        Finding(
            "unknown-chassis",
            "warning",  # A compute service for bare metal has none.
            f"Nova has the host {name!r}, and SB has no chassis for it",
            ["no chassis has that host name"],
            "Start ovn-controller there, or make its external_ids:hostname agree with Nova.",
        )
    ]
    if compute := (case.evidence.computes or {}).get(name):
        found += service_rules.nova(name, compute, "error")
    row = Row(
        host=name,
        nova=_nova(compute),
        enabled=compute.enabled if compute else None,
        findings=tuple(finding.code for finding in found),
        fit=False,
    )
    return row, found


def _judge(case: Case, host: Host, peers: _Peers) -> tuple[Row, list[Finding]]:
    found = in_order([*_faults(case, host), *peers.differences(host)])
    compute = service_rules.compute_on(case, host)
    alive = (case.evidence.alive_for_neutron or {}).get(host.hostname)
    row = Row(
        host=host.label,
        chassis=host.name,
        agent=_agent(host),
        agent_version=host.agent_version,
        agent_jobs=host.agent_jobs,
        switch=_SWITCH.get(host.survey.switch) if host.survey else None,
        nova=_nova(compute),
        enabled=compute.enabled if compute else None,
        neutron={True: "alive", False: "dead", None: None}[alive],
        physical_networks=host.physical_networks,
        ovn_version=release_rules.release_on(case, host),
        ovn_faults=tuple(release_rules.known_faults(case, host)),
        findings=tuple(dict.fromkeys(finding.code for finding in found)),
        fit=not any(finding.severity == "error" for finding in found),
    )
    return row, found


def _agent(host: Host) -> str:
    if host.agent_is_dead:
        return "dead"
    if host.agent == STOPPED:
        return STOPPED
    return "running" if host.agent else "none"


def _nova(compute: Compute | None) -> str | None:
    if not compute:
        return None
    if not compute.is_known:
        return "unknown"
    return "up" if compute.up else "down"
