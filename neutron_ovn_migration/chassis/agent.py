"""The agent on a hypervisor. Each part has its own switch and its own thread."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.arrivals import Arrivals
from neutron_ovn_migration.chassis.flaps import FlapWatch
from neutron_ovn_migration.chassis.floating_ips import FloatingIpAnnouncer
from neutron_ovn_migration.chassis.flow_verification import FlowVerifier
from neutron_ovn_migration.chassis.haproxy import HaproxyProvisioner
from neutron_ovn_migration.chassis.hook.holds import HoldMetrics, Holds
from neutron_ovn_migration.chassis.hook.server import listening
from neutron_ovn_migration.chassis.metadata import Metadata
from neutron_ovn_migration.chassis.port_manager import PortManager
from neutron_ovn_migration.chassis.proof import Host
from neutron_ovn_migration.chassis.relay import Relay
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.core.settings import check_seconds
from neutron_ovn_migration.ovn import relay as keys
from neutron_ovn_migration.ovn.local import LocalSwitch
from neutron_ovn_migration.ovn.own_chassis import OwnChassis
from neutron_ovn_migration.ovn.placement import activation_strategy
from neutron_ovn_migration.ovn.switch import Switch
from neutron_ovn_migration.ovsdb.remotes import Databases, parse_remotes
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger(__name__)

_TICK = 0.5
_RECLAIMS_WITHIN = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts:
    """Each field means what the option of the same name does."""

    chassis_relay: bool
    verify_switch: bool
    metadata: bool
    watch_flaps: bool
    announce_floating_ips: bool
    libvirt_hook: bool
    manage_ports: bool
    heal_activation: bool
    hook_timeout: float
    hook_on_timeout: str
    live_migration_activation_strategy: str
    metadata_proxy_socket: str
    state_dir: str
    ovs_run_dir: str | None
    ovn_run_dir: str | None

    def __post_init__(self) -> None:
        check_seconds("hook_timeout", self.hook_timeout)
        if self.manage_ports and not self.libvirt_hook:
            raise ConfigError("manage_ports needs libvirt_hook")

    @property
    def watch_guests(self) -> bool:
        return self.announce_floating_ips or self.libvirt_hook or self.heal_activation

    @property
    def need_southbound(self) -> bool:
        relaying = self.chassis_relay or self.verify_switch
        return relaying or self.metadata or self.watch_guests


class ChassisAgent:
    def __init__(self, switch: Switch, databases: Databases, parts: Parts) -> None:
        if not (parts.need_southbound or parts.watch_flaps):
            raise ConfigError("every part of the chassis agent is switched off")
        self.registry, self.supervisor = prometheus.CollectorRegistry(), Supervisor()
        self._databases, self._parts = databases, parts
        self._flaps = FlapWatch(parts.state_dir, self.registry)
        seen = self._flaps.see if parts.watch_flaps else lambda *_: None
        self._switch = LocalSwitch(switch, self._wake, seen)
        asks_switch = parts.verify_switch or parts.watch_guests
        self._verifier = _flow_verifier(switch.remote, parts) if asks_switch else None
        verifier = self._verifier if parts.verify_switch else None
        self._relay = Relay(self._switch, parts.chassis_relay, verifier, self.registry)
        self._hold_metrics, self._metadata = HoldMetrics(self.registry), None
        if parts.metadata:
            provisioner = HaproxyProvisioner(
                parts.state_dir,
                parts.metadata_proxy_socket,
                self._switch,
                switch.connect,
            )
            self._metadata = Metadata(provisioner)
        self._refusal: str | None = None
        self._chassis: OwnChassis | None = None
        self._followers: list[Loop] = []
        self._cleanup = contextlib.ExitStack()
        self.connections: dict[str, Callable[[], bool]] = {
            "ovs": lambda: self._switch.replica.connected
        }
        if parts.need_southbound:
            self.connections["southbound"] = lambda: bool(
                self._chassis and self._chassis.connected
            )

    def healthy(self) -> bool:
        return self.supervisor.healthy

    def status(self) -> str:
        return "Watching the chassis"

    def start(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._switch.replica.running(self.supervisor))
            name, loops = self._switch.chassis, []
            if self._parts.need_southbound:
                chassis = self._chassis = OwnChassis(
                    self._databases,
                    name,
                    self.supervisor,
                    self._wake,
                    networks=self._parts.metadata,
                    guests=self._parts.watch_guests,
                )
                stack.callback(chassis.close)
                chassis.follow()
                follow = partial(self._follow, chassis)
                on_stop = partial(self._report_stop, chassis)
                loops.append(Loop("report to SB", follow, on_stop=on_stop))
                if metadata := self._metadata:
                    if not (state := chassis.state()):
                        raise UnreachableError(
                            f"chassis {name!r} has not registered in SB"
                        )
                    if refusal := metadata.refusal(state.external_ids):
                        metadata.withdraw()
                        raise ConfigError(f"{refusal}, so turn 'metadata' off")
                    provision = partial(self._provision, chassis, metadata)
                    loops.append(Loop("provision metadata", provision))
                if self._verifier:
                    host = Host(self._switch, chassis, self._verifier)
                    loops += self._loops_for_guests(host, stack)
            stack.callback(self.supervisor.stop)
            self._followers = loops
            saver = Loop("save the flaps", self._save_flaps, on_stop=self._flaps.save)
            self.supervisor.start(*loops, saver)
            self._cleanup = stack.pop_all()
        on = [k for k, value in vars(self._parts).items() if value is True]
        LOG.info("Watching chassis %r: %s", name, ", ".join(on))

    def stop(self) -> None:
        self._cleanup.close()

    def _loops_for_guests(
        self, host: Host, stack: contextlib.ExitStack
    ) -> Iterator[Loop]:
        parts, manager = self._parts, None
        if parts.announce_floating_ips:
            yield Loop("announce floating IPs", FloatingIpAnnouncer(host).step)
        if parts.manage_ports:
            strategy = activation_strategy(parts.live_migration_activation_strategy)
            manager = PortManager(self._databases, host.chassis.name, strategy)
            yield manager.loop
        if manager or parts.heal_activation:
            arrivals = Arrivals(host, manager, parts.heal_activation)
            yield Loop("watch arriving guests", arrivals.step)
        if parts.libvirt_hook:
            timeout, fail = parts.hook_timeout, parts.hook_on_timeout == "fail"
            holds = Holds(host, manager, self._hold_metrics, timeout, fail)
            yield stack.enter_context(
                listening(parts.state_dir, timeout, bool(manager), holds.answer)
            )

    def _wake(self) -> None:
        for loop in self._followers:
            loop.wake()

    def _save_flaps(self) -> float:
        self._flaps.save()
        return _TICK

    def _follow(self, chassis: OwnChassis) -> float:
        chassis.follow()
        pause = self._relay.step(chassis) if self._relay.parts else None
        return min(pause or _TICK, _TICK)

    def _report_stop(self, chassis: OwnChassis) -> None:
        if self._relay.parts:
            chassis.set_external_ids({keys.AGENT: keys.STOPPED})

    def _provision(self, chassis: OwnChassis, metadata: Metadata) -> float:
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
        return _TICK


def _flow_verifier(remote: str, parts: Parts) -> FlowVerifier:
    """By default, look beside the database's socket, and never at another OVS's."""
    first = parse_remotes(remote)[0]
    beside = os.path.dirname(first.address) if first.scheme == "unix" else None
    if not (folder := parts.ovs_run_dir or os.environ.get("OVS_RUNDIR") or beside):
        raise ConfigError("to ask the switch, set [ovn_migration_chassis] ovs_run_dir")
    if given := parts.ovn_run_dir or os.environ.get("OVN_RUNDIR"):
        return FlowVerifier(folder, [given])
    return FlowVerifier(folder, [folder, os.path.normpath(f"{folder}/../ovn")])
