"""Count the packets that a moving guest loses."""

import contextlib
import select
import socket
import threading
import time

from neutron_ovn_migration.lab.guests.guest import Guest
from neutron_ovn_migration.lab.sandbox import wait_until

_ECHO_PORT = 7007
INTERVAL = 0.01
_MOST_PACKETS = 30_000
#: Seconds after resuming at which QEMU sends its five RARPs.
_ANNOUNCEMENTS = (0, 0.05, 0.2, 0.45, 0.8)


def announce_like_qemu(guest: Guest) -> None:
    start = time.monotonic()
    for offset in _ANNOUNCEMENTS:
        time.sleep(max(start + offset - time.monotonic(), 0))
        guest.announce()


class Traffic:
    """A client sends UDP every 10 ms; one copy of the guest at a time echoes it."""

    def __init__(self, client: Guest, guest: Guest) -> None:
        self._client = client
        self._target = (guest.port.ip, _ECHO_PORT)
        self._sockets = contextlib.ExitStack()
        self._sender = self._socket(client, knows=guest)
        self._echoes: dict[Guest, socket.socket] = {}
        self.add_copy(guest)
        self._running = guest
        self._sent = self._first_counted = 0
        self._answered: set[int] = set()
        self._stopping = False
        self._thread = threading.Thread(
            target=self._run, name="lab-traffic", daemon=True
        )

    def __enter__(self) -> "Traffic":
        self._thread.start()
        try:
            self.wait_for_echoes()
        except BaseException:
            self.__exit__()
            raise
        self._first_counted = max(set(self._answered))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stopping = True
        self._thread.join()
        self._sockets.close()

    def add_copy(self, guest: Guest) -> None:
        """Add the destination's copy of the guest, which stays silent until `move_to`."""
        echo = self._socket(guest, knows=self._client)
        echo.bind(self._target)
        self._echoes = {**self._echoes, guest: echo}

    def move_to(self, guest: Guest) -> None:
        self._running = guest

    def wait_for_echoes(self) -> None:
        """Wait until twenty packets in a row, all sent from now on, came back."""
        start = self._sent

        def flowing() -> bool:
            last = max(set(self._answered), default=-1)
            return last >= start + 20 and all(
                last - n in self._answered for n in range(20)
            )

        wait_until(flowing, "packets to come back")

    @property
    def lost(self) -> int:
        """Packets with no echo, up to the last one that had."""
        answered = set(self._answered)
        return len(set(range(self._first_counted, max(answered))) - answered)

    def _socket(self, guest: Guest, knows: Guest) -> socket.socket:
        # A guest takes its ARP cache along when it moves.
        guest.namespace.ip(
            f"neighbour replace {knows.port.ip} lladdr {knows.port.mac} dev eth0"
        )
        made = guest.namespace.socket(socket.AF_INET, socket.SOCK_DGRAM)
        return self._sockets.enter_context(made)

    def _run(self) -> None:
        due = time.monotonic()
        while not self._stopping and self._sent < _MOST_PACKETS:
            if time.monotonic() >= due:
                self._sender.sendto(self._sent.to_bytes(4, "big"), self._target)
                self._sent = self._sent + 1
                due = due + INTERVAL
            pause = max(due - time.monotonic(), 0)
            watched = [self._sender, *self._echoes.values()]
            for ready in select.select(watched, [], [], pause)[0]:
                data, origin = ready.recvfrom(16)
                if ready is self._sender:
                    self._answered.add(int.from_bytes(data, "big"))
                elif ready is self._echoes[self._running]:
                    ready.sendto(data, origin)
