"""Announces a guest that runs here, but that OVN still blocks.

OVN unblocks an arriving port at its guest's RARP. QEMU sends five within 0.8 s, so a
host whose flows come later misses them all.
"""

import math
import time
from collections.abc import Mapping

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration, Stage
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

_TRIES = 5
_PAUSE = 0.5


class HealActivation(Extension):
    """Sends the RARP for a running guest whose port is still blocked."""

    job = "heal missed activations"
    options = (
        cfg.BoolOpt(
            "heal_activation",
            default=True,
            help="Announce a guest that runs here, if its own RARPs were missed.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        #: When each migration's announcements were made.
        self._sent: dict[tuple[str, float], list[float]] = {}

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        self._sent = {m.key: self._sent.get(m.key, []) for m in migrations.values()}
        pause = math.inf
        for migration in filter(_is_blocked, migrations.values()):
            sent = self._sent[migration.key]
            if len(sent) < _TRIES:
                pause = _PAUSE
                if not sent or time.monotonic() >= sent[-1] + _PAUSE:
                    self._announce(migration)
                    sent.append(time.monotonic())
        return pause

    def _announce(self, migration: Migration) -> None:
        for interface in migration.interfaces:
            if mac := migration.port.mac or interface.mac:
                with self.host.bridge() as bridge:
                    rarp = frames.rarp(frames.mac_bytes(mac))
                    bridge.send_as_interface(interface.ofport, rarp)
                    bridge.channel.barrier()
                LOG.info("Announced port %r, which was still blocked", interface.port)


def _is_blocked(migration: Migration) -> bool:
    return (
        migration.is_arriving
        and not migration.is_pods
        and "rarp" in migration.port.strategy
        and migration.reached.keys() >= {Stage.GUEST_RUNNING, Stage.FLOWS_INSTALLED}
        and Stage.ACTIVATED not in migration.reached
    )
