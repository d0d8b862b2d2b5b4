"""The two halves against each other, over a lossy link, with a table in memory."""

import random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neutron_ovn_migration.chassis.extensions.connections import wire
from neutron_ovn_migration.chassis.extensions.connections.arrival import Arrival
from neutron_ovn_migration.chassis.extensions.connections.copy import LEASE
from neutron_ovn_migration.chassis.extensions.connections.departure import Departure
from neutron_ovn_migration.chassis.extensions.connections.entries import (
    BLOCKED,
    TCP,
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.routes import (
    Route,
    Zone,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.table import (
    Reading,
    Table,
)
from neutron_ovn_migration.ovn.addresses import ranges_in
from tests.chassis.connections.test_wire import seeded

GUEST, FAR = bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])
ZONES = {0: Zone("p", 1, ranges_in(("02:00:00:00:00:01 10.0.0.1",)))}
ROUTE = Route("p", bytes(16), 0, "other", (1,), (2,), ZONES)


def outbound(port, **changes):
    entry = Entry(Key(TCP, GUEST, FAR, port, 80), FAR, 80, 0, 0, State.OPEN, 9999)
    return entry._replace(**changes)


class Memory(Table):
    limit, pause = 1000, 0

    def __init__(self):
        self.entries = {}

    def read(self, zones, meanwhile=None):
        reading = Reading()
        for entry in self.entries.values():
            reading.add(entry)
        return {1: reading}

    def check(self, zone):
        pass

    def write(self, zone, entries, replace):
        self.entries |= {
            e.key: e for e in entries if replace or e.key not in self.entries
        }
        return []

    def prolong(self, zone, entries):
        for entry in entries:
            if entry.key in self.entries:
                self.entries[entry.key] = self.entries[entry.key]._replace(
                    timeout=entry.timeout
                )

        return [entry for entry in entries if entry.key not in self.entries]

    def remove(self, zone, entries):
        for entry in entries:
            self.entries.pop(entry.key, None)

    def close(self):
        pass


class Pair:
    def __init__(self, *entries, loss=0):
        self.source, self.table, self.now = Memory(), Memory(), 100.0
        self.put(*entries)
        self.arrival, self.departure = Arrival(ROUTE, mock.Mock(), self.table), None
        self._loss, self._random = loss, random.Random(1)

    def put(self, *entries):
        self.source.write(1, entries, True)

    def run(self, seconds):
        for _ in range(round(seconds / 0.05)):
            self.now += 0.05
            if request := self._pass(self.arrival.step(self.now)):
                if not self.departure or self.departure.nonce != request.nonce:
                    self.departure = Departure(ROUTE, request.nonce, 1000, self.now)
                self.departure.asked(request, self.now)
            if self.departure:
                if self.departure.wants_readings:
                    self.departure.see_all(self.source.read([1]), self.now)
                for message in filter(
                    None, map(self._pass, self.departure.take_messages(self.now))
                ):
                    self.arrival.hear_source(message, self.now)

    def _pass(self, message):
        if message and self._random.random() >= self._loss:
            return wire.decode(wire.encode(message))

    def marks(self):
        return {
            key.source_port: entry.mark for key, entry in self.table.entries.items()
        }


@pytest.mark.parametrize("loss", [0, 0.1])
def test_the_copy_follows_the_source_under_a_lease(loss):
    pair = Pair(*map(outbound, range(900)), loss=loss)
    pair.run(8)
    assert pair.arrival.is_complete
    pair.source.remove(1, [outbound(0)])
    pair.put(outbound(1, mark=BLOCKED), outbound(900))
    pair.run(3)
    assert pair.marks() == {1: BLOCKED} | dict.fromkeys(range(2, 901), 0)
    assert {entry.timeout for entry in pair.table.entries.values()} == {LEASE}
    pair.arrival.arrive(pair.now)
    pair.arrival.is_settled = True
    pair.run(0.1)
    assert min(entry.timeout for entry in pair.table.entries.values()) > 9900


def test_the_emptying_of_the_sources_zone_is_not_passed_on():
    pair = Pair(outbound(1))
    pair.run(1)
    pair.source.entries.clear()
    pair.run(0.2)
    pair.departure.end()
    pair.run(5)
    assert pair.marks() == {1: 0}


def test_what_is_this_hosts_alone_stays_and_no_rule_is_skipped():
    pair = Pair(outbound(1, label=1 << 8), outbound(2, mark=1 << 6 | 2))
    pair.run(1)
    assert pair.marks() == {2: 2}
    assert pair.arrival.close(pair.now, withdraw=False).left_out == 1


