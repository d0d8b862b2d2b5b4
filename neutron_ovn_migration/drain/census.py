"""All that keeps a host from being empty.

Nova's list leaves out, without a word, a cell that does not answer and whatever its
policy hides. So the list is compared with three other witnesses.
"""

import time
from dataclasses import dataclass, field

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.drain.plan import (
    Move,
    first_move,
    move_of_port_left,
    move_under_way,
)
from neutron_ovn_migration.openstack.compute import latest
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.openstack.rest import is_uuid, timestamp


@dataclass
class Census:
    """The servers that keep a host from being empty."""

    #: What is to be done with each server, in the order of their names.
    moves: list[Move] = field(default_factory=list)
    #: Servers that have a port there, and that Nova does not know.
    strays: list[str] = field(default_factory=list)


def take_census(sources: Sources, host: str) -> Census:
    nova = sources.require_nova()
    census = Census()
    with sources.ovn() as ovn:
        with_ports = set(filter(is_uuid, ovn.servers_on(host)))
    # Before the list, so that a server which arrives meanwhile is in one of the two.
    under_way = _under_way(nova, host)
    servers = {each.id: each for each in nova.servers_on(host)}
    moves = {}
    for name in sorted((with_ports | nova.guests_of_hypervisor(host)) - servers.keys()):
        server = nova.server_in_earnest(name)
        if server and server.host == host:
            servers[name] = server
        elif server and name in with_ports:
            moves[name] = move_of_port_left(server, host)
        elif name in with_ports:
            census.strays.append(name)
    service = nova.compute_services().get(host)
    if not (service and service.is_known):
        raise UnreachableError(
            f"the cell of {host!r} does not answer, so Nova's list of it proves nothing"
        )
    moves |= under_way | {name: first_move(each) for name, each in servers.items()}
    census.moves = sorted(moves.values(), key=lambda move: (move.name, move.server))
    return census


def _under_way(nova: NovaApi, host: str) -> dict[str, Move]:
    """Find the servers that Nova has elsewhere, and whose migration needs this host."""
    moves = {}
    for migration in nova.migrations_of_host(host):
        if migration.ended or not migration.server:
            continue
        server = nova.server_in_earnest(migration.server)
        last = latest(nova.migrations(migration.server))
        is_outdated = last and last.id > migration.id
        if server and server.host != host and not is_outdated:
            age = time.time() - timestamp(migration.changed_at)
            if move := move_under_way(server, migration, host, age):
                moves[server.id] = move
    return moves
