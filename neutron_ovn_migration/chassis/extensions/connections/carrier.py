"""Runs every arrival and departure of this host, over one connection to the switch."""

import math
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from neutron_ovn_migration.chassis.extensions.connections import wire
from neutron_ovn_migration.chassis.extensions.connections.arrival import Arrival
from neutron_ovn_migration.chassis.extensions.connections.departure import Departure
from neutron_ovn_migration.chassis.extensions.connections.progress import Progress
from neutron_ovn_migration.chassis.extensions.connections.routes import Route
from neutron_ovn_migration.chassis.extensions.connections.tables.table import Table
from neutron_ovn_migration.chassis.extensions.connections.wire import Kind, Message
from neutron_ovn_migration.chassis.switch import messages
from neutron_ovn_migration.chassis.switch.bridge import COUNTER_PRIORITY, OUR_COOKIES
from neutron_ovn_migration.chassis.switch.messages import Field, Flow
from neutron_ovn_migration.chassis.switch.nat import FloatingIp
from neutron_ovn_migration.chassis.switch.openflow import Channel
from neutron_ovn_migration.core.errors import RefusedError

_COOKIE = OUR_COOKIES | 2
_FLOW_LASTS = 10
_RENEW_EVERY = 2
_TICK = 0.02
_SIGN_EVERY = 0.5
#: Seconds for a busy switch to answer. Giving up on it would lose every copy.
_PATIENCE = 15
#: Reading takes at most a sixth of the time.
_REST_FACTOR = 5


@dataclass(frozen=True)
class Coming:
    """An arriving port's route, and how far its guest has come."""

    route: Route
    #: Whether the guest has shown itself here, and whether it is here for good.
    is_here: bool
    is_settled: bool
    #: Each floating IP that it has been seen to have. None until they have been sought.
    floating_ips: tuple[FloatingIp, ...] | None


@dataclass(frozen=True)
class Plan:
    """The ports whose connections are to be carried, by their Port_Binding's UUID."""

    coming: Mapping[bytes, Coming]
    leaving: Mapping[bytes, Route]
    rolled_back: Container[bytes]


