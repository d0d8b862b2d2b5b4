"""The states in which ovn-controller stops or refuses to work, as its log shows them.

The patterns are from OVN's `controller/` and Open vSwitch's `lib/`, 22.09 to 26.03.
A state lasts until a line ends it, ovn-controller restarts, or the host next reports.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Host, LogLine
from neutron_ovn_migration.diagnosis.rules.findings import Finding

_STARTED = "OVN internal version is"
#: It logs these only while its main loop runs.
_WORKS = r"\|(binding|if_status|inc_proc_eng)\|"
_CONNECTED = r"\|reconnect\|INFO\|.*: connected"
_VERSIONS = r"controller version - (\S+) mismatch with northd version"


@dataclass(frozen=True)
class State:
    """A way in which ovn-controller halts, with the log lines that begin and end it."""

    begins: str
    #: It follows "ovn-controller on HOST".
    summary: str
    fix: str
    ends: str | None = None


STATES = {
    "exited": State(
        r"\|fatal_signal\|WARN\|terminating|\|EMER\||Exiting ovn-controller|\. Exiting\.",
        "has exited",
        "Start it again, and read the lines before that one for the cause.",
        _WORKS,
    ),
    "paused": State(
        "User triggered execution pause",
        "was paused by hand",
        "Run 'ovn-appctl -t ovn-controller debug/resume' there.",
        f"User triggered execution resume|{_WORKS}",
    ),
    "version-mismatch": State(
        _VERSIONS,
        "does nothing, since its version is not ovn-northd's",
        "Upgrade whichever is older, or remove ovn-match-northd-version on that host.",
        _WORKS,
    ),
    "no-system-id": State(
        "'system-id' in Open_vSwitch database is missing",
        "has no chassis name",
        "Set external_ids:system-id to the name that the host had.",
        _WORKS,
    ),
    "no-encap": State(
        "Need to specify an encap type and ip|Unknown tunnel type",
        "has no usable tunnel type or address",
        "Set external_ids:ovn-encap-type and ovn-encap-ip.",
        _WORKS,
    ),
    "duplicate-encap": State(
        r"already has encap ip|multiple rows in \W*Encap\W",
        "cannot register, since another chassis has the same encap address",
        "Give the host an ovn-encap-ip of its own. If the other chassis is this host "
        "under an old name, delete it with 'ovn-sbctl chassis-del'.",
    ),
    "write-forbidden": State(
        "transaction error: .*(RBAC rules|permission error|not allowed)",
        "may not write to SB",
        "Its certificate's common name must be its system-id, and its ovn-remote must "
        "not be read-only.",
    ),
    "write-refused": State(
        r"transaction error: (?!.*(RBAC rules|permission error|not allowed|Encap\W))",
        "has its writes refused",
        "The error names the rows. Delete the one that is left over.",
    ),
    "stale-cluster": State(
        "clustered database server has stale data",
        "refuses SB as older than what it has seen",
        "If SB was restored or created anew, run "
        "'ovn-appctl -t ovn-controller sb-cluster-state-reset' there.",
        f"Resetting southbound database cluster state|{_WORKS}",
    ),
    "no-quorum": State(
        "clustered database server is disconnected from cluster",
        "reaches no SB server that is in its cluster",
        "Restore SB's quorum, and list all members in ovn-remote.",
        _CONNECTED,
    ),
    "tls-failure": State(
        r"\|stream_ssl\|(WARN|ERR)\|",
        "cannot connect with TLS",
        "Check its key and both certificates, their expiry, and the host's clock.",
        _CONNECTED,
    ),
    "disconnected": State(
        r"\|reconnect\|\w+\|.*: (connection (attempt (failed|timed out)|dropped|closed)"
        "|no response to inactivity probe)",
        "has lost a database",
        "Check that address, and any firewall on the way. After an inactivity probe, "
        "raise ovn-remote-probe-interval.",
        _CONNECTED,
    ),
    "no-switch": State(
        r"\|rconn\|\w+\|.*: (connection (failed|timed out|dropped|closed)"
        "|no response to inactivity probe)",
        "has lost its OpenFlow connection to the switch",
        "Check that ovs-vswitchd runs there, and has the integration bridge.",
        r"\|rconn\|INFO\|.*: connected",
    ),
    "no-geneve-option": State(
        r"\|ofctrl\|ERR\|.*Geneve (tunnel )?option",
        "cannot get its Geneve option from the switch",
        "Another program has mapped it: see 'ovs-ofctl dump-tlv-map br-int'.",
    ),
    "no-zones": State(
        "exhausted all ct zones",
        "has run out of connection tracking zones",
        "Widen external_ids:ct-zone-range if it is set, or use another host.",
    ),
    "flow-refused": State(
        r"\|ofctrl\|\w+\|(OpenFlow error|The FLOW_MOD message is too big)",
        "has flows that the switch does not take",
        "The line names the flow. Check the switch's version and its tables' limits.",
    ),
    "too-old": State(
        r"Unknown port binding type|\|lflow\|WARN\|error parsing actions",
        "does not understand what ovn-northd writes",
        "Upgrade ovn-controller, which must not be older than ovn-northd.",
    ),
}
_ANY = re.compile(
    "|".join([_STARTED, *(p for s in STATES.values() for p in (s.begins, s.ends) if p)])
)


def follow(states: dict[str, LogLine], line: LogLine) -> None:
    """Bring `states` up to date with the log's next line."""
    if not _ANY.search(line.text):
        return
    if _STARTED in line.text:
        states.clear()
    for name in list(states):
        if (ends := STATES[name].ends) and re.search(ends, line.text):
            del states[name]
    states |= {n: line for n, s in STATES.items() if re.search(s.begins, line.text)}


def halted(case: Case, host: Host | None, label: str) -> Iterator[Finding]:
    """Report what the log says has halted a host; None is one that SB does not know."""
    log = case.evidence.controller_log
    # Both times are by the host's clock. Some logs have whole seconds only.
    worked_at = int(host.reported_at) if host else 0
    for name, state in STATES.items():
        line = log and log.states and log.states.get(name)
        if line and not 0 < line.at < worked_at and not _versions_agree(case, line):
            yield Finding(
                "controller-halted",
                "error",
                f"ovn-controller on {label!r} {state.summary}",
                [f"the controller log has: {line.text}"],
                state.fix,
            )


def _versions_agree(case: Case, line: LogLine) -> bool:
    if not (complaint := re.search(_VERSIONS, line.text)):
        return False
    hypervisor = case.evidence.hypervisor
    settings = hypervisor and hypervisor.settings
    unchecked = bool(settings and not settings.match_northd_version)
    return unchecked or complaint[1] == case.evidence.northd_version
