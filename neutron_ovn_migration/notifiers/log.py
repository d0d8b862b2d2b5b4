"""A notifier that writes a line an outcome."""

import logging
from collections.abc import Sequence

from neutron_ovn_migration.core.outcomes import NO_TAP, MigrationEvent, Outcome
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


class LogNotifier(Notifier):
    """Logs each outcome, as a warning if the guest may suffer."""

    def notify(self, events: Sequence[MigrationEvent]) -> None:
        for event in events:
            doubtful = event.outcome in (Outcome.UNVERIFIED, Outcome.TIMED_OUT)
            if event.reason.startswith(NO_TAP):
                doubtful = False  # That is how this cloud is set up.
            LOG.log(
                logging.WARNING if doubtful else logging.INFO,
                "%sport=%r chassis=%r outcome=%s waited=%.3fs: %s%s",
                f"network-vif-plugged status={event.status} " if event.status else "",
                event.port,
                event.chassis,
                event.outcome,
                event.waited,
                event.reason,
                f" host={event.hostname!r}" if event.hostname else "",
            )
