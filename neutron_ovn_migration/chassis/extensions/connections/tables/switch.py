"""Connection tracking through ovs-vswitchd, which is the only way to that of userspace.

It is read from a dump, and written by packets that go to a zone and no further.
"""

import re
import socket
from collections.abc import Callable, Collection, Mapping, Sequence

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    BLOCKED,
    TCP,
    UDP,
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.packets import craft
from neutron_ovn_migration.chassis.extensions.connections.tables.table import (
    Reading,
    Table,
)
from neutron_ovn_migration.chassis.switch import messages
from neutron_ovn_migration.chassis.switch.messages import Field, set_field
from neutron_ovn_migration.chassis.switch.openflow import Channel, RefusedRequestError
from neutron_ovn_migration.core.errors import RefusedError
from neutron_ovn_migration.ovsdb.client import Client

_LINE = re.compile(
    r"(tcp|udp),orig=\(src=([^,]+),dst=([^,]+),sport=(\d+),dport=(\d+)[^)]*\),"
    r"reply=\(src=([^,]+),dst=\2,sport=(\d+),dport=\4\b.*?,timeout=(\d+)"
    r"(?:,mark=(\d+))?(?:,labels=(\w+))?(?:,protoinfo=\(state_orig=(\w+),state_reply=(\w+))?"
)
_ENDED = {"FIN_WAIT_2", "TIME_WAIT", "CLOSED"}
_CT_FLUSH = 32
#: A cloned packet can make a new entry between the removal of the old and our write.
_TRIES = 3
#: Entries between two barriers, which keep any one wait for the switch short.
_BATCH = 200