def test_a_port_that_grows_past_the_limit_is_withdrawn():
    pair = Pair(*map(outbound, range(1000)))
    pair.run(2)
    assert len(pair.marks()) == 1000
    pair.put(outbound(1000))
    pair.run(1)
    assert (pair.marks(), pair.arrival.obstacle) == (
        {},
        "it has more than the limit of 1,000 entries",
    )


def test_a_flood_is_not_all_read():
    pair = Pair()
    nonce = pair.arrival.step(pair.now).nonce
    for number in range(6000):
        records = ((0, outbound(1, mark=2 * number)),)
        pair.arrival.hear_source(
            wire.Message(wire.Kind.ENTRIES, ROUTE.row, nonce, number, records), pair.now
        )
    assert pair.arrival.step(pair.now).number == 5000


def test_what_the_source_makes_of_clones_is_not_taken():
    pair = Pair()
    pair.run(1)
    pair.arrival.arrive(pair.now)
    backwards = Entry(outbound(1).reply, GUEST, 1, 0, 0, State.UNANSWERED, 30)
    pair.put(backwards, outbound(2))
    pair.run(1)
    assert list(pair.table.entries) == [outbound(2).key]


@seeded
@given(
    st.lists(
        st.tuples(st.sampled_from([0, BLOCKED]), st.sampled_from(State), st.booleans())
    ),
    st.sampled_from(State),
)
def test_once_the_guest_is_here_no_word_of_the_source_lifts_a_block(later, first_state):
    pair = Pair(
        outbound(1, state=first_state)
    )  # If it is GONE, its first copy is late.
    pair.run(0.5)
    pair.arrival.arrive(pair.now)
    pair.table.write(1, [outbound(1, mark=BLOCKED)], True)  # As OVN does, here.
    for mark, state, settles in later[:10]:
        pair.arrival.is_settled |= settles
        pair.put(outbound(1, mark=mark, state=state))
        pair.run(0.25)
        assert pair.marks() == {1: BLOCKED}


def settled(*entries):
    pair = Pair(*entries)
    pair.run(0.5)
    pair.arrival.arrive(pair.now)
    pair.arrival.is_settled = True
    return pair


def test_a_connection_that_closed_at_the_last_moment_expires_soon():
    pair = settled(outbound(1), outbound(2))
    pair.put(outbound(1, state=State.GONE, timeout=120))
    pair.source.remove(1, [outbound(2)])  # As if the zone were emptied.
    pair.run(1)
    assert [entry.timeout for entry in pair.table.entries.values()].count(LEASE) == 1
    assert pair.table.entries[outbound(2).key].timeout > 9900


def test_settling_cuts_no_timeout_and_undoes_no_closing():
    pair = settled(outbound(1, timeout=300), outbound(2), outbound(3, timeout=300))
    own = [outbound(1), outbound(2, state=State.FIN_WAIT, timeout=120)]
    pair.table.write(1, own, True)
    pair.put(outbound(3))
    pair.run(1)
    assert [pair.table.entries[entry.key] for entry in own] == own
    assert pair.table.entries[outbound(3).key].timeout > 9900


def test_a_call_that_the_guest_answered_at_the_last_moment_replaces_its_clone():
    call = Entry(outbound(1).reply, GUEST, 1, 0, 0, State.UNANSWERED, 120)
    pair = settled(call)
    pair.table.write(1, [call], True)
    pair.put(call._replace(state=State.OPEN))
    pair.run(1)
    assert pair.table.entries[call.key].state is State.OPEN


def test_an_entry_that_has_vanished_here_is_written_again():
    pair = Pair(outbound(1))
    pair.run(1)
    pair.table.entries.clear()
    pair.run(6)
    assert pair.marks() == {1: 0}


def test_a_wide_pair_does_not_make_the_far_end_the_guest():
    zone = Zone("p", 1, ranges_in(("02:00:00:00:00:01 0.0.0.0/0 10.0.0.1",)))
    inbound = Entry(outbound(1).reply, GUEST, 1, 0, 0, State.OPEN, 30)
    assert (
        zone.sent_by_guest(inbound)
        == zone.sent_by_guest(outbound(1))
        == outbound(1).key
    )
    routed = inbound._replace(server=bytes([10, 0, 0, 9]))
    assert (zone.owns(routed), zone.sent_by_guest(routed)) == (True, None)
