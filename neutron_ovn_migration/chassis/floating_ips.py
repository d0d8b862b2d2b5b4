"""Announces a distributed floating IP as soon as its port has moved here.

ovn-controller does so a second later. Until then, or until the guest sends something
through it, the external network delivers that address to the source.
"""

import time
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.proof import Host
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds after the move. The first may find the network's flows being replaced.
_ANNOUNCE_AT = (0, 0.05, 0.2)


@dataclass
class _Arrival:
    addresses: list[lookups.FloatingIp]
    resident_since: float | None = None
    due: list[float] = field(default_factory=lambda: list(_ANNOUNCE_AT))


class FloatingIpAnnouncer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._arrivals: dict[str, _Arrival] = {}

    def step(self) -> float:
        if (ports := self._host.chassis.ports()) is None:
            return 1
        pause = 1.0
        for name, arrival in list(self._arrivals.items()):
            if not ((port := ports.get(name)) and port.requested and arrival.due):
                del self._arrivals[name]
            elif port.resident and not port.arriving:
                pause = min(pause, self._announce(name, arrival))
        for name, port in ports.items():
            if (
                port.arriving and name not in self._arrivals
            ):  # Now, while there is time.
                sb = self._host.chassis.client
                self._arrivals[name] = _Arrival(
                    [
                        address
                        for own in lookups.with_subports(sb, name)[:1]
                        for address in lookups.floating_ips(sb, own)
                    ]
                )
        return pause

    def _announce(self, name: str, arrival: _Arrival) -> float:
        """Returns the seconds until the next time."""
        now, first = time.monotonic(), arrival.resident_since is None
        arrival.resident_since = since = arrival.resident_since or now
        if (left := since + arrival.due[0] - now) > 0:
            return left
        del arrival.due[0]
        for each in arrival.addresses:
            frame = frames.gratuitous_arp(frames.mac_bytes(each.mac), each.ip.packed)
            router_port = each.router_port
            with self._host.verifier.switch(self._host.switch.bridge) as switch:
                switch.send_as_logical_port(
                    router_port.datapath_key, router_port.key, frame
                )
            if first:
                LOG.info("Announced %s, since port %r has moved here", each.ip, name)
        return 0
