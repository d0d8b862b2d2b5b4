"""What the engine's host knows of ports, and SB does not."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Hints:
    """Facts about ports that the engine's host keeps current for the barrier."""

    #: The ports for which no wait begins.
    ignored: Container[str] = ()
    #: Those that timed out before their claim, so that what comes of it is late.
    timed_out: Container[str] = ()
    #: Those whose claim comes only with the guest, each with its destination's host.
    without_tap: Mapping[str, str] = field(default_factory=dict)
