"""An entry of connection tracking, whichever datapath holds it. Pure."""

import enum
from typing import NamedTuple

TCP = 6
UDP = 17
#: In OVN's ct_mark: a rule has cut the connection.
BLOCKED = 1
#: In OVN's ct_mark: no rule is to be asked again.
_PERSISTS = 1 << 6
#: In OVN's ct_label: it passes a network function, by a tunnel that this host numbered.
_LOCAL_LABELS = 1 << 7 | 1 << 8


class State(enum.IntEnum):
    """TCP's, as the kernel numbers them. A UDP entry is UNANSWERED or OPEN."""

    #: It was seen to close; or else, with a timeout of 0, it is no longer there.
    GONE = 0
    UNANSWERED = 1
    OPENING = 2
    OPEN = 3
    FIN_WAIT = 4
    CLOSE_WAIT = 5
    LAST_ACK = 6


class Key(NamedTuple):
    """One direction of a connection. The addresses are packed."""

    protocol: int
    source: bytes
    destination: bytes
    source_port: int
    destination_port: int

    def reversed(self) -> "Key":
        protocol, source, destination, source_port, destination_port = self
        return Key(protocol, destination, source, destination_port, source_port)


class Entry(NamedTuple):
    """One tracked connection, with its translation, ct_mark and ct_label."""

    #: The direction of whoever opened it.
    key: Key
    #: Who answers: the destination, after any load balancer's translation.
    server: bytes
    server_port: int
    mark: int
    label: int
    state: State
    #: The seconds that it has left.
    timeout: int

    @property
    def reply(self) -> Key:
        key = self.key
        return Key(
            key.protocol, self.server, key.source, self.server_port, key.source_port
        )

    @property
    def is_translated(self) -> bool:
        key = self.key
        return (
            self.server != key.destination or self.server_port != key.destination_port
        )

    @property
    def is_blocked(self) -> bool:
        return bool(self.mark & BLOCKED)

    def says_the_same(self, other: "Entry") -> bool:
        """Whether they differ at most in their timeout."""
        return self[:-1] == other[:-1]


def for_another_host(entry: Entry) -> Entry | None:
    """The entry as another host may have it, if it may.

    Deleting a persistent rule flushes its entries once, and a copy could come after
    that. So a copy is subject to the rules, as any other entry is.
    """
    if entry.label & _LOCAL_LABELS:
        return None
    if entry.mark & _PERSISTS:
        return entry._replace(mark=entry.mark & ~_PERSISTS)
    return entry
