"""Writes TCP entries into a datapath that checks sequence numbers, and shows them to nobody.

Only the guest knows them, and it answers a stray acknowledgement with one that has both.
So nothing is written until it runs here. Meanwhile flows send us what it says on those
connections. They are behind one flow that lasts a second, so they die with the agent.

Those flows can miss an answer. If it then left with the router's address in place of a
floating IP, the far end would reset the connection. So probes wait for that IP's flows.
"""

import collections
import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.extensions.connections import packets
from neutron_ovn_migration.chassis.extensions.connections.entries import TCP, Entry, Key
from neutron_ovn_migration.chassis.extensions.connections.packets import (
    ACK,
    FIN,
    RST,
    SYN,
)
from neutron_ovn_migration.chassis.extensions.connections.routes import Route
from neutron_ovn_migration.chassis.extensions.connections.tables.switch import (
    SwitchTable,
)
from neutron_ovn_migration.chassis.switch import messages, pipeline
from neutron_ovn_migration.chassis.switch.bridge import (
    COUNTER_PRIORITY,
    LOGICAL_INPORT,
    OUR_COOKIES,
    Bridge,
    mark_and_return,
)
from neutron_ovn_migration.chassis.switch.messages import Field, Flow
from neutron_ovn_migration.chassis.switch.nat import FloatingIp
from neutron_ovn_migration.chassis.switch.openflow import Channel

_GATE_COOKIE = OUR_COOKIES | 3
_COOKIE = OUR_COOKIES | 4
#: The marks of a frame that has passed the gate, and of one that we have handed back.
_GATED = 3
_HANDED_BACK = 6
#: The bit that both marks have.
PASSED = 2
_GATE_LASTS = 1
_RENEW_EVERY = 0.25
_FLOWS_LAST = 600
#: Probes that may be unanswered at once.
_WINDOW = 48
#: Seconds after which an unanswered probe no longer counts.
_OVERDUE = 0.05
_TRIES = 6
#: Linux answers one stray acknowledgement of a connection in 0.5 s.
_RETRY_AFTER = 0.55
#: Seconds for which a guest's segments wait for an answer that has better numbers.
_HOLD_FOR = 0.1
#: Seconds for which probes wait for a floating IP, which may no longer be the port's.
_SERVED_WITHIN = 3
_MOST_HELD = 2048
_LARGEST_FRAME = 60_000
_PROBES_ACK = 0x6F766E6D

#: A VLAN tag, and the direction in which the guest sends.
_Name = tuple[int, Key]


@dataclass
class _Connection:
    entry: Entry
    probes: int = 0
    #: The guest's next seq, and its ack, as far as they have been seen.
    numbers: tuple[int, int] | None = None
    held: list[tuple[int, bytes]] = field(default_factory=list)


