"""Plain copies of what the Southbound database and Open vSwitch hold."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from neutron_ovn_migration.core.frames import MAC
from neutron_ovn_migration.ovn.reports import Report

#: In an OwnPort, it stands for any name of this host.
HERE = ""
FINISHED = "the migration finished"
ROLLED_BACK = "the migration was rolled back"


@dataclass(frozen=True)
class Chassis:
    """A chassis's names and its type of datapath."""

    name: str
    hostname: str = ""
    datapath_type: str = ""

    def __str__(self) -> str:
        return named(self.name, self.hostname)

    def is_named(self, entry: str) -> bool:
        """Whether an entry of `requested-chassis` means it, as northd reads one."""
        return entry in (self.name, self.hostname)


def named(chassis: str, host: str) -> str:
    """Name a chassis in a sentence, with its host, since its own name is often a UUID."""
    return repr(chassis) if host in ("", chassis) else f"{chassis!r} on host {host!r}"


@dataclass(frozen=True, kw_only=True)
class Binding:
    """A VM's Port_Binding. One that is gone has no chassis of any kind."""

    #: The row's UUID: a port deleted and made again is another port.
    row: str
    port: str
    chassis: str | None = None
    #: That chassis's host name.
    host: str = ""
    requested_chassis: str | None = None
    #: `requested_additional_chassis`, by name.
    requested: Mapping[str, Chassis] = field(default_factory=dict)
    #: `additional_chassis`.
    claimed: frozenset[str] = frozenset()
    activated: frozenset[str] = frozenset()
    device_id: str | None = None
    device_owner: str | None = None

    @property
    def standing(self) -> list[str]:
        """The destinations whose claim stands: both requested and claimed."""
        return [name for name in self.requested if name in self.claimed]

    def why_not_standing(self, destination: str) -> str:
        if destination in (self.chassis, self.requested_chassis):
            return FINISHED
        if destination in self.requested:
            return "the destination withdrew its claim"
        if destination in self.claimed:
            return ROLLED_BACK
        return "the migration ended, or the port or the chassis was deleted"


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Some rows, with SB_Global as it stood in the same replica at that moment."""

    generation: int
    acks_enabled: bool = True
    #: Chassis_Private.nb_cfg by chassis name; None where no row is visible.
    acks: Mapping[str, int | None] = field(default_factory=dict)
    #: What the chassis agents say, where a row is visible.
    reports: Mapping[str, Report] = field(default_factory=dict)
    bindings: tuple[Binding, ...] = ()


@dataclass(frozen=True)
class PeerQuery:
    """Which chassis are not above `baseline`, and which of them are near these ports?"""

    baseline: int
    #: SB_Global.nb_cfg when we asked.
    generation: int
    #: Each port's Port_Binding, by UUID.
    ports: Mapping[str, str]


@dataclass(frozen=True)
class PeerStatus:
    """The answer to a PeerQuery."""

    query: PeerQuery
    #: Each lagging chassis's generation; -1 if above SB's, and so of an old count.
    behind: Mapping[str, int]
    #: The chassis on each port's network. Empty if none is behind.
    near: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: The chassis' host names.
    hosts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class OwnPort:
    """A Port_Binding that refers to this chassis, or is behind one that migrates."""

    name: str
    row: str
    type: str = ""
    is_vm_port: bool = True
    #: Its switch's name, or Neutron's ID for it, if the networks are followed.
    network: str = ""
    #: Each is a MAC address and the IP addresses behind it.
    addresses: tuple[str, ...] = ()
    port_security: tuple[str, ...] = ()
    external_ids: Mapping[str, str] = field(default_factory=dict)
    #: The options requested-chassis, activation-strategy and additional-chassis-activated.
    pin: tuple[str, ...] = ()
    strategy: tuple[str, ...] = ()
    activated: tuple[str, ...] = ()
    #: Whether northd requests it here, and whether this chassis has it, in either role.
    requested: bool = False
    claimed: bool = False
    #: Whether this is its main chassis.
    resident: bool = False
    #: The UUIDs of its main chassis, and of those that northd requests beside that.
    holders: tuple[str, ...] = ()
    destinations: tuple[str, ...] = ()
    #: SB's generation when the claim was first seen.
    claimed_at: int = 0
    #: A subport's trunk, or the port that holds a virtual port now.
    parent: str = ""
    #: A subport's VLAN tag.
    tag: int = 0
    #: A virtual port's address, packed.
    virtual_ip: bytes = b""
    #: The time of day before which a claim of a virtual port only delays the next.
    backs_off_until: float = 0

    @property
    def mac(self) -> str | None:
        return first_mac(self.addresses)


@dataclass(frozen=True)
class LocalInterface:
    """A row of Interface in this host's Open vSwitch."""

    uuid: str
    name: str
    #: 0 if it does not work.
    ofport: int
    external_ids: Mapping[str, str]

    @property
    def port(self) -> str:
        return self.external_ids.get("iface-id", "")

    @property
    def mac(self) -> str | None:
        """The guest's MAC address, if whoever plugged it has set `attached-mac`."""
        return first_mac([self.external_ids.get("attached-mac", "").lower()])

    @property
    def installed(self) -> bool:
        return self.external_ids.get("ovn-installed") == "true"

    @property
    def is_pods(self) -> bool:
        """Whether Kube-OVN has plugged it."""
        return "pod_name" in self.external_ids


def first_mac(addresses: Iterable[str]) -> str | None:
    """The first MAC address among these entries; None if there is only "unknown"."""
    return next(
        (found[0] for text in addresses if (found := re.match(MAC, text))), None
    )


def split_list(text: str) -> tuple[str, ...]:
    """Split an option's value as OVN does: at commas, with no trimming."""
    return tuple(filter(None, text.split(",")))
