"""How much a command reads."""

import enum


class Depth(enum.IntEnum):
    """How far from the ports evidence is gathered. Each includes the ones before."""

    PORTS = enum.auto()
    #: Their routers, and what the managers think of the hosts.
    SURROUNDINGS = enum.auto()
    #: The rows of their neighbours.
    OTHER_ROWS = enum.auto()
