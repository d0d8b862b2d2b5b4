"""What we know of OVN's pipeline for a distributed floating IP.

OVN serves such an address only where its port is resident: the logical flows that do so
have `is_chassis_resident("PORT")`. This module finds those flows, and makes OpenFlow
flows that stand in for them. The tables and keys come from SB and from the switch.

Ours send nothing by themselves, and lean on two flows that OVN has on every host while
the NAT rule exists: the one that translates what comes in, and the one that gives what
goes out the floating MAC address. So they serve nothing once the rule has gone.

If the port has a flow that is not known here, ours only drop what the guest would send
with the router's address, which the far end would answer with a reset.
"""

import dataclasses
import ipaddress
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from neutron_ovn_migration.chassis.switch import messages
from neutron_ovn_migration.chassis.switch.bridge import (
    INGRESS_TABLE,
    LOGICAL_INPORT,
    LOGICAL_OUTPORT,
    OUR_COOKIES,
    Bridge,
    cookie_of,
)
from neutron_ovn_migration.chassis.switch.messages import (
    ALL_TABLES,
    Field,
    Flow,
    last_set,
    load,
    resubmit,
    set_field,
)
from neutron_ovn_migration.chassis.switch.nat import FloatingIp, Translation
from neutron_ovn_migration.core.frames import MAC, mac_bytes
from neutron_ovn_migration.ovn.addresses import Range
from neutron_ovn_migration.ovn.lookups import LogicalFlow

COOKIE = OUR_COOKIES | 6
#: Seconds for which our flows stay in the switch, unless they are put in again.
FLOWS_LAST = 15

#: Bits of the logical input port, above any key. They mark a packet that OVN would have
#: sent to the gateway chassis, and a question for the floating MAC address.
_TURNED_BACK = 16
_ASKED = 17
_IS_TURNED_BACK = LOGICAL_INPORT(1 << _TURNED_BACK, mask=1 << _TURNED_BACK)
#: Above any of OVN's. It is for packets that OVN has no flow for, such as marked ones.
_HIGH = 1000
#: The switch is not asked about more, since its answers would be too long.
_MOST_ROUTERS = 16
_WIDEST_PAIR = 1 << 12
_FLOOD = (0x8000).to_bytes(4, "big")
_TRACKED = 0x20
_REPLY = 0x08
_INVALID = 0x10
_IS_INVALID = Field.CT_STATE(_TRACKED | _INVALID, mask=_TRACKED | _INVALID)

_RESIDENT = re.compile(r' && is_chassis_resident\("(.*?)"\)')
_ADDRESS = re.compile(r"\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f:]+")
#: A name in quotes, which stays as it is; or an address, and any prefix length.
_SPELLING = re.compile(rf'"[^"]*"|(?<![\w:.])(?:{_ADDRESS.pattern})(?:/\d+)?', re.I)
_REDIRECT = re.compile(r'ip[46]\.src == ([\w.:]+) && outport == (".*")')
_REDIRECT_ACTIONS = re.compile(rf"eth\.src = ({MAC}); \w+ = ([\w.:]+); next;")
_ADMISSION = re.compile(
    rf"(?:reg9\[(\d+)\] = check_pkt_larger\((\d+)\); )?xreg0\[0\.\.47\] = ({MAC}); next;"
)
#: The matches of the flows that need residence, less that condition, by stage. Where no
#: flow of ours stands in for one, the packets get by without it.
_KNOWN = {
    "lr_in_admission": ("eth.dst == {mac} && inport == {gateway_port}",),
    "lr_in_ip_input": (
        "inport == {gateway_port} && arp.op == 1 && arp.tpa == {outer}",
        "inport == {gateway_port} && ip6.dst == {{{outer}, {solicited}}} && nd_ns"
        " && nd.target == {outer}",
    ),
    "lr_in_arp_resolve": ("outport == {gateway_port} && {ip}.src == {inner}",),
    "lr_in_gw_redirect": ("{ip}.src == {inner} && outport == {gateway_port}",),
    "lr_out_chk_dnat_local": ("ip && {ip}.dst == {outer}",),
    "lr_out_post_undnat": ("ip && {ip}.src == {inner} && outport == {gateway_port}",),
    "lr_out_snat": (
        "ip && {ip}.src == {inner} && outport == {gateway_port}",
        "ip && {ip}.dst == {inner} && inport == {gateway_port}",
    ),
    "lr_out_post_snat": ("ip && {ip}.dst == {inner} && inport == {gateway_port}",),
    "lr_out_egr_loop": ("{ip}.dst == {outer} && outport == {gateway_port}",),
}
#: The conditions that may follow those matches.
_ENDINGS = (
    "",
    " && (arp)",
    " && (!ct.trk || !ct.rpl)",
    " && ct.new",
    " && reg9[4] == 1",
)