class Repair:
    """Learns a port's TCP sequence numbers from its guest, and then writes the entries."""

    def __init__(self, channel: Channel, table: SwitchTable, route: Route) -> None:
        self._channel = channel
        self._table = table
        self._route = route
        #: Those that have yet to be written.
        self.waiting: dict[_Name, _Connection] = {}
        #: Those that could not be.
        self.failed = 0
        self._written: set[_Name] = set()
        self._flows: dict[_Name, list[Flow]] = {}
        self._unprobed: dict[_Name, None] = {}
        self._probed_at: dict[_Name, float] = {}
        self._retries: collections.deque[tuple[float, _Name]] = collections.deque()
        self._write_at: dict[_Name, float] = {}
        self._unserved_since: dict[bytes, float] = {}
        self._held = 0
        self._renew_at = 0.0
        self._count_at = 0.0
        self.close()  # Those of an agent before us.

    def add(self, tag: int, entry: Entry) -> None:
        name = self._name(tag, entry)
        if name in self.waiting:
            self.discard(tag, self.waiting[name].entry)
        self.waiting[name] = _Connection(entry)
        self._unprobed[name] = None
        self._install(name, messages.to_agent())
        if entry.is_translated and name[1] == entry.key:
            # Until the entry is in, the guest may hear from the backend by its real
            # address, and would answer with a reset.
            self._install((tag, entry.reply.reversed()), b"")

    def discard(self, tag: int, entry: Entry) -> bool:
        """Stop waiting to write an entry. Returns whether it has been written already."""
        name = self._name(tag, entry)
        self._release(name)
        if entry.is_translated:
            self._uninstall((tag, entry.reply.reversed()))
        return name in self._written

    def hear(self, ofport: int, frame: bytes, now: float) -> None:
        """Take a frame that the guest has sent."""
        segment = packets.read_segment(frame)
        if not (segment and (connection := self.waiting.get(segment[:2]))):
            self._hand_back(ofport, frame)  # The datapath's cache is a little behind.
            return
        name = (segment.tag, segment.key)
        flags = segment.flags & (SYN | ACK | FIN | RST)
        # The guest has no such connection any more, or not yet.
        if flags & RST or not flags & ACK:
            self._release(name)
            if not (flags & RST and segment.seq == _PROBES_ACK):
                self._hand_back(ofport, frame)
            return
        end = (segment.seq + segment.length) % 2**32
        if not connection.numbers or (end - connection.numbers[0]) % 2**32 < 2**31:
            connection.numbers = (end, segment.ack)
        if segment.length:  # It may be one that is sent again, from far back.
            self._write_at.setdefault(name, now + _HOLD_FOR)
            if not connection.probes:
                self._probe(name, now)
        else:
            self._write_at[name] = now
            self._probed_at.pop(name, None)
            if connection.probes:
                return  # Our probe's answer. Through a floating IP it could draw a reset.
        if self._held < _MOST_HELD:
            self._held += 1
            connection.held.append((ofport, frame))

    def step(
        self,
        now: float,
        guest_is_here: bool,
        floating_ips: Collection[FloatingIp] | None,
    ) -> None:
        """Probe and write what is due. `floating_ips` is None while they are unknown."""
        if self.waiting and now >= self._renew_at:
            self._renew(now)
        if guest_is_here:
            self._send_probes(now, floating_ips)
            self._write([name for name, at in self._write_at.items() if now >= at])

    def close(self) -> None:
        for name in list(self.waiting):
            self._hand_back_held(self.waiting[name])
        for ofport in self._route.ofports:
            for cookie in (_GATE_COOKIE, _COOKIE):
                self._channel.delete_all(cookie, Field.IN_PORT(ofport))

    def _name(self, tag: int, entry: Entry) -> _Name:
        key = self._route.zones[tag].sent_by_guest(entry)
        assert key
        return tag, key

    def _send_probes(
        self, now: float, floating_ips: Collection[FloatingIp] | None
    ) -> None:
        must_wait = functools.cache(lambda ip: self._must_wait(ip, floating_ips, now))
        for name, at in list(self._probed_at.items()):
            if now >= at + _OVERDUE:
                del self._probed_at[name]
                self._retries.append((at + _RETRY_AFTER, name))
        while self._retries and now >= self._retries[0][0]:
            self._unprobed[self._retries.popleft()[1]] = None
        while self._unprobed and len(self._probed_at) < _WINDOW:
            name, _ = self._unprobed.popitem()
            if name not in self.waiting or name in self._probed_at:
                continue
            if must_wait(name[1].source):
                self._retries.append((now + _RETRY_AFTER, name))
            else:
                self._probe(name, now)

    def _must_wait(
        self, ip: bytes, floating_ips: Collection[FloatingIp] | None, now: float
    ) -> bool:
        """Whether the probes to one of the guest's addresses wait for a floating IP."""
        bridge = Bridge(self._channel)
        if floating_ips is None or any(
            each.rule.inner == ip and pipeline.would_leak(bridge, each)
            for each in floating_ips
        ):
            return now < self._unserved_since.setdefault(ip, now) + _SERVED_WITHIN
        self._unserved_since.pop(ip, None)
        return False

    def _probe(self, name: _Name, now: float) -> None:
        tag, key = name
        connection = self.waiting[name]
        if connection.probes < _TRIES:
            # It is answered only if it is outside the window, as one of these two is.
            seq = 2**31 if connection.probes % 2 else 0
            mac = self._route.zones[tag].mac_of(key.source)
            assert mac
            frame = packets.craft(key.reversed(), seq, _PROBES_ACK, mac, tag)
            self._channel.packet_out(
                b"".join(map(messages.output, self._route.ofports)), frame
            )
            connection.probes += 1
            self._probed_at[name] = now

    def _write(self, names: list[_Name]) -> None:
        for tag in {tag for tag, _ in names}:
            entries = []
            numbers = {}
            for name in names:
                connection = self.waiting[name]
                if name[0] == tag and connection.numbers:
                    seq, ack = connection.numbers
                    key = connection.entry.key
                    numbers[key] = (seq, ack) if key == name[1] else (ack, seq)
                    entries.append(connection.entry)
            zone = self._route.zones[tag].number
            self.failed += len(self._table.write(zone, entries, True, numbers))
        self._written.update(names)
        for name in names:
            self._release(name)

    def _release(self, name: _Name) -> None:
        self._unprobed.pop(name, None)
        self._write_at.pop(name, None)
        self._probed_at.pop(name, None)
        self._uninstall(name)
        if connection := self.waiting.pop(name, None):
            self._hand_back_held(connection)

    def _hand_back_held(self, connection: _Connection) -> None:
        self._held -= len(connection.held)
        for ofport, frame in connection.held:
            self._hand_back(ofport, frame)

    def _hand_back(self, ofport: int, frame: bytes) -> None:
        if len(frame) <= _LARGEST_FRAME:
            self._channel.packet_out(mark_and_return(_HANDED_BACK), frame, ofport)

    def _install(self, name: _Name, actions: bytes) -> None:
        tag, key = name
        if len(key.source) == 4:
            fields = (
                _tcp(packets.IPV4)
                + Field.IPV4_SRC(key.source)
                + Field.IPV4_DST(key.destination)
            )
        else:
            fields = (
                _tcp(packets.IPV6)
                + Field.IPV6_SRC(key.source)
                + Field.IPV6_DST(key.destination)
            )
        fields += Field.TCP_SRC(key.source_port) + Field.TCP_DST(key.destination_port)
        fields += Field.VLAN(0x1000 | tag if tag else 0) + LOGICAL_INPORT(_GATED)
        self._flows[name] = [
            Flow(
                _COOKIE,
                COUNTER_PRIORITY - 2,
                Field.IN_PORT(ofport) + fields,
                actions,
                _FLOWS_LAST,
            )
            for ofport in self._route.ofports
        ]
        for flow in self._flows[name]:
            self._channel.add(flow)

    def _uninstall(self, name: _Name) -> None:
        for flow in self._flows.pop(name, ()):
            self._channel.delete(flow)

    def _renew(self, now: float) -> None:
        self._renew_at = now + _RENEW_EVERY
        gate = Flow(
            _GATE_COOKIE,
            COUNTER_PRIORITY - 1,
            b"",
            mark_and_return(_GATED),
            _GATE_LASTS,
        )
        for ofport in self._route.ofports:
            for kind in (packets.IPV4, packets.IPV6):
                fields = (
                    Field.IN_PORT(ofport) + _tcp(kind) + LOGICAL_INPORT(0, mask=PASSED)
                )
                self._channel.add(dataclasses.replace(gate, fields=fields))
        if now >= self._count_at:  # They expire, and a new ovn-controller deletes them.
            self._count_at = now + 1
            first = Field.IN_PORT(self._route.ofports[0])
            if self._channel.count(0, _COOKIE, first)[1] < len(self._flows):
                for flows in self._flows.values():
                    for flow in flows:
                        self._channel.add(flow)


def _tcp(ethertype: int) -> bytes:
    return Field.ETH_TYPE(ethertype) + Field.IP_PROTO(TCP)
