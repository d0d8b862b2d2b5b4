"""What the controller remembers of one VM between two looks."""

import math
from dataclasses import dataclass, field


@dataclass
class VmState:
    """It names what we do, paces repairs, and tells a routine step from one that
    needs more fresh reads. The options that are wanted never depend on it.
    """

    migration_uid: str = ""
    target: str = ""
    #: The nodes that the ports were last seen to have rightly.
    reached: tuple[str, ...] | None = None
    waiting_since: float = math.inf
    #: When, and of which port.
    repairs: list[tuple[float, str]] = field(default_factory=list)