class _UnknownPipelineError(Exception):
    pass


def translations(
    bridge: Bridge,
    addresses: Iterable[Range] | None,
    ofports: Collection[int],
    tables: Collection[int],
) -> tuple[frozenset[Translation], set[int]]:
    """The distributed rules for these addresses, or for any, on these interfaces' routers.

    With them come those of the tables that have such rules, on any router.
    """
    routers = None
    if addresses is None:
        routers = _routers(bridge, ofports)
        filters = [Field.METADATA(each) for each in sorted(routers)[:_MOST_ROUTERS]]
    else:
        filters = [
            _sent_by(e.first, e.size) for e in addresses if e.size <= _WIDEST_PAIR
        ]
    found = set()
    found_in = set()
    questions = itertools.product(tables, filters)
    for flow in (f for each in questions for f in bridge.channel.flows(*each)):
        router = flow.matched(Field.METADATA)
        port = flow.matched(LOGICAL_OUTPORT)
        inner = flow.matched(Field.IPV4_SRC) or flow.matched(Field.IPV6_SRC)
        mac = last_set(Field.ETH_SRC, flow.actions)
        if router and port and inner and mac and flow.cookie != COOKIE:
            found.add(Translation(_number(router), _number(port), inner, mac))
            found_in.add(flow.table)
    if found and routers is None:  # Other tenants have the same addresses.
        routers = _routers(bridge, ofports)
    return frozenset(each for each in found if each.router in (routers or ())), found_in


def _routers(bridge: Bridge, ofports: Collection[int]) -> set[int]:
    """The keys of the routers that have a port on a network of these interfaces."""
    flows = bridge.channel.flows
    networks = set()
    tables = set()
    for ofport in ofports:
        for entry in flows(0, Field.IN_PORT(ofport)):
            if network := last_set(Field.METADATA, entry.actions):
                networks.add(network)
                # The table that delivers to the interface also leads to the routers.
                own = flows(ALL_TABLES, Field.METADATA(network), entry.cookie)
                tables |= {
                    f.table for f in own if messages.outputs_to(ofport, f.actions)
                }
    return {
        _leads_to(flow)[0]
        for network in networks
        for table in tables
        for flow in flows(table, Field.METADATA(network))
    } - {0}


def respelt(logical_flows: Iterable[LogicalFlow]) -> list[LogicalFlow]:
    """The flows in one order, with one spelling of each address. northd keeps the user's."""
    return [
        dataclasses.replace(
            each,
            match=_SPELLING.sub(_respell, each.match),
            actions=_SPELLING.sub(_respell, each.actions),
        )
        for each in sorted(logical_flows, key=lambda each: each.uuid)
    ]


def _respell(found: re.Match[str]) -> str:
    if re.fullmatch(MAC, word := found[0]):
        return word.lower()
    try:
        given = ipaddress.ip_interface(word)
    except ValueError:
        return word
    return str(given.ip) if given.network.num_addresses == 1 else word


def floating_ips(
    bridge: Bridge,
    rules: Collection[Translation],
    logical_flows: Mapping[int, Sequence[LogicalFlow]],
    ports: Collection[str],
    uplinks: Collection[int],
) -> tuple[FloatingIp, ...]:
    """The floating IPs of the rules that follow these ports. `logical_flows` is by router."""
    found: list[FloatingIp | None] = []
    by_address = {(each.router, each.inner, each.mac): each for each in rules}
    for key, flows in sorted(logical_flows.items()):
        router = _Router(bridge, flows, ports, uplinks)
        for nat in router.rules:
            if rule := by_address.get((key, *nat.addresses)):
                found.append(router.floating_ip(nat, rule))
    return tuple(filter(None, found))


