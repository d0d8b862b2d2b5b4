"""Tells what happened to a VM: as a Kubernetes Event, a log line and a metric."""

import enum
import hashlib
import logging
import queue
import threading
import time
from collections import OrderedDict

import prometheus_client as prometheus

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.kubevirt.api import Api, ApiConflictError, path_of
from neutron_ovn_migration.kubevirt.lease import micro_time
from neutron_ovn_migration.kubevirt.objects import Json
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.service.http import PREFIX

LOG = logging.getLogger(__name__)

_CONTROLLER = "neutron-ovn-migration"
_LONGEST_NOTE = 1024  # bytes
_REMEMBERED = 20_000
_RETRY_FOR = 120


class Reason(enum.Enum):
    PREPARED = "Prepared"
    FLOWS_READY = "FlowsReady"
    ACTIVATED = "Activated"
    SETTLED = "Settled"
    WOULD_WRITE = "WouldWrite"
    LEFT_ALONE = "LeftAlone"
    REPAIRED = "Repaired"
    STALLED = "Stalled"
    FLAPPING = "BindingFlapping"
    COMPETING_WRITER = "CompetingWriter"


_WARNINGS = (Reason.REPAIRED, Reason.STALLED, Reason.FLAPPING, Reason.COMPETING_WRITER)


class Events:
    """An Event's name follows from its content, so restarts and replicas repeat none."""

    def __init__(self, api: Api, registry: prometheus.CollectorRegistry) -> None:
        self._api, self._lock = api, threading.Lock()
        self._recorded: OrderedDict[str, None] = OrderedDict()
        self._outbox: queue.Queue[Json] = queue.Queue(_REMEMBERED)
        self._counter = prometheus.Counter(
            "kubevirt_events",
            "What happened to VMs.",
            ["reason"],
            PREFIX,
            registry=registry,
        )
        for reason in Reason:
            self._counter.labels(reason.value)

    def record(self, vm: Vm, reason: Reason, note: str, occasion: str = "") -> None:
        """Only once for each `occasion`, such as a migration's UID."""
        uid = vm.instance.uid if vm.instance else ""
        content = repr((vm.key, uid, reason.value, note, occasion))
        digest = hashlib.sha256(content.encode()).hexdigest()[:20]
        with self._lock:
            if digest in self._recorded:
                return
            self._recorded[digest] = None
            if len(self._recorded) > _REMEMBERED:
                self._recorded.popitem(last=False)
        self._counter.labels(reason.value).inc()
        level = logging.WARNING if reason in _WARNINGS else logging.INFO
        LOG.log(level, "VM %r: %s: %s", vm.key, reason.value, printable(note))
        if uid and not self._outbox.full():
            self._outbox.put(_event(vm.key, uid, digest, reason, printable(note)))

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self._post(self._outbox.get(timeout=0.2), stopping)
            except queue.Empty:
                continue
            except MigrationError as error:
                LOG.warning("An Event is dropped: %s", error)

    def _post(self, event: Json, stopping: threading.Event) -> None:
        namespace = event["regarding"]["namespace"]
        path = path_of("/apis/events.k8s.io/v1", "events", namespace)
        deadline = time.monotonic() + _RETRY_FOR
        while True:
            try:
                self._api.request("POST", path, event)
                return
            except ApiConflictError:
                return
            except UnreachableError:
                if time.monotonic() > deadline or stopping.wait(1):
                    raise


def _event(key: str, uid: str, digest: str, reason: Reason, note: str) -> Json:
    namespace, name = key.split("/", 1)
    return {
        "metadata": {"name": f"{name[:200].rstrip('.-')}.{digest}"},
        "regarding": {
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "namespace": namespace,
            "name": name,
            "uid": uid,
        },
        "type": "Warning" if reason in _WARNINGS else "Normal",
        "reason": reason.value,
        "action": "Reconcile",
        "note": note.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
        "eventTime": micro_time(),
        "reportingController": _CONTROLLER,
        "reportingInstance": _CONTROLLER,
    }
