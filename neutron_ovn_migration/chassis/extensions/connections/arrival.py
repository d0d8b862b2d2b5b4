"""The destination's half: it asks for an arriving port's entries, and puts them in."""

import math
import os
from dataclasses import dataclass

from neutron_ovn_migration.chassis.extensions.connections import packets
from neutron_ovn_migration.chassis.extensions.connections.copy import Copy
from neutron_ovn_migration.chassis.extensions.connections.repair import PASSED, Repair
from neutron_ovn_migration.chassis.extensions.connections.routes import Route
from neutron_ovn_migration.chassis.extensions.connections.tables.switch import (
    SwitchTable,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.table import Table
from neutron_ovn_migration.chassis.extensions.connections.wire import Kind, Message
from neutron_ovn_migration.chassis.switch import messages
from neutron_ovn_migration.chassis.switch.bridge import (
    COUNTER_PRIORITY,
    LOGICAL_INPORT,
    OUR_COOKIES,
    mark_and_return,
)
from neutron_ovn_migration.chassis.switch.messages import Field, Flow
from neutron_ovn_migration.chassis.switch.nat import FloatingIp
from neutron_ovn_migration.chassis.switch.openflow import Channel

#: Seconds for which the source is still believed once the guest is here.
LATE_FOR = 3
#: Seconds between requests, before the first answer and after it.
_EAGERLY = 0.05
_STEADILY = 0.2
#: Seconds without an answer after which the copy is too stale to keep.
_SILENCE = 3
SILENT = "its agent does not answer through the tunnel"
_MOST_FRAMES_A_SECOND = 5_000
_COOKIE = OUR_COOKIES | 5
_FLOW_LASTS = 15
_RENEW_EVERY = 5


@dataclass(frozen=True)
class Tally:
    """How many of an arrival's connections were carried, and how many were not."""

    carried: int
    left_out: int


class Arrival:
    """The receiving end of one port's stream of entries."""

    def __init__(self, route: Route, channel: Channel, table: Table) -> None:
        self.route = route
        self._channel = channel
        self._limit = table.limit
        self._repair = (
            Repair(channel, table, route) if isinstance(table, SwitchTable) else None
        )
        self._copy = Copy(route, table, self._repair)
        #: Whether the source has answered, and whether its first full copy is in.
        self.was_answered = self.is_complete = False
        #: Why nothing is carried at present, if that is so.
        self.obstacle: str | None = None
        self._has_given_up = False
        #: When the guest showed itself on this host.
        self.arrived_at = math.inf
        #: Whether it is here for good.
        self.is_settled = False
        #: The port's, once they have been sought.
        self.floating_ips: tuple[FloatingIp, ...] | None = None
        self._left_out = 0
        self._renew_at = 0.0
        self._second = 0
        self._frames = 0
        self._begin()

    def _begin(self) -> None:
        self._nonce = os.urandom(8)
        self._next = 0
        self.is_complete = False
        self._ask_at = 0.0
        self._unanswered_since = math.inf
        self._has_ended = False

    def is_done(self, now: float) -> bool:
        """Whether the guest is here, and nothing more will be written."""
        is_late = now >= self.arrived_at + LATE_FOR and not self._copy.is_leased
        return is_late and not (self._repair and self._repair.waiting)

    def arrive(self, now: float) -> None:
        if now < self.arrived_at:
            self.arrived_at = now
            self._ask_at = 0

    def hear_guest(self, ofport: int, frame: bytes, now: float) -> None:
        is_rarp = packets.is_rarp(frame)
        if self.route.is_pods and self.arrived_at == math.inf and not is_rarp:
            return
        self.arrive(now)
        if self._repair and not is_rarp:
            self._repair.hear(ofport, frame, now)

    def hear_source(self, message: Message, now: float) -> None:
        if message.nonce != self._nonce or self._has_given_up:
            return
        if now >= self.arrived_at + LATE_FOR or self._is_flooded(now):
            return
        self.was_answered = True
        self._unanswered_since = math.inf
        is_here = self.arrived_at < math.inf
        if message.kind is Kind.UNKNOWN and not is_here:
            self._copy.withdraw(now)
            self._begin()
        elif message.kind is Kind.TOO_MANY:
            self._give_up(message.count, now)
        elif message.kind in (Kind.ENTRIES, Kind.COMPLETE, Kind.ENDED):
            self._ask_at = 0
            if message.number == self._next:
                self._next += 1
                self._take(message, now, is_here)

    def step(self, now: float) -> Message | None:
        """Write what has come, and return the request to send, if one is due."""
        is_here = self.arrived_at < math.inf
        if now >= self._unanswered_since + _SILENCE and not (
            is_here or self._has_ended
        ):
            self.obstacle = SILENT
            self._copy.withdraw(now)
            self._begin()
        if now >= self._renew_at and not is_here:
            self._renew_at = now + _RENEW_EVERY
            self._watch_for_rarp()
        if self._repair and is_here:  # First, since the guest waits for it.
            self._repair.step(now, True, self.floating_ips)
        self._copy.write(now, is_here, self.is_settled)
        if self._repair:
            self._repair.step(now, is_here, self.floating_ips)
        if (
            self._has_given_up
            or now < self._ask_at
            or now >= self.arrived_at + LATE_FOR
        ):
            return None
        is_new = not (self.was_answered or self.obstacle)
        self._ask_at = now + (_EAGERLY if is_new else _STEADILY)
        self._unanswered_since = min(self._unanswered_since, now)
        kind = Kind.ARRIVED if is_here else Kind.ASK
        return Message(kind, self.route.row, self._nonce, self._next)

    def close(self, now: float, withdraw: bool) -> Tally:
        if withdraw:
            self._copy.withdraw(now)
        unwritten = 0
        if self._repair:
            unwritten = len(self._repair.waiting) + self._repair.failed
            self._repair.close()
        for ofport in self.route.ofports:
            self._channel.delete_all(_COOKIE, Field.IN_PORT(ofport))
        left_out = self._left_out + len(self._copy.refused) + unwritten
        return Tally(len(self._copy.entries) - unwritten, left_out)

    def _take(self, message: Message, now: float, is_here: bool) -> None:
        self._copy.take(message.records, now, is_here)
        if len(self._copy.entries) > self._limit:
            self._give_up(self._limit, now)
        elif message.kind is Kind.COMPLETE:
            self.is_complete = True
            self.obstacle = None
            self._left_out = message.count
        elif message.kind is Kind.ENDED:
            self._has_ended = True

    def _give_up(self, limit: int, now: float) -> None:
        self._has_given_up = True
        if self.arrived_at == math.inf:
            self.obstacle = f"it has more than the limit of {limit:,} entries"
            self._copy.withdraw(now)

    def _is_flooded(self, now: float) -> bool:
        """Count a frame, and say whether it is past the rate. The source will resend it."""
        if int(now) != self._second:
            self._second = int(now)
            self._frames = 0
        self._frames += 1
        return self._frames > _MOST_FRAMES_A_SECOND

    def _watch_for_rarp(self) -> None:
        """Have the switch copy us the guest's RARP, the first sign that it is here."""
        fields = Field.ETH_TYPE(packets.RARP) + LOGICAL_INPORT(0, mask=PASSED)
        actions = messages.to_agent() + mark_and_return(PASSED)
        for ofport in self.route.ofports:
            on_port = Field.IN_PORT(ofport) + fields
            self._channel.add(
                Flow(_COOKIE, COUNTER_PRIORITY - 1, on_port, actions, _FLOW_LASTS)
            )
