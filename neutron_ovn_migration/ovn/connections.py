"""The engine's two long-running connections: its own, or a host application's."""

import atexit
import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ovsdbapp import event as ovsdbapp_event

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.ovn.clients import connect_both
from neutron_ovn_migration.ovn.peers import QueriedPeers, ReplicatedPeers, Reports
from neutron_ovn_migration.ovn.schema import (
    NORTHBOUND,
    PORTS,
    SOUTHBOUND,
    WITH_REPORTS,
    WITH_REQUESTS,
)
from neutron_ovn_migration.ovsdb import compat
from neutron_ovn_migration.ovsdb.cluster import Prefer
from neutron_ovn_migration.ovsdb.idl import (
    Connection,
    FilteredIdl,
)
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import (
    Databases,
)
from neutron_ovn_migration.ovsdb.schema import Schema
from neutron_ovn_migration.service.supervisor import Supervisor

_MIGRATING = [
    ["additional_chassis", "!=", ["set", []]],
    ["requested_additional_chassis", "!=", ["set", []]],
]


@dataclass(frozen=True, kw_only=True)
class HostConnections:
    """Connections that belong to the application which embeds the engine.

    The engine never starts, stops, filters or reconfigures them.
    """

    #: Two ovsdbapp `Connection`s, or the API objects built on them.
    nb: Any
    sb: Any
    #: The `RowEventHandler` that the Southbound IDL's `notify` calls.
    handler: Any


@dataclass(frozen=True)
class Connections:
    """An engine's connections to NB and SB, whether its own or borrowed."""

    nb: Any
    sb: Any
    handler: Any
    peers: QueriedPeers | ReplicatedPeers
    #: Whether they are ours, and so have only the rows that are asked for.
    filtered: bool

    def follow(self, connection: Any, table: str, names: Collection[str]) -> None:
        """Ask for the rows with these names. Needs that connection's lock."""
        if self.filtered:
            connection.idl.cond_change(
                table, [["name", "==", n] for n in sorted(names)]
            )
            connection.wake()


def borrow(host: HostConnections) -> Connections:
    nb, sb = _checked(host.nb, NORTHBOUND), _checked(host.sb, SOUTHBOUND)
    if not hasattr(host.handler, "watch_events"):
        raise ConfigError("the host's handler is not an ovsdbapp RowEventHandler")
    return Connections(nb, sb, host.handler, ReplicatedPeers(sb), filtered=False)


def _checked(given: Any, schema: Schema) -> Any:
    connection = getattr(given, "ovsdb_connection", given)
    if not (hasattr(connection, "idl") and hasattr(connection, "lock")):
        raise ConfigError(f"the host's {schema.title} connection is not ovsdbapp's")
    tables = connection.idl.tables
    if missing := schema.missing({name: tables[name].columns for name in tables}):
        raise ConfigError(
            f"the host's {schema.title} connection does not monitor {missing}"
        )
    compat.check(connection.idl)
    return connection


@contextlib.contextmanager
def open_own(
    databases: Databases,
    only_port: str | None,
    supervisor: Supervisor,
    wake: Callable[[], None],
    reports: Reports | None,
) -> Iterator[Connections]:
    """Monitor just the needed columns, and just the ports that are migrating."""
    with connect_both(databases, prefer=Prefer.ANY) as (nb_client, sb_client):
        nb = FilteredIdl(databases.nb, WITH_REQUESTS, nb_client, databases)
        sb = FilteredIdl(databases.sb, WITH_REPORTS, sb_client, databases)
    handler = _Handler()
    nb.notify = lambda event, row, old=None: (
        wake() if compat.table_of(row) == PORTS else None
    )
    nb.cond_change(PORTS, [])
    sb.notify = handler.notify
    sb.cond_change("Chassis_Private", [])
    sb.cond_change(
        "Port_Binding",
        _MIGRATING if only_port is None else [["logical_port", "==", only_port]],
    )
    client = ReconnectingClient(databases, SOUTHBOUND)
    with (
        contextlib.closing(client),
        Connection(nb, databases.timeout).running(supervisor) as northbound,
        Connection(sb, databases.timeout).running(supervisor) as southbound,
    ):
        peers = QueriedPeers(client, reports)
        yield Connections(northbound, southbound, handler, peers, filtered=True)


class _Handler(ovsdbapp_event.RowEventHandler):
    """A handler that runs events at the match. Ours only wake, so need no thread."""

    def start(self) -> None:
        atexit.unregister(self.shutdown)

    @staticmethod
    def match(candidate: Any, event: str, row: Any, updates: Any) -> bool:
        """Let errors through: the base class's silence would leave a gap in the journal."""
        return bool(candidate.matches(event, row, updates))

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        for match in self.matching_events(event, row, updates):
            match.run(event, row, updates)
            if match.ONETIME:
                self.unwatch_event(match)
