"""What comes through the tunnel, or from a guest, may be anything."""

from hypothesis import given, settings
from hypothesis import strategies as st

from neutron_ovn_migration.chassis.extensions.connections import packets, wire
from neutron_ovn_migration.chassis.extensions.connections.entries import (
    TCP,
    UDP,
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.routes import Zone
from neutron_ovn_migration.chassis.extensions.connections.wire import Kind, Message
from neutron_ovn_migration.ovn.addresses import ranges_in

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def bits(count):
    return st.integers(0, 2**count - 1)


def exactly(size):
    return st.binary(min_size=size, max_size=size)


@st.composite
def entries(draw, protocols=(TCP, UDP)):
    address = exactly(draw(st.sampled_from([4, 16])))
    key = st.builds(
        Key, st.sampled_from(protocols), address, address, bits(16), bits(16)
    )
    rest = (
        bits(32),
        bits(128),
        st.sampled_from(State),
        st.integers(0, wire.LONGEST_TIMEOUT),
    )
    return draw(st.builds(Entry, key, address, bits(16), *rest))


_START = exactly(16), exactly(8), bits(32)
_RECORDS = st.lists(st.tuples(bits(12), entries()), max_size=wire.RECORDS_PER_FRAME)
messages = st.builds(
    Message, st.just(Kind.ENTRIES), *_START, _RECORDS.map(tuple)
) | st.builds(
    Message,
    st.sampled_from([k for k in Kind if k is not Kind.ENTRIES]),
    *_START,
    count=bits(32),
)


@seeded
@given(messages, st.integers(0, 40))
def test_a_message_comes_through_whole_however_it_is_padded(message, padding):
    frame = wire.encode(message)
    assert len(frame) < 1280
    assert wire.decode(frame + bytes(padding)) == message
    assert wire.decode(frame[:-1]) is None


@seeded
@given(
    messages,
    st.lists(st.tuples(bits(11), bits(8)), max_size=6),
    st.binary(max_size=200),
)
def test_a_damaged_frame_is_refused_or_is_another_valid_message(message, damage, more):
    frame = bytearray(wire.encode(message) + more)
    for at, value in damage:
        frame[at % len(frame)] = value
    if decoded := wire.decode(bytes(frame)):
        assert len(decoded.records) <= wire.RECORDS_PER_FRAME
        assert wire.decode(wire.encode(decoded)) == decoded


def test_another_version_is_ignored():
    frame = bytearray(wire.encode(Message(Kind.ASK, bytes(16), bytes(8), 0)))
    frame[14] += 1
    assert wire.decode(bytes(frame)) is None


@seeded
@given(entries([TCP]), bits(32), bits(32), bits(12), st.integers(0, 80))
def test_a_segment_is_read_as_it_was_made_or_not_at_all(entry, seq, ack, tag, cut):
    frame = packets.craft(entry.key, seq, ack, tag=tag)
    whole = packets.Segment(tag, entry.key, seq, ack, packets.ACK, 0)
    assert packets.read_segment(frame + bytes(6)) == whole
    assert packets.read_segment(frame[:cut]) in (None, whole)


def test_a_port_has_the_addresses_that_ovn_gives_it():
    own, pair = "02:00:00:00:00:01", "02:00:00:00:00:02"
    lines = (
        f"{pair} 10.1.0.0/16",
        f"{own} 10.1.0.5 10.2.0.9/24,fd00::5 nonsense",
        "unknown",
    )
    zone = Zone("p", 1, ranges_in(lines))
    link_local = bytes.fromhex("fe80000000000000000000fffe000001")
    assert zone.mac_of(bytes([10, 1, 0, 5]))[-1] == zone.mac_of(link_local)[-1] == 1
    assert zone.mac_of(bytes([10, 1, 9, 9]))[-1] == 2
    assert zone.mac_of(bytes([10, 2, 0, 9]))
    assert not zone.mac_of(bytes([10, 2, 0, 10]))
    assert not zone.mac_of(bytes([10, 1, 0, 7]) + bytes(12))