def explain(logical_flows: Iterable[LogicalFlow], rules: Iterable[Translation]) -> bool:
    """Whether one router's logical flows have all of these rules."""
    known = {nat.addresses for nat in map(_Nat.of, logical_flows) if nat}
    return all((each.inner, each.mac) in known for each in rules)


def exists(bridge: Bridge, address: FloatingIp) -> bool:
    return bridge.has_logical_flow(address.everywhere, address.rule.router)


def checked(bridge: Bridge, address: FloatingIp) -> FloatingIp:
    """A copy of the floating IP that says whether OVN itself now serves it here."""
    is_in = bridge.has_logical_flow(address.where_resident, address.rule.router)
    return dataclasses.replace(address, has_ovns_flows=is_in)


def would_leak(bridge: Bridge, address: FloatingIp) -> bool:
    """Whether the guest's packets would now leave with the router's address instead."""
    rule = address.rule
    if bridge.channel.count(ALL_TABLES, COOKIE, _going_out(rule))[1]:
        return False
    if bridge.has_logical_flow(address.where_resident, rule.router):
        return False
    return exists(bridge, address)


@dataclass(frozen=True)
class _Nat:
    """A distributed NAT rule, in the words of its logical flows."""

    port: str
    #: In quotes.
    gateway_port: str
    inner: str
    outer: str
    mac: str
    #: Its flow that keeps the guest's packets from the gateway chassis.
    redirect: LogicalFlow

    @classmethod
    def of(cls, flow: LogicalFlow) -> "_Nat | None":
        port, match = _split(flow)
        where = _REDIRECT.fullmatch(match)
        if port and where and (what := _REDIRECT_ACTIONS.fullmatch(flow.actions)):
            return cls(port, where[2], where[1], what[2], what[1], flow)
        return None

    @property
    def addresses(self) -> tuple[bytes, bytes]:
        """The inner address and the MAC address, packed as in a Translation."""
        return ipaddress.ip_address(self.inner).packed, mac_bytes(self.mac)

    def known_matches(self) -> list[tuple[str, str, str]]:
        """The stage, resident port and match of each flow that the rule may have."""
        outer = ipaddress.ip_address(self.outer)
        solicited = ipaddress.ip_address("ff02::1:ff00:0") + int(outer) % (1 << 24)
        words = {**vars(self), "ip": f"ip{outer.version}", "solicited": solicited}
        return [
            (stage, self.port, start.format(**words) + ending)
            for stage, starts in _KNOWN.items()
            for start in starts
            for ending in _ENDINGS
        ]


