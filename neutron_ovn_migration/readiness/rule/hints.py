"""What the engine's host knows of ports, and SB does not."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Hints:
    """The host keeps these up to date. The barrier only reads them."""

    #: The ports for which no wait begins.
    ignored: Container[str] = ()
    #: Those that timed out before their claim, so that what comes of it is late.
    timed_out: Container[str] = ()
    #: Those whose claim comes only with the guest, each with its destination's host.
    without_tap: Mapping[str, str] = field(default_factory=dict)
