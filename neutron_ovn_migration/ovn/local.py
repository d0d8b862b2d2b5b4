"""A live view of a hypervisor's own Open vSwitch database."""

import dataclasses
import re
from collections.abc import Callable, Mapping

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.frames import MAC
from neutron_ovn_migration.ovn.relay import generation_in
from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovn.switch import Switch
from neutron_ovn_migration.ovsdb.compat import Row
from neutron_ovn_migration.ovsdb.replica import Replica

_NEEDS = dataclasses.replace(
    VSWITCH,
    columns={
        "Open_vSwitch": ("external_ids",),
        "Bridge": ("name", "external_ids"),
        "Interface": ("name", "ofport", "external_ids"),
    },
)


@dataclasses.dataclass(frozen=True)
class LocalInterface:
    uuid: str
    name: str
    ofport: int | None
    external_ids: Mapping[str, str]

    @property
    def port(self) -> str:
        return self.external_ids.get("iface-id", "")

    @property
    def mac(self) -> str | None:
        """Its guest's, if whoever plugged it has said."""
        text = self.external_ids.get("attached-mac", "")
        return text.lower() if re.fullmatch(MAC, text) else None

    @property
    def installed(self) -> bool:
        return self.external_ids.get("ovn-installed") == "true"


class LocalSwitch:
    """`seen(interface, deleted)` gets every change, in order, and must not block."""

    def __init__(
        self,
        switch: Switch,
        wake: Callable[[], None],
        seen: Callable[[LocalInterface, bool], None],
    ) -> None:
        self._switch, self._wake, self._seen = switch, wake, seen
        self.replica = Replica(switch.remote, switch.databases, _NEEDS, self._changed)

    @property
    def chassis(self) -> str:
        if name := self._switch.chassis(self._settings()):
            return name
        raise ConfigError(
            "this Open vSwitch has no external_ids:system-id; "
            "set [ovn_migration_chassis] chassis_name"
        )

    @property
    def bridge(self) -> str:
        return self._switch.setting(self._settings(), "ovn-bridge") or "br-int"

    @property
    def generation(self) -> int:
        """What ovn-controller would have put in Chassis_Private.nb_cfg."""
        name = self.bridge
        with self.replica.lock:
            found = [row for row in self.replica.rows("Bridge") if row.name == name]
            return generation_in(found[0].external_ids, "ovn-nb-cfg") if found else 0

    def interfaces(self) -> list[LocalInterface]:
        with self.replica.lock:
            return [_copy(row) for row in self.replica.rows("Interface")]

    def plugged(self, port: str) -> list[LocalInterface]:
        """Its working interfaces. Of two with one iface-id, OVN binds either."""
        return [e for e in self.interfaces() if e.port == port and e.ofport]

    @property
    def hostname(self) -> str:
        return self._switch.setting(self._settings(), "hostname")

    def _settings(self) -> dict[str, str]:
        with self.replica.lock:
            root = next(iter(self.replica.rows("Open_vSwitch")), None)
            return dict(root.external_ids) if root else {}

    def _changed(self, table: str, event: str, row: Row, old: Row) -> None:
        if table == "Interface":
            self._seen(_copy(row), event == "delete")
        self._wake()


def _copy(row: Row) -> LocalInterface:
    ofport = row.ofport[0] if row.ofport and row.ofport[0] > 0 else None
    return LocalInterface(str(row.uuid), row.name, ofport, dict(row.external_ids))
