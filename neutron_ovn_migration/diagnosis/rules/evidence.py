"""All that the rules may know. A snapshot stores exactly this.

Only named fields are copied from OVN and its managers, so no secret can get in.
Stored snapshots must keep opening: add fields with defaults, and rename none.
"""

from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.hypervisor import Hypervisor
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.reports import STOPPED, Arrival
from neutron_ovn_migration.ovn.state import Chassis


@dataclass(frozen=True)
class Encap:
    """One of a chassis's tunnel endpoints."""

    type: str
    ip: str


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
    #: What its agent says that it does.
    carries_connections: bool = False
    serves_floating_ips: bool = False
    #: The arrivals that its agent has yet to mend, as the start of their bindings' UUIDs.
    #: None if no agent looks for such.
    unfinished: tuple[str, ...] | None = None
    encaps: tuple[Encap, ...] = ()
    transport_zones: tuple[str, ...] = ()
    #: The release of its ovn-controller, if its agent says.
    ovn_version: str | None = None
    #: Its ovn-monitor-all.
    monitors_all: bool = False
    #: Whether its ovn-cms-options offer it as a gateway.
    is_gateway: bool = False
    #: Its agent's release, and the options that are on. The first release gives neither.
    agent_version: str | None = None
    agent_jobs: tuple[str, ...] = ()
    #: Whether its agent has left a roll call unanswered.
    agent_is_dead: bool = False
    #: Its agent's report. Of the interfaces and tunnels, it has those that look wrong.
    survey: Hypervisor | None = None

    @property
    def has_agent(self) -> bool:
        return self.agent not in (None, STOPPED) and not self.agent_is_dead

    @property
    def label(self) -> str:
        """What an operator calls it."""
        return self.hostname or self.name

    @property
    def chassis(self) -> Chassis:
        return Chassis(self.name, self.hostname, self.datapath_type)


@dataclass(frozen=True, kw_only=True)
class Counters:
    """NB_Global.nb_cfg and SB_Global.nb_cfg at one moment."""

    nb: int = 0
    sb: int = 0
    #: When northd last passed a generation on; 0 if unknown.
    bumped_at: float = 0


@dataclass(frozen=True, kw_only=True)
class PortBinding:
    """A port's Port_Binding, with its chassis by name."""

    chassis: str | None = None
    up: bool = False
    #: SB's copy of the `requested-chassis` option.
    requested_chassis: tuple[str, ...] = ()
    claimed: tuple[str, ...] = ()
    activated: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ProviderNetwork:
    """A switch that has a `localnet` port."""

    #: A routed one has one for each segment, and a host needs just one of them.
    physical_networks: tuple[str, ...]
    mtu: int | None = None
    vlan: int | None = None


@dataclass(frozen=True, kw_only=True)
class FloatingIp:
    """A NAT row of type `dnat_and_snat` that names a port."""

    address: str
    external_mac: str | None = None
    #: Where a distributed one's packets leave its port's host, if that was read.
    network: ProviderNetwork | None = None


