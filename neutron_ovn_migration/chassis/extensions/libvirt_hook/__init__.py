"""Answers libvirt's hook, so that an incoming migration waits for its ports' flows."""

import time
from collections.abc import Mapping
from pathlib import Path

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.extensions.libvirt_hook.holds import Holds
from neutron_ovn_migration.chassis.extensions.libvirt_hook.port_manager import (
    PortManager,
)
from neutron_ovn_migration.chassis.extensions.libvirt_hook.server import Server
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.libvirt import read_domain
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.settings import check_seconds

#: Seconds. Nothing depends on that write, and libvirt cannot list domains meanwhile.
_AT_A_STOP = 2


class LibvirtHook(Extension):
    """Passes each of the hook's calls to the holds, or to the port manager."""

    job = "serve libvirt's hook"
    options = (
        cfg.BoolOpt(
            "libvirt_hook",
            default=True,
            help="Answer the hook that 'chassis install' writes, so that an incoming "
            "migration waits for its ports' flows.",
        ),
        cfg.FloatOpt(
            "hook_timeout",
            default=15,
            help="Seconds for which the hook may hold one migration. Meanwhile libvirt "
            "cannot list this host's domains.",
        ),
        cfg.StrOpt(
            "hook_on_timeout",
            default="release",
            choices=["release", "fail"],
            help="Whether the migration then goes on (release), or is aborted (fail).",
        ),
        cfg.BoolOpt(
            "manage_ports",
            default=False,
            help="For libvirt with no manager: prepare, finish and roll back the ports of "
            "incoming migrations. It needs libvirt_hook, and NB.",
        ),
    )

    @classmethod
    def is_enabled(cls, options: cfg.ConfigOpts.GroupAttr) -> bool:
        if options.manage_ports and not options.libvirt_hook:
            raise ConfigError("manage_ports needs libvirt_hook")
        return super().is_enabled(options)

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._timeout = host.options.hook_timeout
        folder = Path(host.options.state_dir)
        check_seconds("hook_timeout", self._timeout)
        self._manager = (
            PortManager(host, tracker) if host.options.manage_ports else None
        )
        self._holds = Holds(host, tracker, self._manager)
        self._server = Server(folder, self._timeout, bool(self._manager), self._answer)
        #: The seconds for which each domain was held at `prepare`.
        self._spent: dict[str, float] = {}

    def start(self) -> None:
        self._server.listen()
        if self._manager:
            self._manager.start()
        self.host.supervisor.start(self._server.loop)

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        if self._manager:
            self._manager.follow(migrations)
        return 1

    def _answer(self, call: str, xml: bytes) -> str:
        """The answer to one call of the hook. Each call has a thread of its own."""
        began = time.monotonic()
        domain = read_domain(xml)
        ports = domain.ports(self.host.switch.interfaces())
        spent = self._spent.pop(domain.name, 0)
        if call == "started" and ports:
            return self._holds.hold(domain.name, ports, began + self._timeout - spent)
        if not self._manager or call not in ("prepare", "booted", "stopped"):
            return ""
        patience = (
            min(self._timeout, _AT_A_STOP) if call == "stopped" else self._timeout
        )
        written = self._manager.write(call, ports, began + patience)
        if call == "prepare":
            self._spent[domain.name] = time.monotonic() - began
        if len(written) < len(ports):
            return f"{self._manager.failure}; the agent keeps trying"
        return ""