class _Router:
    """One router's logical flows, sorted by the NAT rules of some ports."""

    def __init__(
        self,
        bridge: Bridge,
        flows: Sequence[LogicalFlow],
        ports: Collection[str],
        uplinks: Collection[int],
    ) -> None:
        self._bridge = bridge
        self._uplinks = uplinks
        #: By the gateway port's key.
        self._exits: dict[int, _Exit] = {}
        self._patches: dict[int, Flow | None] = {}
        self.rules = [n for n in filter(None, map(_Nat.of, flows)) if n.port in ports]
        by_match: dict[tuple[str, str, str], list[LogicalFlow]] = defaultdict(list)
        #: Those that need no residence, by each address that they name.
        self._naming: dict[str, list[LogicalFlow]] = defaultdict(list)
        for flow in flows:
            resident, match = _split(flow)
            by_match[flow.stage, resident, match].append(flow)
            if not resident:
                for word in _addresses_in(flow):
                    self._naming[word].append(flow)
        self._known = {
            nat: [flow for key in nat.known_matches() for flow in by_match.get(key, ())]
            for nat in self.rules
        }
        known = {flow for each in self._known.values() for flow in each}
        self._unknown = [f for f in flows if _split(f)[0] in ports and f not in known]

    def floating_ip(self, nat: _Nat, rule: Translation) -> FloatingIp | None:
        """A rule's floating IP, with our flows. None unless SB and the switch have it."""
        named = self._naming[nat.outer] + self._naming[nat.mac]
        everywhere = [each for each in named if nat.gateway_port in each.match]
        unsnat = [each for each in everywhere if each.stage == "lr_in_unsnat"]
        if rule.gateway_port not in self._patches:
            made = _patch(self._bridge, rule.router, rule.gateway_port)
            self._patches[rule.gateway_port] = made
        patch = self._patches[rule.gateway_port]
        if not (unsnat and patch):
            return None
        outer = ipaddress.ip_address(nat.outer)
        uuids = (unsnat[0].uuid, nat.redirect.uuid)
        address = FloatingIp(nat.port, outer, rule, *_leads_to(patch), *uuids)
        if not exists(self._bridge, address):
            return None
        try:
            self._check(nat)
            if rule.gateway_port not in self._exits:
                found = _exit(self._bridge, address, nat.redirect, self._uplinks)
                self._exits[rule.gateway_port] = found
            way_out = self._exits[rule.gateway_port]
            logical = self._known[nat] + everywhere
            return _StandIn(self._bridge, address, way_out, logical).served()
        except _UnknownPipelineError as error:
            hold = _in_place_of(nat.redirect, _going_out(rule), b"")
            return dataclasses.replace(address, obstacle=str(error), flows=(hold,))

    def _check(self, nat: _Nat) -> None:
        for flow in self._unknown:
            named = _addresses_in(flow)
            may_apply = not named or named & {nat.inner, nat.outer, nat.mac}
            if _split(flow)[0] == nat.port and may_apply:
                raise _unknown(flow)


@dataclass(frozen=True)
class _Exit:
    """What the switch shows of a gateway port, and of the network behind it."""

    #: The key of the port that leads to the gateway chassis.
    redirect_port: int
    #: The keys of the network's localnet ports.
    localnets: frozenset[int]
    #: The table in which a switch looks a MAC address up, and the first one of output.
    lookup: int
    output: int
    #: The table, if any, in which only a resident's ARP gets in from outside.
    arp_filter: int | None


def _exit(
    bridge: Bridge, address: FloatingIp, redirect: LogicalFlow, uplinks: Collection[int]
) -> _Exit:
    flows = bridge.channel.flows
    rule = address.rule
    network = Field.METADATA(address.network)
    entries = (_leads_to(f) for port in uplinks for f in flows(0, Field.IN_PORT(port)))
    localnets = frozenset(key for each, key in entries if each == address.network)
    if not localnets:
        raise _UnknownPipelineError("this host has no uplink to its external network")
    out = Field.METADATA(rule.router) + LOGICAL_OUTPORT(rule.gateway_port)
    redirect_ports = {
        _number(last_set(LOGICAL_OUTPORT, flow.actions))
        for flow in flows(INGRESS_TABLE + redirect.table, out)
    } - {0}
    floods = {
        (flow.table, output)
        for flow in flows(ALL_TABLES, network + Field.ETH_DST(1 << 40, mask=1 << 40))
        if last_set(LOGICAL_OUTPORT, flow.actions) == _FLOOD
        if (output := messages.next_table(flow.actions))
    }
    if len(redirect_ports) != 1 or len(floods) != 1:
        raise _UnknownPipelineError("the switch's tables are not laid out as expected")
    port_security = INGRESS_TABLE + 1
    filters = any(
        f.priority == 70 and not f.actions for f in flows(port_security, network)
    )
    arp_filter = port_security if filters else None
    return _Exit(redirect_ports.pop(), localnets, *floods.pop(), arp_filter)


