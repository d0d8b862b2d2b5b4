"""Records what happened to a VM: as a Kubernetes Event, a log line and a metric."""

import enum
import hashlib
import logging
import math
import queue
import threading
import time
from collections import OrderedDict

import prometheus_client as prometheus

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.kubevirt.api import (
    Api,
    ApiConflictError,
    RejectedError,
    path_of,
)
from neutron_ovn_migration.kubevirt.lease import micro_time
from neutron_ovn_migration.kubevirt.objects import Json
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

_CONTROLLER = "neutron-ovn-migration"
_LONGEST_NOTE = 1024  # bytes
_REMEMBERED = 20_000
_RETRY_FOR = 120


class Reason(enum.Enum):
    """The `reason` of an Event that we record."""

    PREPARED = "Prepared"
    FLOWS_READY = "FlowsReady"
    RELEASED = "Released"
    ACTIVATED = "Activated"
    SETTLED = "Settled"
    WOULD_WRITE = "WouldWrite"
    LEFT_ALONE = "LeftAlone"
    REPAIRED = "Repaired"
    STALLED = "Stalled"
    HOLD_EXPIRED = "HoldExpired"
    EGRESS_ELSEWHERE = "EgressElsewhere"
    FLAPPING = "BindingFlapping"
    COMPETING_WRITER = "CompetingWriter"


_WARNINGS = (
    Reason.REPAIRED,
    Reason.STALLED,
    Reason.HOLD_EXPIRED,
    Reason.EGRESS_ELSEWHERE,
    Reason.FLAPPING,
    Reason.COMPETING_WRITER,
)


class Events:
    """Logs and counts Events, and posts them from a loop of its own.

    An Event's name follows from its content, so restarts and replicas repeat none.
    """

    def __init__(self, api: Api, registry: prometheus.CollectorRegistry) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._recorded: OrderedDict[str, None] = OrderedDict()
        self._outbox: queue.SimpleQueue[tuple[Json, float]] = queue.SimpleQueue()
        self.loop = Loop("post Events", self._post, on_stop=self._log_dropped)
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
        """Record an Event, once for each `occasion`, such as a migration's UID."""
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
        if uid and self._outbox.qsize() < _REMEMBERED:
            event = _event(vm.key, uid, digest, reason, printable(note))
            self._outbox.put((event, time.monotonic() + _RETRY_FOR))
            self.loop.wake()

    def _log_dropped(self) -> None:
        if count := self._outbox.qsize():
            LOG.warning("%d Events are dropped at the stop", count)

    def _post(self) -> float:
        if self._outbox.empty():
            return math.inf
        event, deadline = entry = self._outbox.get()
        namespace = event["regarding"]["namespace"]
        try:
            path = path_of("/apis/events.k8s.io/v1", "events", namespace)
            self._api.request("POST", path, event)
        except ApiConflictError:
            pass
        except Exception as error:
            final = isinstance(error, RejectedError | ConfigError)
            if not final and time.monotonic() < deadline:
                self._outbox.put(entry)  # At the end, so that the others go first.
                raise
            LOG.warning("An Event is dropped: %s", error)
        return 0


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
