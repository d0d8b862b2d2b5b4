"""The running controller: watches wake it, and each VM is reconciled from state."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable

import prometheus_client as prometheus

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.kubevirt import lease
from neutron_ovn_migration.kubevirt.api import Api
from neutron_ovn_migration.kubevirt.cluster import Cluster
from neutron_ovn_migration.kubevirt.egress import EgressCheck
from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.hold import Hold, Outcomes
from neutron_ovn_migration.kubevirt.permissions import check_permissions
from neutron_ovn_migration.kubevirt.reconciler import Reconciler
from neutron_ovn_migration.kubevirt.recorder import EventRecorder
from neutron_ovn_migration.kubevirt.work import WorkQueue
from neutron_ovn_migration.ovn.kube_ovn import KubeOvnPorts
from neutron_ovn_migration.ovn.placement import check_strategy_for_pods
from neutron_ovn_migration.ovn.ports import RowChangedError
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.receiver import AnyNotifier
from neutron_ovn_migration.readiness.engine_service import EngineService
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger(__name__)

_WORKERS = 4
_TICK = 0.25
_RESYNC_EVERY = 300
#: Seconds without NB or SB, after which a standby may do better.
_GIVE_WAY_AFTER = 10
_FIRST_RETRY = 0.02
_LONGEST_RETRY = 5


@dataclasses.dataclass(frozen=True)
class _UnselectedPorts:
    cluster: Cluster
    ovn: KubeOvnPorts

    def __contains__(self, port: object) -> bool:
        owner = self.ovn.owner(str(port))
        return owner is not None and not self.cluster.selects(owner)


class Controller:
    """Keeps the options of each VM's ports right, and runs the engine while it leads.

    `explain` gives the command that an Event recommends for a VM. With `hold` true, it
    does not start without the right to release launchers. With `hold` false, it releases
    them without waiting for their flows.
    """

    def __init__(
        self,
        api: Api,
        databases: Databases,
        *,
        mode: str,
        lease_namespace: str = "kube-system",
        strategy: str = "rarp",
        notifiers: Callable[[], Iterable[AnyNotifier]] = tuple,
        settings: Settings | None = None,
        hold: bool | None = None,
        namespace_selector: str = "",
        explain: Callable[[str], str] = "neutron-ovn-migration explain --vm {}".format,
    ) -> None:
        check_strategy_for_pods(strategy)
        self._queue = WorkQueue()
        self._cluster = Cluster(api, self._queue.add, namespace_selector)
        self._selects = bool(namespace_selector)
        self._ovn = KubeOvnPorts(databases, self._queue.add, self._seen_in_sb)
        self._engine = EngineService(
            databases,
            lambda: [*notifiers(), self._outcome],
            settings or Settings(),
            ignored=_UnselectedPorts(self._cluster, self._ovn),
        )
        self.registry = self._engine.registry
        self._api = api
        self._mode = mode
        self._lease_namespace = None if mode == "observe" else lease_namespace
        self._lease = lease.Lease(api, lease_namespace)
        self._events = Events(api, self.registry)
        self._is_hold_on = hold
        self._hold = Hold(api, self._ovn, self._events, self._outcomes)
        self._egress = EgressCheck(self._ovn, self._events)
        self._reconciler = Reconciler(
            self._cluster,
            self._ovn,
            EventRecorder(self._events, explain),
            mode=mode,
            strategy=strategy,
            in_charge=lambda: self.in_charge,
        )
        self._workers = [Loop("reconcile VMs", self._work) for _ in range(_WORKERS)]
        self._retries: dict[str, float] = {}
        self.supervisor = Supervisor()
        self._stopping = False
        self._cleanup = contextlib.ExitStack()
        self.connections: dict[str, Callable[[], bool]] = {
            "kubernetes": lambda: self._cluster.connected,
            "northbound": lambda: self._ovn.northbound.connected,
            "southbound": lambda: self._ovn.southbound.connected,
        }
        prometheus.Gauge(
            "kubevirt_leader", "1 with the Lease.", [], PREFIX, registry=self.registry
        ).set_function(lambda: self._lease.held)

    def __enter__(self) -> "Controller":
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def in_charge(self) -> bool:
        """Whether this replica may act: it holds the Lease, or observes and needs none."""
        allowed = self._lease_namespace is None or self._lease.held
        return allowed and not self._stopping

    def healthy(self) -> bool:
        return self.supervisor.healthy and self._engine.healthy()

    def status(self) -> str:
        return "Watching VMs" if self.in_charge else "Standing by"

    def start(self) -> None:
        check_permissions(
            self._api,
            self._lease_namespace,
            holds=bool(self._is_hold_on),
            selects=self._selects,
        )
        self._cluster.list_all()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._ovn.watching(self.supervisor))
            loops = [self._events.loop, *self._cluster.loops]
            loops += self._workers
            loops += [Loop("resynchronize", self._resync)]
            if self._lease_namespace is not None:
                self._lease.renew()
                loops += [
                    Loop("renew the Lease", self._renew, on_stop=self._release),
                    Loop("run the engine", self._run_engine, on_stop=self._engine.stop),
                ]
            stack.callback(self.supervisor.stop)
            stack.callback(self._engine.stop)
            self._led = False
            self._resync_at = 0.0
            self._connected_at = time.monotonic()
            self.supervisor.start(*loops)
            self._cleanup = stack.pop_all()
        LOG.info("Watching %d VMs, in mode %s", len(self._cluster.keys()), self._mode)

    def stop(self) -> None:
        self._stopping = True
        self._cleanup.close()

    def _renew(self) -> float:
        if self._ovn.northbound.connected and self._ovn.southbound.connected:
            self._connected_at = time.monotonic()
        if time.monotonic() > self._connected_at + _GIVE_WAY_AFTER:
            self._lease.release()
        else:
            self._lease.renew()
        return lease.RENEW_EVERY if self._lease.held else 2 * _TICK

    def _release(self) -> None:
        deadline = time.monotonic() + 2 * _TICK
        for worker in self._workers:  # The next holder must not write beside them.
            worker.join(deadline)
        self._lease.release()

    def _run_engine(self) -> float:
        """Run the engine only while we hold the Lease, since it bumps `nb_cfg`."""
        if not self.in_charge:
            self._engine.stop()
        elif not self._engine.runner:
            self._engine.start()
        return _TICK

    def _resync(self) -> float:
        leads = self.in_charge
        now = time.monotonic()
        if leads != self._led and self._lease_namespace and not self._stopping:
            LOG.info("Holding the Lease" if leads else "Lost the Lease; standing by")
        if self._ovn.catch_up() or leads != self._led or now >= self._resync_at:
            self._led = leads
            self._resync_at = now + _RESYNC_EVERY
            # Spread out, so that a migration never queues behind all of them.
            for place, key in enumerate(self._cluster.keys() | self._ovn.pinned()):
                idle = not self._cluster.cached(key).in_flight
                self._queue.add(key, place / 2000 if idle else 0)
        return _TICK

    def _work(self) -> None:
        if (key := self._queue.take(_TICK)) is None:
            return
        try:
            delay = self._reconcile(key)
            self._retries.pop(key, None)
        except Exception as error:
            delay = min(2 * self._retries.get(key, _FIRST_RETRY / 2), _LONGEST_RETRY)
            expected = isinstance(error, MigrationError)
            if key not in self._retries and not isinstance(error, RowChangedError):
                LOG.warning("VM %r, retrying: %s", key, error, exc_info=not expected)
            self._retries[key] = delay
        finally:
            self._queue.done(key)
        if delay is not None:
            self._queue.add(key, delay)

    def _reconcile(self, key: str) -> float | None:
        delays = []
        if self._is_ours(key):
            delays.append(self._reconciler.reconcile(key))
            delays.append(self._egress.review(self._cluster.cached(key)))
        else:
            self._reconciler.forget(key)
            self._egress.forget(key)
        # A removal may follow at once, so even a standby ends a hold that is turned off.
        if self.in_charge or self._is_hold_on is False:
            vm = self._cluster.cached(key)
            delays.append(self._hold.review(vm, self._why_not_wait(key)))
        return min((delay for delay in delays if delay is not None), default=None)

    def _why_not_wait(self, key: str) -> str | None:
        if self._is_hold_on is False:
            return "the hold is turned off"
        if self._mode == "observe":
            return "mode observe does not wait for flows"
        if not self._cluster.selects(key):
            return "the controller does not look after its namespace"
        return None

    def _is_ours(self, key: str) -> bool:
        return self.in_charge and self._cluster.selects(key)

    def _outcomes(self) -> Outcomes:
        return runner.outcomes() if (runner := self._engine.runner) else {}

    def _outcome(self, event: MigrationEvent) -> None:
        if key := self._ovn.owner(event.port):
            self._queue.add(key)
        if event.outcome is Outcome.READY:
            note = f"{event.port!r} has its flows on {event.hostname or event.chassis}"
            self._record(event.port, Reason.FLOWS_READY, note)
        elif event.outcome is Outcome.TIMED_OUT:
            self._record(
                event.port, Reason.STALLED, f"{event.port!r} is {event.reason}"
            )

    def _seen_in_sb(self, port: str, activated: bool) -> None:
        if activated:
            self._record(port, Reason.ACTIVATED, f"{port!r} is open on the target")
        else:
            note = f"Two nodes take {port!r} from each other, which loses packets"
            self._record(port, Reason.FLAPPING, note)

    def _record(self, port: str, reason: Reason, note: str) -> None:
        key = self._ovn.owner(port)
        if key and self._is_ours(key) and (vm := self._cluster.cached(key)).instance:
            self._events.record(vm, reason, note, self._reconciler.migration_uid(key))