class SwitchTable(Table):
    """A datapath's connection tracking, over OpenFlow and ovs-vswitchd's control socket."""

    limit = 4_000
    pause = 0.02

    def __init__(self, channel: Channel, control: Client, datapath_type: str) -> None:
        self._channel = channel
        self._control = control
        self._datapath = f"{datapath_type}@ovs-{datapath_type}"

    def read(
        self, zones: Collection[int], meanwhile: Callable[[], None] = lambda: None
    ) -> dict[int, Reading]:
        command = ("dpctl/dump-conntrack", "-m", "-s", self._datapath)
        readings = {}
        for zone in zones:
            meanwhile()
            dump = str(self._control.call(*command, f"zone={zone}"))
            readings[zone] = read_dump(dump, self.limit)
        return readings

    def check(self, zone: int) -> None:
        try:
            self._clear(zone, Key(UDP, bytes([0, 0, 0, 1]), bytes([0, 0, 0, 2]), 9, 9))
            self._channel.barrier()
        except RefusedRequestError:
            self._channel.barrier()  # For the answer to the first.
            raise RefusedError("this host's Open vSwitch is older than 3.1") from None

    def write(
        self,
        zone: int,
        entries: Sequence[Entry],
        replace: bool,
        numbers: Mapping[Key, tuple[int, int]] | None = None,
    ) -> list[Entry]:
        """Write entries as `Table.write` does, by sending packets through the zone.

        `numbers` has the next seq and ack of the end that opened each TCP entry.
        """
        if entries and not replace:
            there = self.read([zone])[zone].entries
            taken = {key for each in there for key in (each.key, each.reply)}
            entries = [
                e for e in entries if e.key not in taken and e.reply not in taken
            ]
        for _ in range(_TRIES):
            for start in range(0, len(entries), _BATCH):
                for entry in entries[start : start + _BATCH]:
                    self._clear_both(zone, entry)
                    self._commit(zone, entry, *(numbers or {}).get(entry.key, (0, 0)))
                self._channel.barrier()
            # Without translation, an entry that came between serves the connection too.
            if not (entries := [each for each in entries if each.is_translated]):
                break
            found = {(e.key, e.reply) for e in self.read([zone])[zone].entries}
            entries = [each for each in entries if (each.key, each.reply) not in found]
        return list(entries)

    def prolong(self, zone: int, entries: Sequence[Entry]) -> list[Entry]:
        for entry in entries:
            self._pass(zone, entry, craft(entry.reply))
        self._channel.barrier()
        return []

    def remove(self, zone: int, entries: Sequence[Entry]) -> None:
        for start in range(0, len(entries), _BATCH):
            for entry in entries[start : start + _BATCH]:
                self._clear_both(zone, entry)
            self._channel.barrier()

    def close(self) -> None:
        self._control.close()

    def _commit(self, zone: int, entry: Entry, seq: int, ack: int) -> None:
        actions = set_field(Field.CT_MARK(entry.mark)) + set_field(
            Field.CT_LABEL(entry.label)
        )
        if entry.is_translated:
            actions = (
                messages.destination_nat(entry.server, entry.server_port) + actions
            )
        first = craft(entry.key, seq, ack)
        self._channel.packet_out(messages.track(zone, True, actions), first)
        self._pass(zone, entry, craft(entry.reply, ack, seq))
        if entry.key.protocol == TCP:  # Each end must have been acknowledged.
            self._pass(zone, entry, first)

    def _pass(self, zone: int, entry: Entry, frame: bytes) -> None:
        nat = messages.follow_nat() if entry.is_translated else b""
        self._channel.packet_out(messages.track(zone, False, nat), frame)

    def _clear_both(self, zone: int, entry: Entry) -> None:
        self._clear(zone, entry.key)
        if entry.is_translated:
            self._clear(zone, entry.reply)

    def _clear(self, zone: int, key: Key) -> None:
        """Remove any entry with this key.

        The switch logs each flush that finds nothing, so it first gets a blocked entry.
        """
        blocked = set_field(Field.CT_MARK(BLOCKED))
        self._channel.packet_out(messages.track(zone, True, blocked), craft(key))
        ends = [(bytes(10) + b"\xff\xff" + address)[-16:] for address in key[1:3]]
        ends += [port.to_bytes(2, "big") for port in key[3:]]
        direction = bytes(4) + b"".join(_property(*each) for each in enumerate(ends))
        properties = _property(2, zone.to_bytes(2, "big")) + _property(0, direction)
        self._channel.nicira(_CT_FLUSH, bytes([key.protocol]) + bytes(7) + properties)


def read_dump(text: str, limit: int) -> Reading:
    """Parse the output of `dpctl/dump-conntrack -m -s`, stopping just past the limit."""
    reading = Reading()
    for line in text.splitlines():
        if len(reading.entries) > limit:
            break
        if found := _LINE.match(line):
            reading.add(_entry(found))
        elif not line.startswith("icmp"):
            reading.others += 1
    return reading


def _entry(found: re.Match[str]) -> Entry:
    groups = found.groups()
    name, source, destination, source_port, destination_port, server = groups[:6]
    server_port, timeout, mark, label, opener, answerer = groups[6:]
    if opener in _ENDED and answerer in _ENDED:
        state = State.GONE
    # The dump does not say whether UDP has been answered.
    elif name == "udp" or answerer == "CLOSED" or opener == answerer == "SYN_SENT":
        state = State.UNANSWERED
    elif opener == answerer == "ESTABLISHED":
        state = State.OPEN
    else:
        state = State.OPENING if "SYN" in opener + answerer else State.FIN_WAIT
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    key = Key(
        TCP if name == "tcp" else UDP,
        socket.inet_pton(family, source),
        socket.inet_pton(family, destination),
        int(source_port),
        int(destination_port),
    )
    return Entry(
        key,
        socket.inet_pton(family, server),
        int(server_port),
        int(mark or 0),
        int(label or "0", 16),
        state,
        int(timeout),
    )


def _property(kind: int, value: bytes) -> bytes:
    header = kind.to_bytes(2, "big") + (4 + len(value)).to_bytes(2, "big")
    return messages.padded(header + value)
