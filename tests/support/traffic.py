"""Passes a database server's socket on, and measures its answers."""

import contextlib
import select
import socket
import threading
import uuid
from pathlib import Path


class Counter:
    def __init__(self, database):
        self._server = database.leader() if hasattr(database, "leader") else database
        self._path = str(Path(self._server.socket).with_name(uuid.uuid4().hex[:8]))
        self.remote, self.bytes = f"unix:{self._path}", 0
        self.connections = 0
        #: The most CPU seconds that the server spent between a request and the next.
        self.longest = 0.0

    def __enter__(self):
        self._listener = socket.create_server(self._path, family=socket.AF_UNIX)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._done.set()
        self._thread.join()
        self._listener.close()

    def _cpu(self):
        return (
            int(Path(f"/proc/{self._server.pid}/schedstat").read_text().split()[0])
            / 1e9
        )

    def _run(self):
        peers, upstream, began, answered = {}, set(), self._cpu(), False
        while not self._done.is_set():
            for ready in select.select([self._listener, *peers], [], [], 0.05)[0]:
                if ready is self._listener:
                    client, server = ready.accept()[0], socket.socket(socket.AF_UNIX)
                    server.connect(self._server.socket)
                    peers |= {client: server, server: client}
                    upstream.add(server)
                    self.connections += 1
                    continue
                if ready not in peers:
                    continue
                data = b""
                with contextlib.suppress(OSError):
                    data = ready.recv(1 << 20)
                    if ready in upstream:
                        self.bytes, answered = self.bytes + len(data), True
                    elif answered:
                        self.longest = max(self.longest, self._cpu() - began)
                        began, answered = self._cpu(), False
                    peers[ready].sendall(data)
                if not data:
                    peers.pop(other := peers.pop(ready))
                    ready.close()
                    other.close()
        for each in peers:
            each.close()
