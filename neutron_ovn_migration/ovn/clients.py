"""Connections to NB and SB for single requests."""

import contextlib
import functools
import time
from collections.abc import Iterator

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn.schema import NORTHBOUND, SOUTHBOUND
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.cluster import Prefer, connect
from neutron_ovn_migration.ovsdb.reader import Reader
from neutron_ovn_migration.ovsdb.remotes import Databases


@contextlib.contextmanager
def connect_both(
    databases: Databases, *, prefer: Prefer = Prefer.LEADER
) -> Iterator[tuple[Client, Client]]:
    """Connect to NB and SB. One being down does not hide a wrong other."""
    clients = []
    failures = []
    deadline = time.monotonic() + databases.timeout
    with contextlib.ExitStack() as stack:
        for remotes, schema in ((databases.nb, NORTHBOUND), (databases.sb, SOUTHBOUND)):
            remaining = max(deadline - time.monotonic(), 0.5)
            try:
                client = connect(
                    remotes, schema, remaining, databases.tls, prefer=prefer
                )
            except UnreachableError as error:
                failures.append(str(error))
                continue
            client.timeout = databases.timeout
            clients.append(stack.enter_context(client))
            client.check_schema(schema)
        if failures:
            raise UnreachableError("; ".join(failures))
        yield clients[0], clients[1]


@contextlib.contextmanager
def read_both(databases: Databases, prefer: Prefer) -> Iterator[tuple[Reader, Reader]]:
    """Open Readers of NB and SB, for reads that may be large or far apart."""
    dial = functools.partial(
        connect, timeout=databases.timeout, tls=databases.tls, prefer=prefer
    )
    with (
        connect_both(databases, prefer=prefer) as (nb, sb),
        contextlib.closing(Reader(nb, lambda: dial(databases.nb, NORTHBOUND))) as north,
        contextlib.closing(Reader(sb, lambda: dial(databases.sb, SOUTHBOUND))) as south,
    ):
        yield north, south
