"""What Nova says of servers, migrations and hosts. Pure."""

from dataclasses import dataclass

import msgspec

# What is not listed may be under way. A cold migration that is "finished" still
# waits to be confirmed or reverted.
_ENDED = {"cancelled", "completed", "confirmed", "done", "error", "failed", "reverted"}


class Fault(msgspec.Struct, frozen=True):
    """The error that Nova has recorded for a server."""

    message: str = ""


class Server(msgspec.Struct, frozen=True):
    """A server, as Nova's API shows it."""

    status: str
    task_state: str | None = msgspec.field(name="OS-EXT-STS:task_state")
    #: None if it has none, or if the policy hides it.
    host: str | None = msgspec.field(name="OS-EXT-SRV-ATTR:host", default=None)
    id: str = ""
    name: str = ""
    fault: Fault | None = None
    power_state: int | None = msgspec.field(name="OS-EXT-STS:power_state", default=None)


class Migration(msgspec.Struct, frozen=True, kw_only=True):
    """Nova's record of a live migration, a resize, a cold move or an evacuation."""

    status: str
    id: int = 0
    uuid: str | None = None
    server: str | None = msgspec.field(name="instance_uuid", default=None)
    source: str | None = msgspec.field(name="source_compute", default=None)
    destination: str | None = msgspec.field(name="dest_compute", default=None)
    migration_type: str | None = None
    created_at: str | None = None
    updated_at: str | None = None

    @property
    def ended(self) -> bool:
        return has_ended(self.status)

    @property
    def changed_at(self) -> str | None:
        return self.updated_at or self.created_at


class ComputeService(msgspec.Struct, frozen=True, kw_only=True):
    """A host's nova-compute, as Nova's API shows it."""

    host: str
    id: str | int = ""
    status: str = ""
    state: str = ""
    disabled_reason: str | None = None
    #: Its latest heartbeat.
    updated_at: str | None = None

    @property
    def enabled(self) -> bool:
        return self.status == "enabled"

    @property
    def is_known(self) -> bool:
        """Whether its cell answers."""
        return self.status != "UNKNOWN"

    @property
    def up(self) -> bool:
        return self.is_known and self.state != "down"


@dataclass(frozen=True)
class Failure:
    """Why a server's latest live migration failed, in Nova's words."""

    reason: str
    #: Whether it failed in the search for a destination.
    in_scheduling: bool


def has_ended(migration_status: str) -> bool:
    return migration_status in _ENDED


def latest(migrations: list[Migration]) -> Migration | None:
    """The newest migration. Only that counts: Nova can leave an older one unfinished."""
    return max(migrations, key=lambda each: each.id, default=None)