class _StandIn:
    """Makes our flows for one address, from the logical flows that name it."""

    def __init__(
        self,
        bridge: Bridge,
        address: FloatingIp,
        way_out: _Exit,
        logical: Sequence[LogicalFlow],
    ) -> None:
        self._bridge = bridge
        self._address = address
        self._exit = way_out
        self._rule = address.rule
        self._logical = logical
        self._router = Field.METADATA(self._rule.router)
        self._from_outside = self._router + LOGICAL_INPORT(self._rule.gateway_port)
        self._to_mac = Field.METADATA(address.network) + Field.ETH_DST(self._rule.mac)
        self._to_router = set_field(LOGICAL_OUTPORT(address.network_port))
        self._to_router += resubmit(way_out.output)
        self._to_gateway = set_field(LOGICAL_OUTPORT(way_out.redirect_port))
        self._bridged = self._find("lr_in_arp_resolve")

    def served(self) -> FloatingIp:
        flows = (
            *self._inbound(),
            *self._one_way(),
            *self._turning_back(),
            *self._translating(),
            *self._next_hop(),
        )
        return dataclasses.replace(
            self._address,
            flows=flows,
            flows_with_guest=(self._from_neighbours(), *self._answers()),
            flows_without_guest=tuple(self._hush()),
        )

    def _hush(self) -> Iterable[Flow]:
        """Drop ovn-controller's gratuitous ARPs.

        The guest's host would learn the address on its uplink, and its provider bridge
        would then drop what comes in, until it next revises its cached flows.
        """
        address = self._address
        if address.ip.version == 4:
            fields = Field.METADATA(address.network) + LOGICAL_INPORT(
                address.network_port
            )
            fields += LOGICAL_OUTPORT(0) + _asks_for(address.ip.packed)
            yield _flow(
                INGRESS_TABLE, _HIGH, fields + Field.ARP_SPA(address.ip.packed), b""
            )

    def _inbound(self) -> Iterable[Flow]:
        # From the wire alone, since a guest on this host must still reach the source.
        for localnet in sorted(self._exit.localnets):
            fields = self._to_mac + LOGICAL_INPORT(localnet)
            yield _flow(self._exit.lookup, 49, fields, self._to_router)
        admission = self._need("lr_in_admission")
        if not (parts := _ADMISSION.fullmatch(admission.actions)):
            raise _unknown(admission)
        actions = _remember_mac(mac_bytes(parts[3]))
        if parts[1]:
            actions += messages.check_packet_larger(
                int(parts[2]), Field.REG9, int(parts[1])
            )
        actions += resubmit(INGRESS_TABLE + admission.table + 1)
        fields = self._from_outside + Field.ETH_DST(self._rule.mac)
        yield _in_place_of(admission, fields, actions)

    def _one_way(self) -> Iterable[Flow]:
        """Translate what comes in here while the guest's answers leave by the other host.

        The kernel has then seen no SYN-ACK, and takes the rest for invalid. The port's
        own ACLs still judge it.
        """
        outer = self._address.ip.packed
        fields = self._from_outside + _sent_to(outer) + _IS_INVALID
        rewrite = set_field(_destination(outer)(self._rule.inner))
        for dnat in self._logical:
            if dnat.stage == "lr_in_dnat":
                table = INGRESS_TABLE + dnat.table + 1
                yield _flow(table, _HIGH, fields, rewrite + resubmit(table))

    def _from_neighbours(self) -> Flow:
        may_loop_back = load(Field.REG10, 0, 1, 1)  # They may be on the same router.
        return _flow(
            self._exit.lookup, 48, self._to_mac, may_loop_back + self._to_router
        )

    def _turning_back(self) -> Iterable[Flow]:
        """Keep the guest's packets from the gateway chassis.

        They turn back only after the ingress pipeline, so that the gateway chassis still
        asks for an unknown next hop, and a load balancer's replies still go there.
        """
        redirect = self._need("lr_in_gw_redirect")
        output = self._exit.output
        actions = load(LOGICAL_INPORT, _TURNED_BACK, 1, 1) + self._to_gateway
        actions += resubmit(INGRESS_TABLE + redirect.table + 1)
        yield _in_place_of(redirect, _going_out(self._rule), actions)
        fields = self._router + _sent_by(self._rule.inner) + _IS_TURNED_BACK
        fields += LOGICAL_OUTPORT(self._exit.redirect_port)
        actions = set_field(LOGICAL_OUTPORT(self._rule.gateway_port)) + resubmit(output)
        yield _flow(output, _HIGH, fields, actions)

    def _translating(self) -> Iterable[Flow]:
        snat = self._need("lr_out_snat")
        undnat = self._need("lr_out_undnat", False)
        table = self._installed(undnat).table - undnat.table + snat.table
        translate = self._translation(snat, table + 1)
        going_out = _going_out(self._rule)
        by_rule = going_out + Field.ETH_SRC(self._rule.mac)
        replies = Field.CT_STATE(_TRACKED | _REPLY, mask=_TRACKED | _REPLY)
        marked = by_rule + _IS_TURNED_BACK
        yield _flow(table, _HIGH + 2, marked + replies, resubmit(table + 1))
        yield _flow(table, _HIGH + 1, marked, translate)
        # Without the floating MAC address, the rule has gone.
        give_up = messages.clear_tracking() + load(LOGICAL_INPORT, _TURNED_BACK, 1, 0)
        give_up += self._to_gateway + resubmit(self._exit.output)
        yield _flow(
            table, _HIGH, going_out + _IS_TURNED_BACK, b"" if self._bridged else give_up
        )
        # A packet can be halfway when OVN takes its own flows out.
        not_replies = Field.CT_STATE(0, mask=_REPLY)
        yield _flow(table, snat.priority - 1, by_rule + not_replies, translate)
        # An answer to a question that came in through the other host has no entry here.
        strays = by_rule + _IS_INVALID
        yield _flow(table + 1, _HIGH, strays, self._rewrite() + resubmit(table + 1))

    def _translation(self, snat: LogicalFlow, then: int) -> bytes:
        outer = self._address.ip
        action = snat.actions.removeprefix(f"eth.src = {self._rule.mac.hex(':')}; ")
        if action == f"ip{outer.version}.src={outer}; next;":
            return self._rewrite() + resubmit(then)
        for each in (f for f in self._logical if f.stage == "lr_in_unsnat"):
            # The flow that undoes it has the same verb, and shows the zone.
            is_twin = action == f"{each.actions[:-1]}({outer});"
            if is_twin and (zone := messages.zone_of(self._installed(each).actions)):
                return messages.source_nat(outer.packed, zone, then)
        raise _unknown(snat)

    def _rewrite(self) -> bytes:
        return set_field(_source(self._rule.inner)(self._address.ip.packed))

    def _next_hop(self) -> Iterable[Flow]:
        """Address the frame to its next hop.

        With redirect-type=bridged, OVN would address it to the gateway chassis.
        """
        if not self._bridged:
            return
        fields = _going_out(self._rule)
        ours = set(messages.split_fields(fields))
        for flow in self._bridge.channel.flows(
            INGRESS_TABLE + self._bridged.table, self._router
        ):
            theirs = [f for f in messages.split_fields(flow.fields) if f not in ours]
            is_other_family = any(f.startswith(Field.ETH_TYPE.header) for f in theirs)
            if flow.priority == 1 and not is_other_family:  # It looks the next hop up.
                yield _in_place_of(
                    self._bridged, fields + b"".join(theirs), flow.actions
                )

    def _answers(self) -> Iterable[Flow]:
        """Lead ARP or ND past OVN's drop, to its flow that answers for inner networks."""
        responder = self._need("lr_in_ip_input")
        way_out = self._exit
        table = INGRESS_TABLE + responder.table
        question = _asks_for(self._address.ip.packed)
        ask = _remember_mac(self._rule.mac) + load(LOGICAL_INPORT, _ASKED, 1, 1)
        fields = self._from_outside + question
        yield _flow(table, responder.priority + 1, fields, ask + resubmit(table))
        port = self._rule.gateway_port
        unmark = set_field(LOGICAL_INPORT(port)) + set_field(LOGICAL_OUTPORT(port))
        fields = self._router + LOGICAL_OUTPORT(port | 1 << _ASKED)
        yield _flow(way_out.output, _HIGH, fields, unmark + resubmit(way_out.output))
        if way_out.arp_filter and self._address.ip.version == 4:
            for localnet in sorted(way_out.localnets):
                fields = Field.METADATA(self._address.network) + LOGICAL_INPORT(
                    localnet
                )
                actions = resubmit(way_out.arp_filter + 1)
                yield _flow(way_out.arp_filter, 84, fields + question, actions)

    def _find(self, stage: str, resident: bool = True) -> LogicalFlow | None:
        """The stage's most general flow for the address."""
        found = [
            each
            for each in self._logical
            if each.stage == stage and bool(_split(each)[0]) == resident
            if resident or self._rule.mac.hex(":") in each.actions
        ]
        return min(found, key=lambda each: each.priority, default=None)

    def _need(self, stage: str, resident: bool = True) -> LogicalFlow:
        if not (found := self._find(stage, resident)):
            raise _UnknownPipelineError(f"OVN has no flow for it in {stage}")
        return found

    def _installed(self, logical: LogicalFlow) -> Flow:
        cookie = cookie_of(logical.uuid)
        for flow in self._bridge.channel.flows(ALL_TABLES, self._router, cookie):
            return flow
        raise _UnknownPipelineError(f"the switch lacks its flow in {logical.stage}")


