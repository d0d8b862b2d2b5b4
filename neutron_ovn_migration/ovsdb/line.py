"""A connection for now and then, which is dialled when it is needed."""

import threading
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client, connect
from neutron_ovn_migration.ovsdb.operations import Json
from neutron_ovn_migration.ovsdb.remotes import Tls
from neutron_ovn_migration.ovsdb.schema import Schema

#: A server probes after 5 s, and logs an error if nobody is reading.
_IDLE = 3


class Line:
    """Safe on any thread. A transaction may be sent twice, so make it harmless."""

    def __init__(
        self, remotes: str, schema: Schema, timeout: float, tls: Tls | None
    ) -> None:
        self._address = (remotes, schema, timeout, tls)
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._used = 0.0

    def transact(
        self, *operations: Json, check: Callable[[], None] | None = None
    ) -> list[Json]:
        """`check` may raise. It is called last, once the server has shown signs of life."""

        def send(client: Client) -> list[Json]:
            if check:
                client.call("echo")
                check()
            return client.transact(*operations)

        with self._lock:
            self._used = time.monotonic()
            if self._client:
                try:
                    return send(self._client)
                except UnreachableError:
                    self._client = None
            self._client = connect(*self._address)
            return send(self._client)

    def hang_up_if_idle(self) -> None:
        if time.monotonic() > self._used + _IDLE and self._lock.acquire(blocking=False):
            self.close()
            self._lock.release()

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.interrupt()
            client.close()
