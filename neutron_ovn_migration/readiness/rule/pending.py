"""An outcome that the notifiers have yet to take."""

import dataclasses

from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome


@dataclasses.dataclass(eq=False)
class PendingEvent:
    """An event on its way to the notifiers, which the barrier keeps truthful.

    Nova's event names no host, so a stale one would free a later attempt. If
    the claim goes, `event` turns into a cancellation; if a new wait takes over,
    it turns into None.
    """

    event: MigrationEvent | None
    #: Whether its wait has already had an outcome, which was a timeout.
    late: bool = False

    def withdraw(self, why: str) -> None:
        if self.event and self.event.status:
            self.event = dataclasses.replace(
                self.event,
                outcome=Outcome.CANCELLED,
                reason=f"{why} before the wait's outcome could be delivered",
                status=None,
                laggard=None,
                lagging_peers=(),
            )

    def supersede(self) -> None:
        if self.event and self.event.status:
            self.event = None
