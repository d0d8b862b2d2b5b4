"""What becomes of one of Neutron's events that the gate has not let through. Pure."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict

#: Seconds for which Nova may fail. It calls Neutron to answer, which may be starting.
PATIENCE = 60.0
#: Seconds for which Nova's word stands. A drain can queue hundreds of servers.
ASK_AGAIN = 300.0
#: Nova's task state for a live migration, and for nothing else.
LIVE = "migrating"

#: The server's task, if it has one; or why Nova did not say.
Answer = str | Exception | None


class Decision(enum.Enum):
    SEND = enum.auto()
    DROP = enum.auto()
    STAY = enum.auto()


@dataclass(eq=False)
class HeldEvent:
    event: dict[str, str]
    server: str
    ask_at: float
    #: Set once the table has said HOLD. The engine's event then takes its place.
    migrating_to: str | None = None
    #: Whether Nova has said that it is a live migration.
    live: bool = False
    failing_since: float = math.inf

    def see(self, port: NeutronPort | None) -> None:
        if port and not self.migrating_to and verdict(port) is Verdict.HOLD:
            self.migrating_to = port.migrating_to


def is_stopped(port: NeutronPort | None) -> bool:
    return port is not None and verdict(port) in (Verdict.HOLD, Verdict.ASK_NOVA)


def decide(
    held: HeldEvent, port: NeutronPort | None, answers: Mapping[str, Answer], now: float
) -> Decision:
    held.see(port)
    if not (held.migrating_to or is_stopped(port)):
        return Decision.SEND
    if held.migrating_to and held.live:
        return Decision.DROP
    if held.server not in answers:
        return Decision.STAY
    task = answers[held.server]
    if isinstance(task, Exception):
        held.failing_since = min(held.failing_since, now)
        if isinstance(task, UnreachableError) and now < held.failing_since + PATIENCE:
            return Decision.STAY
        return Decision.DROP if held.migrating_to else Decision.SEND
    if held.migrating_to:
        # A failed rollback can leave the port like this, and a reboot must still work.
        return Decision.DROP if task in (None, LIVE) else Decision.SEND
    if task != LIVE:
        return Decision.SEND
    # Nova waits before it sets `migrating_to`, and would obey the event.
    held.live, held.failing_since, held.ask_at = True, math.inf, now + ASK_AGAIN
    return Decision.STAY
