"""The kernel's connection tracking, in a network namespace of the test's own."""

import contextlib
import socket
import struct

import pytest

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    TCP,
    UDP,
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.kernel import (
    KernelTable,
)
from neutron_ovn_migration.lab.namespace import Namespace
from neutron_ovn_migration.lab.sandbox import Sandbox


@pytest.fixture
def table(as_root):
    def make():
        made = KernelTable()
        made.listen()
        return made

    with (
        contextlib.closing(Sandbox()) as sandbox,
        contextlib.closing(Namespace(sandbox).call(make)) as made,
    ):
        yield made


def entry(protocol, source, destination, port=1000, server=None, state=State.OPEN):
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    ends = [
        socket.inet_pton(family, a)
        for a in (source, destination, server or destination)
    ]
    key = Key(protocol, *ends[:2], port, 80)
    return Entry(key, ends[2], 8080 if server else 80, 2, 0, state, 300)


def in_zone(table, zone):
    return {each[:-1] for each in table.read([zone, 9])[zone].entries}


ENTRIES = [
    entry(TCP, "10.0.0.1", "10.0.0.2"),
    entry(TCP, "10.0.0.1", "10.0.0.2", 1001, state=State.CLOSE_WAIT),
    entry(UDP, "10.0.0.1", "10.0.0.2"),
    entry(TCP, "fd00::1", "fd00::2"),
    entry(TCP, "10.0.0.1", "10.9.0.1", server="10.0.0.3"),
    entry(UDP, "fd00::1", "fd01::1", server="fd00::3"),
]


def test_entries_come_back_as_they_were_written_and_only_in_their_zone(table):
    # Its address is what zone 5's attribute looks like.
    lookalike = entry(UDP, "10.0.0.1", "10.0.0.2")
    lookalike = lookalike._replace(
        key=lookalike.key._replace(
            source=bytes([6, 0, 18, 0, 0, 5, 0, 0]) * 2, destination=bytes(16)
        ),
        server=bytes(16),
    )
    assert not table.write(5, ENTRIES, True) + table.write(6, [lookalike], True)
    assert in_zone(table, 5) == {each[:-1] for each in ENTRIES}
    assert {(zone, e.key) for zone, e in table.news([5])} == {
        (5, e.key) for e in ENTRIES
    }
    assert not table.prolong(5, [each._replace(timeout=7) for each in ENTRIES])
    found = table.look_up(5, [*ENTRIES, lookalike])
    assert [found.pop(each.key).timeout in (6, 7) for each in ENTRIES] == [True] * 6
    assert (found, table.prolong(5, [lookalike])) == ({}, [lookalike])
    table.remove(5, ENTRIES)
    assert (in_zone(table, 5), in_zone(table, 6)) == (set(), {lookalike[:-1]})


@pytest.mark.parametrize("wanted", [ENTRIES[0], ENTRIES[4]])
def test_what_a_clone_left_goes_only_if_it_is_to_be_replaced(table, wanted):
    backwards = Entry(wanted.reply, wanted.key.source, 1000, 0, 0, State.OPEN, 300)
    table.write(5, [backwards], True)
    assert not table.write(5, [wanted], replace=False)
    assert in_zone(table, 5) == {backwards[:-1]}
    assert not table.write(5, [wanted], replace=True)
    assert in_zone(table, 5) == {wanted[:-1]}


def test_every_entry_is_written_as_answered(table):
    table.write(5, [entry(UDP, "10.0.0.1", "10.0.0.2", state=State.UNANSWERED)], True)
    assert [each.state for each in table.read([5])[5].entries] == [State.OPEN]


def test_the_kernel_takes_a_carried_connections_windows_for_the_widest(table):
    table.write(5, ENTRIES[:1], True)
    (body,) = table._dump(b"", lambda: None)
    # For each direction, the attributes of its scale and of its flags.
    for scale, flags in ((2, 4), (3, 5)):
        assert struct.pack("=HHB", 5, scale, 14) in body
        assert struct.pack("=HHB", 6, flags, 0x0B) in body
