"""A live view of a hypervisor's own Open vSwitch database."""

import dataclasses
from collections.abc import Callable

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.ovn.reports import generation_in
from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovn.state import LocalInterface
from neutron_ovn_migration.ovn.switch import Switch
from neutron_ovn_migration.ovsdb.compat import Row, mapping
from neutron_ovn_migration.ovsdb.remotes import Tls
from neutron_ovn_migration.ovsdb.replica import Replica

_NEEDS = dataclasses.replace(
    VSWITCH,
    columns={
        "Open_vSwitch": ("external_ids",),
        "Bridge": ("name", "external_ids", "ports"),
        "Port": ("interfaces",),
        "Interface": ("name", "ofport", "external_ids"),
        "SSL": ("private_key", "certificate", "ca_cert"),
    },
)


class LocalSwitch:
    def __init__(self, switch: Switch, wake: Callable[[], None]) -> None:
        self._switch, self._wake = switch, wake
        #: Each gets every change of an interface, and whether it was a deletion.
        self.listeners: list[Callable[[LocalInterface, bool], None]] = []
        self._interfaces: list[LocalInterface] | None = None
        self._members: set[str] | None = None
        self.replica = Replica(switch.remote, switch.databases, _NEEDS, self._changed)

    @property
    def chassis(self) -> str:
        if name := self._switch.chassis(self._settings()):
            return name
        raise ConfigError(
            "this Open vSwitch has no external_ids:system-id; "
            "set [ovn_migration_chassis] chassis_name"
        )

    def setting(self, key: str) -> str:
        return self._switch.setting(self._settings(), key)

    @property
    def bridge(self) -> str:
        return self.setting("ovn-bridge") or "br-int"

    @property
    def tls(self) -> Tls | None:
        """The files that 'ovs-vsctl set-ssl' has named."""
        with self.replica.lock:
            for row in self.replica.rows("SSL"):
                return Tls(
                    **{name: getattr(row, name) for name in _NEEDS.columns["SSL"]}
                )
        return None

    @property
    def generation(self) -> int:
        """What ovn-controller would have put in Chassis_Private.nb_cfg."""
        name = self.bridge
        with self.replica.lock:
            found = [row for row in self.replica.rows("Bridge") if row.name == name]
            return generation_in(found[0].external_ids, "ovn-nb-cfg") if found else 0

    def interfaces(self) -> list[LocalInterface]:
        with self.replica.lock:
            if self.replica.reloaded() or self._interfaces is None:
                self._members = None
                self._interfaces = list(map(_copy, self.replica.rows("Interface")))
            return self._interfaces

    def plugged(self, port: str) -> tuple[LocalInterface, ...]:
        """Its working interfaces. Of two with one iface-id, OVN binds either."""
        found = [
            each for each in self.interfaces() if each.port == port and each.ofport
        ]
        return tuple(each for each in found if each.uuid in self._on_bridge())

    def _on_bridge(self) -> set[str]:
        """The integration bridge's interfaces. Another's ofport would be a stranger's."""
        name = self.bridge
        with self.replica.lock:
            if self._members is None:
                self._members = {
                    str(interface.uuid)
                    for bridge in self.replica.rows("Bridge")
                    if bridge.name == name
                    for port in bridge.ports
                    for interface in port.interfaces
                }
            return self._members

    def _settings(self) -> dict[str, str]:
        with self.replica.lock:
            root = next(iter(self.replica.rows("Open_vSwitch")), None)
            return mapping(root, "external_ids") if root else {}

    def _changed(self, table: str, event: str, row: Row, old: Row) -> None:
        self._members = None
        if table == "Interface":
            self._interfaces = None
            for listener in self.listeners:
                listener(_copy(row), event == "delete")
        self._wake()


def _copy(row: Row) -> LocalInterface:
    ofport = max([0, *row.ofport])
    return LocalInterface(str(row.uuid), row.name, ofport, dict(row.external_ids))
