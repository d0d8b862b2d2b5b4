"""Kube-OVN's pod ports, by owner, and the chassis that they can be pinned to."""

import contextlib
import dataclasses
import functools
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from neutron_ovn_migration.ovn.placement import (
    KUBE_OVN,
    REQUESTED,
    Placement,
    placement_of,
)
from neutron_ovn_migration.ovn.ports import activate, write_placements
from neutron_ovn_migration.ovn.rows import ACTIVATED
from neutron_ovn_migration.ovn.schema import NORTHBOUND, PORTS, SOUTHBOUND
from neutron_ovn_migration.ovsdb.compat import Row
from neutron_ovn_migration.ovsdb.operations import as_dict, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.ovsdb.replica import Replica
from neutron_ovn_migration.service.supervisor import Supervisor

_OWNER = re.compile(r"[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*")
_OURS = [["external_ids", "includes", ["map", [["vendor", KUBE_OVN]]]]]
_NB = dataclasses.replace(
    NORTHBOUND, columns={PORTS: ("name", "type", "options", "external_ids")}
)
_SB = dataclasses.replace(
    SOUTHBOUND,
    columns={
        "Chassis": ("name", "hostname"),
        "Port_Binding": ("logical_port", "chassis", "additional_chassis", "options"),
    },
)
#: A port that has just lost its pin may change hands twice before the repair. Newer
#: OVN lets a fight change hands every 2 s.
_FIGHT, _FIGHT_WITHIN = 3, 6
#: Seconds. An activation only saves time, so it must not keep a worker for long.
_ACTIVATE_WITHIN = 2


def owner_of(external_ids: Mapping[str, str]) -> str | None:
    """NAMESPACE/NAME of the VMI or the pod. Port names cannot be parsed for it."""
    owner = external_ids.get("pod", "")
    ours = external_ids.get("vendor") == KUBE_OVN and _OWNER.fullmatch(owner)
    return owner if ours else None


def egress_node(external_ids: Mapping[str, str]) -> str | None:
    """The node through which the members of this port group reach the outside, if any."""
    return external_ids.get("node") if "subnet" in external_ids else None


@dataclasses.dataclass(frozen=True, slots=True)
class VmPort:
    """A Logical_Switch_Port of Kube-OVN's, with its `options`."""

    uuid: str
    name: str
    options: tuple[tuple[str, str], ...]

    @property
    def placement(self) -> Placement:
        return placement_of(dict(self.options))


