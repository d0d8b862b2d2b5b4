"""Disable and enable hosts' compute services in Nova."""

import time
from collections.abc import Collection, Iterable

from neutron_ovn_migration.core.errors import RefusedError, UnreachableError
from neutron_ovn_migration.diagnosis.rules.case import no_such
from neutron_ovn_migration.drain import plan
from neutron_ovn_migration.openstack.compute import ComputeService
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.service.retries import patiently

#: A service's `disabled_reason`. Only one with the first is ever enabled again.
FOR_A_WHILE = "neutron-ovn-migration drain --then"
FOR_GOOD = "neutron-ovn-migration drain --disable"
#: Seconds in which a server that was scheduled before a disabling shows on its host.
_LANDS_WITHIN = 5


class ComputeServices:
    """The cloud's nova-compute services, and the changes that a window makes to them."""

    def __init__(self, nova: NovaApi) -> None:
        self._nova = nova
        #: Each host's service, as it was last read.
        self.known = nova.compute_services()
        self.has_disabled_any = False
        self._landed_at = 0.0

    def read(self, host: str) -> ComputeService:
        """Read a host's service afresh, and wait for a cell that does not answer."""

        def read() -> ComputeService:
            service = self._nova.compute_services().get(host)
            if not (service and service.is_known):
                raise UnreachableError(f"the cell of {host!r} does not answer")
            return service

        self.known[host] = patiently(read, plan.GRACE)
        return self.known[host]

    def in_service(self, hosts: Collection[str]) -> list[str]:
        """Return those of these hosts that are enabled and up now."""
        if not hosts:
            return []
        services = self._nova.compute_services().values()
        return [s.host for s in services if s.host in hosts and s.enabled and s.up]

    def require_known(self, host: str) -> None:
        if host not in self.known:
            raise no_such("compute host", host, self.known)

    def require_up(self, hosts: Iterable[str]) -> None:
        for host in sorted(hosts):
            service = self.known[host]
            if not service.is_known:
                service = self.read(host)
            if not service.up:
                raise RefusedError(f"the compute service of {host!r} is down")

    def require_enabled(self, host: str) -> None:
        if not self.known[host].enabled:
            raise RefusedError(f"the compute service of {host!r} is disabled")

    def disable(self, host: str, reason: str) -> None:
        """Disable a service. One that somebody else has disabled keeps its reason."""
        service = self.read(host)
        is_ours = service.disabled_reason == FOR_A_WHILE
        if service.enabled or (is_ours and reason == FOR_GOOD):
            self.has_disabled_any = True
            self._nova.disable(service, reason)
            self.read(host)
            self._landed_at = time.monotonic() + _LANDS_WITHIN

    def enable(self, host: str) -> bool:
        """Enable a service that was disabled FOR_A_WHILE. Return whether it is enabled."""
        service = self.read(host)
        if not service.enabled and service.disabled_reason == FOR_A_WHILE:
            self._nova.enable(service)
        return self.read(host).enabled

    def await_landings(self) -> None:
        """Wait for servers that were scheduled just before the last `disable`."""
        time.sleep(max(self._landed_at - time.monotonic(), 0))
