"""Tells the engine, through SB, which generation this host's switch has borne out.

It writes only while a port that arrives here is claimed. While it holds a generation
back it says why, every second, so that the engine can tell it from an agent that has died.
"""

import contextlib
import time
from collections.abc import Mapping

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import (
    Direction,
    Migration,
    Stage,
    direction_of,
)
from neutron_ovn_migration.chassis.switch.proof_rule import Proof
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.ovn import reports as keys
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds for SB's copy to show a write of ours, before it is repeated.
_ECHO_WITHIN = 1
_WARN_AFTER = 5
#: Seconds after which no engine can still wait for a generation.
_FORGOTTEN_AFTER = 900
#: These go if their extension is off.
_OF_EXTENSIONS = (keys.CONNECTIONS, keys.FLOATING_IPS, keys.UNFINISHED)


class Report(Extension):
    """Writes the agent's report to Chassis_Private.external_ids."""

    job = "report to the engine"

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._written: tuple[Mapping[str, str | None], float] = ({}, 0)
        #: SB's generation, and when it came.
        self._generation = 0
        self._generation_at = time.monotonic()
        #: What the bridge said when the counter fell, which is from the old count.
        self._suspect: int | None = None
        self._holding_since: float | None = None
        self._warned = False
        self._writes = prometheus.Counter(
            "chassis_writes", "Writes to SB.", [], PREFIX, registry=host.registry
        )

    def start(self) -> None:
        # The loop meets any error again, and logs it.
        with contextlib.suppress(MigrationError):
            self.reconcile({})

    def stop(self) -> None:
        gone = dict.fromkeys((keys.WAITING, keys.PREPARING, *_OF_EXTENSIONS))
        del gone[keys.UNFINISHED]  # The next agent takes those over.
        self.host.chassis.set_external_ids(gone | {keys.AGENT: keys.STOPPED})

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        # In this order, so that the claims are at least as new as the bridge's generation.
        value = self.host.switch.generation
        state = self.host.chassis.state()
        ports = self.host.chassis.ports()
        if not state or ports is None:
            return 1
        self._see(state.generation, value)
        claimed = [
            name
            for name, port in ports.items()
            if port.claimed and direction_of(port) is Direction.ARRIVING
        ]
        verifies = not self.host.blind_spot
        names = [keys.VERIFIED] if verifies else []
        if not state.acks_enabled:
            names.append(keys.REPORTED)
        wanted: dict[str, str | None] = dict.fromkeys(_OF_EXTENSIONS)
        wanted |= {key: value() for key, value in self.host.abilities.items()}
        wanted[keys.AGENT] = f"{keys.REPORT},{keys.VERIFY}" if verifies else keys.REPORT
        why = None
        if claimed and names:
            why = self._why_not(value, claimed if verifies else [], migrations)
            if not why:
                wanted |= dict.fromkeys(names, str(value))
            if keys.number_in(state.external_ids, names[0]) == state.generation:
                why = None
            elif value != state.generation:
                why = why or f"its ovn-controller has reached only generation {value}"
        unprepared = {
            keys.short_name(ports[name].row)
            for name in claimed
            if name in migrations and migrations[name].awaited
        }
        if names and names[0] not in wanted:  # A new name can wait for the generation.
            listed = state.external_ids.get(keys.PREPARING, "").split()
            # SB's copy may not show our last write yet.
            listed += (self._written[0].get(keys.PREPARING) or "").split()
            unprepared.intersection_update(listed)
        wanted[keys.PREPARING] = " ".join(sorted(unprepared)) or None
        wanted[keys.WAITING] = self._sign_of_life(why)
        self._write(wanted, state.external_ids)
        return 0.25 if why else 1

    def _see(self, generation: int, value: int) -> None:
        if generation < self._generation:
            self._suspect = value
        elif value != self._suspect:
            self._suspect = None
        if generation != self._generation:
            self._generation = generation
            self._generation_at = time.monotonic()

    def _why_not(
        self, value: int, ports: list[str], migrations: Mapping[str, Migration]
    ) -> str | None:
        """Why the bridge's generation cannot be reported, if it cannot."""
        if not value or value == self._suspect or value > self._generation:
            return f"its ovn-controller has not reached generation {self._generation}"
        for port in ports:
            migration = migrations.get(port)
            if (
                migration
                and migration.is_arriving
                and Stage.GUEST_RUNNING in migration.reached
            ):
                continue  # Nobody waits for it, and it must not hold up the others.
            proof = migration.flows if migration else Proof()
            if not (proof.outcome and proof.generation == value):
                return f"port {port!r} is not ready: {proof.reason}"
        return None

    def _sign_of_life(self, why: str | None) -> str | None:
        """The time and the reason to write while a generation is held back.

        It is None while we cannot judge, so that the engine goes on without us.
        """
        now = time.monotonic()
        if not why:
            self._holding_since = None
            self._warned = False
            return None
        self._holding_since = self._holding_since or now
        held_for = now - self._holding_since
        if held_for > _WARN_AFTER and not self._warned:
            LOG.warning("Holding the acknowledgement back: %s", why)
            self._warned = True
        blind = not self.host.switch.replica.connected
        ill = self.tracker.loop.problem() or self.tracker.prover.loop.problem()
        if blind or ill or held_for < 1 or now > self._generation_at + _FORGOTTEN_AFTER:
            return None
        second = f"{time.time():.0f} "
        last = self._written[0].get(keys.WAITING) or ""
        return last if last.startswith(second) else second + why

    def _write(
        self, wanted: Mapping[str, str | None], found: Mapping[str, str]
    ) -> None:
        last, at = self._written
        in_flight = (
            wanted.items() <= last.items() and time.monotonic() < at + _ECHO_WITHIN
        )
        if not in_flight and any(found.get(key) != wanted[key] for key in wanted):
            self.host.chassis.set_external_ids(wanted)
            self._written = (wanted, time.monotonic())
            self._writes.inc()
