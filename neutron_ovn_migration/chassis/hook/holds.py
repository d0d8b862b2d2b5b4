"""What the agent does at each of the hook's calls."""

import time
from collections.abc import Mapping
from concurrent import futures

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.hook.domains import Domain, read_domain
from neutron_ovn_migration.chassis.port_manager import PortManager
from neutron_ovn_migration.chassis.proof import Host, Proof
from neutron_ovn_migration.chassis.proof_rule import Verdict
from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.timeline import Step, stage_of
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import in_background

LOG = get_logger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
#: Seconds. Nothing depends on that write, and libvirt cannot list domains meanwhile.
_AT_A_STOP = 2


class HoldMetrics:
    def __init__(self, registry: prometheus.CollectorRegistry) -> None:
        self.ports = prometheus.Counter(
            "hook_waits",
            "Ports that the hook asked about.",
            ["outcome"],
            PREFIX,
            registry=registry,
        )
        self.seconds = prometheus.Histogram(
            "hook_hold_seconds",
            "How long the hook held a migration.",
            namespace=PREFIX,
            buckets=(0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60),
            registry=registry,
        )
        self.now = prometheus.Gauge(
            "hook_holding",
            "Migrations that the hook holds now.",
            [],
            PREFIX,
            registry=registry,
        )


class Holds:
    def __init__(
        self,
        host: Host,
        manager: PortManager | None,
        metrics: HoldMetrics,
        timeout: float,
        fail: bool,
    ) -> None:
        self._host, self._manager, self._metrics = host, manager, metrics
        self._timeout, self._fail = timeout, fail
        #: The seconds for which each domain was held at `prepare`.
        self._spent: dict[str, float] = {}

    def answer(self, call: str, xml: bytes) -> str:
        """Each call has a thread of its own."""
        began, manager = time.monotonic(), self._manager
        domain = read_domain(xml, self._host.switch.interfaces())
        spent = self._spent.pop(domain.name, 0)
        if call == "started" and domain.ports:
            with self._metrics.now.track_inprogress(), self._metrics.seconds.time():
                return self._hold(domain, began + self._timeout - spent)
        if not manager or call not in ("prepare", "booted", "stopped"):
            return ""
        writes = [
            manager.prepare(port)
            if call == "prepare"
            else manager.end(port, call == "booted")
            for port in domain.ports
        ]
        patience = (
            min(self._timeout, _AT_A_STOP) if call == "stopped" else self._timeout
        )
        late = futures.wait(writes, patience).not_done
        if call == "prepare":
            self._spent[domain.name] = time.monotonic() - began
        return f"{manager.failure}; the agent keeps trying" if late else ""

    def _hold(self, domain: Domain, deadline: float) -> str:
        self._report({port: Verdict(None, domain.name) for port in domain.ports})
        unseen = Verdict(None, "SB, the switch or ovn-controller gives no answer")
        verdicts = dict.fromkeys(domain.ports, unseen)
        # On another thread, so that the deadline holds whatever that waits for.
        watch = in_background(lambda: self._watch(verdicts, deadline))
        if futures.wait([watch], deadline - time.monotonic()).done:
            watch.result()
        ends = {
            port: Verdict(each.outcome or Outcome.TIMED_OUT, each.reason)
            for port, each in verdicts.copy().items()
        }
        self._report(ends)
        late = []
        for port, end in ends.items():
            self._metrics.ports.labels(end.outcome).inc()
            if end.outcome is Outcome.TIMED_OUT:
                late.append(
                    f"port {port!r} is not ready after {self._timeout:g} s: {end.reason}"
                )
            elif end.outcome is Outcome.UNVERIFIED:
                LOG.warning(
                    "Port %r of %r goes unverified: %s", port, domain.name, end.reason
                )
        if late:
            verb = "aborted" if self._fail else "let go"
            LOG.error(
                "The migration of %r is %s: %s", domain.name, verb, "; ".join(late)
            )
        return "abort " * bool(late and self._fail) + "; ".join(late)

    def _watch(self, verdicts: dict[str, Verdict], deadline: float) -> None:
        began, manager = time.monotonic(), self._manager
        # Again, since a port that is found by its MAC address may be plugged only now.
        writes = {port: manager.prepare(port) for port in verdicts} if manager else {}
        proofs: dict[str, Proof] = {}
        while True:
            for port in [port for port, each in verdicts.items() if not each.outcome]:
                if manager and not writes[port].done():
                    verdicts[port] = Verdict(None, manager.failure)
                    continue
                if port not in proofs:
                    is_due = port in writes and writes[port].result()
                    proofs[port] = Proof(self._host, port, request_is_due=is_due)
                verdicts[port] = proofs[port].check()
            now = time.monotonic()
            if now >= deadline or all(each.outcome for each in verdicts.values()):
                return
            time.sleep(min(_FIRST_PAUSE + (now - began) / 40, _LONGEST_PAUSE))

    def _report(self, verdicts: Mapping[str, Verdict]) -> None:
        chassis, host = self._host.chassis.name, self._host.switch.hostname
        Reporter().steps(
            Step(
                port,
                chassis,
                stage_of(v.outcome) if v.outcome else "held",
                None,
                v.reason,
                host,
            )
            for port, v in verdicts.items()
        )
