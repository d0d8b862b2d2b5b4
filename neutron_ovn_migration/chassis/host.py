"""This hypervisor: its Open vSwitch, its ovn-controller and its part of SB.

Whatever the options leave out is taken from where ovn-controller takes it.
"""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator

import prometheus_client as prometheus

from neutron_ovn_migration.chassis.switch import openflow
from neutron_ovn_migration.chassis.switch.bridge import Bridge
from neutron_ovn_migration.chassis.switch.controller import Controller, control_sockets
from neutron_ovn_migration.conf.configuration import Configuration
from neutron_ovn_migration.conf.options import OVS_RUN_DIR
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.ovn.local import LocalSwitch
from neutron_ovn_migration.ovn.own_chassis import OwnChassis
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.remotes import Databases, Remote, parse_remotes
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger(__name__)

#: Seconds between tries of a switch that has turned us away. It logs each one.
_KNOCK_EVERY = 10
_VSWITCHD_TIMEOUT = 5


class Host:
    """The agent's connections to the local database, the switch, ovn-controller and SB.

    `ovs`, `nb` and `sb` are the command's flags.
    """

    def __init__(
        self,
        configuration: Configuration,
        ovs: str | None,
        nb: str | None,
        sb: str | None,
    ) -> None:
        self.configuration = configuration
        self._flags = {"nb": nb, "sb": sb}
        self.options = configuration.conf.ovn_migration_chassis
        self.registry = prometheus.CollectorRegistry()
        self.supervisor = Supervisor()
        #: Called at each change of either database. They must not block.
        self.on_change: list[Callable[[], None]] = []
        if remote := configuration.remote("sb", sb):
            parse_remotes(remote)  # So that `chassis install` refuses a malformed one.
        #: Keys for Chassis_Private.external_ids, by which extensions make themselves known.
        self.abilities: dict[str, Callable[[], str | None]] = {}
        self.ovs = configuration.switch(ovs)
        self.switch = LocalSwitch(self.ovs, self._changed)
        self.chassis = OwnChassis(self.supervisor, self._changed)
        first = parse_remotes(self.ovs.remote)[0]
        beside = (
            os.path.dirname(first.address) if first.scheme == "unix" else OVS_RUN_DIR
        )
        self.run_dir = self.options.ovs_run_dir or os.getenv("OVS_RUNDIR") or beside
        given = self.options.ovn_run_dir or os.getenv("OVN_RUNDIR")
        usual = [os.path.normpath(f"{self.run_dir}/../ovn"), self.run_dir]
        self.controller = Controller([given] if given else usual)
        self._has_seen_bridge = self._has_knocked = False
        #: Why the switch last turned us away, and when.
        self._shut_out = ""
        self._shut_out_at = 0.0
        self._followed: object = None
        self.loop = Loop("follow the chassis", self._step)

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Connect to the local database and to SB, for the length of the block.

        Raises UnreachableError unless both answer, and SB has the chassis.
        """
        with (
            self.switch.replica.running(self.supervisor),
            contextlib.closing(self.chassis),
        ):
            self._followed = None
            self._follow()
            if not self.chassis.state():
                raise UnreachableError(f"SB has no chassis named {self.chassis.name!r}")
            if why := self.blind_spot:
                LOG.warning("Arriving ports will go unverified: %s", why)
            yield

    @property
    def can_ask_bridge(self) -> bool:
        return self._has_seen_bridge and not self._shut_out

    @property
    def blind_spot(self) -> str | None:
        """Why the flows cannot be proved, if waiting would not change that."""
        if not self._has_seen_bridge:
            return f"the switch has no socket {self._bridge_socket!r}; set ovs_run_dir"
        if self._shut_out:
            return self._shut_out
        if not self.controller.was_seen:
            where = " or ".join(map(repr, self.controller.folders))
            return f"ovn-controller has no socket in {where}; set ovn_run_dir"
        return None

    @contextlib.contextmanager
    def bridge(self) -> Iterator[Bridge]:
        """A new OpenFlow connection to the integration bridge."""
        try:
            with openflow.connected(self._bridge_socket) as channel:
                self._shut_out = ""
                yield Bridge(channel)
        except openflow.ShutOutError as error:
            if not self._shut_out:
                LOG.warning("Arriving ports will go unverified: %s", error)
            self._shut_out_at = time.monotonic()
            self._shut_out = str(error)
            raise

    def vswitchd(self) -> Client:
        """A new connection to ovs-vswitchd's control socket."""
        for path in control_sockets([self.run_dir], "ovs-vswitchd"):
            with contextlib.suppress(UnreachableError):
                return Client(Remote("unix", str(path)), "", _VSWITCHD_TIMEOUT)
        raise UnreachableError(
            f"ovs-vswitchd has no control socket in {self.run_dir!r}"
        )

    def database(self, db: str) -> Databases:
        """How to reach "sb" or "nb" now."""
        found = self.switch.setting("ovn-remote") if db == "sb" else ""
        return self.configuration.one_database(
            db, self._flags[db], found, self.switch.tls
        )

    @property
    def _bridge_socket(self) -> str:
        return os.path.join(self.run_dir, f"{self.switch.bridge}.mgmt")

    def _changed(self) -> None:
        for wake in self.on_change:
            wake()

    def _step(self) -> float:
        try:
            self._follow()
        except UnreachableError as error:
            if self._followed is None:  # It has never answered, so it may be wrong.
                raise ConfigError(str(error)) from None
            raise
        if not self.switch.replica.connected:
            self.loop.report(UnreachableError(f"lost {self.ovs.remote}"))
        elif not self.chassis.state():
            lost = "its Chassis row" if self.chassis.connected else "SB"
            self.loop.report(UnreachableError(f"lost {lost}"))
        return 0.25

    def _follow(self) -> None:
        switch = self.switch
        self._look_for_bridge()
        self.controller.look_for_socket()
        if not switch.replica.connected:
            return
        probe = switch.setting("ovn-remote-probe-interval")
        settings = (switch.chassis, switch.setting("ovn-remote"), switch.tls, probe)
        if settings != self._followed:
            self._followed = None
            self._connect_to_southbound(switch.chassis, probe)
            self._followed = settings
        self.chassis.follow()

    def _look_for_bridge(self) -> None:
        self._has_seen_bridge = self._has_seen_bridge or os.path.exists(
            self._bridge_socket
        )
        if not (self._has_seen_bridge and self._followed):
            return  # A switch that is stalled must not hold up the start.
        is_due = self._shut_out and time.monotonic() > self._shut_out_at + _KNOCK_EVERY
        if is_due or not self._has_knocked:
            self._has_knocked = True
            with contextlib.suppress(UnreachableError), self.bridge():
                pass

    def _connect_to_southbound(self, name: str, probe: str) -> None:
        try:
            databases = self.database("sb")
            if probe.isdecimal() and self.configuration.probes_by_default:
                databases = dataclasses.replace(
                    databases, probe_interval=int(probe) / 1000
                )
            self.chassis.use(databases, name)
        except ConfigError as error:
            if self.configuration.remote("sb", self._flags["sb"]):
                raise
            # The database can be mended under us, which a file cannot.
            raise UnreachableError(f"by Open vSwitch's ovn-remote, {error}") from None
