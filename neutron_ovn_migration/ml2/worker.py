"""What runs in each of Neutron's API workers, all on threads of our own."""

import collections
import math
import time
from collections.abc import Callable, Iterator

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.delivery import (
    NovaEventSender,
    PortStatusUpdater,
)
from neutron_ovn_migration.ml2.policy import Verdict, verdict
from neutron_ovn_migration.ml2.post_migration import PostMigrationSync
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.delivery.lease import DeliveryLease, expire_leases
from neutron_ovn_migration.readiness.delivery.receiver import Receiver
from neutron_ovn_migration.readiness.runner import EngineRunner
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger(__name__)

_TICK = 0.25
_EXPIRE_EVERY = _COMPLAIN_EVERY = 60
#: Only Nova's event keeps a guest waiting, so the others leave it the CPU this long.
_HEAD_START = 0.1
#: Seconds of illness before the engine is restarted, and of health before it may be again.
RESTART_AFTER, _FORGIVEN_AFTER = 5, 300


class Worker:
    def __init__(
        self,
        neutron: NeutronAdapter,
        databases: Databases,
        settings: Settings,
        others: Iterator[dict[str, Notifier]],
        supervisor: Supervisor,
        give_up: Callable[[Exception], None],
    ) -> None:
        """`others` gives new notifiers for each engine. `give_up` detaches the driver."""
        self._neutron, self._databases, self._settings = neutron, databases, settings
        self._others, self._give_up = others, give_up
        self._receivers = self._new_receivers()
        self._engine: EngineRunner | None = None
        self._healthy_at, self._restarted_at = 0.0, -math.inf
        self._sync = PostMigrationSync(neutron)
        self._begun: collections.deque[str] = collections.deque()
        self._migrating: set[str] = set()
        self._expire_at = time.monotonic() + _EXPIRE_EVERY
        self._complain_at = 0.0
        self._follower = Loop("follow Neutron's migrations", self._follow)
        self._keeper, self._supervisor = (
            Loop("run the engine", self._run_engine),
            supervisor,
        )
        supervisor.start(self._keeper, self._follower)

    def migration_began(self, port: str) -> None:
        self._begun.append(port)
        self._follower.wake()

    def migration_changed(self, port: str) -> None:
        self._sync.changed_here(port, time.monotonic())

    def _new_receivers(self) -> list[Receiver]:
        neutron = self._neutron
        ours = {"nova": NovaEventSender(neutron), "status": PortStatusUpdater(neutron)}
        return [
            Receiver(
                each,
                _HEAD_START * (name != "nova"),
                DeliveryLease(name, self._databases),
            )
            for name, each in (*ours.items(), *next(self._others).items())
        ]

    def _run_engine(self) -> float:
        try:
            self._stop_if_ill() if self._engine else self._start()
        except UnreachableError as error:
            if time.monotonic() >= self._complain_at:
                self._complain_at = time.monotonic() + _COMPLAIN_EVERY
                LOG.error("Live migrations wait until the engine starts: %s", error)
        except Exception as error:
            self._give_up(error)
            self._keeper.stop()
            self._follower.stop()
        return 1

    def _start(self) -> None:
        self._engine = EngineRunner(self._databases, self._receivers, self._settings)
        self._healthy_at = time.monotonic()
        LOG.info("ovn-migration is attached: live migrations wait for its barrier")

    def _stop_if_ill(self) -> None:
        engine, now = self._engine, time.monotonic()
        self._supervisor.problems()  # This logs a thread that is stuck.
        if not (engine and (problems := "; ".join(engine.supervisor.problems()))):
            self._healthy_at = now
        elif now >= self._healthy_at + RESTART_AFTER:
            self._engine = None
            engine.stop()
            if now < self._restarted_at + _FORGIVEN_AFTER:
                raise MigrationError(f"a restart did not mend its engine: {problems}")
            LOG.error("Restarting the engine: %s", problems)
            self._restarted_at, self._receivers = now, self._new_receivers()

    def _follow(self) -> float:
        if not (engine := self._engine):
            return _TICK
        while self._begun:
            # No retry, which one bad port could wedge: Neutron's own event goes too.
            self._release_if_legacy(engine, self._begun.popleft())
        now, migrating = time.monotonic(), engine.migrating_ports
        # Every worker sees these in SB, so an ending outlives the one that made it.
        for port in migrating:
            self._sync.migrating(port, now)
        for port in self._migrating - migrating:
            self._sync.ended(port, now)
        self._migrating = migrating
        self._sync.look(now)
        if now >= self._expire_at:
            self._expire_at = now + _EXPIRE_EVERY
            expire_leases(self._databases)
        return _TICK

    def _release_if_legacy(self, engine: EngineRunner, port_id: str) -> None:
        port = self._neutron.ports([port_id]).get(port_id)
        if not port or verdict(port) is not Verdict.LEGACY:
            return
        host = port.migrating_to or ""
        engine.announce(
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
