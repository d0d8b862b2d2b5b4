"""The engine's two long-running connections: its own, or a host application's."""

import atexit
import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ovsdbapp import event as ovsdbapp_event

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ovn.clients import connect_both
from neutron_ovn_migration.ovn.peers import QueriedPeers, ReplicatedPeers
from neutron_ovn_migration.ovn.schema import NORTHBOUND, SOUTHBOUND, southbound_for
from neutron_ovn_migration.ovsdb.idl import FilteredIdl, install_tls, running
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import (
    Databases,
)
from neutron_ovn_migration.ovsdb.schema import Schema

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
    nb: Any
    sb: Any
    handler: Any
    #: Asks for these chassis's Chassis_Private rows. Needs SB's lock.
    follow: Callable[[Collection[str]], None]
    peers: QueriedPeers | ReplicatedPeers


def borrow(host: HostConnections, settings: Settings) -> Connections:
    nb, sb = _checked(host.nb, NORTHBOUND), _checked(host.sb, southbound_for(settings))
    if not hasattr(host.handler, "watch_events"):
        raise ConfigError("the host's handler is not an ovsdbapp RowEventHandler")
    return Connections(nb, sb, host.handler, lambda names: None, ReplicatedPeers(sb))


def _checked(given: Any, schema: Schema) -> Any:
    connection = getattr(given, "ovsdb_connection", given)
    if not (hasattr(connection, "idl") and hasattr(connection, "lock")):
        raise ConfigError(f"the host's {schema.title} connection is not ovsdbapp's")
    tables = connection.idl.tables
    if missing := schema.missing({name: tables[name].columns for name in tables}):
        raise ConfigError(
            f"the host's {schema.title} connection does not monitor {missing}"
        )
    return connection


@contextlib.contextmanager
def open_own(
    databases: Databases, settings: Settings, only_port: str | None
) -> Iterator[Connections]:
    """Monitor just the needed columns, and just the ports that are migrating."""
    with connect_both(databases) as (nb_client, sb_client):
        nb_schema, sb_schema = nb_client.schema, sb_client.schema
    install_tls(databases.tls, f"{databases.nb},{databases.sb}")
    with contextlib.ExitStack() as stack:
        handler = _Handler()
        nb = FilteredIdl(databases.nb, NORTHBOUND, nb_schema, databases.probe_interval)
        sb = FilteredIdl(
            databases.sb, southbound_for(settings), sb_schema, databases.probe_interval
        )
        sb.notify = handler.notify
        sb.cond_change("Chassis_Private", [])
        sb.cond_change(
            "Port_Binding",
            _MIGRATING if only_port is None else [["logical_port", "==", only_port]],
        )
        client = ReconnectingClient(
            databases.sb, SOUTHBOUND, databases.timeout, databases.tls
        )
        stack.callback(client.close)
        yield Connections(
            stack.enter_context(running(nb, NORTHBOUND, databases.timeout)),
            stack.enter_context(running(sb, SOUTHBOUND, databases.timeout)),
            handler,
            sb.follow,
            QueriedPeers(client),
        )


class _Handler(ovsdbapp_event.RowEventHandler):
    """Runs events at the match. Ours only wake the engine, so they need no thread."""

    def start(self) -> None:
        atexit.unregister(self.shutdown)

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        for match in self.matching_events(event, row, updates):
            match.run(event, row, updates)
            if match.ONETIME:
                self.unwatch_event(match)
