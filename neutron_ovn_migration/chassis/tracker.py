"""Keeps the record of each migration to or from this host.

Any change in SB or in the local database wakes it. The two parts that question the
switch, which can take seconds, have loops of their own and wake it with their results.
"""

import dataclasses
import time
from collections.abc import Callable, Mapping

from neutron_ovn_migration.chassis.guests import GuestWatcher
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration, Stage, advance, begin
from neutron_ovn_migration.chassis.switch.prover import Prover
from neutron_ovn_migration.ovn.state import OwnPort
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

#: Seconds for which the record of a migration outlives it.
_KEPT_FOR = 10
_STUCK_AFTER = 30
#: Seconds after its flows for which a port may wait for the extensions.
PREPARED_WITHIN = 3


class Tracker:
    def __init__(self, host: Host, on_pass: Callable[[], None]) -> None:
        self._host, self._on_pass = host, on_pass
        #: By port. The mapping is replaced, and never changed.
        self.migrations: Mapping[str, Migration] = {}
        #: By job, whether an extension is ready for an arriving port's guest.
        self.gates: Mapping[str, Callable[[Migration], bool]] = {}
        self.loop = Loop("track the migrations", self._step, _STUCK_AFTER)
        self.prover = Prover(host, self._arriving, self.loop.wake)
        self._guests = GuestWatcher(host, self._arriving, self.loop.wake)
        self.loops = [self.loop, self.prover.loop, self._guests.loop]
        host.on_change += [self.loop.wake, self.prover.loop.wake]

    def _arriving(self) -> list[Migration]:
        return [each for each in self.migrations.values() if each.is_arriving]

    def _step(self) -> float:
        now, before = time.monotonic(), self.migrations
        ports = self._host.chassis.ports()
        if ports is None:  # What the host itself shows still counts.
            ports = {name: each.port for name, each in before.items()}
        after = {}
        for name in ports.keys() | before.keys():
            port = ports.get(name) or self._look_up(before[name])
            record = begin(before.get(name), port, now)
            if record and now < (record.ended_at or now) + _KEPT_FOR:
                after[name] = self._advance(record, port, now)
        self.migrations = after
        if after != before:
            self.prover.loop.wake()
            self._guests.loop.wake()
        self._on_pass()
        is_timed = any(m.awaited and m.first_proved_at <= now for m in after.values())
        return 0.1 if is_timed else 1

    def _advance(self, before: Migration, port: OwnPort, now: float) -> Migration:
        interfaces = self._host.switch.plugged(port.name)
        flows, guest = self.prover.latest(port.name), self._guests.signs(before)
        after = advance(before, port, interfaces, flows, guest, now)
        if new := [each.value for each in after.reached if each not in before.reached]:
            way = after.direction.value
            LOG.info("Port %r, %s %r: %s", port.name, way, after.other, ", ".join(new))
        return dataclasses.replace(after, awaited=self._awaited(after, now))

    def _awaited(self, migration: Migration, now: float) -> tuple[str, ...]:
        if not migration.is_arriving or Stage.GUEST_ARRIVED in migration.reached:
            return ()
        if now < migration.first_proved_at + PREPARED_WITHIN:
            return tuple(job for job, gate in self.gates.items() if not gate(migration))
        for job in migration.awaited:
            LOG.warning(
                "Port %r has waited %d s for the agent to %s, and goes on",
                *(migration.port.name, PREPARED_WITHIN, job),
            )
        return ()

    def _look_up(self, record: Migration) -> OwnPort:
        """SB stops sending a port that no longer refers to us, and does not say why."""
        if record.ended_at is not None:
            return record.port
        pin = self._host.chassis.pin_of(record.port)
        return dataclasses.replace(
            record.port, pin=pin, requested=False, claimed=False, resident=False
        )