def _split(flow: LogicalFlow) -> tuple[str, str]:
    """The port that must be resident, or ""; and the rest of the match."""
    if found := _RESIDENT.search(flow.match):
        return found[1], flow.match.replace(found[0], "")
    return "", flow.match


def _addresses_in(flow: LogicalFlow) -> set[str]:
    return set(_ADDRESS.findall(f"{flow.match} {flow.actions}"))


def _unknown(flow: LogicalFlow) -> _UnknownPipelineError:
    return _UnknownPipelineError(
        f"its flow in {flow.stage} is of an unknown kind: {flow.match!r}, {flow.actions!r}"
    )


def _patch(bridge: Bridge, datapath: int, port: int) -> Flow | None:
    """The flow that hands a packet from this port to its peer's datapath."""
    fields = Field.METADATA(datapath) + LOGICAL_OUTPORT(port)
    flows = bridge.channel.flows(ALL_TABLES, fields)
    return next((each for each in flows if all(_leads_to(each))), None)


def _leads_to(flow: Flow) -> tuple[int, int]:
    """The keys of the datapath and the port that it takes a packet in by, or zeros."""
    return (
        _number(last_set(Field.METADATA, flow.actions)),
        _number(last_set(LOGICAL_INPORT, flow.actions)),
    )


def _flow(table: int, priority: int, fields: bytes, actions: bytes) -> Flow:
    return Flow(COOKIE, priority, fields, actions, FLOWS_LAST, table)


