"""One chassis's part of SB. The server sends it nothing about other chassis' ports."""

import contextlib
import dataclasses
import ipaddress
import math
import time
from collections.abc import Callable, Collection, Mapping

from neutron_ovn_migration.ovn.placement import REQUESTED, STRATEGY
from neutron_ovn_migration.ovn.reports import acks_enabled, number_in
from neutron_ovn_migration.ovn.rows import ACTIVATED, is_vm_port
from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovn.state import HERE, OwnPort, split_list
from neutron_ovn_migration.ovsdb.compat import (
    Row,
    forget_tls,
    mapping,
    members,
    references,
    single,
)
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_dict,
    as_map,
    mutate,
    select,
    update,
)
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import Databases, Tls
from neutron_ovn_migration.ovsdb.replica import Replica
from neutron_ovn_migration.service.supervisor import Supervisor

_CLAIMS = ("chassis", "additional_chassis")
_REQUESTS = ("requested_chassis", "requested_additional_chassis")
_PARENTS = ("parent_port", "virtual_parent")
#: In milliseconds.
_BACK_OFF = ("vport-last-claim", "vport-backoff")
_COLUMNS = {
    "SB_Global": ("nb_cfg", "options"),
    "Chassis": ("name", "hostname"),
    "Chassis_Private": ("name", "external_ids"),
    "Port_Binding": (
        *SOUTHBOUND.columns["Port_Binding"],
        "mac",
        "port_security",
        "tag",
        "virtual_parent",
    ),
}
_WITH_NETWORKS = {
    **_COLUMNS,
    "Port_Binding": (*_COLUMNS["Port_Binding"], "datapath"),
    "Datapath_Binding": ("external_ids",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChassisState:
    """What SB_Global and this chassis's Chassis_Private hold."""

    generation: int
    acks_enabled: bool
    #: Chassis_Private.external_ids.
    external_ids: Mapping[str, str]


class OwnChassis:
    """A live view of this chassis's rows and ports in SB, and its writes there."""

    name: str
    client: ReconnectingClient

    def __init__(self, supervisor: Supervisor, wake: Callable[[], None]) -> None:
        self._supervisor = supervisor
        self._wake = wake
        #: Set it before `use`, to get each port's network, and every `localport`.
        self.follows_networks = False
        #: When its Chassis row was last replaced, which drops all of its claims.
        self.replaced_at = -math.inf
        self._databases: Databases | None = None
        self._tls: Tls | None = None
        self._running = contextlib.ExitStack()
        self._replica: Replica | None = None
        self._uuid: str | None = None
        self._names: set[str] = set()
        self._ports: dict[str, OwnPort] | None = None
        self._claimed_at: dict[str, int] = {}
        self._also: list[Json] = []

    @property
    def connected(self) -> bool:
        return bool((replica := self._replica) and replica.connected)

    def use(self, databases: Databases, name: str) -> None:
        """Connect to this SB as this chassis, in place of any other."""
        if self._databases != databases or self.name != name:
            self.close()
            if self._tls not in (None, databases.tls):
                forget_tls()
            self._tls = databases.tls or self._tls
            self._databases = databases
            self.name = name
            self.client = ReconnectingClient(databases, SOUTHBOUND)
        self.follow()

    def follow(self) -> None:
        """Keep the monitor on our Chassis row, whose UUID can change. Call it often."""
        assert self._databases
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
        columns = _WITH_NETWORKS if self.follows_networks else _COLUMNS
        replica = Replica(
            self._databases.sb,
            self._databases,
            dataclasses.replace(SOUTHBOUND, columns=columns),
            self._changed,
            {
                "Chassis": [ours],
                "Chassis_Private": [ours],
                "Port_Binding": self._where(),
            },
        )
        self._running.enter_context(replica.running(self._supervisor))
        self._replica = replica
        self._wake()

    def close(self) -> None:
        self._replica = None
        self._running.close()
        if self._databases:
            self._databases = None
            self.client.close()

    def state(self) -> ChassisState | None:
        """The current state; None while SB is away or ovn-controller is unregistered."""
        if not (replica := self._replica):
            return None
        with replica.lock:
            root = next(iter(replica.rows("SB_Global")), None)
            private = next(iter(replica.rows("Chassis_Private")), None)
            if not (root and private and self._is_current(replica)):
                return None
            return ChassisState(
                generation=single(root, "nb_cfg"),
                acks_enabled=acks_enabled(mapping(root, "options")),
                external_ids=mapping(private, "external_ids"),
            )

    def ports(self) -> Mapping[str, OwnPort] | None:
        """This chassis's ports by name; None whenever `state` is."""
        if not (replica := self._replica):
            return None
        with replica.lock:
            if not self._is_current(replica):
                return None
            if replica.reloaded():
                self._ports = None
                self._claimed_at = {}
            if self._ports is None:
                (chassis,) = replica.rows("Chassis")
                self._names = {chassis.name, chassis.hostname}
                copies = (
                    self._copy(replica, row) for row in replica.rows("Port_Binding")
                )
                self._ports = {port.name: port for port in copies}
            return self._ports

    def follow_children(self, parents: Collection[str], known: Collection[str]) -> bool:
        """Have `ports` include these ports' subports and virtual ports, and `known`.

        Returns whether it does so yet.
        """
        self._also = [[key, "==", name] for name in sorted(parents) for key in _PARENTS]
        self._also += [["logical_port", "==", name] for name in sorted(known)]
        if not (replica := self._replica):
            return False
        with replica.lock:
            return replica.filter("Port_Binding", self._where())

    def reclaim(self, port: OwnPort) -> bool:
        """Bind a port here, if it is requested here alone and is bound nowhere."""
        ours = ["uuid", self._uuid]
        nobody = ["set", []]
        (result,) = self.client.transact(
            update(
                "Port_Binding",
                {"chassis": ours},
                ["_uuid", "==", ["uuid", port.row]],
                ["requested_chassis", "==", ours],
                ["requested_additional_chassis", "==", nobody],
                *([column, "==", nobody] for column in _CLAIMS),
            )
        )
        return bool(result["count"])

    def pin_of(self, port: OwnPort) -> tuple[str, ...]:
        """Ask SB for the requested-chassis of a port that it no longer sends us."""
        query = select("Port_Binding", ["options"], ["_uuid", "==", ["uuid", port.row]])
        for row in self.client.transact(query)[0]["rows"]:
            return self._entries(as_dict(row["options"]), REQUESTED)
        return ()

    def set_external_ids(self, external_ids: Mapping[str, str | None]) -> None:
        """Set keys, or delete those that are None. OVN's RBAC allows a chassis that."""
        kept = {key: value for key, value in external_ids.items() if value is not None}
        changes = [
            ["external_ids", "delete", ["set", list(external_ids)]],
            ["external_ids", "insert", as_map(kept)],
        ]
        self.client.transact(
            mutate("Chassis_Private", changes, ["name", "==", self.name])
        )

    def _changed(self, table: str, event: str, row: Row, old: Row) -> None:
        if table not in ("SB_Global", "Chassis_Private"):
            self._ports = None
        if table == "Port_Binding" and (replica := self._replica):
            if event != "update" or not _refers_to_us(row, _CLAIMS):
                self._claimed_at.pop(str(row.uuid), None)
            if event != "delete":
                self._note_claim(replica, row)
        self._wake()

    def _note_claim(self, replica: Replica, row: Row) -> int:
        """Record and return the generation at which the claim was first seen, or 0."""
        if not _refers_to_us(row, _CLAIMS):
            return 0
        for root in replica.rows("SB_Global"):
            return self._claimed_at.setdefault(str(row.uuid), single(root, "nb_cfg"))
        return 0

    def _copy(self, replica: Replica, row: Row) -> OwnPort:
        options = mapping(row, "options")
        datapaths = members(row, "datapath") if self.follows_networks else []
        switch = next((each.external_ids.get("name", "") for each in datapaths), "")
        return OwnPort(
            name=single(row, "logical_port"),
            row=str(row.uuid),
            type=single(row, "type"),
            is_vm_port=is_vm_port(row),
            network=switch.removeprefix("neutron-"),
            addresses=tuple(members(row, "mac")),
            port_security=tuple(members(row, "port_security")),
            external_ids=mapping(row, "external_ids"),
            pin=self._entries(options, REQUESTED),
            strategy=split_list(options.get(STRATEGY, "")),
            activated=self._entries(options, ACTIVATED),
            requested=_refers_to_us(row, _REQUESTS),
            claimed=_refers_to_us(row, _CLAIMS),
            resident=_refers_to_us(row, ("chassis",)),
            holders=references(row, "chassis"),
            destinations=references(row, "requested_additional_chassis"),
            claimed_at=self._note_claim(replica, row),
            parent=next((name for key in _PARENTS for name in members(row, key)), ""),
            tag=next(iter(members(row, "tag")), 0),
            virtual_ip=_packed(options.get("virtual-ip", "")),
            backs_off_until=sum(number_in(options, k) for k in _BACK_OFF) / 1000,
        )

    def _entries(self, options: Mapping[str, str], key: str) -> tuple[str, ...]:
        entries = split_list(options.get(key, ""))
        return tuple(HERE if entry in self._names else entry for entry in entries)

    def _is_current(self, replica: Replica) -> bool:
        uuids = [str(row.uuid) for row in replica.rows("Chassis")]
        return replica.connected and uuids == [self._uuid]

    def _where(self) -> list[Json]:
        if not self._uuid:
            return []
        ours = ["uuid", self._uuid]
        wanted: list[Json] = [
            [column, "includes" if "additional" in column else "==", ours]
            for column in (*_CLAIMS, *_REQUESTS)
        ]
        if self.follows_networks:
            wanted.append(["type", "==", "localport"])
        return wanted + self._also


def _packed(address: str) -> bytes:
    try:
        return ipaddress.ip_address(address).packed
    except ValueError:
        return b""


def _refers_to_us(row: Row, columns: tuple[str, ...]) -> bool:
    """Whether any of these columns names our Chassis row, the only one replicated."""
    return any(members(row, column) for column in columns)
