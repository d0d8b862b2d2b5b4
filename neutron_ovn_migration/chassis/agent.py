"""The agent on a hypervisor. Each part has its own switch and its own thread."""

import contextlib
import dataclasses
import logging
import os
import threading
import time
from collections.abc import Callable

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.flaps import FlapWatch
from neutron_ovn_migration.chassis.flow_verification import FlowVerifier
from neutron_ovn_migration.chassis.haproxy import HaproxyProvisioner
from neutron_ovn_migration.chassis.metadata import Metadata
from neutron_ovn_migration.chassis.relay import Relay
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.ovn import relay as keys
from neutron_ovn_migration.ovn.local import LocalSwitch
from neutron_ovn_migration.ovn.own_chassis import OwnChassis
from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovsdb.client import connect
from neutron_ovn_migration.ovsdb.remotes import Databases, parse_remotes
from neutron_ovn_migration.service.supervisor import Loops

LOG = logging.getLogger(__name__)

_TICK = 0.5
_RECLAIMS_WITHIN = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts:
    """Each field means what the option of the same name does."""

    chassis_relay: bool
    verify_switch: bool
    metadata: bool
    watch_flaps: bool
    metadata_proxy_socket: str
    state_dir: str
    ovs_run_dir: str | None
    ovn_run_dir: str | None

    @property
    def need_southbound(self) -> bool:
        return self.chassis_relay or self.verify_switch or self.metadata


class ChassisAgent:
    def __init__(self, remote: str, databases: Databases, parts: Parts) -> None:
        if not (parts.need_southbound or parts.watch_flaps):
            raise ConfigError("every part of the chassis agent is switched off")
        self.registry = prometheus.CollectorRegistry()
        self._databases, self._parts = databases, parts
        self._wakes = (threading.Event(), threading.Event())
        self._flaps = FlapWatch(parts.state_dir, self.registry)
        seen = self._flaps.see if parts.watch_flaps else lambda *_: None
        self._switch = LocalSwitch(remote, databases, self._wake, seen)
        verifier = _flow_verifier(remote, parts) if parts.verify_switch else None
        self._relay = Relay(self._switch, parts.chassis_relay, verifier, self.registry)
        self._metadata = None
        if parts.metadata:
            provisioner = HaproxyProvisioner(
                parts.state_dir,
                parts.metadata_proxy_socket,
                self._switch,
                lambda: connect(remote, VSWITCH, databases.timeout, databases.tls),
            )
            self._metadata = Metadata(provisioner)
        self._refusal: str | None = None
        self._chassis: OwnChassis | None = None
        self._loops, self._cleanup = Loops(), contextlib.ExitStack()
        self.connections: dict[str, Callable[[], bool]] = {
            "ovs": lambda: self._switch.replica.connected
        }
        if parts.need_southbound:
            self.connections["southbound"] = lambda: bool(
                self._chassis and self._chassis.connected
            )

    def healthy(self) -> bool:
        return self._loops.healthy

    def start(self) -> None:
        """Raises UnreachableError if a database is down; calling again is safe."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._switch.replica.running())
            name = self._switch.chassis
            jobs: list[Callable[[], object]] = [self._save_flaps]
            if self._parts.need_southbound:
                chassis = self._chassis = OwnChassis(
                    self._databases, name, self._wake, self._parts.metadata
                )
                stack.callback(chassis.close)
                chassis.follow()
                jobs.append(lambda: self._follow(chassis))
                if metadata := self._metadata:
                    if not (state := chassis.state()):
                        raise UnreachableError(
                            f"chassis {name!r} has not registered in SB"
                        )
                    if refusal := metadata.refusal(state.external_ids):
                        metadata.withdraw()
                        raise ConfigError(f"{refusal}, so turn 'metadata' off")
                    jobs.append(lambda: self._provision(chassis, metadata))
            stack.callback(self._loops.stop, self._on_stop)
            stack.callback(self._wake)
            stack.callback(self._loops.stopping.set)
            self._loops.start(*jobs)
            self._cleanup = stack.pop_all()
        on = [k for k, value in vars(self._parts).items() if value is True]
        LOG.info("Watching chassis %r: %s", name, ", ".join(on))

    def stop(self) -> None:
        self._cleanup.close()

    def _wake(self) -> None:
        for event in self._wakes:
            event.set()

    def _on_stop(self) -> None:
        self._flaps.save()
        if self._chassis and self._relay.parts:
            self._chassis.set_external_ids({keys.AGENT: keys.STOPPED})

    def _save_flaps(self) -> None:
        self._loops.stopping.wait(_TICK)
        self._flaps.save()

    def _follow(self, chassis: OwnChassis) -> None:
        self._wakes[0].clear()
        chassis.follow()
        pause = self._relay.step(chassis) if self._relay.parts else None
        self._wakes[0].wait(min(pause or _TICK, _TICK))

    def _provision(self, chassis: OwnChassis, metadata: Metadata) -> None:
        self._wakes[1].clear()
        state, networks = chassis.state(), chassis.networks()
        if state and networks and self._switch.replica.connected:
            refusal = metadata.refusal(state.external_ids)
            if refusal and not self._refusal:
                LOG.error("%s, so ours is torn down", refusal)
            self._refusal = refusal
            if refusal:
                metadata.withdraw()
            else:
                reclaiming = time.monotonic() < chassis.replaced_at + _RECLAIMS_WITHIN
                metadata.reconcile(networks, keep_all=reclaiming)
        self._wakes[1].wait(_TICK)


def _flow_verifier(remote: str, parts: Parts) -> FlowVerifier:
    """By default, look beside the database's socket, and never at another OVS's."""
    first = parse_remotes(remote)[0]
    beside = os.path.dirname(first.address) if first.scheme == "unix" else None
    if not (folder := parts.ovs_run_dir or os.environ.get("OVS_RUNDIR") or beside):
        raise ConfigError("verify_switch needs [ovn_migration_chassis] ovs_run_dir")
    if given := parts.ovn_run_dir or os.environ.get("OVN_RUNDIR"):
        return FlowVerifier(folder, [given])
    return FlowVerifier(folder, [folder, os.path.normpath(f"{folder}/../ovn")])
