"""Migrate a guest that has open connections, with the chassis agent and without."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from neutron_ovn_migration.lab.guests.connection import Connection
from neutron_ovn_migration.lab.guests.traveller import Traveller
from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.lab.sandbox import wait_until
from neutron_ovn_migration.readiness.ports import (
    finish_port,
    prepare_port,
    wait_for_port,
)

EACH = 5
#: Seconds within which a connection must go on.
_PATIENCE = 3
_PORT = "traveller"
_FAR = "far"
_SERVICE = 22


@dataclass(frozen=True)
class _Kind:
    name: str
    protocol: int
    guest_opens: bool
    server_speaks_first: bool


_KINDS = (
    _Kind("TCP out, waiting for an answer", socket.SOCK_STREAM, True, True),
    _Kind("UDP out, waiting for an answer", socket.SOCK_DGRAM, True, True),
    _Kind("TCP out, guest speaks first", socket.SOCK_STREAM, True, False),
    _Kind("TCP in", socket.SOCK_STREAM, False, False),
)


@dataclass(frozen=True)
class Survivors:
    """How many connections of one kind outlived a migration, without the agent and with."""

    kind: str
    opened: int
    without_agent: int
    with_agent: int


def compare(lab: Lab) -> list[Survivors]:
    lab.add_ports(_FAR, on="peer", switch="guarded")
    guest = lab.add_traveller(_PORT, on="src", switch="guarded")
    lab.add_security_group("default", [_PORT], f"tcp.dst == {_SERVICE}")
    lab.settle()
    without = _migrate(lab, guest, "src", "dst")
    with contextlib.ExitStack() as stack:
        for name in ("src", "dst"):
            stack.enter_context(lab.chassis[name].agent())
        carried = _migrate(lab, guest, "dst", "src")
    # So that "dst" keeps none of that network's flows for the demo's next part.
    lab.chassis["dst"].controller.appctl("inc-engine/recompute")
    return [Survivors(k.name, EACH, without[k], carried[k]) for k in _KINDS]


def _migrate(
    lab: Lab, guest: Traveller, source: str, destination: str
) -> dict[_Kind, int]:
    far = lab.chassis["peer"].guest(_FAR)
    wait_until(lambda: _answers(lab, guest), "the guest to be reached")
    with contextlib.ExitStack() as stack:
        opened = []
        for number, kind in enumerate(_KINDS * EACH):
            if kind.guest_opens:
                ends = guest.namespace, far.namespace, (far.address, 5000 + number)
            else:
                ends = far.namespace, guest.namespace, (guest.port.ip, _SERVICE)
            connection = Connection(*ends, kind.protocol)
            stack.callback(connection.close)
            opened.append((kind, connection))
        prepare_port(lab.databases, _PORT, to=destination)
        guest.plug(destination)
        wait_for_port(lab.databases, _PORT, to=destination)
        guest.pause()
        time.sleep(0.1)
        guest.resume(destination)
        guest.unplug(source)
        finish_port(lab.databases, _PORT)
        lab.settle()
        wait_until(lambda: _answers(lab, guest), "the guest to be reached again")
        with ThreadPoolExecutor(len(opened)) as pool:
            fates = list(pool.map(lambda each: (each[0], _goes_on(*each)), opened))
    return {kind: fates.count((kind, True)) for kind in _KINDS}


def _answers(lab: Lab, guest: Traveller) -> bool:
    """Whether it takes a new connection."""
    far = lab.chassis["peer"].guest(_FAR).namespace
    with far.socket(socket.AF_INET, socket.SOCK_STREAM) as caller:
        caller.settimeout(0.2)
        try:
            caller.connect((guest.port.ip, _SERVICE))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return True


def _goes_on(kind: _Kind, connection: Connection) -> bool:
    ways = [connection.reaches_server, connection.reaches_client]
    if kind.server_speaks_first:
        ways.reverse()
    return all(way(_PATIENCE) for way in ways)
