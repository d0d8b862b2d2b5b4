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
            for key, _ in self._selector.select(0.05):
                with self._lock:
                    if key.fileobj is self._listener:
                        self._accept()
                    elif isinstance(end := key.fileobj, socket.socket):
                        self._forward(end)

    def _accept(self) -> None:
        client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
        self._peers.update({client: server, server: client})
        for end in (client, server):
            end.settimeout(10)
            self._selector.register(end, selectors.EVENT_READ)
        if self._cut or server.connect_ex(self._target):
            self._disconnect(client)

    def _forward(self, end: socket.socket) -> None:
        if end not in self._peers:
            return
        with contextlib.suppress(OSError):
            if chunk := end.recv(1 << 16):
                self._peers[end].sendall(chunk)
                return
        self._disconnect(end)

    def _disconnect(self, end: socket.socket) -> None:
        for each in (end, self._peers[end]):
            del self._peers[each]
            self._selector.unregister(each)
            each.close()
