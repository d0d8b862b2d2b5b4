"""Keeps the record of each migration to or from this host.

Any change in SB or in the local database wakes it. The parts that question the
switch, which can take seconds, have loops of their own and wake it with their results.
"""

import dataclasses
import time
from collections.abc import Callable, Mapping

from neutron_ovn_migration.chassis.floating_ips import FloatingIpFinder
from neutron_ovn_migration.chassis.guests import GuestWatcher
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import (
    Migration,
    Stage,
    advance,
    begin,
    with_children,
)
from neutron_ovn_migration.chassis.switch.prover import Prover
from neutron_ovn_migration.ovn.state import OwnPort
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

#: Seconds for which the record of a migration outlives it.
_KEPT_FOR = 10
#: The same while a virtual port is unbound. OVN can put its claim off for 10 s.
_KEPT_FOR_A_CLAIM = 30
_STUCK_AFTER = 30
#: Seconds after its flows for which a port may wait for the extensions.
PREPARED_WITHIN = 3


class Tracker:
    """Advances each migration's record, and runs the loops that gather its evidence."""

    def __init__(self, host: Host, on_pass: Callable[[], None]) -> None:
        self._host = host
        self._on_pass = on_pass
        #: By port. The mapping is replaced, and never changed.
        self.migrations: Mapping[str, Migration] = {}
        #: By job, whether an extension is ready for an arriving port's guest.
        self.gates: Mapping[str, Callable[[Migration], bool]] = {}
        #: By a migration's key, its connections that were carried and that could not be,
        #: once that is final. The second is None if the source has not said.
        self.carried: dict[tuple[str, float], tuple[int, int | None]] = {}
        self.loop = Loop("track the migrations", self._step, _STUCK_AFTER)
        self.prover = Prover(host, self._arriving, self.loop.wake)
        self._guests = GuestWatcher(host, self._all, self.loop.wake)
        self._finder = FloatingIpFinder(host, self._all, self.loop.wake)
        self._askers = [self.prover.loop, self._guests.loop, self._finder.loop]
        self.loops = [self.loop, *self._askers]
        host.on_change += [self.loop.wake, self.prover.loop.wake]

    def _all(self) -> list[Migration]:
        return list(self.migrations.values())

    def _arriving(self) -> list[Migration]:
        return [each for each in self.migrations.values() if each.is_arriving]

    def _step(self) -> float:
        now = time.monotonic()
        before = self.migrations
        virtual = {c.name for m in before.values() for c in m.children if c.virtual_ip}
        is_followed = self._host.chassis.follow_children(before, virtual)
        ports = self._host.chassis.ports()
        is_behind = ports is not None and not is_followed
        if ports is None:  # What the host itself shows still counts.
            ports = {name: m.port for name, m in before.items()}
            is_followed = False
        after = {}
        for name in ports.keys() | before.keys():
            port = ports.get(name) or self._look_up(before[name])
            if not (record := begin(before.get(name), port, now)):
                continue
            if is_followed and name in before:
                record = with_children(record, ports.values())
            if _is_kept(record := self._advance(record, port, now), now):
                after[name] = record
        self.migrations = after
        if after != before:
            for loop in self._askers:
                loop.wake()
        self._on_pass()
        if is_behind or after.keys() != before.keys():
            return 0.02  # Nothing wakes us when SB has no child to send.
        is_timed = any(m.awaited and m.first_proved_at <= now for m in after.values())
        return 0.1 if is_timed else 1

    def _advance(self, before: Migration, port: OwnPort, now: float) -> Migration:
        interfaces = self._host.switch.plugged(port.name)
        flows = self.prover.latest(port.name)
        guest = self._guests.signs(before)
        after = advance(before, port, interfaces, flows, guest, now)
        if new := [each.value for each in after.reached if each not in before.reached]:
            way = after.direction.value
            LOG.info("Port %r, %s %r: %s", port.name, way, after.other, ", ".join(new))
        after = self._finder.with_findings(after)
        return dataclasses.replace(after, awaited=self._awaited(after, now))

    def _awaited(self, migration: Migration, now: float) -> tuple[str, ...]:
        if not migration.is_arriving or Stage.GUEST_ARRIVED in migration.reached:
            return ()
        if now < migration.first_proved_at + PREPARED_WITHIN:
            return tuple(job for job, gate in self.gates.items() if not gate(migration))
        for job in migration.awaited:
            LOG.warning(
                "Port %r has waited %d s for the agent to %s, and goes on",
                migration.port.name,
                PREPARED_WITHIN,
                job,
            )
        return ()

    def _look_up(self, record: Migration) -> OwnPort:
        """Ask SB for the `requested-chassis` of a port that it has stopped sending.

        It stops when the port no longer refers to us, and does not say why.
        """
        if record.ended_at is not None:
            return record.port
        pin = self._host.chassis.pin_of(record.port)
        return dataclasses.replace(
            record.port, pin=pin, requested=False, claimed=False, resident=False
        )


def _is_kept(migration: Migration, now: float) -> bool:
    if migration.ended_at is None or migration.left_undone:
        return True
    is_claiming = migration.has_guest and migration.unbound_children
    return now < migration.ended_at + (_KEPT_FOR_A_CLAIM if is_claiming else _KEPT_FOR)
