"""Looks at SB and at the switch on behalf of one arriving port."""

import time
from dataclasses import dataclass

from neutron_ovn_migration.chassis.flow_verification import FlowVerifier
from neutron_ovn_migration.chassis.openflow import Bridge
from neutron_ovn_migration.chassis.proof_rule import STILL_FOR, Look, Verdict, judge
from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.core.frames import mac_bytes
from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.ovn.local import LocalSwitch
from neutron_ovn_migration.ovn.own_chassis import OwnChassis, OwnPort

#: Seconds that northd is given to pass a request on.
_REQUEST_WITHIN = 1.0
#: Seconds after which SB is asked for a flow that the switch lacks. That scans a table.
_ASK_AFTER = STILL_FOR / 2


@dataclass(frozen=True)
class Host:
    switch: LocalSwitch
    chassis: OwnChassis
    verifier: FlowVerifier


class Proof:
    def __init__(self, host: Host, name: str, *, request_is_due: bool = False) -> None:
        """With `request_is_due`, NB is known to request the port here."""
        self._host, self._name, self._request_is_due = host, name, request_is_due
        self._began = self._changed_at = time.monotonic()
        #: The port and its subports.
        self.ports: list[lookups.LogicalPort] = []
        self._flows: dict[str, str | None] = {}
        self._last: Look | None = None

    def check(self) -> Verdict:
        """One look, which may take seconds. It raises no MigrationError."""
        last, self._last = self._last, None
        try:
            return self._check(last)
        except MigrationError as error:
            return Verdict(None, str(error))

    def _check(self, last: Look | None) -> Verdict:
        host = self._host
        if (ports := host.chassis.ports()) is None:
            raise UnreachableError("SB is out of reach, or has no chassis of this name")
        own = ports.get(self._name)
        if not self.ports or (own and own.row != self.ports[0].row):
            self.ports = lookups.with_subports(host.chassis.client, self._name)
        if not self.ports:
            return Verdict(Outcome.UNVERIFIED, "SB has no such port")
        if not (own and own.requested):
            if self._request_is_due:
                return Verdict(None, "ovn-northd has not passed the request on")
            in_time = time.monotonic() < self._began + _REQUEST_WITHIN
            reason = "its requested-chassis does not name this host"
            return Verdict(None if in_time else Outcome.UNVERIFIED, reason)
        if not (plugged := host.switch.plugged(self._name)):
            return Verdict(None, "it has no working interface in Open vSwitch")
        if not own.claimed:
            return Verdict(None, "ovn-controller has not claimed it")
        generation = host.switch.generation  # Before the flows that it speaks for.
        with host.verifier.settled_switch(host.switch.bridge) as switch:
            look = self._look(switch, own, [e.ofport or 0 for e in plugged], generation)
        if look != last:
            self._changed_at = time.monotonic()
        self._last, unchanged_for = look, time.monotonic() - self._changed_at
        for port in self.ports if unchanged_for > _ASK_AFTER else ():
            if port.name in look.not_delivered[:1] and port.name not in self._flows:
                self._flows[port.name] = lookups.delivery_flow(
                    host.chassis.client, port
                )
                return judge(look, 0)
        return judge(look, unchanged_for)

    def _look(
        self, switch: Bridge, own: OwnPort, ofports: list[int], generation: int
    ) -> Look:
        def is_delivered(port: lookups.LogicalPort, mac: str) -> bool:
            if flow := self._flows.get(port.name):
                return switch.has_logical_flow(flow, port.datapath_key)
            return switch.delivers(port.datapath_key, mac_bytes(mac), port.key)

        state = self._host.chassis.state()
        latest = state.generation if state else 0
        claimed_at = latest if own.claimed_at is None else own.claimed_at
        not_admitted = tuple(
            port.name
            for port in self.ports
            if not any(switch.admits(port.row, ofport) for ofport in ofports)
        )
        not_delivered = tuple(
            port.name
            for port in self.ports
            if port.mac and not is_delivered(port, port.mac)
        )
        return Look(
            port=self._name,
            not_admitted=not_admitted,
            not_delivered=not_delivered,
            no_address=tuple(port.name for port in self.ports if not port.mac),
            empty=bool(not_admitted) and switch.is_empty(),
            flow_due=any(self._flows.get(name) for name in not_delivered),
            bumped=claimed_at < latest,
            acknowledged=claimed_at < generation <= latest,
        )
