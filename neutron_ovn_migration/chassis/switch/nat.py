"""A distributed floating IP, as this host sees it. Pure."""

import ipaddress
from dataclasses import dataclass
from typing import NamedTuple

from neutron_ovn_migration.chassis.switch.messages import Flow


class Translation(NamedTuple):
    """A NAT rule, as every host's switch shows it. That does not tell whose it is."""

    #: The keys of the router's datapath, and of its gateway port.
    router: int
    gateway_port: int
    inner: bytes
    mac: bytes


@dataclass(frozen=True)
class FloatingIp:
    """A distributed floating IP, with the flows by which this host can serve it."""

    port: str
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    rule: Translation
    #: The keys of the external network's datapath, and of the router's port on it.
    network: int
    network_port: int
    #: The UUIDs of two logical flows: one on every host, and one that needs residence.
    everywhere: str
    where_resident: str
    has_ovns_flows: bool = False
    #: Why `flows` only hold the guest's packets back, if they do.
    obstacle: str | None = None
    flows: tuple[Flow, ...] = ()
    #: These draw traffic to this host, so they wait for the guest.
    flows_with_guest: tuple[Flow, ...] = ()
    #: These keep OVN from drawing it here while the guest is on the other host.
    flows_without_guest: tuple[Flow, ...] = ()
