"""Keeps up with the distributed floating IPs of each migrating port.

It asks the switch, and reads a router's logical flows from SB when the
switch shows a new NAT rule for the port's addresses. The switch does not show which port
a rule follows, so they are read again now and then, while OVN does not serve an address.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Direction, Migration, Stage
from neutron_ovn_migration.chassis.switch import pipeline
from neutron_ovn_migration.chassis.switch.bridge import Bridge
from neutron_ovn_migration.chassis.switch.messages import ALL_TABLES
from neutron_ovn_migration.chassis.switch.nat import FloatingIp, Translation
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.ovn.addresses import Range, given_ranges
from neutron_ovn_migration.service.supervisor import Loop

_POLL = 0.25
#: The switch spends at most a tenth of its time on our questions.
_REST = 10
#: Seconds after the guest's arrival or the finish until that reading. They then double.
_REREAD_AFTER = 2
#: Seconds between looks at all tables. One takes a switch with many ACLs a tenth of a
#: second, so the others are only at tables that have had rules, or have a new size.
_SCAN_EVERY = 30
#: Seconds for which an obstacle may only be a flow or an uplink that has yet to come.
_SETTLES_WITHIN = 1
_WITH_FLOWS = {Stage.FLOWS_INSTALLED, Stage.ACTIVATED, Stage.FINISHED}


@dataclass
class _Findings:
    #: The record that they are for, and when to look again if it stays the same.
    basis: object = None
    due_at: float = 0
    #: So that a look which fails does not keep the other ports from theirs.
    retry_at: float = 0
    inner: set[Range] | None = None
    scan_at: float = 0
    table_sizes: dict[int, int] = field(default_factory=dict)
    tables_with_rules: set[int] = field(default_factory=set)
    translations: frozenset[Translation] = frozenset()
    #: By the router's key: its Datapath_Binding's UUID, and its flows.
    datapaths: dict[int, str | None] = field(default_factory=dict)
    logical_flows: dict[int, list[lookups.LogicalFlow]] = field(default_factory=dict)
    reread_at: float = 0
    addresses: tuple[FloatingIp, ...] = ()
    #: Whether two searches in a row gave these. ovn-controller empties the switch when
    #: it starts, which can be in the middle of one.
    are_confirmed: bool = False
    hindered_since: float = math.inf
    are_all: bool = False


class FloatingIpFinder:
    """Looks for floating IPs on a loop of its own, and keeps its findings for the tracker."""

    def __init__(
        self,
        host: Host,
        migrations: Callable[[], list[Migration]],
        on_change: Callable[[], None],
    ) -> None:
        self._host = host
        self._migrations = migrations
        self._on_change = on_change
        self._found: dict[tuple[str, float], _Findings] = {}
        self.loop = Loop("find floating IPs", self._step)

    def with_findings(self, migration: Migration) -> Migration:
        found = self._found.get(migration.key) or _Findings()
        return dataclasses.replace(
            migration, floating_ips=found.addresses, has_all_floating_ips=found.are_all
        )

    def _step(self) -> float:
        sought = list(filter(_is_sought, self._migrations()))
        if not self._host.can_ask_bridge:
            return _POLL if sought else math.inf
        self._found = {m.key: self._found.get(m.key) or _Findings() for m in sought}
        for migration in sought:
            before = self._found[migration.key]
            started = time.monotonic()
            is_fresh = before.basis == _basis(migration) and started < before.due_at
            if is_fresh or started < before.retry_at:
                continue
            before.due_at = before.retry_at = started + _POLL
            self.loop.beat()
            with self._host.bridge() as bridge:
                after = self._look(bridge, migration, before)
            now = time.monotonic()
            after.due_at = now + max(
                _POLL, min(_REST * len(sought) * (now - started), 2)
            )
            self._found[migration.key] = after
            if (after.addresses, after.are_all) != (before.addresses, before.are_all):
                self._on_change()
        due_at = min((each.due_at for each in self._found.values()), default=math.inf)
        return due_at - time.monotonic()

    def _look(
        self, bridge: Bridge, migration: Migration, before: _Findings
    ) -> _Findings:
        after = _scan(bridge, migration, before)
        after.are_all = migration.has_all_children and _has_flows(migration)
        now = time.monotonic()
        since = _unserved_since(migration)
        is_stale = now >= since + max(_REREAD_AFTER, 2 * (before.reread_at - since))
        after.reread_at = now if is_stale else before.reread_at
        all_exist = all(pipeline.exists(bridge, each) for each in before.addresses)
        self._read(before, after, is_stale or not all_exist)
        addresses = before.addresses
        translations = after.translations
        is_same = all_exist and translations == before.translations
        is_same = is_same and after.logical_flows == before.logical_flows
        is_whole = before.are_all and not any(each.obstacle for each in addresses)
        is_same = is_same and is_whole and after.basis == before.basis
        if not (is_same and before.are_confirmed):
            ports = {each.name for each in (migration.port, *migration.children)}
            addresses = pipeline.floating_ips(
                bridge,
                translations,
                after.logical_flows,
                ports,
                self._host.switch.uplinks,
            )
        after.addresses = tuple(pipeline.checked(bridge, each) for each in addresses)
        after.are_confirmed = is_same and after.addresses == before.addresses
        if any(each.obstacle for each in addresses):
            after.hindered_since = min(before.hindered_since, now)
            after.are_all = (
                after.are_all and now >= after.hindered_since + _SETTLES_WITHIN
            )
        return after

    def _read(self, before: _Findings, after: _Findings, is_stale: bool) -> None:
        sb = self._host.chassis.client
        for router in {each.router for each in after.translations}:
            uuid = before.datapaths.get(router) or lookups.datapath(sb, router)
            known = None if is_stale else before.logical_flows.get(router)
            new = [
                e
                for e in after.translations - before.translations
                if e.router == router
            ]
            if known is None or (new and not pipeline.explain(known, new)):
                known = pipeline.respelt(
                    lookups.logical_flows(sb, uuid) if uuid else ()
                )
            after.datapaths[router] = uuid
            after.logical_flows[router] = known


def _scan(bridge: Bridge, migration: Migration, before: _Findings) -> _Findings:
    """New findings, with what the switch shows of NAT rules."""
    after = _Findings(_basis(migration), inner=_inner_addresses(migration))
    after.table_sizes = bridge.channel.table_sizes()
    now = time.monotonic()
    if now >= before.scan_at or after.inner != before.inner:
        tables = {ALL_TABLES}
        after.scan_at = now + _SCAN_EVERY
    else:
        changed = dict(after.table_sizes.items() - before.table_sizes.items())
        tables = {*changed, *before.tables_with_rules}
        after.scan_at = before.scan_at
    ofports = [each.ofport for each in migration.interfaces]
    after.translations, found_in = pipeline.translations(
        bridge, after.inner, ofports, tables
    )
    # A table that was emptied just now may be refilled to the size that it had.
    if ALL_TABLES in tables:
        steady = after.table_sizes.items() & bridge.channel.table_sizes().items()
        after.table_sizes = dict(steady)
    after.tables_with_rules = before.tables_with_rules | found_in
    return after


def _is_sought(migration: Migration) -> bool:
    if migration.is_over_here or not migration.interfaces:
        return False
    if migration.direction is Direction.ARRIVING:
        return migration.port.claimed or Stage.FINISHED in migration.reached
    # The hosts can take a child from each other while the guest is still here.
    is_announced = Stage.ACTIVATED in migration.reached
    return bool(migration.children) or is_announced or migration.has_guest


def _has_flows(migration: Migration) -> bool:
    is_source = migration.direction is Direction.LEAVING
    return is_source or bool(_WITH_FLOWS & migration.reached.keys())


def _basis(migration: Migration) -> object:
    names = {each.name for each in migration.children}
    whole = migration.has_all_children, _has_flows(migration)
    return whole, names, _inner_addresses(migration)


def _unserved_since(migration: Migration) -> float:
    """Since when the guest has been here, or the finish has, without OVN's flows."""
    if (
        all(each.has_ovns_flows for each in migration.floating_ips)
        or not migration.has_guest
    ):
        return math.inf
    return max(migration.reached.values())


def _inner_addresses(migration: Migration) -> set[Range] | None:
    """The addresses that a NAT rule of the port or its children may translate.

    None if SB does not give them, as for a port whose address is dynamic.
    """
    found = {
        Range(c.virtual_ip, c.virtual_ip, b"")
        for c in migration.children
        if c.virtual_ip
    }
    for port in migration.with_subports:
        if not (given := given_ranges(port.addresses + port.port_security)):
            return None
        found.update(given)
    return found
