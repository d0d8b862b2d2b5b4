"""A client for now and then, which connects when it is needed."""

import contextlib
import functools
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.cluster import Prefer, connect
from neutron_ovn_migration.ovsdb.operations import Json
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.ovsdb.schema import Schema

#: A server probes after 5 s, and logs an error if nobody is reading.
_IDLE = 3


class ReconnectingClient:
    """A client for any thread, which connects when it is needed.

    A transaction may be sent twice, so it must be harmless to repeat.
    """

    def __init__(
        self, databases: Databases, schema: Schema, prefer: Prefer = Prefer.ANY
    ) -> None:
        remotes = databases.nb if schema.name == "OVN_Northbound" else databases.sb
        self._connect = functools.partial(
            connect, remotes, schema, databases.timeout, databases.tls, prefer=prefer
        )
        # A thread takes a connection out while it uses it, so none waits for another.
        self._idle: dict[Client, float] = {}  # Since when.
        self._busy: set[Client] = set()
        self._closed = False

    def transact(
        self, *operations: Json, check: Callable[[], None] | None = None
    ) -> list[Json]:
        """Send a transaction. `check` runs last, once the server answers, and may raise."""

        def send(client: Client) -> list[Json]:
            self._busy.add(client)
            try:
                if check:
                    client.call("echo")
                    check()
                return client.transact(*operations)
            finally:
                self._busy.discard(client)
                if self._closed:
                    client.close()
                elif not client.closed:
                    self._idle[client] = time.monotonic()

        with contextlib.suppress(KeyError, UnreachableError):
            return send(self._idle.popitem()[0])
        if self._closed:
            raise UnreachableError("the connection is closed")
        return send(self._connect())

    def close_if_idle(self, seconds: float = _IDLE) -> None:
        for client, since in self._idle.copy().items():
            if time.monotonic() >= since + seconds:
                with contextlib.suppress(KeyError):  # A thread has just taken it.
                    del self._idle[client]
                    client.close()

    def close(self) -> None:
        """Close all connections, interrupt those in use, and open no more."""
        self._closed = True
        self.close_if_idle(0)
        for client in self._busy.copy():
            client.interrupt()
