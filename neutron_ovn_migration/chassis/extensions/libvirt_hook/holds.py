"""Holds one domain's migration until its ports are ready, or until the deadline."""

import contextlib
import time
from collections.abc import Mapping
from concurrent import futures
from typing import Any

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.extensions.libvirt_hook.port_manager import (
    PortManager,
)
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.switch.proof_rule import Proof
from neutron_ovn_migration.chassis.switch.prover import NOT_REQUESTED
from neutron_ovn_migration.chassis.tracker import PREPARED_WITHIN, Tracker
from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.timeline import Step, stage_of
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import in_background

LOG = get_logger(__name__)

#: Seconds for a port with no pin to get one. Both hosts fight for it meanwhile.
_PIN_WITHIN = 1.0


class Holds:
    """Waits for a domain's ports on the hook's behalf, and logs and counts each wait."""

    def __init__(
        self, host: Host, tracker: Tracker, manager: PortManager | None
    ) -> None:
        self._host = host
        self._tracker = tracker
        self._manager = manager
        where: dict[str, Any] = {"namespace": PREFIX, "registry": host.registry}
        self._ports = prometheus.Counter(
            "hook_waits", "Ports that the hook asked about.", ["outcome"], **where
        )
        buckets = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
        self._seconds = prometheus.Histogram(
            "hook_hold_seconds",
            "How long a migration was held.",
            buckets=buckets,
            **where,
        )
        self._holding = prometheus.Gauge(
            "hook_holding", "Migrations that the hook holds now.", **where
        )

    def hold(self, domain: str, ports: list[str], deadline: float) -> str:
        """Wait for the ports until the deadline, and return the answer for the hook."""
        self._report(dict.fromkeys(ports, Proof(None, domain)))
        with self._holding.track_inprogress(), self._seconds.time():
            proofs = self._wait(ports, deadline)
            self._await_extensions([p for p in ports if proofs[p].outcome], deadline)
        ends = {
            p: Proof(proofs[p].outcome or Outcome.TIMED_OUT, proofs[p].reason)
            for p in ports
        }
        self._report(ends)
        late = []
        timeout = self._host.options.hook_timeout
        for port, end in ends.items():
            self._ports.labels(end.outcome).inc()
            if end.outcome is Outcome.TIMED_OUT:
                late.append(
                    f"port {port!r} is not ready after {timeout:g} s: {end.reason}"
                )
            elif end.outcome is Outcome.UNVERIFIED:
                LOG.warning(
                    "Port %r of %r goes unverified: %s", port, domain, end.reason
                )
        if not late:
            return ""
        why = "; ".join(late)
        aborts = self._host.options.hook_on_timeout == "fail"
        LOG.error(
            "The migration of %r is %s: %s",
            domain,
            "aborted" if aborts else "let go",
            why,
        )
        return f"abort {why}" if aborts else why

    def _wait(self, ports: list[str], deadline: float) -> dict[str, Proof]:
        proofs = {}
        own = self._host.chassis.ports() or {}
        doubtful = [port for port in ports if not (port in own and own[port].requested)]
        if manager := self._manager:
            # Again, since a port that is found by its MAC address may be plugged only now.
            written = manager.write("prepare", ports, deadline)
            proofs = {
                p: Proof(None, manager.failure) for p in ports if p not in written
            }
            doubtful = [port for port in doubtful if written.get(port) is False]
        pins = self._pins(doubtful, deadline)
        if "" in pins.values():
            time.sleep(max(min(_PIN_WITHIN, deadline - time.monotonic()), 0))
            pins |= self._pins([port for port in pins if pins[port] == ""], deadline)
        for port, pin in pins.items():
            if not pin:
                reason = "SB has no such port" if pin is None else NOT_REQUESTED
                proofs[port] = Proof(Outcome.UNVERIFIED, reason)
        return proofs | self._tracker.prover.wait(
            [p for p in ports if p not in proofs], deadline
        )

    def _await_extensions(self, ports: list[str], deadline: float) -> None:
        """Wait briefly for the extensions to be prepared. Giving up is no timeout."""
        deadline = min(deadline, time.monotonic() + PREPARED_WITHIN + 1)
        while time.monotonic() < deadline:
            records = filter(None, map(self._tracker.migrations.get, ports))
            if not any(each.awaited for each in records):
                return
            time.sleep(0.01)

    def _pins(self, ports: list[str], deadline: float) -> dict[str, str | None]:
        """Each port's `requested-chassis`, or None for a port that SB lacks.

        The result is empty if SB does not answer in time.
        """
        if ports:
            asked = in_background(
                lambda: lookups.pins(self._host.chassis.client, ports)
            )
            with contextlib.suppress(MigrationError, futures.TimeoutError):
                return dict.fromkeys(ports) | asked.result(deadline - time.monotonic())
        return {}

    def _report(self, proofs: Mapping[str, Proof]) -> None:
        chassis = self._host.chassis.name
        host = self._host.switch.setting("hostname")
        for port, proof in proofs.items():
            stage = stage_of(proof.outcome) if proof.outcome else "held"
            Reporter().steps([Step(port, chassis, stage, None, proof.reason, host)])
