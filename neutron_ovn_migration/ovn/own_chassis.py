"""One chassis's part of SB. The server sends it nothing about other chassis' ports."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping

from neutron_ovn_migration.ovn.placement import STRATEGY
from neutron_ovn_migration.ovn.relay import acks_enabled
from neutron_ovn_migration.ovn.rows import ACTIVATED, is_vm_port
from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovn.state import split_list
from neutron_ovn_migration.ovsdb.compat import Row, mapping, members, single
from neutron_ovn_migration.ovsdb.operations import Json, as_map, mutate, select
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.ovsdb.replica import Replica
from neutron_ovn_migration.service.supervisor import Supervisor

_CLAIMS = ("logical_port", "type", "parent_port", "additional_chassis")
_FOR_NETWORKS = ("datapath", "chassis", "requested_chassis", "mac", "external_ids")
_FOR_GUESTS = (
    "chassis",
    "requested_chassis",
    "requested_additional_chassis",
    "options",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnPort:
    """A VM's port that this chassis has, or is requested to have."""

    name: str
    row: str
    requested: bool
    #: Whether it is requested here as an additional chassis.
    arriving: bool
    claimed: bool
    #: Whether this is its main chassis.
    resident: bool
    #: SB's generation when the claim was first seen.
    claimed_at: int | None
    strategy: tuple[str, ...]
    activated: bool


@dataclasses.dataclass(frozen=True)
class MetadataPort:
    """A network's `localport`, which every chassis may plug at once."""

    network: str
    name: str
    mac: str
    cidrs: tuple[str, ...]
    mtu: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChassisState:
    generation: int
    acks_enabled: bool
    #: Chassis_Private.external_ids.
    external_ids: Mapping[str, str]
    #: The binding's UUID of each port that it has claimed as an additional chassis.
    arriving: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Networks:
    #: The metadata ports of those with a port here.
    wanted: list[MetadataPort]
    #: Those with a port that is pinned here, but not yet claimed.
    due: set[str]


