"""A connection for now and then, which is dialled when it is needed."""

import contextlib
import threading
import time
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client, connect
from neutron_ovn_migration.ovsdb.operations import Json
from neutron_ovn_migration.ovsdb.remotes import Tls, parse_remotes
from neutron_ovn_migration.ovsdb.schema import Schema

#: A server probes after 5 s, and logs an error if nobody is reading.
_IDLE = 3
_QUICK_DIAL = 1


class ReconnectingClient:
    """Safe on any thread. A transaction may be sent twice, so make it harmless."""

    def __init__(
        self, remotes: str, schema: Schema, timeout: float, tls: Tls | None
    ) -> None:
        self._remotes = [str(remote) for remote in parse_remotes(remotes)]
        self._schema, self._timeout, self._tls = schema, timeout, tls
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
            try:
                if client := self._client:
                    with contextlib.suppress(UnreachableError):
                        return send(client)
                    self._client = None
                    self._remotes.sort(key=str(client.remote).__eq__)  # Now the last.
                self._client = self._dial()
                return send(self._client)
            finally:
                self._used = time.monotonic()

    def close_if_idle(self) -> None:
        if time.monotonic() > self._used + _IDLE and self._lock.acquire(blocking=False):
            self.close()
            self._lock.release()

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.interrupt()
            client.close()

    def _dial(self) -> Client:
        """Any member will do. A silent one must not use up a wait's whole grace."""
        remotes, schema, tls = ",".join(self._remotes), self._schema, self._tls
        try:
            client = connect(
                remotes, schema, min(_QUICK_DIAL, self._timeout), tls, leader=False
            )
        except UnreachableError:
            client = connect(remotes, schema, self._timeout, tls, leader=False)
        client.timeout = self._timeout
        self._remotes.sort(key=str(client.remote).__ne__)  # Now the first.
        return client
