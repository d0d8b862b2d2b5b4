"""The agent on a hypervisor: its host, the tracker, and the extensions that are on."""

import contextlib

from neutron_ovn_migration.chassis.extension import Extension, installed
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)


class ChassisAgent:
    """Starts and stops the host's connections, the tracker and each extension's loop."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.registry = host.registry
        self.supervisor = host.supervisor
        self._loops: list[Loop] = []
        self._tracker = Tracker(host, self._wake)
        self._extensions = [
            kind(host, self._tracker)
            for kind in installed()
            if kind.is_enabled(host.options)
        ]
        self._tracker.gates = {each.job: each.is_prepared for each in self._extensions}
        self._cleanup = contextlib.ExitStack()
        self.connections = {
            "ovs": lambda: host.switch.replica.connected,
            "southbound": lambda: host.chassis.connected,
        }

    def healthy(self) -> bool:
        """Whether every loop works. False before the start, as an address may be wrong."""
        return bool(self._loops) and self.supervisor.healthy

    def status(self) -> str:
        return "; ".join(self.supervisor.problems()) or "Watching the chassis"

    def start(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._host.connected())
            stack.callback(self.supervisor.stop)
            for extension in self._extensions:
                extension.start()
            self._loops = list(map(self._loop_for, self._extensions))
            self.supervisor.start(self._host.loop, *self._tracker.loops, *self._loops)
            self._cleanup = stack.pop_all()
        jobs = "; ".join(each.job for each in self._extensions)
        LOG.info("Watching chassis %r, to %s", self._host.chassis.name, jobs)

    def stop(self) -> None:
        self._cleanup.close()

    def _loop_for(self, extension: Extension) -> Loop:
        return Loop(
            extension.job,
            lambda: extension.reconcile(self._tracker.migrations),
            on_stop=extension.stop,
        )

    def _wake(self) -> None:
        for loop in self._loops:
            loop.wake()
