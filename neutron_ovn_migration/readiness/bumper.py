"""Makes bumps on its own thread, so that a silent NB holds up no decision."""

import logging
import threading
from collections.abc import Callable

from neutron_ovn_migration.core.errors import UnreachableError

LOG = logging.getLogger(__name__)


class Bumper:
    """Keeps only the latest request. The barrier repeats it until SB shows it."""

    def __init__(
        self, bump: Callable[[int], None], answered: Callable[[int, bool], None]
    ) -> None:
        self._bump, self._answered = bump, answered
        self._changed = threading.Condition()
        self._baseline: int | None = None
        self._stopping = False
        self._failing = False
        self._thread = threading.Thread(
            target=self._run, name="ovn-migration-bumper", daemon=True
        )
        self._thread.start()

    def request(self, baseline: int) -> None:
        with self._changed:
            self._baseline = baseline
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(0.5)

    def _run(self) -> None:
        while (baseline := self._take()) is not None:
            try:
                self._bump(baseline)
            except Exception as error:
                if not self._failing:
                    expected = isinstance(error, UnreachableError)
                    LOG.warning(
                        "Cannot bump nb_cfg, retrying: %s", error, exc_info=not expected
                    )
                self._failing = True
            else:
                LOG.debug("NB_Global.nb_cfg is above %d", baseline)
                if self._failing:
                    LOG.info("The Northbound database takes bumps again")
                self._failing = False
            self._answered(baseline, not self._failing)

    def _take(self) -> int | None:
        with self._changed:
            self._changed.wait_for(lambda: self._stopping or self._baseline is not None)
            baseline, self._baseline = self._baseline, None
            return None if self._stopping else baseline