class OwnChassis:
    def __init__(
        self,
        databases: Databases,
        name: str,
        supervisor: Supervisor,
        wake: Callable[[], None],
        *,
        networks: bool,
        guests: bool,
    ) -> None:
        """`networks` and `guests` say whether `networks()` and `ports()` are needed."""
        self._databases, self.name, self._wake = databases, name, wake
        self._supervisor, self._networks, self._guests = supervisor, networks, guests
        self._claimed_at: dict[str, int] = {}
        self._own_ports: dict[str, OwnPort] | None = None
        self.client = ReconnectingClient(
            databases.sb, SOUTHBOUND, databases.timeout, databases.tls
        )
        self._running = contextlib.ExitStack()
        self._replica: Replica | None = None
        self._uuid: str | None = None
        self._known: Networks | None = None
        #: When its Chassis row was last replaced, which drops all of its claims.
        self.replaced_at = -math.inf

    @property
    def connected(self) -> bool:
        return bool((replica := self._replica) and replica.connected)

    def follow(self) -> None:
        """Call it often: a monitor names the Chassis row by UUID, which can change."""
        self.client.close_if_idle()
        if replica := self._replica:
            with replica.lock:
                uuids = [str(row.uuid) for row in replica.rows("Chassis")]
            if uuids in ([], [self._uuid]):
                return
            self.replaced_at = time.monotonic()
        self._replica = None
        self._running.close()
        ours = ["name", "==", self.name]
        rows = self.client.transact(select("Chassis", ["_uuid"], ours))[0]["rows"]
        self._uuid = rows[0]["_uuid"][1] if rows else None
        columns = {
            "SB_Global": ("nb_cfg", "options"),
            "Chassis": ("name",),
            "Chassis_Private": ("name", "external_ids"),
            "Port_Binding": tuple(
                {*_CLAIMS, *_FOR_NETWORKS * self._networks, *_FOR_GUESTS * self._guests}
            ),
        } | ({"Datapath_Binding": ("external_ids",)} if self._networks else {})
        replica = Replica(
            self._databases.sb,
            self._databases,
            dataclasses.replace(SOUTHBOUND, columns=columns),
            self._changed,
            {
                "Chassis": [ours],
                "Chassis_Private": [ours],
                "Port_Binding": self._ports(),
            },
        )
        self._running.enter_context(replica.running(self._supervisor))
        self._replica = replica

    def close(self) -> None:
        self._replica = None
        self._running.close()
        self.client.close()

    def state(self) -> ChassisState | None:
        """None while SB is out of reach, or ovn-controller has not registered."""
        if not (replica := self._replica):
            return None
        with replica.lock:
            root = next(iter(replica.rows("SB_Global")), None)
            private = next(iter(replica.rows("Chassis_Private")), None)
            if not (root and private and self._is_current(replica)):
                return None
            return ChassisState(
                generation=root.nb_cfg,
                acks_enabled=acks_enabled(root.options),
                external_ids=dict(private.external_ids),
                # Only our own Chassis row is here, so no other can be referred to.
                arriving={
                    row.logical_port: str(row.uuid)
                    for row in replica.rows("Port_Binding")
                    if members(row, "additional_chassis") and is_vm_port(row)
                },
            )

    def networks(self) -> Networks | None:
        if not (replica := self._replica):
            return None
        with replica.lock:
            if not self._is_current(replica):
                return None
            self._forget_if_reloaded(replica)
            if self._known is None:
                self._known = _networks(replica.rows("Port_Binding"))
            return self._known

    def ports(self) -> Mapping[str, OwnPort] | None:
        """None while SB is out of reach."""
        if not (replica := self._replica):
            return None
        with replica.lock:
            if not self._is_current(replica):
                return None
            self._forget_if_reloaded(replica)
            if self._own_ports is None:
                rows = filter(is_vm_port, replica.rows("Port_Binding"))
                self._own_ports = {p.name: p for p in map(self._own_port, rows)}
            return self._own_ports

    def set_external_ids(self, external_ids: Mapping[str, str]) -> None:
        """OVN's RBAC lets a chassis change this column of its own row."""
        changes = [
            ["external_ids", "delete", ["set", list(external_ids)]],
            ["external_ids", "insert", as_map(external_ids)],
        ]
        self.client.transact(
            mutate("Chassis_Private", changes, ["name", "==", self.name])
        )

    def _changed(self, table: str, event: str, row: Row, old: Row) -> None:
        if table in ("Port_Binding", "Datapath_Binding"):
            self._known = self._own_ports = None
        if table == "Port_Binding" and self._guests and (replica := self._replica):
            self._note_claim(replica, event, row)
        self._wake()

    def _note_claim(self, replica: Replica, event: str, row: Row) -> None:
        if event != "update" or not _is_claimed(row):
            self._claimed_at.pop(str(row.uuid), None)
        if event != "delete" and _is_claimed(row):
            for root in replica.rows("SB_Global"):
                self._claimed_at.setdefault(str(row.uuid), root.nb_cfg)

    def _own_port(self, row: Row) -> OwnPort:
        options = mapping(row, "options")
        arriving = bool(members(row, "requested_additional_chassis"))
        pinned = bool(members(row, "requested_chassis"))
        return OwnPort(
            name=single(row, "logical_port"),
            row=str(row.uuid),
            requested=arriving or pinned,
            arriving=arriving and not pinned,
            claimed=_is_claimed(row),
            resident=bool(members(row, "chassis")),
            claimed_at=self._claimed_at.get(str(row.uuid)),
            strategy=split_list(options.get(STRATEGY, "")),
            activated=self.name in split_list(options.get(ACTIVATED, "")),
        )

    def _forget_if_reloaded(self, replica: Replica) -> None:
        if replica.reloaded():
            self._known = self._own_ports = None

    def _is_current(self, replica: Replica) -> bool:
        uuids = [str(row.uuid) for row in replica.rows("Chassis")]
        return replica.connected and uuids == [self._uuid]

    def _ports(self) -> list[Json]:
        if not self._uuid:
            return []
        ours = ["uuid", self._uuid]
        wanted: list[Json] = [["additional_chassis", "includes", ours]]
        if self._networks or self._guests:
            wanted += [
                [column, "==", ours] for column in ("chassis", "requested_chassis")
            ]
        if self._guests:
            wanted.append(["requested_additional_chassis", "includes", ours])
        if self._networks:
            wanted.append(["type", "==", "localport"])
        return wanted


def _is_claimed(row: Row) -> bool:
    return bool(members(row, "chassis") or members(row, "additional_chassis"))


def _networks(bindings: Iterable[Row]) -> Networks:
    here, due, local_ports = set(), set(), []
    for row in bindings:
        if (kind := single(row, "type")) == "localport":
            local_ports.append(row)
        elif kind in ("", "external") and (row.chassis or row.additional_chassis):
            here.add(row.datapath)
        elif row.requested_chassis:
            due.add(_network(row))
    ports = {
        _network(row): _metadata_port(row)
        for row in local_ports
        if here.intersection(members(row, "datapath"))
        and row.external_ids.get("neutron:device_owner") == "network:distributed"
    }
    return Networks([ports[network] for network in sorted(ports)], due)


def _network(row: Row) -> str:
    """Neutron's ID for it."""
    name = row.datapath.external_ids.get("name", "") if row.datapath else ""
    return str(name).removeprefix("neutron-")


def _metadata_port(row: Row) -> MetadataPort:
    return MetadataPort(
        network=_network(row),
        name=row.logical_port,
        mac=row.mac[0].partition(" ")[0] if row.mac else "",
        cidrs=tuple(row.external_ids.get("neutron:cidrs", "").split()),
        mtu=row.external_ids.get("neutron:mtu", ""),
    )
