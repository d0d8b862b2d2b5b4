"""The `ovn-migration` mechanism driver. It binds nothing."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from neutron_lib.callbacks import events, priority_group, registry, resources
from neutron_lib.plugins.ml2 import api
from oslo_config import cfg

from neutron_ovn_migration.conf import files
from neutron_ovn_migration.conf.configuration import NOTIFIER_GROUPS, Configuration
from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2 import adapter
from neutron_ovn_migration.ml2.worker import Worker
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.timeline import EVACUATION, Step
from neutron_ovn_migration.service.logs import get_logger, log_under

LOG = get_logger(__name__)


class MigrationMechanismDriver(api.MechanismDriver):
    """The driver that Neutron loads. It attaches a Worker to each API worker."""

    _neutron: adapter.NeutronAdapter | None = None
    _worker: Worker | None = None
    _started = _detached = False

    def initialize(self) -> None:
        """Subscribe to the workers' start. This runs before the fork, so starts nothing."""
        # Some deployments give a handler to Neutron's loggers alone.
        log_under("neutron.ovn_migration")
        with self._guarded():
            adapter.check_release()
            # The OVN driver replays every port's status as it connects, so the
            # gate comes before its callback, and the rest after.
            for callback, offset in ((self._attach, -1), (self._start, +1)):
                registry.subscribe(
                    callback,
                    resources.PROCESS,
                    events.AFTER_INIT,
                    priority=priority_group.PRIORITY_DEFAULT + offset,
                )

    def _attach(
        self, resource: str, event: str, trigger: object, payload: object = None
    ) -> None:
        """Install the gate, but only in an API worker: no other process hears of claims."""
        if self._neutron or self._detached:
            return
        with self._guarded():
            if not adapter.is_api_worker(trigger):
                LOG.info("ovn-migration leaves this process alone: it is no API worker")
                return
            self._neutron = adapter.NeutronAdapter()
            configuration = Configuration(
                cfg.CONF, _entries(), [NOTIFIER_GROUPS], without=["nova"]
            )
            for warning in configuration.warnings:
                LOG.warning("%s", warning)
            self._settings = configuration.settings
            if adapter.release() < adapter.FIRST_WITH_TAP:
                self._settings = dataclasses.replace(
                    self._settings, ovs_create_tap=False
                )
            # Neutron's times are minutes, for connections that download everything.
            databases = dataclasses.replace(
                configuration.databases(),
                timeout=Databases.timeout,
                probe_interval=Databases.probe_interval,
            )
            configuration.notifiers()  # So that a bad one detaches every worker.
            self._worker = Worker(
                self._neutron,
                databases,
                self._settings,
                configuration.notifiers,
                configuration.agent_down_time,
                configuration.conf.ovn_migration.metrics,
            )
            self._neutron.filter_events(self._worker.gate.keep)

    def _start(self, *_: object, payload: object = None) -> None:
        if self._started or not (self._neutron and self._worker):
            return
        with self._guarded():
            self._neutron.watch_requests(self._worker.tracker.note_request)
            self._neutron.filter_claims(self._worker.gate.take_claim)
            self._neutron.spare_virtual_ports()
            self._worker.start()
            self._started = True
            _say_what_it_does(self._settings)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._detach(error)

    def _detach(self, error: Exception) -> None:
        """Undo everything, since a gate with no engine behind it would hang migrations."""
        attached = self._neutron
        self._neutron = None
        self._detached = True
        if attached:
            attached.detach()
        LOG.critical(
            "ovn-migration is NOT attached, and Neutron behaves as without it: %s",
            error,
            exc_info=None if isinstance(error, MigrationError) else error,
        )

    def update_port_postcommit(self, context: Any) -> None:
        now, before = context.current, context.original
        if not (self._neutron and self._worker and before):
            return
        if not (_destination(now) or _destination(before)):
            return
        self._worker.tracker.note_change(now["id"])
        if not _destination(now):
            return
        if _destination(now) != _destination(before):
            _report_evacuation(self._neutron, now["id"])
        elif self._settings.ovs_create_tap and _skipped_by_ovn(context):
            self._neutron.write_update(context)

    # Neutron asks every driver, so these leave the answer to the others.

    def check_vlan_transparency(self, context: Any) -> bool | None:
        return _no_objection()

    def check_vlan_qinq(self, context: Any) -> bool | None:
        return _no_objection()

    def filter_hosts_with_segment_access(self, *_: Any, **__: Any) -> set[str]:
        return set()


def _say_what_it_does(settings: Settings) -> None:
    if settings.ovs_create_tap:
        LOG.info(
            "ovn-migration is attached: live migrations wait for its barrier "
            "(ready_timeout=%g, on_timeout=%s)",
            settings.ready_timeout,
            settings.on_timeout,
        )
        return
    cause = "ovs_create_tap is off"
    if adapter.release() < adapter.FIRST_WITH_TAP:
        cause = f"Neutron {adapter.release()} has no TAP made beforehand"
    LOG.warning(
        "ovn-migration is attached, but there is no barrier in it: %s. It gives the "
        "checks after a migration, the timeline and diagnosis. The chassis agent's "
        "libvirt hook gives the barrier, so install that on each compute",
        cause,
    )


def _destination(port: dict[str, Any]) -> object:
    return (port.get("binding:profile") or {}).get("migrating_to")


def _report_evacuation(neutron: adapter.NeutronAdapter, name: str) -> None:
    """Tell the timeline of an evacuation, which to OVN looks like a live migration."""
    try:
        port = neutron.ports([name]).get(name)
    except Exception:
        LOG.exception("Cannot tell whether port %s is being evacuated", name)
        return
    if port and (host := port.migrating_to) and not port.destination:
        Reporter().steps([Step(name, host, EVACUATION, host=host)])


def _skipped_by_ovn(context: Any) -> bool:
    """Whether the OVN driver drops this update, as for a port that awaits its claim."""
    levels = context.binding_levels or ()
    return any(level[api.BOUND_DRIVER] == "ovn" for level in levels) and all(
        port["status"] == "DOWN" and port["binding:vif_type"] == "ovs"
        for port in (context.current, context.original)
    )


def _no_objection() -> bool | None:
    """Leave the answer to the OVN driver. Older releases take None for a veto."""
    return True if "ovn" in cfg.CONF.ml2.mechanism_drivers else None


def _entries() -> list[files.Entry]:
    """What Neutron's files set. It is only for warnings, so it never fails."""
    entries = []
    with contextlib.suppress(ConfigError, OSError, ValueError):
        paths = list(cfg.CONF.config_file)
        for folder in cfg.CONF.config_dirs:
            paths += files.files_in(folder)
        for path in paths:
            entries += files.entries_of(path)
    return entries
