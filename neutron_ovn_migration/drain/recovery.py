"""Waits until a host is fit again, after a program that may have rebooted it.

Nova and OVN go on calling a host healthy for a while after it has gone, and a reboot
can begin after the program's end. So only signs of life that are new count.
"""

import math
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.diagnosis.collect.depth import Depth
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules import fitness
from neutron_ovn_migration.diagnosis.rules.findings import Finding
from neutron_ovn_migration.drain import plan

_POLL = 1
#: Seconds between looks at OVN, each of which makes a bump.
_PROBE_EVERY = 10
#: The new heartbeats that nova-compute must have sent, and the seconds for which it
#: must have been up. A host that is shutting down can send one more.
_HEARTBEATS, _UP_FOR = 2, 10
#: Seconds by which Nova would have called it down, where it shows no heartbeats.
_DOWN_WITHIN = 90


def look_at(sources: Sources, host: str) -> tuple[fitness.Row, list[Finding]]:
    """Judge a host after a bump and a roll call, so that the answer is of this moment."""
    sources.probe(host)
    sources.call_agents(host)
    return fitness.of_host(sources.case(depth=Depth.SURROUNDINGS), host)


def await_fitness(
    sources: Sources, before: fitness.Row, timeout: float, say: Callable[[str], None]
) -> str | None:
    """Wait until a host is fit. Return why it is not, if the time runs out."""
    deadline = time.monotonic() + timeout
    heart = _Heart(sources, before.host)
    said = None
    probe_at = 0.0
    why: str | None
    while True:
        try:
            if not (why := heart.why_not_beating()):
                time.sleep(max(probe_at - time.monotonic(), 0))
                probe_at = time.monotonic() + _PROBE_EVERY
                why = plan.why_unfit(before, *look_at(sources, before.host))
        except UnreachableError as error:
            # The host may run a part of the control plane.
            why = str(error)
        if not why or time.monotonic() > deadline:
            return why
        if why != said:
            say(f"waiting, since {why}")
        said = why
        time.sleep(_POLL)


class _Heart:
    """nova-compute's heartbeats, since it was last down."""

    def __init__(self, sources: Sources, host: str) -> None:
        self._nova = sources.require_nova()
        self._host = host
        self._seen: set[str] = set()
        self._up_since = math.inf

    def why_not_beating(self) -> str | None:
        service = self._nova.compute_services().get(self._host)
        now = time.monotonic()
        if not (service and service.up):
            self._up_since = math.inf
            self._seen = set()
            return "its nova-compute is down"
        self._up_since = min(self._up_since, now)
        if service.updated_at:
            self._seen.add(service.updated_at)
        is_beating = len(self._seen) > _HEARTBEATS or not service.updated_at
        if now < self._up_since + (_UP_FOR if is_beating else _DOWN_WITHIN):
            return "its nova-compute has yet to show that it runs"
        return None
