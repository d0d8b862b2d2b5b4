"""A guest of a campaign, and the real connections that it holds through each attempt."""

import contextlib
import itertools
import socket
import time

from neutron_ovn_migration.lab.guests.connection import Connection
from neutron_ovn_migration.lab.guests.traveller import Traveller
from neutron_ovn_migration.lab.namespace import Namespace
from tests.chassis.provider import OUTSIDE
from tests.faults.oracle import IDLE

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
ROUTER = "10.0.0.1"
#: The security group lets TCP in to these ports, and nothing else.
SERVICES = range(2000, 3000)
#: No connection ever has this port at its far end.
STRANGER = 9
_OPEN_WITHIN, _POLL, _RESEND_AFTER = 10, 0.05, 0.5
_far_ports = itertools.cycle(range(5000, 30000))


class Guest(Traveller):
    """It runs on `host`, and talks to a neighbour and to a machine outside."""

    def __init__(self, lab, port, floating_ip, hosts, far, outside):
        super().__init__(port, Namespace(lab._sandbox), [lab.chassis[h] for h in hosts])
        self.namespace.ip(f"route add default via {ROUTER}")
        self.floating_ip, self.far, self.outside = floating_ip, far, outside
        self.services = itertools.cycle(SERVICES)
        self.host = hosts[0]
        self.plug(self.host)
        self.resume(self.host)

    def move(self, to):
        """As QEMU does, which announces the guest five times."""
        self.pause()
        time.sleep(0.05)
        self.resume(to)
        self.host = to
        for pause in (0.05, 0.15, 0.25, 0.35):
            time.sleep(pause)
            self.announce()


class Traffic:
    """One connection of each kind, as far as they could be opened, and two strangers."""

    def __init__(self, guest):
        self._stack, self._tokens = contextlib.ExitStack(), itertools.count(65)
        #: By kind, the end that speaks first and the other.
        self._ends = {}
        inside, far, outside = guest.namespace, guest.far.namespace, guest.outside

        def call_out(kind, to, address, protocol=TCP, guest_first=False):
            where = address, next(_far_ports)
            self._open(kind, inside, to, where, protocol, guest_first)

        def call_in(kind, sender, address):
            self._open(kind, sender, inside, (address, next(guest.services)), TCP, True)

        self.is_complete = False
        with contextlib.suppress(OSError):  # The others would fail as slowly.
            call_in("TCP in", far, guest.port.ip)
            call_out("TCP out, guest first", far, guest.far.address, guest_first=True)
            call_out("TCP out", far, guest.far.address)
            call_out("UDP out", far, guest.far.address, UDP)
            call_in(IDLE, outside, guest.floating_ip)
            call_in("floating IP, in", outside, guest.floating_ip)
            call_out("floating IP, out", outside, OUTSIDE)
            self.is_complete = True
        self.kinds = frozenset(self._ends)
        self._set_up_strangers(guest)

    def close(self):
        self._stack.close()

    def _open(self, kind, client, server, address, protocol, client_first):
        made = Connection(client, server, address, protocol, timeout=_OPEN_WITHIN)
        self._stack.callback(made.close)
        ends = made.client, made.server
        for end in ends:
            end.setblocking(False)
        self._ends[kind] = ends if client_first else ends[::-1]

    def _set_up_strangers(self, guest):
        """They aim at the guest's end of its UDP connection, from another port."""

        def bound(namespace, port):
            made = self._stack.enter_context(namespace.socket(socket.AF_INET, UDP))
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.setblocking(False)
            made.bind(("", port))
            return made

        udp = self._ends.get("UDP out")
        self._target = bound(guest.namespace, udp[1].getsockname()[1] if udp else 0)
        port = self._target.getsockname()[1]
        self._strangers = {
            bound(guest.far.namespace, STRANGER): (guest.port.ip, port),
            bound(guest.outside, STRANGER): (guest.floating_ip, port),
        }

    def knock(self):
        for stranger, address in self._strangers.items():
            with contextlib.suppress(OSError):
                stranger.sendto(b"!", address)

    def stranger_got_in(self):
        with contextlib.suppress(BlockingIOError):
            return bool(self._target.recv(1))
        return False

    def broken(self, kinds, timeout, still_wanted):
        """Those on which a byte does not get there and back in time.

        `still_wanted` is called often, and returns the kinds that are worth waiting for.
        """
        token = bytes([next(self._tokens)])
        waiting = {kind: _exchange(*self._ends[kind], token) for kind in kinds}
        failed, deadline = set(), time.monotonic() + timeout
        while waiting.keys() & still_wanted() and time.monotonic() < deadline:
            for kind, exchange in list(waiting.items()):
                try:
                    next(exchange)
                except StopIteration:
                    del waiting[kind]
                except OSError:  # A reset.
                    del waiting[kind]
                    failed.add(kind)
            time.sleep(_POLL)
        return failed | waiting.keys()


def _exchange(first, second, token):
    """Yields for as long as it has to wait."""
    for speaker, hearer in ((first, second), (second, first)):
        speaker.send(token)
        sent_at = time.monotonic()
        while token not in _receive(hearer):
            if time.monotonic() > sent_at + _RESEND_AFTER:
                if speaker.type == UDP:
                    speaker.send(token)
                elif hearer is first:
                    # A switch that has restarted meanwhile must hear it speak first again.
                    first.send(b".")
                sent_at = time.monotonic()
            yield


def _receive(end):
    try:
        return end.recv(1 << 10)
    except BlockingIOError:
        return b""
