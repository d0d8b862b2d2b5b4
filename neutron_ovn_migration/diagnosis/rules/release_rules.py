"""Faults of particular releases of OVN, as its source and its tags have them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from neutron_ovn_migration.diagnosis.rules.case import Case, release_numbers
from neutron_ovn_migration.diagnosis.rules.evidence import Host, Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding

_MOST_NAMED = 10


@dataclass(frozen=True)
class Fault:
    """A fault of OVN's. Each span runs from a release with it to the first without."""

    spans: tuple[tuple[str, str], ...]

    def is_in(self, release: str | None) -> bool:
        return any(
            release_numbers(first) <= release_numbers(release) < release_numbers(mended)
            for first, mended in self.spans
        )


#: From OVN's commit 3d0f68ffb until each branch got 04f89faba.
OVERLOOKS_REQUESTS = Fault(
    (("23.09.0", "24.03.7"), ("24.09.0", "25.03.2"), ("25.09.0", "25.09.1"))
)
#: Until 00e4f7823, which no 23.09 has.
FIGHTS_OVER_SUBPORTS = Fault((("0.0.0", "24.03.6"), ("24.09.0", "24.09.3")))
#: From 56819f041 until 9e0b5d235.
RECOMPUTES_AT_A_BUMP = Fault(
    (
        ("24.03.7", "24.03.9"),
        ("25.03.2", "25.03.4"),
        ("25.09.1", "25.09.4"),
        ("26.03.0", "26.03.2"),
    )
)
#: A floating IP can be left without flows after a migration.
LOSES_FLOATING_IPS = Fault(
    (("0.0.0", "23.03.3"), ("23.06.0", "23.06.3"), ("23.09.0", "23.09.1"))
)
TRUNK_ADVICE = (
    "Upgrade ovn-controller to 24.03.6, 24.09.3, 25.03 or later. Until then subports lose "
    "traffic for as long as the parent is on both hosts, so keep that short."
)
MONITOR_ADVICE = (
    "Upgrade ovn-controller, or set ovn-monitor-all=true on that host while nothing "
    "migrates to it."
)


def release_on(case: Case, host: Host | None) -> str | None:
    """The release of a host's ovn-controller if its agent says, or else northd's."""
    return (host and host.ovn_version) or case.evidence.ovn_version


def may_overlook_requests(case: Case, host: Host) -> bool:
    return OVERLOOKS_REQUESTS.is_in(release_on(case, host)) and not host.monitors_all


def known_faults(case: Case, host: Host) -> Iterator[str]:
    """Name each known fault of a host's ovn-controller in a word."""
    release = release_on(case, host)
    if may_overlook_requests(case, host):
        yield "requests"
    if FIGHTS_OVER_SUBPORTS.is_in(release):
        yield "subports"
    if LOSES_FLOATING_IPS.is_in(release):
        yield "floating-ips"


def future_requests(case: Case, to: Host | None) -> Iterator[Finding]:
    """Warn if `to`, or with None any host, may overlook a request."""
    hosts = [to] if to else case.evidence.hosts
    if exposed := [host for host in hosts if may_overlook_requests(case, host)]:
        who = repr(exposed[0].label) if len(exposed) == 1 else f"{len(exposed)} hosts"
        yield Finding(
            "request-may-be-overlooked",
            "warning",
            f"ovn-controller on {who} may never claim a port that is plugged before it is "
            "requested there",
            [*_releases(case, exposed), "ovn-monitor-all is not true"],
            MONITOR_ADVICE,
        )


def future_subports(case: Case, parent: Port, to: Host | None) -> Iterator[Finding]:
    hosts = [case.home(parent), to]
    old = [host for host in hosts if FIGHTS_OVER_SUBPORTS.is_in(release_on(case, host))]
    if old and (count := len(case.subports(parent))):
        yield Finding(
            "subports-will-flap",
            "warning",
            f"Both hosts will fight over this trunk's {count} subports",
            _releases(case, old),
            TRUNK_ADVICE,
            parent.name,
        )


def future_bumps(case: Case) -> Iterator[Finding]:
    if RECOMPUTES_AT_A_BUMP.is_in(case.evidence.ovn_version):
        yield Finding(
            "bump-may-recompute",
            "info",
            "A bump that finds ovn-northd busy can make it recompute everything",
            _releases(case, [None]),
            "Upgrade ovn-northd to the latest release of its branch. Until then, move "
            "few servers at a time in a large cloud, or raise bump_interval.",
        )


def _releases(case: Case, hosts: Sequence[Host | None]) -> list[str]:
    lines = [
        f"ovn-controller on {host.label!r} is version {host.ovn_version}"
        if host and host.ovn_version
        else f"ovn-northd is version {case.evidence.ovn_version}"
        for host in hosts
    ]
    return list(dict.fromkeys(lines))[:_MOST_NAMED]
