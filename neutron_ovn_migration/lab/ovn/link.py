"""A relay in front of one server, to cut one client off and nobody else."""

import contextlib
import selectors
import socket
import threading


class Link:
    def __init__(self, path: str, target: str) -> None:
        self.remote = f"unix:{path}"
        self._target = target
        self._lock = threading.Lock()
        self._cut = self._closed = False
        self._peers: dict[socket.socket, socket.socket] = {}
        # For each end, so that a frozen client holds up no other.
        self._unsent: dict[socket.socket, bytearray] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._run, name="lab-link", daemon=True)
        self._thread.start()

    def cut(self) -> None:
        """Close its connections, and refuse new ones until `mend`."""
        with self._lock:
            self._cut = True
            while self._peers:
                self._disconnect(next(iter(self._peers)))

    def mend(self) -> None:
        self._cut = False

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        self.cut()
        self._selector.close()
        self._listener.close()

    def _run(self) -> None:
        while not self._closed:
            for key, events in self._selector.select(0.05):
                with self._lock:
                    if key.fileobj is self._listener:
                        self._accept()
                    elif isinstance(end := key.fileobj, socket.socket):
                        self._serve(end, events)

    def _accept(self) -> None:
        client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
        self._peers.update({client: server, server: client})
        connected = not self._cut and not server.connect_ex(self._target)
        for end in (client, server):
            end.setblocking(False)
            self._unsent[end] = bytearray()
            self._selector.register(end, selectors.EVENT_READ)
        if not connected:
            self._disconnect(client)

    def _serve(self, end: socket.socket, events: int) -> None:
        if end not in self._peers:
            return
        try:
            if events & selectors.EVENT_WRITE:
                self._send(end, b"")
            elif chunk := self._receive(end):
                self._send(self._peers[end], chunk)
            else:
                self._disconnect(end)
        except OSError:
            self._disconnect(end)

    def _receive(self, end: socket.socket) -> bytes:
        return end.recv(1 << 16)

    def _send(self, end: socket.socket, chunk: bytes) -> None:
        unsent = self._unsent[end]
        unsent += chunk
        with contextlib.suppress(BlockingIOError):
            del unsent[: end.send(unsent)]
        writing = selectors.EVENT_WRITE if unsent else 0
        self._selector.modify(end, selectors.EVENT_READ | writing)

    def _disconnect(self, end: socket.socket) -> None:
        for each in (end, self._peers[end]):
            del self._peers[each], self._unsent[each]
            self._selector.unregister(each)
            each.close()
