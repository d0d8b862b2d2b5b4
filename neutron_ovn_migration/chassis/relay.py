"""Passes the bridge's generation on to SB, only while a port is migrating here."""

import time
from collections.abc import Mapping

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.flow_verification import FlowVerifier
from neutron_ovn_migration.ovn import relay as keys
from neutron_ovn_migration.ovn.local import LocalSwitch
from neutron_ovn_migration.ovn.own_chassis import ChassisState, OwnChassis
from neutron_ovn_migration.service.http import PREFIX
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds for SB's copy to show a write of ours, before it is repeated.
_ECHO_WITHIN = 1
_WARN_AFTER = 5


class Relay:
    def __init__(
        self,
        switch: LocalSwitch,
        relaying: bool,
        verifier: FlowVerifier | None,
        registry: prometheus.CollectorRegistry,
    ) -> None:
        self._switch, self._verifier = switch, verifier
        parts = [keys.RELAY] * bool(relaying or verifier) + [keys.VERIFY] * bool(
            verifier
        )
        self.parts = ",".join(parts)
        self._written: tuple[Mapping[str, str], float] = ({}, 0)
        self._generation = 0
        self._suspect: int | None = None
        self._failing_since: float | None = None
        self._warned = False
        self._writes = prometheus.Counter(
            "chassis_writes", "Writes to SB.", [], PREFIX, registry=registry
        )

    def step(self, chassis: OwnChassis) -> float | None:
        """Returns when to look again if it waits for the switch, which tells nobody."""
        # In this order, so that the claims are at least as new as the generation.
        value = self._switch.generation if self._switch.replica.connected else 0
        if not (state := chassis.state()):
            return None
        if state.generation < self._generation:
            self._suspect = value  # From the old count, until it changes.
        self._generation = state.generation
        wanted, failure_reason = {keys.AGENT: self.parts}, None
        if value and value != self._suspect:
            self._suspect = None
            if report := self._report(state, value):
                failure_reason = self._failure_reason(state)
                wanted |= {} if failure_reason else report
        self._note(failure_reason)
        last, at = self._written
        in_flight = (
            wanted.items() <= last.items() and time.monotonic() < at + _ECHO_WITHIN
        )
        if not (wanted.items() <= state.external_ids.items() or in_flight):
            chassis.set_external_ids(wanted)
            self._written = (wanted, time.monotonic())
            self._writes.inc()
        since = self._failing_since
        return None if since is None else 0.02 + (time.monotonic() - since) / 20

    def _report(self, state: ChassisState, value: int) -> dict[str, str]:
        """The keys that SB lacks."""
        names = [keys.RELAYED] * (not state.acks_enabled) + [keys.VERIFIED] * bool(
            self._verifier
        )
        due = state.arriving and value <= state.generation
        return {
            k: str(value)
            for k in names
            if due and state.external_ids.get(k) != str(value)
        }

    def _failure_reason(self, state: ChassisState) -> str | None:
        if not self._verifier:
            return None
        plugged: dict[str, list[int]] = {}  # Of two with one name, OVN binds either.
        for each in self._switch.interfaces():
            if each.ofport:
                plugged.setdefault(each.port, []).append(each.ofport)
        if missing := state.arriving.keys() - plugged.keys():
            return f"port {min(missing)!r} has no working interface"
        ofports = {binding: plugged[port] for port, binding in state.arriving.items()}
        return self._verifier.failure_reason(self._switch.bridge, ofports)

    def _note(self, failure_reason: str | None) -> None:
        now = time.monotonic()
        if not failure_reason:
            self._failing_since, self._warned = None, False
        elif self._failing_since is None:
            self._failing_since = now
        elif now > self._failing_since + _WARN_AFTER and not self._warned:
            LOG.warning("Holding the acknowledgement back: %s", failure_reason)
            self._warned = True
