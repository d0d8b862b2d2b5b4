"""An ovsdbapp IDL of our own, which monitors only what it is asked for."""

import contextlib
import queue
import random
from collections.abc import Collection, Iterator
from typing import Any

from ovs import stream
from ovs.db import idl as ovs_idl
from ovsdbapp import exceptions as ovsdbapp_exceptions
from ovsdbapp.backend.ovs_idl import connection as ovsdbapp_connection

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.ovsdb.compat import current_session, parse_quickly
from neutron_ovn_migration.ovsdb.operations import Json
from neutron_ovn_migration.ovsdb.remotes import (
    Tls,
    parse_remotes,
    tls_contents,
    uses_tls,
)
from neutron_ovn_migration.ovsdb.schema import Schema

# python-ovs backs off up to 8 s, which is most of a leader change's cost.
_BACKOFF_MS = (100, 1000)


_WAKE_MS = 250


def install_tls(tls: Tls | None, remotes: str) -> None:
    """python-ovs has one set of TLS files a process; never replace another's."""
    if not (tls and uses_tls(remotes)):
        return
    key, certificate, ca_cert = (
        getattr(stream.Stream, f"_SSL_{role}_file")
        for role in ("private_key", "certificate", "ca_cert")
    )
    if key and certificate and ca_cert:
        in_use = Tls(private_key=key, certificate=certificate, ca_cert=ca_cert)
        if tls_contents(in_use) != tls_contents(tls):
            raise ConfigError(
                f"this process already uses {certificate!r} for OVSDB, and "
                f"python-ovs allows one set of TLS files a process"
            )
        return
    stream.Stream.ssl_set_private_key_file(tls.private_key)
    stream.Stream.ssl_set_certificate_file(tls.certificate)
    stream.Stream.ssl_set_ca_cert_file(tls.ca_cert)


@contextlib.contextmanager
def running(idl: "FilteredIdl", schema: Schema, timeout: float) -> Iterator[Any]:
    connection = _Connection(idl, timeout)
    try:
        try:
            connection.start()
        except ovsdbapp_exceptions.TimeoutException:
            raise UnreachableError(
                f"the {schema.title} database sent no data within {timeout:g} s"
            ) from None
        yield connection
    finally:
        # Connection.stop() would hang behind a commit to a silent server.
        idl.closing = True
        if connection.thread:
            with contextlib.suppress(queue.Full):
                connection.txns.put(None, block=False)  # This wakes it.
            connection.thread.join(1)
        idl.close()
        if hasattr(connection.txns, "close"):
            connection.txns.close()
        else:  # Older ovsdbapp leaves its pipe to the GC.
            connection.txns._wait_queue.alertin.close()
            connection.txns._wait_queue.alertout.close()


class _Closing(BaseException):
    """Gets past ovsdbapp's handlers to end its thread, even inside a commit."""


class _Connection(ovsdbapp_connection.Connection):
    def run(self) -> None:
        with contextlib.suppress(_Closing):
            super().run()


class FilteredIdl(ovsdbapp_connection.OvsdbIdl):
    closing = False

    def __init__(
        self, remotes: str, needs: Schema, schema: Json, probe_interval: float
    ) -> None:
        helper = ovs_idl.SchemaHelper(schema_json=schema)
        for table, columns in needs.columns.items():
            helper.register_columns(table, list(columns))
        self._remotes = {str(remote): remote for remote in parse_remotes(remotes)}
        # Any member will do: followers pass writes on, and a lagging one only
        # delays an acknowledgement. Chasing the leader stalls for seconds.
        super().__init__(
            ",".join(self._remotes),
            helper,
            probe_interval=int(probe_interval * 1000),
            leader_only=False,
        )
        self._session.reconnect.set_backoff(*_BACKOFF_MS)
        parse_quickly(self)

    def follow(self, names: Collection[str]) -> None:
        self.cond_change("Chassis_Private", [["name", "==", n] for n in sorted(names)])
        self.send_cond_change()

    def cooperative_yield(self) -> None:
        """ovsdbapp sleeps after each row, for eventlet's sake."""

    def run(self) -> bool:
        if self.closing:
            raise _Closing
        if not self._session.is_connected():
            self._look_up_next_remote()
        return bool(super().run())

    def wait(self, poller: Any) -> None:
        poller.timer_wait(_WAKE_MS)
        if current_session(self) is None:
            # The base class spins while it has a condition that it cannot send.
            self._session.wait(poller)
            self._session.recv_wait(poller)
        else:
            super().wait(poller)

    def _look_up_next_remote(self) -> None:
        """python-ovs resolves host names only if unbound's bindings are there."""
        reconnect = self._session.reconnect
        remote = self._remotes.get(reconnect.get_name())
        if remote and (addresses := remote.lookup()):
            reconnect.set_name(str(random.choice(addresses)))