@dataclass(frozen=True, kw_only=True)
class VirtualPort:
    """An address that a guest may take, as keepalived does."""

    name: str
    address: str
    #: The port that has it now, and the chassis that it is bound to.
    parent: str | None = None
    chassis: str | None = None
    floating_ips: tuple[FloatingIp, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """Another row, which gives one of a port's addresses to something else."""

    table: str
    address: str
    #: The port, the router or the router's port that the row belongs to.
    owner: str
    #: What it maps the address to, and what would be right. Empty for a port's row.
    found: str = ""
    expected: str = ""


@dataclass(frozen=True, kw_only=True)
class Detour:
    """A router's policy or route that picks a port's traffic by its source."""

    router: str
    #: The port group or the address that it matches.
    source: str
    #: The group's `external_ids:node`.
    node: str | None = None
    next_hops: tuple[str, ...] = ()
    #: The ports that have these addresses, if none of them is on a chassis.
    unbound: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Gateway:
    """A router, or one of its ports, that lives on one chassis at a time."""

    router: str
    #: None if it is the whole router.
    port: str | None = None
    candidates: tuple[str, ...] = ()
    chassis: str | None = None
    #: The networks behind it, by `Port.network`.
    networks: tuple[str, ...] = ()
    #: The provider networks that its chassis must reach.
    outside: tuple[ProviderNetwork, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Compute:
    """A host's nova-compute, as Nova sees it."""

    enabled: bool
    up: bool
    #: False while its cell does not answer.
    is_known: bool = True


@dataclass(frozen=True, kw_only=True)
class Driver:
    """The Neutron driver, as the election's locks and its record in SB show it."""

    attached: bool
    engine_works: bool
    #: Where its engine was last started.
    server: str | None = None


@dataclass(frozen=True, kw_only=True)
class NeutronView:
    """What Neutron says of a port."""

    host: str
    status: str
    vif_type: str
    migrating_to: str | None = None
    #: The VIF type of each inactive binding, by host; None if they were not read.
    inactive: dict[str, str] | None = None
    #: Seconds since the epoch; 0 if unknown.
    updated_at: float = 0
    #: Whether its chassis is a card in the host, with a host name of its own.
    on_dpu: bool = False


@dataclass(frozen=True, kw_only=True)
class NovaMigration:
    """A migration that Nova has not ended."""

    status: str
    destination: str | None = None
    #: Seconds since the epoch; 0 if unknown.
    updated_at: float = 0


@dataclass(frozen=True, kw_only=True)
class NovaFailure:
    """A migration that Nova has ended with an error."""

    status: str
    #: Seconds since the epoch; 0 if unknown.
    at: float = 0
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class NovaView:
    """What Nova says of a port's server."""

    host: str | None
    #: Why the server may be moving; None if it is at rest.
    busy: str | None
    name: str = ""
    status: str = ""
    #: The one that has not ended.
    migration: NovaMigration | None = None
    #: Its latest migration, if that failed.
    failure: NovaFailure | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Port:
    """All that is known of one logical switch port."""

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
    #: Its network's MTU, by Neutron or else by its DHCP options.
    mtu: int | None = None
    vlan: int | None = None
    #: Other provider networks to which its own host routes its traffic.
    routed: tuple[ProviderNetwork, ...] = ()
    floating_ips: tuple[FloatingIp, ...] = ()
    neutron: NeutronView | None = None
    nova: NovaView | None = None
    #: For a port of Kube-OVN's: NAMESPACE/NAME of its VMI, or of its ordinary pod.
    owner: str | None = None
    #: None if that was not read.
    in_port_group: bool | None = None
    #: The nodes whose groups Kube-OVN has put it in. Its traffic leaves through them.
    egress_nodes: tuple[str, ...] = ()
    enabled: bool = True
    iface_id_ver: str | None = None
    #: Its datapath's UUID.
    network: str | None = None
    #: Each entry of these two is a MAC address, and any number of IP addresses.
    addresses: tuple[str, ...] = ()
    port_security: tuple[str, ...] = ()
    #: Whether an `allow-related` ACL of its switch or its groups applies.
    stateful: bool = False
    #: Whether its switch has a load balancer, whose choices its own host keeps.
    load_balanced: bool = False
    conflicts: tuple[Conflict, ...] = ()
    detours: tuple[Detour, ...] = ()
    #: The virtual ports that have it in their `virtual-parents`.
    virtual_ports: tuple[VirtualPort, ...] = ()
    #: The chassis whose agent says that OVN has left the port's arrival undone.
    unfinished_on: str | None = None
    #: What the agent of its host has measured, if it has just arrived.
    arrival: Arrival | None = None
    #: Its addresses and ports that a load balancer's health check has taken out.
    offline_services: tuple[str, ...] = ()

    @property
    def held_virtual_ports(self) -> list[VirtualPort]:
        """The virtual ports whose `virtual_parent` is this port."""
        return [each for each in self.virtual_ports if each.parent == self.name]


@dataclass(frozen=True, kw_only=True)
class LogLine:
    """One line of ovn-controller's log."""

    text: str
    #: Seconds since the epoch, by its host's clock; 0 if the line does not say.
    at: float = 0


@dataclass(frozen=True, kw_only=True)
class ControllerLog:
    """The lines of ovn-controller's log that bear on the case."""

    #: The latest lines that tell of a slow ovn-controller.
    slow: tuple[str, ...] = ()
    #: Each port's latest lines about claims.
    claims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The latest line of each of `controller_states` that no later line has ended.
    states: dict[str, LogLine] | None = None


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that one command has read."""

    taken_at: float
    #: Seconds for which OVN was watched.
    watched: float = 0
    #: Whether `ports` has every VM port.
    whole: bool = False
    ovn_version: str | None = None
    #: What `ovn-match-northd-version` compares.
    northd_version: str | None = None
    #: Kube-OVN notes it in NB from 1.15 on.
    kube_ovn_version: str | None = None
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
    #: None if routers and the ports' neighbours were not read.
    gateways: tuple[Gateway, ...] | None = None
    #: None if there is no sign of Neutron.
    driver: Driver | None = None
    #: By host. Each is None if that manager was not asked.
    computes: dict[str, Compute] | None = None
    alive_for_neutron: dict[str, bool] | None = None
    #: Each layer that was not read, and why.
    unseen: dict[str, str] = field(default_factory=dict)