class KubeOvnPorts:
    """A live view of Kube-OVN's ports and chassis, and the writes to those ports.

    It calls `changed(owner)` when an owner's ports change, and `seen(port, True)` at an
    activation or `seen(port, False)` at a flap. Neither may block.
    """

    def __init__(
        self,
        databases: Databases,
        changed: Callable[[str], None],
        seen: Callable[[str, bool], None],
    ) -> None:
        self._databases = databases
        self._changed = changed
        self._seen = seen
        self.northbound = Replica(
            databases.nb, databases, _NB, self._see_port, {PORTS: _OURS}
        )
        self.southbound = Replica(
            databases.sb, databases, _SB, self._see_southbound, {"Port_Binding": _OURS}
        )
        #: The names of the chassis that have each name or host name.
        self.fleet: dict[str, list[str]] = {}
        self._fleet_changed = False
        self._ports: dict[str, dict[str, VmPort]] = {}
        self._owners: dict[str, str] = {}
        self._takeovers: dict[str, list[float]] = {}

    @contextlib.contextmanager
    def watching(self, supervisor: Supervisor) -> Iterator[None]:
        databases = self._databases
        self._writer = ReconnectingClient(databases, NORTHBOUND)
        impatient = dataclasses.replace(databases, timeout=_ACTIVATE_WITHIN)
        self._activator = ReconnectingClient(impatient, SOUTHBOUND)
        with (
            contextlib.closing(self._writer),
            contextlib.closing(self._activator),
            self.northbound.running(supervisor),
            self.southbound.running(supervisor),
        ):
            self.catch_up()
            yield

    def catch_up(self) -> bool:
        """Follow reloads and the fleet, often. Return whether all VMs need a look."""
        self._writer.close_if_idle()
        self._activator.close_if_idle()
        with self.northbound.lock:
            if reloaded := self.northbound.reloaded():
                present = {row.name for row in self.northbound.rows(PORTS)}
                for name in self._owners.keys() - present:
                    self._forget(name)
        before = self.fleet
        with self.southbound.lock:
            changed = self.southbound.reloaded() or self._fleet_changed
            if changed and self.southbound.connected:
                fleet: dict[str, list[str]] = {}
                for row in self.southbound.rows("Chassis"):
                    for name in {row.name, row.hostname}:
                        fleet.setdefault(name, []).append(row.name)
                self.fleet = fleet
                self._fleet_changed = False
            recent = time.monotonic() - _FIGHT_WITHIN
            self._takeovers = {
                p: t for p, t in self._takeovers.items() if t[-1] > recent
            }
        return reloaded or self.fleet != before

    def ports_of(self, owner: str) -> list[VmPort]:
        with self.northbound.lock:  # So never half of one transaction.
            return list(self._ports.get(owner, {}).values())

    def owner(self, port: str) -> str | None:
        return self._owners.get(port)

    def are_claimed(self, ports: Collection[str]) -> bool:
        """Whether a second chassis has claimed each. This reads every binding."""
        with self.southbound.lock:
            return {*ports} <= {
                row.logical_port
                for row in self.southbound.rows("Port_Binding")
                if row.logical_port in ports and row.additional_chassis
            }

    def pinned(self) -> set[str]:
        with self.northbound.lock:
            return {
                owner
                for owner, ports in self._ports.items()
                if any(port.placement.chassis for port in ports.values())
            }

    def write(
        self, changes: Mapping[VmPort, Placement], check: Callable[[], None]
    ) -> None:
        """Write all or none: only if `options` are as read and `check` passes."""
        writes = [(p.uuid, p.name, dict(p.options), new) for p, new in changes.items()]
        write_placements(functools.partial(self._writer.transact, check=check), writes)

    def activate(self, ports: Collection[str], node: str) -> None:
        """Open these ports on that node, if they are still blocked there."""
        with self.southbound.lock:
            chassis = [
                (str(row.uuid), row.name)
                for row in self.southbound.rows("Chassis")
                if node in (row.name, row.hostname)
            ]
        for uuid, name in chassis:
            activate(self._activator.transact, ports, uuid, name)

    def egress_groups(self, port: VmPort) -> dict[str, str]:
        """Ask NB for the port's groups that choose its way out, each with its node."""
        is_member = ["ports", "includes", ["uuid", port.uuid]]
        query = select("Port_Group", ["name", "external_ids"], is_member)
        return {
            row["name"]: node
            for row in self._writer.transact(query)[0]["rows"]
            if (node := egress_node(as_dict(row["external_ids"])))
        }

    def _see_port(self, table: str, event: str, row: Row, old: Row) -> None:
        if event == "delete":
            known = self._ports.get(self._owners.get(row.name, ""), {}).get(row.name)
            if known and known.uuid == str(row.uuid):
                self._forget(row.name)
            return
        self._forget(getattr(old, "name", row.name))
        self._forget(row.name)
        if not row.type and (owner := owner_of(row.external_ids)):
            port = VmPort(str(row.uuid), row.name, tuple(row.options.items()))
            self._ports.setdefault(owner, {})[row.name] = port
            self._owners[row.name] = owner
            self._changed(owner)

    def _forget(self, name: str) -> None:
        if owner := self._owners.pop(name, None):
            del self._ports[owner][name]
            if not self._ports[owner]:
                del self._ports[owner]
            self._changed(owner)

    def _see_southbound(self, table: str, event: str, row: Row, old: Row) -> None:
        if table == "Chassis":
            self._fleet_changed = True
        if table == "Chassis" or event != "update":
            return
        port = row.logical_port
        if ACTIVATED in row.options and ACTIVATED not in getattr(
            old, "options", row.options
        ):
            self._seen(port, True)
        # With a pin, a change of hands is a migration's end.
        if hasattr(old, "chassis") and row.chassis and REQUESTED not in row.options:
            times = [*self._takeovers.get(port, ()), time.monotonic()][-_FIGHT:]
            self._takeovers[port] = times
            if len(times) == _FIGHT and times[-1] - times[0] < _FIGHT_WITHIN:
                self._seen(port, False)
