"""The report's list of unprepared ports, while SB's echo of a write is on its way."""

from dataclasses import replace
from types import SimpleNamespace

import prometheus_client as prometheus
import pytest

from neutron_ovn_migration.chassis.extensions.report import Report
from neutron_ovn_migration.chassis.migration import begin
from neutron_ovn_migration.chassis.switch.proof_rule import Proof
from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.ovn.state import HERE, OwnPort

PORT = OwnPort(name="vm", row="0123abcd-row", pin=("src", HERE), claimed=True)


@pytest.mark.parametrize("is_echoed", [True, False])
def test_a_port_stays_listed_while_the_next_generation_is_unproved(is_echoed):
    sb, seen = {}, SimpleNamespace(generation=1, acks_enabled=True, external_ids={})
    healthy = SimpleNamespace(problem=lambda: None)
    host = SimpleNamespace(
        registry=prometheus.CollectorRegistry(),
        blind_spot=None,
        abilities={},
        switch=SimpleNamespace(generation=1, replica=SimpleNamespace(connected=True)),
        chassis=SimpleNamespace(
            state=lambda: seen, ports=lambda: {"vm": PORT}, set_external_ids=sb.update
        ),
    )
    tracker = SimpleNamespace(loop=healthy, prover=SimpleNamespace(loop=healthy))
    report = Report(host, tracker)
    proved = replace(begin(None, PORT, 0), flows=Proof(Outcome.READY, generation=1))
    unprepared = {"vm": replace(proved, awaited=("serve floating IPs",))}

    report.reconcile(unprepared)
    if is_echoed:
        seen.external_ids = dict(sb)
    seen.generation = host.switch.generation = 2  # For another port's claim.
    report.reconcile(unprepared)
    assert (sb[reports.VERIFIED], sb[reports.PREPARING]) == ("1", "0123abcd")

    report.reconcile({"vm": proved})
    assert sb[reports.PREPARING] is None
