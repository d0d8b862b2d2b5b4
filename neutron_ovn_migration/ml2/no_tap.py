"""Lets a port go at once if no TAP is made beforehand, since no claim can come.

The worker that takes Nova's request does it, and needs no engine. Its event is sooner
than Neutron's own from the same process, is retried, and takes that one's place.
"""

import collections
import time
from collections.abc import Callable

from neutron_ovn_migration.core.outcomes import NO_TAP, Outcome
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.delivery import event_for
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict
from neutron_ovn_migration.readiness.delivery.dispatcher import Dispatcher
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.readiness.rule.timeline import Step
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

#: Seconds for which Neutron's events count as copies of ours.
_REPLACES_FOR = 30


class NoTapRelease:
    def __init__(
        self,
        neutron: NeutronAdapter,
        settings: Settings,
        receivers: Callable[[], list[Receiver]],
        supervisor: Supervisor,
    ) -> None:
        self._neutron, self._settings = neutron, settings
        self._receivers, self._supervisor = receivers, supervisor
        self._reporter, self._dispatchers = Reporter(), list[Dispatcher]()
        self._begun: dict[str, float] = {}  # When.
        self._unsent: dict[str, None] = {}
        self._committed = collections.deque[str]()
        self._seen = collections.deque[NeutronPort]()
        self.loop = Loop("release ports with no TAP", self._step)

    def request_began(self, port: str) -> None:
        """Call it in the transaction: Neutron's event can precede our postcommit."""
        self._begun[port], self._unsent[port] = time.monotonic(), None

    def request_committed(self, port: str) -> None:
        self._committed.append(port)
        self.loop.wake()

    def replaces(self, port: NeutronPort) -> bool:
        """Whether Neutron's event for this port can be dropped."""
        ours = port.id in self._begun and verdict(port) is Verdict.LEGACY
        loops = [self.loop, *(each.loop for each in self._dispatchers[:1])]
        if not ours or any(loop.problem() for loop in loops):
            return False
        self._seen.append(port)
        self.loop.wake()
        return True

    def _step(self) -> float:
        while self._seen:
            self._release(self._seen[0])
            self._seen.popleft()
        while self._committed:
            # No retry, which one bad port could wedge: Neutron's event is a second chance.
            name = self._committed.popleft()
            port = self._neutron.ports([name]).get(name)
            if port and verdict(port) is Verdict.LEGACY:
                self._release(port)
        for name, began in self._begun.copy().items():
            if time.monotonic() > began + _REPLACES_FOR:
                del self._begun[name]
                self._unsent.pop(name, None)
        for dispatcher in self._dispatchers:
            dispatcher.replace_if_hung(self._supervisor.logs)
        return 1

    def _release(self, port: NeutronPort) -> None:
        if port.id not in self._unsent:
            return
        if not self._dispatchers:  # Most workers never need them.
            # The sender asks Neutron's database whether the event is still true.
            self._dispatchers = [
                Dispatcher(receiver, self._settings, lambda: True, self._reporter)
                for receiver in self._receivers()
            ]
            self._supervisor.start(*(each.loop for each in self._dispatchers))
        event = event_for(self._neutron, port, Outcome.UNVERIFIED, NO_TAP, "completed")
        self._reporter.steps(
            [
                Step(
                    event.port,
                    event.chassis,
                    "unverified",
                    None,
                    NO_TAP,
                    event.hostname,
                )
            ]
        )
        for dispatcher in self._dispatchers:
            dispatcher.post([PendingEvent(event)], time.monotonic())
            dispatcher.loop.wake()
        del self._unsent[port.id]
