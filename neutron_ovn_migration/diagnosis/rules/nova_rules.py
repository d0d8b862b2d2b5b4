"""Rules about how long Nova has been at a stage of a migration."""

import shlex
from collections.abc import Iterator

from neutron_ovn_migration.diagnosis.rules import fleet_rules
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.evidence import Port
from neutron_ovn_migration.diagnosis.rules.findings import Finding

#: A live migration's status while Nova waits for `network-vif-plugged`.
WAITING = "preparing"
#: Seconds. Stock Neutron took up to 10 to pass an acknowledgement on, when busy.
TOO_LONG = 20
#: Seconds. While it copies memory, Nova saves its progress every 5, unless its
#: live_migration_monitor_interval says otherwise.
_SILENT_TOO_LONG, _SILENT_FOR_GOOD = 120, 900
_ACTIVE = ("accepted", "queued", WAITING, "running", "post-migrating")
#: The statuses that can rightly last long.
_EXCUSES = {
    "queued": " The source may still be busy with other migrations.",
    WAITING: " The destination may still be fetching an image.",
}


def waited(case: Case, port: Port) -> float | None:
    """The least seconds for which Nova has waited for this port's event, if it waits."""
    migration = port.nova and port.nova.migration
    if not (migration and migration.status == WAITING and case.destinations(port)):
        return None
    # Nova may first fetch an image for minutes, and then asks for a port at a time.
    ports = case.ports_of_server(port.device_id)
    times = [migration.updated_at, *(p.neutron.updated_at for p in ports if p.neutron)]
    since = max(times) or case.destinations(port)[0].reported_at
    return max(case.evidence.taken_at - since, 0) if since else 0


def lost_event(case: Case, port: Port) -> Iterator[Finding]:
    seconds = waited(case, port) or 0
    server = port.device_id or ""
    ports = case.ports_of_server(server)
    if seconds <= TOO_LONG or not all(_has_flows(case, each) for each in ports):
        return
    host = case.destinations(port)[0]
    driver = case.evidence.driver
    if driver and driver.attached:
        cure = (
            f"Look for this port in Neutron's log on {driver.server or 'each server'}."
        )
    else:
        cure = "To prevent it, add the Neutron driver, or run 'agent' with its nova notifier."
    yield Finding(
        "event-lost",
        "error",
        f"The event was lost: {host.label!r} has its flows, and Nova has waited for "
        f"{seconds:.0f} s",
        [
            f"Nova's migration is still in status {WAITING!r}",
            "that host has claimed each port of the server, and "
            + (
                f"reports generation {host.generation}, the latest"
                if case.evidence.acks_enabled
                else "acknowledgements are off"
            ),
        ],
        f"Run 'release {shlex.quote(server)}', which verifies the flows and tells Nova. "
        + cure,
        port.name,
    )


def _has_flows(case: Case, port: Port) -> bool:
    return (
        port.steady
        and case.stage(port) == "claimed"
        and not any(fleet_rules.northd(case))
        and not any(any(fleet_rules.chassis(case, h)) for h in case.destinations(port))
    )


def stalled(case: Case, port: Port) -> Iterator[Finding]:
    """Report a migration with no news, at a stage where Nova does not wait for the port."""
    migration = port.nova and port.nova.migration
    if not (migration and migration.updated_at and migration.status in _ACTIVE):
        return
    seconds = case.evidence.taken_at - migration.updated_at
    if seconds > _SILENT_TOO_LONG and waited(case, port) is None:
        excuse = _EXCUSES.get(migration.status, "")
        if migration.status == "running" and seconds < _SILENT_FOR_GOOD:
            excuse = " It may only have a long live_migration_monitor_interval."
        yield Finding(
            "migration-stalled",
            "warning" if excuse else "error",
            f"Nova's migration has been in status {migration.status!r} for "
            f"{seconds:.0f} s, with no news",
            [f"in OVN the port's stage is {case.stage(port)!r}"],
            "Read nova-compute's log on both hosts." + excuse,
            port.name,
        )


def failed(case: Case, port: Port) -> Iterator[Finding]:
    if not (port.nova and (failure := port.nova.failure)):
        return
    minutes = max(case.evidence.taken_at - failure.at, 0) / 60
    when = f", {minutes:.0f} minutes ago" if failure.at else ""
    yield Finding(
        "migration-failed",
        "info",
        f"The latest migration of {port.nova.name or port.device_id!r} has failed",
        [
            f"it ended as {failure.status!r}{when}",
            f"Nova says: {failure.reason}"
            if failure.reason
            else "Nova gives no reason",
        ],
    )