def _in_place_of(ingress: LogicalFlow, fields: bytes, actions: bytes) -> Flow:
    """Our flow for a logical one. Its priority is just lower, so that it yields to OVN's."""
    return _flow(INGRESS_TABLE + ingress.table, ingress.priority - 1, fields, actions)


def _going_out(rule: Translation) -> bytes:
    port = Field.METADATA(rule.router) + LOGICAL_OUTPORT(rule.gateway_port)
    return port + _sent_by(rule.inner)


def _source(address: bytes) -> Field:
    return Field.IPV4_SRC if len(address) == 4 else Field.IPV6_SRC


def _destination(address: bytes) -> Field:
    return Field.IPV4_DST if len(address) == 4 else Field.IPV6_DST


def _sent_to(address: bytes) -> bytes:
    kind = 0x0800 if len(address) == 4 else 0x86DD
    return Field.ETH_TYPE(kind) + _destination(address)(address)


def _sent_by(address: bytes, count: int = 1) -> bytes:
    """The match for packets from an address, or from the `count` that begin there."""
    kind = 0x0800 if len(address) == 4 else 0x86DD
    mask = (1 << 8 * len(address)) - count if count > 1 else None
    return Field.ETH_TYPE(kind) + _source(address)(address, mask)


def _asks_for(address: bytes) -> bytes:
    if len(address) == 4:
        return Field.ETH_TYPE(0x0806) + Field.ARP_OP(1) + Field.ARP_TPA(address)
    solicitation = Field.ETH_TYPE(0x86DD) + Field.IP_PROTO(58) + Field.ICMPV6_TYPE(135)
    return solicitation + Field.ND_TARGET(address)


def _remember_mac(mac: bytes) -> bytes:
    """The actions that set OVN's xreg0[0..47], with which the router answers."""
    return load(Field.REG0, 0, 16, _number(mac[:2])) + set_field(Field.REG1(mac[2:]))


def _number(value: bytes | None) -> int:
    return int.from_bytes(value or b"", "big")
