"""What becomes of one of Neutron's events that the gate has not let through."""

import enum
import logging
import time
from dataclasses import dataclass, field

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.ml2.adapter import PLUGGED, NovaEvent
from neutron_ovn_migration.ml2.policy import NeutronPort, Verdict, verdict

LOG = logging.getLogger(__name__)

#: Seconds for which Nova may fail. It calls Neutron to answer, which may be starting.
PATIENCE = 60.0
#: Seconds for which Nova's word stands. A drain can queue hundreds of servers.
ASK_AGAIN = 300.0
#: Nova's task state for a live migration, and for nothing else.
_LIVE = "migrating"

#: The server's task, if it has one; or why Nova did not say.
Answer = str | Exception | None


class Decision(enum.Enum):
    SEND = enum.auto()
    DROP = enum.auto()
    STAY = enum.auto()


@dataclass(eq=False)
class HeldEvent:
    event: NovaEvent
    server: str
    #: Whether the table has said HOLD. The engine's event then takes its place.
    held: bool = False
    put_off: bool = False
    ask_at: float = field(default_factory=time.monotonic)
    failing_since: float | None = None


def fate(
    parked: HeldEvent, port: NeutronPort | None, answers: dict[str, Answer]
) -> Decision:
    if not parked.held:
        if not port or verdict(port) not in (Verdict.HOLD, Verdict.ASK_NOVA):
            return Decision.SEND
        hold_if_marked(parked, port)
    if parked.held and parked.put_off:
        return Decision.DROP  # Nova has said that it is a live migration.
    if parked.server not in answers:
        return Decision.STAY
    task = answers[parked.server]
    if isinstance(task, Exception):
        return _fate_unanswered(parked, task)
    return (
        _fate_if_held(parked, task) if parked.held else _fate_if_unmarked(parked, task)
    )


def _fate_if_held(parked: HeldEvent, task: str | None) -> Decision:
    """A failed rollback can leave both marks, and a reboot must still work."""
    if task in (None, _LIVE):
        return Decision.DROP
    LOG.warning(
        "Port %s looks as if it were migrating, but Nova's task is %r. Its event goes "
        "out; are the marks left from a failed migration?",
        *(parked.event["tag"], task),
    )
    return Decision.SEND


def _fate_if_unmarked(parked: HeldEvent, task: str | None) -> Decision:
    """Nova waits before it sets `migrating_to`, and would obey the event."""
    if task != _LIVE:
        return Decision.SEND
    if not parked.put_off:
        LOG.info(
            "Putting off Neutron's %s for port %s: Nova prepares a live migration",
            *(PLUGGED, parked.event["tag"]),
        )
    parked.put_off, parked.failing_since = True, None
    parked.ask_at = time.monotonic() + ASK_AGAIN
    return Decision.STAY


def _fate_unanswered(parked: HeldEvent, error: Exception) -> Decision:
    now = time.monotonic()
    if parked.failing_since is None:
        parked.failing_since = now
    if isinstance(error, UnreachableError) and now < parked.failing_since + PATIENCE:
        return Decision.STAY
    LOG.warning(
        "Neutron's event for port %s %s, by its marks alone: %s",
        *(parked.event["tag"], "is dropped" if parked.held else "goes out", error),
        exc_info=None if isinstance(error, MigrationError) else error,
    )
    return Decision.DROP if parked.held else Decision.SEND


def hold_if_marked(parked: HeldEvent, port: NeutronPort) -> None:
    if verdict(port) is Verdict.HOLD and not parked.held:
        parked.held = True
        LOG.info(
            "Holding back Neutron's %s for port %s, which is migrating to %r",
            *(PLUGGED, port.id, port.migrating_to),
        )
