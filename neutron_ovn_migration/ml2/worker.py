"""What runs in each of Neutron's API workers, all on threads of our own."""

import collections
import logging
import threading
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.delivery import (
    HEAD_START,
    AfterNova,
    NovaEventSender,
    PortStatusUpdater,
)
from neutron_ovn_migration.ml2.policy import Verdict, verdict
from neutron_ovn_migration.ml2.post_migration import PostMigrationSync
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.lease import DeliveryLease, expire_leases
from neutron_ovn_migration.readiness.engine import Engine
from neutron_ovn_migration.readiness.rule.pending import PendingEvent
from neutron_ovn_migration.service.supervisor import Loops

LOG = logging.getLogger(__name__)

_TICK = 0.25
_TIDY_EVERY = _COMPLAIN_EVERY = 60


class _Engine(Engine):
    """On connections of its own: Neutron's hide rows behind the hash ring."""

    def announce(self, event: MigrationEvent) -> None:
        with self._lock:
            self._post([PendingEvent(event)], time.monotonic())

    def migrating_ports(self) -> set[str] | None:
        with self._lock, self._southbound.between_batches() as readable:
            return self._southbound.migrating_ports if readable else None


class Worker:
    def __init__(
        self,
        neutron: NeutronAdapter,
        databases: Databases,
        settings: Settings,
        others: dict[str, Notifier],
        give_up: Callable[[Exception], None],
    ) -> None:
        """`give_up` is called if the engine can never start."""
        self._neutron, self._databases, self._give_up = neutron, databases, give_up
        rest: list[Notifier] = [
            DeliveryLease(name, each, databases)
            for name, each in {"status": PortStatusUpdater(neutron), **others}.items()
        ]
        if settings.delivery_timeout > 2 * HEAD_START:  # Else there is no second try.
            rest = [AfterNova(each) for each in rest]
        nova = DeliveryLease("nova", NovaEventSender(neutron), databases)
        self._engine = _Engine(databases, [nova, *rest], settings)
        self._sync = PostMigrationSync(neutron)
        self._begun: collections.deque[str] = collections.deque()
        self._migrating: set[str] = set()
        self._wake = threading.Event()
        self._started = False
        self._tidy_at = time.monotonic() + _TIDY_EVERY
        self._complain_at = 0.0
        self._loops = Loops()
        self._loops.start(self._step)

    def migration_began(self, port: str) -> None:
        self._begun.append(port)
        self._wake.set()

    def migration_changed(self, port: str) -> None:
        self._sync.changed_here(port, time.monotonic())

    def _start(self) -> None:
        try:
            self._engine.start()
        except UnreachableError as error:
            if time.monotonic() >= self._complain_at:
                self._complain_at = time.monotonic() + _COMPLAIN_EVERY
                LOG.error("Live migrations wait until the engine starts: %s", error)
            time.sleep(1)
        except Exception as error:
            self._loops.stopping.set()
            self._give_up(error)
        else:
            self._started = True
            LOG.info("ovn-migration is attached: live migrations wait for its barrier")

    def _step(self) -> None:
        if not self._started:
            self._start()
            return
        while self._begun:
            # No retry, which one bad port could wedge: Neutron's own event goes too.
            self._release_if_legacy(self._begun.popleft())
        now = time.monotonic()
        # Every worker sees these in SB, so an ending outlives the one that made it.
        if (migrating := self._engine.migrating_ports()) is not None:
            for port in migrating:
                self._sync.migrating(port, now)
            for port in self._migrating - migrating:
                self._sync.ended(port, now)
            self._migrating = migrating
        self._sync.look(now)
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_EVERY
            expire_leases(self._databases)
        self._wake.wait(_TICK)
        self._wake.clear()

    def _release_if_legacy(self, port_id: str) -> None:
        port = self._neutron.ports([port_id]).get(port_id)
        if not port or verdict(port) is not Verdict.LEGACY:
            return
        host = port.migrating_to or ""
        self._engine.announce(
            MigrationEvent(
                port=port.id,
                chassis=self._neutron.chassis_on(host) or host,
                hostname=host,
                outcome=Outcome.UNVERIFIED,
                reason="no TAP is made beforehand, so the claim comes only with the "
                "guest (ovs_create_tap is off, or the port is vhost-user)",
                status="completed",
                source=self._neutron.chassis_on(port.active.host),
                device_id=port.device_id,
                device_owner=port.device_owner,
                _began=time.monotonic(),
            )
        )
