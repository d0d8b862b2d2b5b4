"""All that the rules may know. A snapshot stores exactly this.

Only named fields are copied from OVN and its managers, so no secret can get in.
Stored snapshots must keep opening: add fields with defaults, and rename none.
"""

from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.flap_detector import Flap
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.state import Chassis


@dataclass(frozen=True, kw_only=True)
class Host:
    """A chassis, as SB has it."""

    name: str
    hostname: str = ""
    datapath_type: str = ""
    #: From its ovn-bridge-mappings.
    physical_networks: tuple[str, ...] = ()
    #: None if it has no Chassis_Private row.
    generation: int | None = None
    #: Seconds since the epoch; 0 if it never reported.
    reported_at: float = 0
    #: Its `ovn-migration:agent`; None if it has never had one.
    agent: str | None = None

    @property
    def chassis(self) -> Chassis:
        return Chassis(self.name, self.hostname, self.datapath_type)


@dataclass(frozen=True, kw_only=True)
class Counters:
    nb: int = 0
    sb: int = 0
    #: When northd last passed a generation on; 0 if unknown.
    bumped_at: float = 0


@dataclass(frozen=True, kw_only=True)
class PortBinding:
    chassis: str | None = None
    up: bool = False
    #: SB's copy of the `requested-chassis` option.
    requested_chassis: tuple[str, ...] = ()
    claimed: tuple[str, ...] = ()
    activated: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FloatingIp:
    address: str
    external_mac: str | None = None


@dataclass(frozen=True, kw_only=True)
class NeutronView:
    host: str
    status: str
    vif_type: str
    migrating_to: str | None = None
    #: The VIF type of each inactive binding, by host; None if they were not read.
    inactive: dict[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class NovaView:
    host: str | None
    #: Why the server may be moving; None if it is at rest.
    busy: str | None


@dataclass(frozen=True, kw_only=True)
class Port:
    name: str
    type: str = ""
    parent: str | None = None
    requested_chassis: tuple[str, ...] = ()
    activation_strategy: str = ""
    device_id: str | None = None
    binding: PortBinding | None = None
    #: Each chassis that took the port during the watch, in order.
    takeovers: tuple[str, ...] = ()
    #: Whether its options and its binding were the same before and after the watch.
    steady: bool = True
    physical_networks: tuple[str, ...] = ()
    mtu: int | None = None
    floating_ips: tuple[FloatingIp, ...] = ()
    neutron: NeutronView | None = None
    nova: NovaView | None = None
    #: For a port of Kube-OVN's: NAMESPACE/NAME of its VMI, or of its ordinary pod.
    owner: str | None = None
    #: None if that was not read.
    in_port_group: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Interface:
    name: str
    #: Its `iface-id`.
    port: str
    type: str = ""
    ofport: int | None = None
    error: str | None = None
    ovn_installed: bool = False
    #: Seen during the watch, or recorded by the chassis agent.
    flaps: tuple[Flap, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Hypervisor:
    """One hypervisor's own OVS database."""

    chassis: str
    interfaces: tuple[Interface, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ControllerLog:
    #: The latest lines that tell of a slow ovn-controller.
    slow: tuple[str, ...] = ()
    #: Each port's latest lines about claims.
    claims: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    taken_at: float
    #: Seconds for which OVN was watched.
    watched: float = 0
    #: Whether `ports` has every VM port.
    whole: bool = False
    ovn_version: str | None = None
    acks_enabled: bool = True
    #: Whether NB shows that Neutron manages it.
    neutron: bool = False
    #: Whether floating IPs are meant to be distributed; None if unknown.
    distributed_floating_ips: bool | None = None
    before: Counters = Counters()
    after: Counters = Counters()
    hosts: tuple[Host, ...] = ()
    ports: tuple[Port, ...] = ()
    #: None if Kubernetes was not asked.
    vms: tuple[Vm, ...] | None = None
    hypervisor: Hypervisor | None = None
    controller_log: ControllerLog | None = None
    #: Each layer that was not read, and why.
    unseen: dict[str, str] = field(default_factory=dict)
