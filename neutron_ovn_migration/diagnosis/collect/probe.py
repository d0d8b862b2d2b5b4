"""Time one real bump, from NB through northd to a chassis and back."""

import time
from dataclasses import dataclass

from neutron_ovn_migration.ovn.bump import bump_operation
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import select

_POLL = 0.002


@dataclass(frozen=True)
class Probe:
    """The seconds that a bump took; None for what did not happen in time."""

    northd_seconds: float | None
    chassis_seconds: float | None


def probe(nb: Client, sb: Client, chassis: str | None, timeout: float) -> Probe:
    """Bump, and time northd and `chassis`. With no chassis, only northd is timed."""

    def read() -> list[int | None]:
        results = sb.transact(
            select("SB_Global", ["nb_cfg"]),
            select("Chassis_Private", ["nb_cfg"], ["name", "==", chassis or ""]),
        )
        return [r["rows"][0]["nb_cfg"] if r["rows"] else None for r in results]

    baseline, acknowledged = read()
    started = time.monotonic()
    northd = None
    nb.transact(bump_operation(baseline or 0))
    while (elapsed := time.monotonic() - started) < timeout:
        generation, value = read()
        elapsed = round(time.monotonic() - started, 4)
        if generation != baseline:
            northd = elapsed if northd is None else northd
            if chassis is None:
                break
            if value not in (baseline, acknowledged) and value == generation:
                return Probe(northd, elapsed)
        time.sleep(max(_POLL, elapsed / 20))
    return Probe(northd, None)
