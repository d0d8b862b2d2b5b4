"""Measures what a database server's answers to some clients cost."""

import uuid
from pathlib import Path

from neutron_ovn_migration.lab.ovn.link import Link


class Meter(Link):
    """A link to a server, or to a database's leader, for use in a `with` block."""

    def __init__(self, database):
        self._server = database.leader() if hasattr(database, "leader") else database
        #: What the server has sent.
        self.bytes = 0
        #: The most CPU seconds that the server spent between a request and the next.
        self.longest = 0.0
        self._began, self._has_answered = self._cpu(), False
        path = Path(self._server.socket).with_name(uuid.uuid4().hex[:8])
        super().__init__(self._server.remote, path, self._measure)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _cpu(self):
        statistics = Path(f"/proc/{self._server.pid}/schedstat").read_text()
        return int(statistics.split()[0]) / 1e9

    def _measure(self, chunk):
        if not chunk.to_server:
            self.bytes += len(chunk.data)
            self._has_answered = True
        elif self._has_answered:
            self.longest = max(self.longest, self._cpu() - self._began)
            self._began, self._has_answered = self._cpu(), False
        return chunk.data
