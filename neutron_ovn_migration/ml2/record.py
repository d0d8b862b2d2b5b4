"""What an API worker remembers of a migrating port, sees of it, and can do for it."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from neutron_ovn_migration.core.outcomes import Outcome
from neutron_ovn_migration.ml2.policy import NeutronPort
from neutron_ovn_migration.ovn.state import Binding

#: The server's task, if it has one; or why Nova did not say.
Task = str | Exception | None
#: Stands for the task of a server that is gone, or that Nova hides from Neutron's user.
NOT_FOUND = "server not found"
NovaEvent = dict[str, str]


class ReleasedEvent(NovaEvent):
    """An event that was held, and may go to Nova while its port is at this revision."""

    def __init__(self, body: Mapping[str, str], revision: int | None) -> None:
        super().__init__(body)
        self.revision = revision


class Answer(NamedTuple):
    """What Nova said of the port's server."""

    asked_at: float
    task: Task


@dataclass(frozen=True)
class HeldEvent:
    """One of Neutron's `network-vif-plugged`, which the gate has not let through."""

    body: Mapping[str, str]
    server: str
    #: An answer of Nova's counts only if it was asked for from then on.
    ask_at: float
    #: Whether the treatment has been HOLD. The engine's event then takes its place.
    is_replaced: bool = False
    #: Whether it came just after a migration, when no live migration can await it.
    is_trailing: bool = False
    #: Whether Nova has said that it is a live migration.
    is_live: bool = False
    failing_since: float = math.inf


@dataclass(frozen=True)
class Update:
    """This worker's update of a port, which must leave its `migrating_to` in NB."""

    at: float
    #: When the port is to be written again, if NB lacked it at the last look.
    write_at: float | None = None


@dataclass(frozen=True)
class Wait:
    """Nova's wait for a port that no destination has claimed, which the engine misses."""

    host: str
    began: float
    is_over: bool = False
    had_outcome: bool = False


@dataclass(frozen=True)
class Leftover:
    """A host's claim that still stands after a failed rollback."""

    host: str
    #: When the event is next due, if a retry to that host has begun.
    repeat_at: float


@dataclass(frozen=True)
class Ending:
    """The time after an activation or a rollback, when Neutron is compared with OVN."""

    began: float
    #: Whether this worker made the change, and so reports on the trunk.
    is_ours: bool = False
    #: The fault that the last look found, and when it was first seen.
    suspect: "Do | None" = None
    suspect_since: float = 0
    #: The subports that the log last named as missing.
    absent: frozenset[str] | None = None


@dataclass(frozen=True)
class Record:
    """All that a worker remembers of a port. It goes when nothing is left to do."""

    held: HeldEvent | None = None
    #: Whether Neutron was kept from a claim, or from an event that stands for one.
    claim_kept: bool = False
    update: Update | None = None
    wait: Wait | None = None
    leftover: Leftover | None = None
    #: Until when it is to be made ACTIVE, since Nova has been told.
    bring_up_until: float = -math.inf
    ending: Ending | None = None
    #: Whether OVN's request for it has come or gone since the last look.
    request_changed: bool = False
    answer: Answer | None = None

    def answer_since(self, moment: float) -> Answer | None:
        """Nova's answer, unless it was asked for before this moment."""
        return self.answer if self.answer and self.answer.asked_at >= moment else None


@dataclass(frozen=True, kw_only=True)
class OvnPort:
    """What Neutron's own replicas of NB and SB say of a port."""

    requested_chassis: str
    up: bool
    #: The name and the host name of the chassis that holds it.
    held_by: tuple[str, ...] = ()
    #: Whether SB asks for a second chassis.
    is_requested: bool = False

    def is_up_on(self, host: str) -> bool:
        return self.up and host in self.held_by


@dataclass(frozen=True)
class Trunk:
    """A trunk in Neutron, with what OVN says of each subport."""

    id: str
    status: str
    subports: Mapping[str, OvnPort | None]


@dataclass(frozen=True, kw_only=True)
class Seen:
    """One look at a port. None stands for what does not exist."""

    now: float
    port: NeutronPort | None
    ovn: OvnPort | None = None
    #: It is read only for a port whose migration is over.
    trunk: Trunk | None = None
    #: Whether this worker has a connected engine, and the request that it sees in SB.
    leads: bool = False
    request: Binding | None = None
    #: Whether the driver has failed open.
    is_open: bool = False


class Do(enum.Enum):
    """An action that needs no more than the port's name."""

    ASK_NOVA = enum.auto()
    #: Give the held event back to Neutron.
    RELEASE_EVENT = enum.auto()
    #: Have Neutron handle the claim, as it would without the driver.
    REPLAY_CLAIM = enum.auto()
    #: Have the engine judge the claim again, and tell Nova again.
    RENEW = enum.auto()
    BRING_UP = enum.auto()
    BRING_TRUNK_UP = enum.auto()
    #: Have Neutron write the port to OVN again.
    REWRITE = enum.auto()


class Announce(NamedTuple):
    """An outcome for the engine to deliver."""

    outcome: Outcome
    reason: str
    status: str | None
    waited: float


class Say(NamedTuple):
    """A line for the log."""

    text: str
    warns: bool = False


Action = Do | Announce | Say


class Plan(NamedTuple):
    """The new record, what to do now, and the seconds until the next look, if any."""

    record: Record
    actions: tuple[Action, ...] = ()
    pause: float = math.inf
