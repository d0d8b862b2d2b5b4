"""A proxy in front of one database server, to cut off, slow or watch chosen clients."""

import contextlib
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from neutron_ovn_migration.ovsdb.remotes import parse_remotes


class Chunk(NamedTuple):
    """Bytes on their way through a link. Its connections are numbered from 1."""

    connection: int
    to_server: bool
    data: bytes


#: Gets each chunk and returns what to pass on. It may sleep, to delay that direction.
Tap = Callable[[Chunk], bytes]


class Link:
    """A proxy for `target`, which clients reach at `remote`. TLS passes through as it is.

    It listens at `path` if `target` is a Unix socket, and else on loopback.
    """

    def __init__(self, target: str, path: Path, tap: Tap | None = None) -> None:
        (self._target,) = parse_remotes(target)
        self._tap = tap
        self._lock = threading.Lock()
        self._is_cut = False
        #: How many clients have connected.
        self.connections = 0
        self._pairs: dict[socket.socket, socket.socket] = {}
        if self._target.scheme == "unix":
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
            self.remote = f"unix:{path}"
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            port = self._listener.getsockname()[1]
            self.remote = f"{self._target.scheme}:127.0.0.1:{port}"
        self._thread = _start(self._accept)

    def cut(self) -> None:
        """Close its connections, and refuse new ones until `mend`."""
        with self._lock:
            self._is_cut = True
            for pair in self._pairs.items():
                _shut_down(*pair)

    def mend(self) -> None:
        self._is_cut = False

    def send_to_clients(self, data: bytes) -> None:
        """Pass on what a tap has held back."""
        for client in list(self._pairs):
            client.sendall(data)

    def close(self) -> None:
        _shut_down(self._listener)
        self._thread.join()
        self.cut()
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # The listener has been shut down.
            while client := self._listener.accept()[0]:
                self.connections += 1
                _start(self._serve, self.connections, client)

    def _serve(self, number: int, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, self._connect() as server:
            with self._lock:
                if self._is_cut:
                    return
                self._pairs[client] = server
            requests = _start(self._pump, number, True, client, server)
            self._pump(number, False, server, client)
            requests.join()
            with self._lock:
                del self._pairs[client]

    def _connect(self) -> socket.socket:
        if self._target.scheme != "unix":
            return socket.create_connection((self._target.address, self._target.port))
        server = socket.socket(socket.AF_UNIX)
        try:
            server.connect(self._target.address)
        except OSError:
            server.close()
            raise
        return server

    def _pump(
        self, number: int, to_server: bool, source: socket.socket, sink: socket.socket
    ) -> None:
        try:
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 20):
                    if self._tap:
                        data = self._tap(Chunk(number, to_server, data))
                    sink.sendall(data)
        finally:
            _shut_down(source, sink)


def _start(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(
        target=function, args=arguments, name="lab-link", daemon=True
    )
    thread.start()
    return thread


def _shut_down(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