class Carrier:
    """Passes frames between the switch and each Arrival and Departure.

    `is_current` says whether a route's zones still belong to its ports.
    """

    def __init__(
        self,
        channel: Channel,
        table: Table,
        progress: Progress,
        is_current: Callable[[Route], bool],
    ) -> None:
        self._channel = channel
        self._table = table
        self._progress = progress
        self._is_current = is_current
        self._arrivals: dict[bytes, Arrival] = {}
        self._departures: dict[bytes, Departure] = {}
        self._listening: dict[int, float] = {}
        #: When the next reading is due, and the soonest that it may be.
        self._read_at = self._not_before = 0.0
        self._signed_at = 0.0
        channel.link.settimeout(_PATIENCE)
        channel.listen()

    @property
    def is_idle(self) -> bool:
        return not (self._arrivals or self._departures)

    def step(self, plan: Plan) -> None:
        """Follow the plan, handle the frames that have come, and send what is due.

        It waits for frames only a moment.
        """
        frames = self._channel.take_frames(_TICK)
        now = time.monotonic()
        self._follow_arrivals(plan, now)
        self._follow_departures(plan, now)
        self._listen(plan, now)
        for ofport, frame in frames:
            self._dispatch(plan, ofport, frame, now)
        for arrival in self._arrivals.values():
            if request := arrival.step(now):
                self._send(arrival.route, request)
        self._channel.flush()
        for arrival in self._arrivals.values():
            self._progress.see(arrival, self._channel.barrier)
        self._read()
        for departure in self._departures.values():
            for message in departure.take_messages(time.monotonic()):
                self._send(departure.route, message)
        self._channel.flush()

    def stop(self) -> None:
        for row in list(self._arrivals):
            self._close(row, withdraw=self._arrivals[row].arrived_at == math.inf)
        self._channel.delete_all(_COOKIE, b"")
        self._channel.barrier()

    def _follow_arrivals(self, plan: Plan, now: float) -> None:
        for row, arrival in list(self._arrivals.items()):
            coming = plan.coming.get(row)
            route = arrival.route
            if not coming or coming.route.began != route.began:
                self._close(
                    row, withdraw=row in plan.rolled_back or not arrival.is_settled
                )
            elif not self._is_current(route) or (
                arrival.arrived_at == math.inf and coming.route != route
            ):
                self._close(row, withdraw=True)
            elif arrival.is_done(now):
                self._close(row, withdraw=False)
        for row, coming in plan.coming.items():
            route = coming.route
            is_new = row not in self._arrivals and self._is_current(route)
            if is_new and not self._progress.is_spent(route):
                try:
                    self._table.check(route.zones[0].number)
                except RefusedError as error:
                    self._progress.give_up(route, str(error))
                    continue
                self._arrivals[row] = Arrival(route, self._channel, self._table)
            if row not in self._arrivals:
                continue
            self._arrivals[row].floating_ips = coming.floating_ips
            if coming.is_here:
                self._arrivals[row].arrive(now)
                self._arrivals[row].is_settled = coming.is_settled

    def _close(self, row: bytes, withdraw: bool) -> None:
        arrival = self._arrivals.pop(row)
        # ovn-controller empties a zone that it takes back, and may give it to another port.
        tally = arrival.close(
            time.monotonic(), withdraw and self._is_current(arrival.route)
        )
        if not withdraw:
            self._progress.finish(arrival, tally)

    def _follow_departures(self, plan: Plan, now: float) -> None:
        for row, departure in list(self._departures.items()):
            route = plan.leaving.get(row)
            if not (route and self._is_current(route)):
                departure.end()
            elif route != departure.route or departure.has_ended:
                del self._departures[row]
                continue
            if departure.is_forgotten(now):
                del self._departures[row]

    def _listen(self, plan: Plan, now: float) -> None:
        routes = [each.route for each in self._arrivals.values()]
        routes += [each.route for each in self._departures.values()]
        for route in (*routes, *plan.leaving.values()):
            for tunnel in route.tunnels:
                if now >= self._listening.get(tunnel, 0):
                    self._listening[tunnel] = now + _RENEW_EVERY
                    # OVN gives every tenant's frame an identifier above 0.
                    fields = Field.IN_PORT(tunnel) + Field.TUNNEL_ID(0)
                    fields += Field.ETH_TYPE(wire.ETHERTYPE)
                    actions = messages.to_agent()
                    self._channel.add(
                        Flow(_COOKIE, COUNTER_PRIORITY, fields, actions, _FLOW_LASTS)
                    )

    def _dispatch(self, plan: Plan, ofport: int, frame: bytes, now: float) -> None:
        for arrival in self._arrivals.values():
            if ofport in arrival.route.ofports:
                arrival.hear_guest(ofport, frame, now)
                return
        if not (message := wire.decode(frame)):
            return
        if message.kind in (Kind.ASK, Kind.ARRIVED):
            self._answer(plan, ofport, message, now)
        elif (
            found := self._arrivals.get(message.row)
        ) and ofport in found.route.tunnels:
            found.hear_source(message, now)

    def _answer(self, plan: Plan, tunnel: int, message: Message, now: float) -> None:
        departure = self._departures.get(message.row)
        route = departure.route if departure else plan.leaving.get(message.row)
        if not route or tunnel not in route.tunnels:
            return
        if not departure or departure.nonce != message.nonce:
            if message.row not in plan.leaving:
                return
            if message.number:
                self._send(route, Message(Kind.UNKNOWN, message.row, message.nonce, 0))
                return
            departure = Departure(route, message.nonce, self._table.limit, now)
            self._departures[message.row] = departure
            self._table.listen()  # Before the reading, so that nothing falls between.
            self._read_at = 0
        if message.kind is Kind.ARRIVED and not departure.has_arrived:
            self._read_at = 0  # The zone is about to be emptied.
        departure.asked(message, now)

    def _read(self) -> None:
        readers = [each for each in self._departures.values() if each.wants_readings]
        zones = {zone.number for each in readers for zone in each.route.zones.values()}
        news = self._table.news(zones)
        began = time.monotonic()
        readings = None
        if readers and began >= max(self._read_at, self._not_before):
            self._signed_at = began
            readings = self._table.read(zones, self._show_life)
        for departure in readers:
            if not self._is_current(departure.route):
                departure.end()
                continue
            for zone, entry in news:
                departure.see(zone, entry, began)
            if readings:
                departure.see_all(readings, began)
        if readings:
            now = time.monotonic()
            self._not_before = now + (now - began)
            self._read_at = now + max(self._table.pause, (now - began) * _REST_FACTOR)

    def _show_life(self) -> None:
        """Send signs of life, so that no destination takes a long reading for our death."""
        if time.monotonic() > self._signed_at + _SIGN_EVERY:
            self._signed_at = time.monotonic()
            for departure in self._departures.values():
                self._send(departure.route, departure.sign_of_life())
            self._channel.flush()

    def _send(self, route: Route, message: Message) -> None:
        self._channel.packet_out(
            messages.output(route.tunnels[0]), wire.encode(message)
        )
