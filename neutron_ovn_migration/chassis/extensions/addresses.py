"""Tells the networks where a guest's addresses are, when it has come to this host.

QEMU and OVN announce one MAC address, in a frame that port security may drop. OVN binds
a virtual port only at an ARP from its parent, and announces a floating IP only a second
after the manager's finish.

A guest may only stand by for an address pair or a virtual port. So the agent prompts it
for those, and it announces the ones that it has.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Direction, Migration, Stage
from neutron_ovn_migration.chassis.switch import pipeline
from neutron_ovn_migration.chassis.switch.bridge import Bridge
from neutron_ovn_migration.chassis.switch.nat import FloatingIp
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.ovn.addresses import ranges_in, single_addresses
from neutron_ovn_migration.ovn.state import OwnPort
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds after each sign of the guest. The first rounds may find the port still blocked.
_ROUNDS = (0, 0.05, 0.15, 0.5, 1, 2, 4)
#: Seconds between the announcements of a virtual port that is bound nowhere.
_CLAIM_EVERY = 0.25
_SIGNS = {
    Direction.ARRIVING: (Stage.ACTIVATED, Stage.GUEST_ARRIVED, Stage.FINISHED),
    Direction.LEAVING: (Stage.GUEST_RESUMED, Stage.ROLLED_BACK),
}


@dataclass
class _Progress:
    last_round: float = -math.inf
    last_claim: float = -math.inf
    #: The frames that needed a look at SB, and the sign after which it was taken.
    others: tuple[bytes, ...] = ()
    others_for: float = -math.inf


class AnnounceAddresses(Extension):
    """Announces a guest's addresses in several rounds, after each sign of the guest."""

    job = "announce addresses"
    options = (
        cfg.BoolOpt(
            "announce_addresses",
            default=True,
            deprecated_name="announce_floating_ips",
            help="Announce every address behind a port whose guest has come to this host.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        self._progress: dict[tuple[str, float], _Progress] = {}

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        here = [each for each in migrations.values() if _latest_sign(each)]
        known = self._progress
        self._progress = {m.key: known.get(m.key) or _Progress() for m in here}
        if not self.host.can_ask_bridge:
            return math.inf
        now = time.monotonic()
        due = [each for each in here if self._next_round(each) <= now]
        claiming = [each for each in here if self._next_claim(each) <= now]
        if due or claiming:
            with self.host.bridge() as bridge:
                for each in due:
                    self._announce(bridge, each, now)
                for each in claiming:
                    _send(bridge, each, _claims(each))
                    self._progress[each.key].last_claim = now
                bridge.channel.flush()  # The rest can wait for SB.
                for each in due:
                    self._announce_others(bridge, each)
                bridge.channel.barrier()
        times = (*map(self._next_round, here), *map(self._next_claim, here))
        return min(times, default=math.inf) - time.monotonic()

    def _next_round(self, migration: Migration) -> float:
        times = (_latest_sign(migration) + after for after in _ROUNDS)
        last = self._progress[migration.key].last_round
        return next((each for each in times if each > last), math.inf)

    def _next_claim(self, migration: Migration) -> float:
        if not (migration.has_guest and migration.unbound_children):
            return math.inf
        return self._progress[migration.key].last_claim + _CLAIM_EVERY

    def _announce(self, bridge: Bridge, migration: Migration, now: float) -> None:
        progress = self._progress[migration.key]
        for address in self._served(bridge, migration):
            frame = frames.announcement(address.rule.mac, address.ip.packed)
            bridge.send_as_logical_port(address.network, address.network_port, frame)
        _send(bridge, migration, _own(migration))
        for tag, ip in _prompted(migration):
            for interface in migration.interfaces:
                bridge.prompt(interface.ofport, tag, ip)
        if progress.last_round == -math.inf:
            LOG.info("Announcing the addresses of port %r", migration.port.name)
        progress.last_round = now

    def _served(self, bridge: Bridge, migration: Migration) -> list[FloatingIp]:
        """The floating IPs that this host serves now.

        Announcing any other would draw traffic from a host that may still pass it on.
        """
        stands_in = self.host.options.serve_floating_ips
        ports = {each.name: each for each in (migration.port, *migration.children)}
        return [
            each
            for each in migration.floating_ips
            if each.port in ports
            if ports[each.port].resident or (stands_in and not each.obstacle)
            if pipeline.exists(bridge, each)
        ]

    def _announce_others(self, bridge: Bridge, migration: Migration) -> None:
        progress = self._progress[migration.key]
        sign = _latest_sign(migration)
        if sign > progress.others_for + _ROUNDS[-1]:
            progress.others = tuple(
                frames.tagged(frame, port.tag)
                for port in migration.with_subports
                for frame in (*self._pairs(port), *self._learnt(port))
            )
            progress.others_for = sign
        _send(bridge, migration, progress.others)

    def _pairs(self, port: OwnPort) -> Iterator[bytes]:
        """Announcements of the address pairs that have their own MAC and no other port."""
        own = {each.mac for each in ranges_in(port.addresses)}
        allowed = single_addresses(port.port_security).items()
        if not (pairs := {(ip, mac) for ip, mac in allowed if own and mac not in own}):
            return
        others = ranges_in(
            lookups.neighbours_addresses(self.host.chassis.client, port.row)
        )
        for ip, mac in sorted(pairs):
            if not any(ip in each or mac == each.mac for each in others):
                yield frames.announcement(mac, ip)

    def _learnt(self, port: OwnPort) -> Iterator[bytes]:
        if "unknown" in port.addresses and not port.port_security:
            for mac in lookups.learnt_macs(self.host.chassis.client, port.row):
                yield frames.rarp(frames.mac_bytes(mac))


def _send(bridge: Bridge, migration: Migration, announcements: Iterable[bytes]) -> None:
    for frame in announcements:
        for interface in migration.interfaces:
            bridge.send_as_interface(interface.ofport, frame)


def _latest_sign(migration: Migration) -> float:
    """When the guest last showed itself here; or 0."""
    if migration.is_over_here or not migration.interfaces:
        return 0
    return max(migration.reached.get(each, 0) for each in _SIGNS[migration.direction])


def _own(migration: Migration) -> Iterator[bytes]:
    for port in migration.with_subports:
        addresses = single_addresses(port.addresses)
        for ip, mac in addresses.items():
            yield frames.tagged(frames.announcement(mac, ip), port.tag)
        macs = {each.mac for each in ranges_in(port.addresses)}
        for mac in sorted(macs - set(addresses.values())):
            yield frames.tagged(frames.rarp(mac), port.tag)


def _prompted(migration: Migration) -> Iterator[tuple[int, bytes]]:
    """The VLAN tag and address of each that the guest must be prompted to announce."""
    # On another host's virtual port, an announcement would start OVN's back-off.
    for child in migration.children:
        if child.virtual_ip and child.resident:
            yield 0, child.virtual_ip
    for port in migration.with_subports:
        known = {*single_addresses(port.addresses), *migration.virtual_ips}
        for ip in sorted(single_addresses(port.port_security).keys() - known):
            yield port.tag, ip


def _claims(migration: Migration) -> Iterator[bytes]:
    """The ARPs that bind its unbound virtual ports, even while the guest is paused."""
    parent = migration.port
    ranges = ranges_in(parent.port_security + parent.addresses)
    for child in migration.unbound_children:
        macs = [each.mac for each in ranges if child.virtual_ip in each]
        if parent.mac:
            macs.append(frames.mac_bytes(parent.mac))
        if macs and time.time() >= child.backs_off_until:
            yield frames.announcement(macs[0], child.virtual_ip)
