"""Announces a distributed floating IP as soon as its port has moved here.

ovn-controller does so a second later. Until then, or until the guest sends something
through it, the external network delivers that address to the source.
"""

import math
import time
from collections.abc import Mapping

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Direction, Migration, Stage
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds between the announcements. The first may find the flows being replaced.
_PAUSES = (0, 0.05, 0.15)


class AnnounceAddresses(Extension):
    job = "announce addresses"
    options = (
        cfg.BoolOpt(
            "announce_addresses",
            default=True,
            deprecated_name="announce_floating_ips",
            help="Announce a distributed floating IP as soon as its port has moved here. "
            "OVN itself does so a second later.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._done: set[tuple[str, float]] = set()

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        arrived = {
            each.key
            for each in migrations.values()
            if each.direction is Direction.ARRIVING and Stage.FINISHED in each.reached
        }
        if ports := {port for port, _ in arrived - self._done}:
            self._announce(lookups.floating_ips(self.host.chassis.client, ports))
        self._done = arrived
        return math.inf

    def _announce(self, addresses: list[lookups.FloatingIp]) -> None:
        if not (addresses and self.host.can_ask_bridge):
            return
        with self.host.bridge() as bridge:
            for pause in _PAUSES:
                time.sleep(pause)
                for each in addresses:
                    frame = frames.gratuitous_arp(
                        frames.mac_bytes(each.mac), each.ip.packed
                    )
                    way_in = each.router_port
                    bridge.send_as_logical_port(way_in.datapath_key, way_in.key, frame)
        for each in addresses:
            LOG.info("Announced %s, since port %r has moved here", each.ip, each.port)
