"""Questions the switch for every port that arrives or is waited for, all in one loop."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterable

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.chassis.switch.bridge import Bridge
from neutron_ovn_migration.chassis.switch.proof_rule import (
    STILL_FOR,
    Look,
    Proof,
    judge,
)
from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.core.frames import mac_bytes
from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.ovn.state import OwnPort
from neutron_ovn_migration.service.supervisor import Loop

NOT_REQUESTED = "its requested-chassis does not name this host"
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.25
#: Seconds after which SB is asked for a flow that the switch lacks. That scans a table.
_ASK_AFTER = STILL_FOR / 2
_STUCK_AFTER = 30


class Prover:
    """Keeps a Proof for each arriving port, and lets the hook wait for fresh ones."""

    def __init__(
        self,
        host: Host,
        arriving: Callable[[], list[Migration]],
        on_change: Callable[[], None],
    ) -> None:
        self._host = host
        self._arriving = arriving
        self._on_change = on_change
        self._probes: dict[str, _Probe] = {}
        self._waits: dict[threading.Event, dict[str, Proof]] = {}
        self.loop = Loop("prove the flows", self._step, _STUCK_AFTER)

    def latest(self, port: str) -> Proof:
        probe = self._probes.get(port)
        return probe.proof if probe else Proof()

    def wait(self, ports: Iterable[str], deadline: float) -> dict[str, Proof]:
        """Return once each port has an outcome from after this call, or at the deadline."""
        done = threading.Event()
        proofs = dict.fromkeys(ports, Proof())
        self._waits[done] = proofs
        self.loop.wake()
        done.wait(deadline - time.monotonic())
        del self._waits[done]
        return {
            port: proof
            if proof.outcome
            else Proof(None, self._obstacle(port) or proof.reason)
            for port, proof in proofs.items()
        }

    def _obstacle(self, name: str) -> str | None:
        """Why it is too early to ask the switch, if it is."""
        if (ports := self._host.chassis.ports()) is None:
            return "SB is out of reach, or has no chassis of this name"
        if not (name in ports and ports[name].requested):
            return f"{NOT_REQUESTED}, or ovn-northd has not passed that on"
        if not self._host.switch.plugged(name):
            return "it has no working interface in Open vSwitch"
        return None if ports[name].claimed else "ovn-controller has not claimed it"

    def _step(self) -> float:
        waits = self._waits.copy()
        host = self._host
        awaited = {p for each in waits.values() for p in each if not each[p].outcome}
        generation = host.switch.generation  # Before the flows that it speaks for.
        ports = host.chassis.ports() or {}
        probes = {}
        due = []
        for name in awaited.union(each.port.name for each in self._arriving()):
            if name not in ports or self._obstacle(name):
                continue
            probe = self._probes.get(name)
            port = ports[name]
            if not (probe and probe.is_for(port)):
                probe = _Probe(host, port)
            probes[name] = probe
            proof = probe.proof
            if name in awaited or not proof.outcome or proof.generation != generation:
                due.append(probe)
        before = {name: probe.proof for name, probe in self._probes.items()}
        self._probes = probes
        if due:
            self._ask(due, generation)
        after = {name: probe.proof for name, probe in probes.items()}
        if after != before:
            self._on_change()
        for done, proofs in waits.items():
            proofs |= {
                p: after[p] for p in proofs if p in after and not proofs[p].outcome
            }
            if all(proof.outcome for proof in proofs.values()):
                done.set()
        ages = [time.monotonic() - each.began for each in due if not each.proof.outcome]
        return min(_FIRST_PAUSE + min(ages) / 40, _LONGEST_PAUSE) if ages else math.inf

    def _ask(self, probes: list["_Probe"], generation: int) -> None:
        try:
            proofs = self._prove(probes, generation)
        except MigrationError as error:
            proofs = [each.interrupt(str(error)) for each in probes]
        blind_spot = self._host.blind_spot
        for probe, proof in zip(probes, proofs, strict=True):
            # With only ovn-controller unseen, the switch is still worth waiting for.
            if blind_spot and (proof.outcome or not self._host.can_ask_bridge):
                proof = Proof(Outcome.UNVERIFIED, blind_spot)
            probe.proof = dataclasses.replace(proof, generation=generation)

    def _prove(self, probes: list["_Probe"], generation: int) -> list[Proof]:
        controller = self._host.controller
        busy = controller.why_busy()
        if busy and not any(each.is_acknowledged(generation) for each in probes):
            return [each.interrupt(busy) for each in probes]  # We would only slow it.
        with self._host.bridge() as bridge:
            looks = []
            for probe in probes:
                self.loop.beat()
                looks.append(probe.look(bridge, generation))
            busy = busy or controller.why_busy()
            bridge.channel.barrier()  # So it has not restarted since.
        return [p.conclude(look, busy) for p, look in zip(probes, looks, strict=True)]


class _Probe:
    """What has been learnt about one port, for as long as its claim stands."""

    def __init__(self, host: Host, port: OwnPort) -> None:
        self._host = host
        self.port = port
        self.proof = Proof()
        self.began = self._changed_at = time.monotonic()
        self._claimed_at = port.claimed_at
        #: The port and its subports, and the logical flows that SB has for them.
        self._family: list[lookups.LogicalPort] = []
        self._flows: dict[str, str | None] = {}
        self._last: Look | None = None

    def is_for(self, port: OwnPort) -> bool:
        return (port.row, port.claimed_at) == (self.port.row, self.port.claimed_at)

    def is_acknowledged(self, generation: int) -> bool:
        latest = self._latest()
        self._claimed_at = min(self._claimed_at, latest)  # The counter can be restored.
        return self._claimed_at < generation <= latest

    def interrupt(self, reason: str) -> Proof:
        self._last = None
        return Proof(None, reason)

    def look(self, bridge: Bridge, generation: int) -> Look:
        name = self.port.name
        acknowledged = self.is_acknowledged(generation)
        ofports = [each.ofport for each in self._host.switch.plugged(name)]

        def is_admitted(row: str) -> bool:
            return any(bridge.admits(row, ofport) for ofport in ofports)

        def is_delivered(port: lookups.LogicalPort, mac: str) -> bool:
            if flow := self._flows.get(port.name):
                return bridge.has_logical_flow(flow, port.datapath_key)
            return bridge.delivers(port.datapath_key, mac_bytes(mac), port.key)

        if acknowledged and is_admitted(self.port.row):
            return Look(port=name, bumped=True, acknowledged=True)
        if not self._family:
            self._family = lookups.with_subports(self._host.chassis.client, name)
        family = self._family
        not_admitted = tuple(each.name for each in family if not is_admitted(each.row))
        not_delivered = tuple(
            each.name
            for each in family
            if each.mac and not is_delivered(each, each.mac)
        )
        return Look(
            port=name,
            not_admitted=not_admitted if family else (name,),
            not_delivered=not_delivered,
            no_address=tuple(each.name for each in family if not each.mac),
            empty=bool(not_admitted) and bridge.is_empty(),
            flow_due=any(self._flows.get(each) for each in not_delivered),
            bumped=self._claimed_at < self._latest(),
            acknowledged=acknowledged,
        )

    def conclude(self, look: Look, busy: str | None) -> Proof:
        if look != self._last:
            self._last = look
            self._changed_at = time.monotonic()
        unchanged_for = time.monotonic() - self._changed_at
        if unchanged_for > _ASK_AFTER:
            for port in self._family:
                if port.name in look.not_delivered[:1] and port.name not in self._flows:
                    sb = self._host.chassis.client
                    self._flows[port.name] = lookups.delivery_flow(sb, port)
                    unchanged_for = 0
        return judge(look, busy, unchanged_for)

    def _latest(self) -> int:
        state = self._host.chassis.state()
        return state.generation if state else self._claimed_at
