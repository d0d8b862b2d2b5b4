"""OVN's integration bridge: what its flows say of a port, and frames sent in its name."""

from neutron_ovn_migration.chassis.switch import messages
from neutron_ovn_migration.chassis.switch.messages import (
    ALL_TABLES,
    Field,
    Flow,
    set_field,
)
from neutron_ovn_migration.chassis.switch.openflow import Channel
from neutron_ovn_migration.core.frames import BROADCAST, mac_bytes, probe, tagged

#: OVN keeps the datapath's key in the metadata, and the logical ports' in these.
LOGICAL_INPORT = Field.REG14
LOGICAL_OUTPORT = Field.REG15
#: Where OVN's logical pipeline begins.
INGRESS_TABLE = 8

#: All of our cookies begin so. OVN's have only 32 bits.
OUR_COOKIES = 0x6F766E6D << 32
_COOKIE_PREFIX = 0xFFFFFFFF << 32
#: Seconds for which a counter stays in the switch unless it is put in again.
COUNTERS_LAST = 15
_COUNTER_COOKIE = OUR_COOKIES | 1
#: OVN's priorities in table 0 are far lower.
COUNTER_PRIORITY = 60_000
#: The MAC address from which our probes come.
_PROBER = bytes.fromhex("026f766e6d00")
#: For the flows that meet the answers to those probes.
_ANSWER_COOKIE = OUR_COOKIES | 7
#: Unicast, broadcast and neighbour advertisements. An interface that is merely up
#: sends other multicast: duplicate address detection, MLD, router solicitations, LLDP.
_GUEST_FRAMES = (
    Field.ETH_DST(0, mask=1 << 40),
    Field.ETH_DST(b"\xff" * 6),
    Field.ETH_TYPE(0x86DD) + Field.IP_PROTO(58) + Field.ICMPV6_TYPE(136),
)


def mark_and_return(mark: int) -> bytes:
    """Hand a frame back to table 0. OVN's own flow overwrites the mark."""
    return set_field(LOGICAL_INPORT(mark)) + messages.resubmit(0)


class Bridge:
    """Questions and commands for the integration bridge, over one OpenFlow channel."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def is_empty(self) -> bool:
        """Whether table 0 has none of OVN's flows."""
        return not self.channel.count(0, 0, b"", _COOKIE_PREFIX)[1]

    def admits(self, binding: str, ofport: int) -> bool:
        """Whether table 0 has the flow for this Port_Binding and interface."""
        return bool(self.channel.count(0, cookie_of(binding), Field.IN_PORT(ofport))[1])

    def has_logical_flow(self, uuid: str, datapath: int) -> bool:
        fields = Field.METADATA(datapath)
        return bool(self.channel.count(ALL_TABLES, cookie_of(uuid), fields)[1])

    def delivers(self, datapath: int, mac: bytes, port: int) -> bool:
        """Whether a flow sends that address to that logical port."""
        flows = self.channel.flows(
            ALL_TABLES, Field.METADATA(datapath) + Field.ETH_DST(mac)
        )
        # A learnt address has a flow that only sets the port, and that one comes early.
        to_any_table = messages.resubmit(0)[:-4]
        wanted = set_field(LOGICAL_OUTPORT(port)) + to_any_table
        return any(wanted in flow.actions for flow in flows)

    def count_guest_frames(self, ofport: int, mac: str | None, afresh: bool) -> None:
        """Put in flows that count the guest's frames, and change nothing."""
        unmarked = Field.IN_PORT(ofport) + LOGICAL_INPORT(0)
        if mac:
            unmarked += Field.ETH_SRC(mac_bytes(mac))
        for kind in _GUEST_FRAMES:
            flow = Flow(
                _COUNTER_COOKIE,
                COUNTER_PRIORITY,
                unmarked + kind,
                mark_and_return(1),
                COUNTERS_LAST,
            )
            self.channel.add(flow, reset_counts=afresh)
        self.channel.barrier()

    def guest_frames(self, ofport: int) -> int | None:
        """The frames counted since `count_guest_frames`. None if its flows have gone."""
        packets, flows = self.channel.count(0, _COUNTER_COOKIE, Field.IN_PORT(ofport))
        return packets if flows else None

    def prompt(self, ofport: int, tag: int, ip: bytes) -> None:
        """Have the guest announce an address, if it has it.

        It answers a probe for IPv6 to all nodes. A flow makes its ARP reply gratuitous.
        """
        if len(ip) == 4:
            fields = Field.IN_PORT(ofport) + Field.ETH_DST(_PROBER)
            fields += Field.ETH_TYPE(0x0806) + Field.ARP_SPA(ip)
            changes = (Field.ETH_DST(BROADCAST), Field.ARP_OP(1), Field.ARP_TPA(ip))
            actions = b"".join(map(set_field, changes)) + messages.resubmit(0)
            self.channel.add(
                Flow(
                    _ANSWER_COOKIE, COUNTER_PRIORITY + 1, fields, actions, COUNTERS_LAST
                )
            )
        self.channel.packet_out(
            messages.output(ofport), tagged(probe(_PROBER, ip), tag)
        )

    def send_as_interface(self, ofport: int, frame: bytes) -> None:
        """Send a frame as if from an interface, at the next `flush` or `barrier`."""
        self.channel.packet_out(messages.output(messages.TABLE), frame, ofport)

    def send_as_logical_port(self, datapath: int, port: int, frame: bytes) -> None:
        actions = set_field(Field.METADATA(datapath)) + set_field(LOGICAL_INPORT(port))
        # This tells it from ovn-controller's own. The pipeline overwrites it.
        actions += set_field(LOGICAL_OUTPORT(port))
        self.channel.packet_out(actions + messages.resubmit(INGRESS_TABLE), frame)


def cookie_of(uuid: str) -> int:
    """The cookie of an SB row's flows, which is the start of its UUID."""
    return int(uuid[:8], 16)
