"""An ovsdbapp connection of our own, which monitors only what it is asked for."""

import contextlib
import queue
import random
import threading
import time
from collections.abc import Iterator
from typing import Any

from ovs import poller as ovs_poller
from ovs import stream
from ovs.db import idl as ovs_idl
from ovsdbapp.backend.ovs_idl import connection as ovsdbapp_connection
from ovsdbapp.backend.ovs_idl import idlutils

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.ovsdb import compat
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.cluster import MEMBER_PATIENCE
from neutron_ovn_migration.ovsdb.remotes import (
    Databases,
    Tls,
    parse_remotes,
    tls_contents,
    uses_tls,
)
from neutron_ovn_migration.ovsdb.schema import Schema
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

LOG = get_logger(__name__)
# These libraries log on our threads too.
get_logger("ovsdbapp.backend.ovs_idl.transaction")
get_logger("ovsdbapp.backend.ovs_idl.vlog")

# python-ovs backs off up to 8 s, which is most of a leader change's cost.
_BACKOFF_MS = (100, 1000)
_WAKE_MS = 250
#: Longer than a look-up takes while DNS is down.
_STUCK_AFTER = 60


class FilteredIdl(compat.Idl):
    """An IDL of just the needed columns, which starts on the member that `answered`.

    Its rows change only under `lock`, which is never held across a wait.
    """

    def __init__(
        self, remotes: str, needs: Schema, answered: Client, databases: Databases
    ) -> None:
        _install_tls(databases.tls, remotes)
        helper = ovs_idl.SchemaHelper(schema_json=answered.schema)
        for table, columns in needs.columns.items():
            helper.register_columns(table, list(columns))
        self._remotes = {str(remote): remote for remote in parse_remotes(remotes)}
        # Any member will do: followers pass writes on. Chasing the leader stalls
        # for seconds.
        super().__init__(
            sorted(self._remotes, key=str(answered.remote).__ne__),
            helper,
            probe_interval=int(databases.probe_interval * 1000),
            leader_only=False,
        )
        self.backoff.set_backoff(*_BACKOFF_MS)
        self.title = needs.title
        self.lock = threading.RLock()
        self.loop: Loop
        self._wanted_cluster = answered.remote.cluster
        self._cluster: str | None = None
        self._indexes: dict[str, int] = {}
        self._refused: set[str] = set()
        self._greeted_at = time.monotonic()
        self._patience = MEMBER_PATIENCE

    def accepts(self, server: compat.Row) -> bool:
        if not server.cid:
            return True
        cluster = str(server.cid[0])
        if self._wanted_cluster not in (None, cluster):
            if cluster not in self._refused:
                self._refused.add(cluster)
                LOG.error(
                    "Refusing a %s server in cluster %s: the remotes say cid:%s",
                    self.title,
                    cluster,
                    self._wanted_cluster,
                )
            return False
        if self._cluster and cluster != self._cluster:
            if not server.connected:
                return False
            LOG.warning(
                "The %s cluster was created anew: its ID was %s, and is %s. Rejoining",
                self.title,
                self._cluster,
                cluster,
            )
            # An index says which member is stale only within one cluster.
            self._indexes[self._cluster] = self.least_index
            self.least_index = self._indexes.get(cluster, 0)
        self._cluster = cluster
        return True

    def cooperative_yield(self) -> None:
        """Show progress at each row, where ovsdbapp would sleep for eventlet's sake."""
        self.loop.beat()

    def run(self) -> bool:
        """Take in the server's messages. A commit calls this too, while it waits."""
        if self.loop.stopping:
            raise UnreachableError(f"the {self.title} connection is closed")
        self.loop.beat()
        if not self.has_stream:
            self._look_up_next_remote()
        with self.lock:
            self._leave_silent_member()
            try:
                return bool(super().run())
            except BaseException:
                self.reload()  # Some changes were not passed on.
                raise

    def wait(self, poller: Any) -> None:
        poller.timer_wait(_WAKE_MS)
        super().wait(poller)

    def _look_up_next_remote(self) -> None:
        """Resolve its host name, which python-ovs does only with unbound's bindings."""
        remote = self._remotes.get(self.backoff.get_name())
        if remote and (addresses := remote.lookup()):
            self.backoff.set_name(str(random.choice(addresses)))

    def _leave_silent_member(self) -> None:
        """Drop a member that does not greet us. The probe may take minutes, or be off."""
        now = time.monotonic()
        if not self.awaits_greeting:
            self._greeted_at = now
            if compat.current_session(self) is not None:
                self._patience = MEMBER_PATIENCE
        elif len(self._remotes) > 1 and now > self._greeted_at + self._patience:
            self._greeted_at = now
            self._patience = min(2 * self._patience, 60)
            self.force_reconnect()


class Connection(ovsdbapp_connection.Connection):
    """An ovsdbapp connection that runs in a Loop.

    ovsdbapp's own thread would spin on an error, and commit under the lock.
    """

    def __init__(self, idl: FilteredIdl, timeout: float) -> None:
        super().__init__(idl, timeout)
        self.lock = idl.lock
        self._loaded = threading.Event()
        idl.loop = Loop(
            f"follow the {idl.title} database", self._step, _STUCK_AFTER, self._close
        )

    @contextlib.contextmanager
    def running(self, supervisor: Supervisor) -> Iterator["Connection"]:
        """Follow the database during the block, which begins once the copy is whole."""
        supervisor.start(self.idl.loop)
        try:
            if not self._loaded.wait(self.timeout):
                raise UnreachableError(
                    f"the {self.idl.title} database sent no data within "
                    f"{self.timeout:g} s"
                )
            yield self
        finally:
            self.idl.loop.stop()
            self.wake()
            self.idl.loop.join(time.monotonic() + 0.5)

    def wake(self) -> None:
        # The pipe is closed once the loop has ended.
        with contextlib.suppress(queue.Full, OSError, ValueError):
            self.txns.put(None, block=False)

    def _step(self) -> None:
        poller = ovs_poller.Poller()
        self.idl.wait(poller)
        poller.fd_wait(self.txns.alert_fileno, ovs_poller.POLLIN)
        poller.block()
        self.idl.run()
        if not self._loaded.is_set() and compat.is_connected(self):
            self._loaded.set()
        if txn := self.txns.get_nowait():
            try:
                txn.results.put(txn.do_commit())
            except Exception as error:
                txn.results.put(idlutils.ExceptionResult(error, ""))

    def _close(self) -> None:
        self.idl.close()
        compat.close_queue(self)


@contextlib.contextmanager
def between_batches(connection: Any, timeout: float = 0.25) -> Iterator[bool]:
    """Hold a connection's lock, so that its rows keep still. Yields False if busy.

    A host's commit can keep the lock for as long as its server is away.
    """
    held = connection.lock.acquire(timeout=timeout)
    try:
        yield held
    finally:
        if held:
            connection.lock.release()


def _install_tls(tls: Tls | None, remotes: str) -> None:
    """Set python-ovs's TLS files. It has one set a process, so refuse another."""
    if not (tls and uses_tls(remotes)):
        return
    in_use = {role: path for role, path in compat.tls_files().items() if path}
    if len(in_use) < 3:
        stream.Stream.ssl_set_private_key_file(tls.private_key)
        stream.Stream.ssl_set_certificate_file(tls.certificate)
        stream.Stream.ssl_set_ca_cert_file(tls.ca_cert)
    elif tls_contents(Tls(**in_use)) != tls_contents(tls):
        raise ConfigError(
            f"this process already uses {in_use['certificate']!r} for OVSDB, and "
            f"python-ovs allows one set of TLS files a process"
        )
