"""What a hypervisor's own database and switch show. Pure.

Snapshots and the agent's report store it: add fields with defaults, and rename none.
"""

from dataclasses import dataclass
from typing import Literal

from neutron_ovn_migration.chassis.flap_detector import Flap

#: Whether a daemon answers on its socket.
Liveness = Literal["unknown", "answers", "silent", "gone"]


@dataclass(frozen=True, kw_only=True)
class Interface:
    """A guest's row in the Interface table."""

    name: str
    #: Its `iface-id`; empty if it has only a guest's MAC address.
    port: str
    type: str = ""
    ofport: int | None = None
    error: str | None = None
    ovn_installed: bool = False
    #: Seen during the watch, or recorded by the chassis agent.
    flaps: tuple[Flap, ...] = ()
    bridge: str | None = None
    iface_id_ver: str | None = None
    attached_mac: str | None = None
    admin_state: str | None = None
    link_state: str | None = None
    mtu: int | None = None
    #: Whether NB is known to have no such port.
    orphan: bool = False


@dataclass(frozen=True, kw_only=True)
class Tunnel:
    """One of OVN's tunnel interfaces to another chassis."""

    name: str
    #: The far end's.
    chassis: str
    remote_ip: str = ""
    error: str | None = None
    #: None without BFD. Else whether it was up at the watch's start or at its end.
    bfd_up: bool | None = None
    bfd_diagnostic: str = ""


@dataclass(frozen=True, kw_only=True)
class Device:
    """An interface that leads off the host."""

    name: str
    #: Why it carries nothing.
    problem: str | None = None
    mtu: int | None = None
    #: The only VLANs that its port carries; empty for all.
    vlans: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Uplink:
    """The bridge of a bridge mapping, with the bridges that are patched to it."""

    network: str
    bridge: str
    devices: tuple[Device, ...] = ()
    #: Whether a bridge's own device is up, so that the kernel may route its traffic.
    may_be_routed: bool = False
    #: None if the switch was not asked.
    has_flows: bool | None = None


@dataclass(frozen=True, kw_only=True)
class HostSettings:
    """What ovn-controller reads from the Open_vSwitch row, and the bridges there are."""

    hostname: str = ""
    has_remote: bool = True
    encap_types: tuple[str, ...] = ()
    encap_ips: tuple[str, ...] = ()
    integration_bridge: str = "br-int"
    bridge_mappings: tuple[str, ...] = ()
    bridges: tuple[str, ...] = ()
    match_northd_version: bool = False
    flow_based: bool = False
    #: Whether ovs-vswitchd left a change unapplied for the whole watch.
    switch_lags: bool = False

    @property
    def usable_mappings(self) -> list[tuple[str, str]]:
        """Each physical network that ovn-controller can use, with its bridge."""
        usable = []
        for entry in self.bridge_mappings:
            network, _, bridge = entry.partition(":")
            if not (network and bridge):
                break  # So does ovn-controller.
            if bridge in self.bridges:
                usable.append((network, bridge))
        return usable


@dataclass(frozen=True, kw_only=True)
class Hypervisor:
    """One hypervisor's own OVS database."""

    chassis: str
    interfaces: tuple[Interface, ...] = ()
    #: None if they were not read; nor were the tunnels then.
    settings: HostSettings | None = None
    tunnels: tuple[Tunnel, ...] = ()
    #: None if they were not read.
    uplinks: tuple[Uplink, ...] | None = None
    switch: Liveness = "unknown"
    controller: Liveness = "unknown"
    will_shut_down: bool = False
