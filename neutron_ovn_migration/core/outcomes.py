"""How a wait ends."""

import dataclasses
import enum
from typing import Any


class Outcome(str, enum.Enum):
    """How a wait ended. Every wait ends in exactly one of these."""

    #: The destination acknowledged a generation newer than the claim.
    READY = "ready"
    #: Waiting cannot work here, so the port was let go at its claim.
    UNVERIFIED = "unverified"
    #: The claim, the port or the chassis went first.
    CANCELLED = "cancelled"
    #: `ready_timeout` passed.
    TIMED_OUT = "timed_out"

    def __str__(self) -> str:
        return self.value


@dataclasses.dataclass(frozen=True, kw_only=True)
class MigrationEvent:
    """The end of one port's wait for one destination."""

    port: str
    #: The destination's chassis name.
    chassis: str
    outcome: Outcome
    reason: str
    #: The status of `network-vif-plugged`: "completed", "failed", or None
    #: when the compute layer must hear nothing.
    status: str | None = None
    #: For a timeout, who lagged: "chassis", "northd", "northbound" or "southbound".
    laggard: str | None = None
    #: For `ready`, the other chassis that had not caught up within `peer_grace`.
    lagging_peers: tuple[str, ...] = ()
    #: The destination's host name.
    hostname: str = ""
    #: The chassis that held the port meanwhile.
    source: str | None = None
    device_id: str | None = None
    device_owner: str | None = None
    #: Seconds from the start of the wait.
    waited: float = 0.0

    def as_dict(self) -> dict[str, Any]:
        """The event as JSON data."""
        public = {k: v for k, v in vars(self).items() if not k.startswith("_")}
        return public | {
            "outcome": self.outcome.value,
            "lagging_peers": [*self.lagging_peers],
        }


NO_TAP = (
    "no TAP is made beforehand, so the claim comes only with the guest "
    "(ovs_create_tap is off, or the port is vhost-user)"
)
SILENT_AGENT = "its chassis agent is silent, and was not waited for"
