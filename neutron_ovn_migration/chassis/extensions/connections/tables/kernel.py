"""The kernel's connection tracking in this network namespace, by netlink."""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Callable, Collection, Iterator, Sequence

from neutron_ovn_migration.chassis.extensions.connections.entries import (
    UDP,
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.tables import netlink
from neutron_ovn_migration.chassis.extensions.connections.tables.table import (
    Reading,
    Table,
)
from neutron_ovn_migration.core.errors import RefusedError

_NETFILTER = 12
_NEW_AND_CHANGED = 3
_SO_RCVBUFFORCE = 33
#: Requests in one write. The kernel's answers to as many must fit the socket's buffer.
_BATCH = 60
#: A cloned packet can make a new entry between the removal of the old and our write.
_TRIES = 5
_MOST_NEWS = 2000
_WORTH_A_DUMP = 2000


class KernelTable(Table):
    """The kernel datapath's connection tracking, over a netlink socket."""

    limit = 100_000
    pause = 0.1

    def __init__(self) -> None:
        self._link = _connect()
        self._reader = netlink.Reader()
        self._events: socket.socket | None = None

    def read(
        self, zones: Collection[int], meanwhile: Callable[[], None] = lambda: None
    ) -> dict[int, Reading]:
        readings = {zone: Reading() for zone in zones}
        wanted = [(z, netlink.in_zone(z)) for z in zones]
        reader = self._reader
        # Linux 6.8 and later can leave the other zones out.
        only = wanted[0][1] if len(wanted) == 1 else b""
        for body in self._dump(only, meanwhile):
            for zone, attribute in wanted:
                if attribute in body and netlink.is_in_zone(body, attribute):
                    reading = readings[zone]
                    reader.others = 0
                    if len(reading.entries) > self.limit:
                        break
                    if entry := reader.entry(body):
                        reading.add(entry)
                    reading.others += reader.others
        return readings

    def look_up(self, zone: int, entries: Sequence[Entry]) -> dict[Key, Entry]:
        if len(entries) > _WORTH_A_DUMP:
            return super().look_up(zone, entries)
        found = {}
        for wanted in entries:
            with _named():
                self._link.send(
                    netlink.request(netlink.GET, 0, 0, netlink.naming(zone, wanted.key))
                )
                kind, _, body = next(netlink.split(self._link.recv(1 << 16)))
            entry = None if kind == netlink.ERROR else self._reader.entry(body)
            if entry and entry.state is not State.GONE:
                found[entry.key] = entry
        return found

    def check(self, zone: int) -> None:
        nobody = netlink.naming(zone, Key(UDP, bytes(4), bytes(4), 0, 0))
        self._send([netlink.request(netlink.DELETE, 0, 0, nobody)])

    def listen(self) -> None:
        if not self._events:
            self._events = _connect()
            with _named():
                self._events.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 8 << 20)
                self._events.bind((0, _NEW_AND_CHANGED))

    def news(self, zones: Collection[int]) -> list[tuple[int, Entry]]:
        if not self._events:
            return []
        wanted = [(zone, netlink.in_zone(zone)) for zone in zones]
        found = []
        with contextlib.suppress(OSError):  # There is no more, or there was too much.
            for _ in range(_MOST_NEWS):
                data = self._events.recv(1 << 16, socket.MSG_DONTWAIT)
                for _, _, body in netlink.split(data):
                    for zone, attribute in wanted:
                        ours = attribute in body and netlink.is_in_zone(body, attribute)
                        if ours and (entry := self._reader.entry(body)):
                            found.append((zone, entry))
        return found

    def write(self, zone: int, entries: Sequence[Entry], replace: bool) -> list[Entry]:
        failed = []
        for attempt in range(_TRIES):
            requests = []
            for number, entry in enumerate(entries, 1):
                creating = netlink.creating(zone, entry)
                request = netlink.request(
                    netlink.NEW, netlink.CREATE_ANEW, number, creating
                )
                requests.append(_removal(zone, entry) + request if attempt else request)
            errors = self._send(requests)
            failed += [
                entries[n - 1] for n, code in errors if n and code != errno.EEXIST
            ]
            entries = [
                entries[n - 1] for n, code in errors if n and code == errno.EEXIST
            ]
            if not (replace and entries):
                return failed
        return [*failed, *entries]

    def prolong(self, zone: int, entries: Sequence[Entry]) -> list[Entry]:
        bodies = enumerate(netlink.prolonging(zone, entry) for entry in entries)
        errors = self._send([netlink.request(netlink.NEW, 0, *each) for each in bodies])
        return [entries[number] for number, code in errors if code == errno.ENOENT]

    def remove(self, zone: int, entries: Sequence[Entry]) -> None:
        self._send([_removal(zone, entry) for entry in entries])

    def close(self) -> None:
        self._link.close()
        if self._events:
            self._events.close()

    def _dump(
        self, attributes: bytes, meanwhile: Callable[[], None]
    ) -> Iterator[bytes]:
        request = netlink.request(netlink.GET, netlink.DUMP, 0, bytes(4) + attributes)
        with _named():
            self._link.send(request)
        while True:
            meanwhile()
            with _named():
                for kind, _, body in netlink.split(self._link.recv(1 << 16)):
                    if kind not in (netlink.ERROR, netlink.DONE):
                        yield body
                    elif code := _code(body):
                        raise OSError(code, os.strerror(code))
                    else:
                        return

    def _send(self, requests: Sequence[bytes]) -> list[tuple[int, int]]:
        """Send requests, and return the number and the errno of each that failed.

        The kernel answers at once, so nothing is waited for.
        """
        errors = []
        with _named():
            for start in range(0, len(requests), _BATCH):
                self._link.send(b"".join(requests[start : start + _BATCH]))
                with contextlib.suppress(BlockingIOError):
                    while data := self._link.recv(1 << 16, socket.MSG_DONTWAIT):
                        errors += [
                            (n, _code(body)) for _, n, body in netlink.split(data)
                        ]
            if any(code == errno.EPERM for _, code in errors):
                raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
        return errors


def _removal(zone: int, entry: Entry) -> bytes:
    keys = (entry.key, entry.reply) if entry.is_translated else (entry.key,)
    return b"".join(
        netlink.request(netlink.DELETE, 0, 0, netlink.naming(zone, k)) for k in keys
    )


def _code(body: bytes) -> int:
    return -int(struct.unpack_from("=i", body)[0])


def _connect() -> socket.socket:
    with _named():
        return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER)


@contextlib.contextmanager
def _named() -> Iterator[None]:
    """Turn an OSError into a RefusedError that names the kernel's connection tracking."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise RefusedError(
            f"the kernel's connection tracking refuses us: {cause}"
        ) from None
