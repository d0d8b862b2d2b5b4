"""How to reach a hypervisor's Open vSwitch, and which chassis it is."""

import contextlib
import os
from collections.abc import Mapping

from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.remotes import Databases, parse_remotes

_LONGEST_OVERRIDE = 63  # ovn-controller reads no more.


class Switch:
    """The address of a hypervisor's Open vSwitch database, and its chassis's name.

    `databases.sb` is its remote. `chassis_name` is ovn-controller's `-n`.
    """

    def __init__(self, databases: Databases, chassis_name: str | None = None) -> None:
        self.remote = databases.sb
        self.databases = databases
        self._name = chassis_name
        # Over a network it may be another host's, whose files we cannot see.
        if not chassis_name and parse_remotes(self.remote)[0].scheme == "unix":
            folder = os.environ.get("OVN_SYSCONFDIR") or "/etc"
            with (
                contextlib.suppress(OSError),
                open(f"{folder}/system-id-override", "rb") as file,
            ):
                self._name = os.fsdecode(file.readline(_LONGEST_OVERRIDE)).rstrip("\n")

    def connect(self) -> Client:
        return connect(self.remote, VSWITCH, self.databases.timeout, self.databases.tls)

    def chassis(self, external_ids: Mapping[str, str]) -> str:
        """The chassis's name as ovn-controller finds it, by Open_vSwitch.external_ids."""
        return self._name or external_ids.get("system-id", "")

    def setting(self, external_ids: Mapping[str, str], key: str) -> str:
        """Look up a setting. Its key with the chassis's name as a suffix comes first."""
        own = f"{key}-{self.chassis(external_ids)}"
        return external_ids.get(own) or external_ids.get(key, "")


def external_ids_of(ovs: Client) -> dict[str, str]:
    roots = ovs.rows("Open_vSwitch", ["external_ids"])
    return dict(roots[0]["external_ids"][1]) if roots else {}
