"""Logs, counts and records the flaps of `ovn-installed`."""

import collections
import time
from collections.abc import Mapping

import prometheus_client as prometheus
from oslo_config import cfg

from neutron_ovn_migration.chassis import flap_file
from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.flap_detector import Flap, FlapDetector
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.ovn.state import LocalInterface
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


class WatchFlaps(Extension):
    """Runs a FlapDetector for each interface, and saves what they find for `explain`."""

    job = "record flaps"
    options = (
        cfg.BoolOpt("watch_flaps", default=True, help="Report flaps of ovn-installed."),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._detectors: dict[str, FlapDetector] = {}
        self._history = flap_file.load(host.options.state_dir, time.time())
        self._unsaved = collections.deque[tuple[str, Flap]]()
        host.switch.listeners.append(self._see)
        self._counter = prometheus.Counter(
            "installed_flaps",
            "Flaps of ovn-installed.",
            [],
            PREFIX,
            registry=host.registry,
        )

    def _see(self, interface: LocalInterface, deleted: bool) -> None:
        uuid = interface.uuid
        if deleted or not interface.port:
            self._detectors.pop(uuid, None)
            return
        detector = self._detectors.setdefault(uuid, FlapDetector(interface.installed))
        flap = detector.see(interface.installed, time.time())
        # Hosts do not fight over a port that names them both, and its end can blink.
        if flap and interface.port not in self.tracker.migrations:
            LOG.warning("Port %r flaps on %r: %s", interface.port, interface.name, flap)
            self._counter.inc()
            self._unsaved.append((uuid, flap))

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        if self._unsaved:
            while self._unsaved:
                uuid, flap = self._unsaved.popleft()
                self._history.setdefault(uuid, []).append(flap)
            self._history = flap_file.recent(self._history, time.time())
            try:
                flap_file.save(self.host.options.state_dir, self._history)
            except OSError as error:
                LOG.warning("'explain' will not see past flaps: %s", error)
        return 1
