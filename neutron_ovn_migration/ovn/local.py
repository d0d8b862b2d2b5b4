"""A live view of a hypervisor's own Open vSwitch database."""

import dataclasses
from collections.abc import Callable

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.ovn.reports import number_in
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
        "Bridge": ("name", "external_ids", "ports", "datapath_type", "other_config"),
        "Port": ("interfaces", "external_ids"),
        "Interface": ("name", "ofport", "ifindex", "external_ids"),
        "SSL": ("private_key", "certificate", "ca_cert"),
    },
)


@dataclasses.dataclass
class _BridgeView:
    """What is kept of a bridge."""

    external_ids: dict[str, str] = dataclasses.field(default_factory=dict)
    datapath_type: str = ""
    ifindex: int = 0
    #: Their UUIDs. An ofport means something else on another bridge.
    interfaces: set[str] = dataclasses.field(default_factory=set)
    #: Their ofports, by chassis.
    tunnels: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    uplinks: set[int] = dataclasses.field(default_factory=set)


class LocalSwitch:
    """This host's interfaces, integration bridge and OVN settings, kept up to date."""

    def __init__(self, switch: Switch, wake: Callable[[], None]) -> None:
        self._switch = switch
        self._wake = wake
        #: Each gets every change of an interface, and whether it was a deletion.
        self.listeners: list[Callable[[LocalInterface, bool], None]] = []
        self._interfaces: list[LocalInterface] | None = None
        self._bridge_view: _BridgeView | None = None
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
        return number_in(self._view().external_ids, "ovn-nb-cfg")

    @property
    def datapath(self) -> tuple[str, int]:
        """The integration bridge's type of datapath, and its own device's ifindex."""
        view = self._view()
        return view.datapath_type or "system", view.ifindex

    def zone(self, port: str) -> int:
        """The port's conntrack zone, which ovn-controller has emptied; or 0."""
        return number_in(self._view().external_ids, f"ct-zone-{port}")

    def tunnels(self, chassis: str) -> tuple[int, ...]:
        """The ofports of the tunnels to that chassis."""
        return tuple(sorted(self._view().tunnels.get(chassis, ())))

    @property
    def uplinks(self) -> set[int]:
        """The ofports of the patch ports that lead to provider networks."""
        return self._view().uplinks

    @property
    def sticky_bridges(self) -> dict[str, set[int]]:
        """The provider bridges that have Kube-OVN's MAC learning, with their patch ports."""
        with self.replica.lock:
            return {
                row.name: _view_of(row).uplinks
                for row in self.replica.rows("Bridge")
                if row.other_config.get("mac-learning-fallback") == "false"
            }

    def interfaces(self) -> list[LocalInterface]:
        with self.replica.lock:
            self._forget_if_reloaded()
            if self._interfaces is None:
                self._interfaces = list(map(_copy, self.replica.rows("Interface")))
            return self._interfaces

    def plugged(self, port: str) -> tuple[LocalInterface, ...]:
        """The port's working interfaces. Of two with one iface-id, OVN binds either."""
        found = [
            each for each in self.interfaces() if each.port == port and each.ofport
        ]
        return tuple(each for each in found if each.uuid in self._view().interfaces)

    def _view(self) -> _BridgeView:
        with self.replica.lock:
            self._forget_if_reloaded()
            if self._bridge_view is None:
                name = self.bridge
                rows = self.replica.rows("Bridge")
                views = (_view_of(row) for row in rows if row.name == name)
                self._bridge_view = next(views, _BridgeView())
            return self._bridge_view

    def _forget_if_reloaded(self) -> None:
        if self.replica.reloaded():
            self._interfaces = self._bridge_view = None

    def _settings(self) -> dict[str, str]:
        with self.replica.lock:
            root = next(iter(self.replica.rows("Open_vSwitch")), None)
            return mapping(root, "external_ids") if root else {}

    def _changed(self, table: str, event: str, row: Row, old: Row) -> None:
        self._bridge_view = None
        if table == "Interface":
            self._interfaces = None
            for listener in self.listeners:
                listener(_copy(row), event == "delete")
        self._wake()


def _copy(row: Row) -> LocalInterface:
    ofport = max([0, *row.ofport])
    return LocalInterface(str(row.uuid), row.name, ofport, dict(row.external_ids))


def _view_of(bridge: Row) -> _BridgeView:
    view = _BridgeView(dict(bridge.external_ids), bridge.datapath_type)
    for port in bridge.ports:
        # OVN writes the chassis, "@" and the tunnel's addresses.
        chassis = port.external_ids.get("ovn-chassis-id", "").rpartition("@")[0]
        for interface in port.interfaces:
            view.interfaces.add(str(interface.uuid))
            if interface.name == bridge.name:
                view.ifindex = max([0, *interface.ifindex])
            elif "ovn-localnet-port" in port.external_ids:
                view.uplinks.update(interface.ofport)
            elif chassis and (ofport := max([0, *interface.ofport])):
                view.tunnels.setdefault(chassis, []).append(ofport)
    return view
