"""Logs, counts and records the flaps of `ovn-installed`."""

import copy
import threading
import time

import prometheus_client as prometheus

from neutron_ovn_migration.chassis import flap_file
from neutron_ovn_migration.chassis.flap_detector import FlapDetector
from neutron_ovn_migration.ovn.local import LocalInterface
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


class FlapWatch:
    def __init__(self, folder: str, registry: prometheus.CollectorRegistry) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._detectors: dict[str, FlapDetector] = {}
        self._history = flap_file.load(folder, time.time())
        self._unsaved = self._complained = False
        self._counter = prometheus.Counter(
            "installed_flaps", "Flaps of ovn-installed.", [], PREFIX, registry=registry
        )

    def see(self, interface: LocalInterface, deleted: bool) -> None:
        uuid = interface.uuid
        if deleted or not interface.port:
            self._detectors.pop(uuid, None)
            return
        detector = self._detectors.setdefault(uuid, FlapDetector(interface.installed))
        if flap := detector.see(interface.installed, time.time()):
            LOG.warning("Port %r flaps on %r: %s", interface.port, interface.name, flap)
            self._counter.inc()
            with self._lock:
                self._history.setdefault(uuid, []).append(flap)
                self._unsaved = True

    def save(self) -> None:
        with self._lock:
            if not self._unsaved:
                return
            self._history = flap_file.recent(self._history, time.time())
            history, self._unsaved = copy.deepcopy(self._history), False
        try:
            flap_file.save(self._folder, history)
        except OSError as error:
            if not self._complained:
                LOG.warning("'explain' will not see past flaps: %s", error)
            self._complained = True
