"""When to bump NB_Global.nb_cfg.

Every bump makes every chassis write to SB, so bumps are spaced. The interval
runs from the last generation that a wait needed, whoever made it: all replicas
see that at the same moment, so they fall due together and share the next bump.
"""

import math

#: A repeat for the same baseline cannot add a second generation, so it needs
#: no pacing, only a pause.
REPEAT_INTERVAL = 0.5


class Pacer:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._last_activity = -math.inf
        self._asked_above: int | None = None
        self._in_northbound = False

    def due(self, baseline: int) -> float:
        """The earliest time to ask for a generation above `baseline`."""
        repeat = baseline == self._asked_above
        return self._last_activity + (REPEAT_INTERVAL if repeat else self._interval)

    def asked(self, baseline: int, now: float) -> None:
        if baseline != self._asked_above:
            self._in_northbound = False
        self._asked_above, self._last_activity = baseline, now

    def answered(self, baseline: int, committed: bool) -> None:
        if baseline == self._asked_above:
            self._in_northbound = committed

    def generation_changed(self, needed: bool, now: float) -> None:
        self._asked_above = None
        if needed:
            self._last_activity = now

    def blame(self, baseline: int) -> tuple[str | None, str]:
        """Who is keeping SB at `baseline`, and a sentence that says so."""
        if baseline != self._asked_above:
            return None, f"bump_interval ({self._interval:g} s) allows no bump yet"
        if self._in_northbound:
            return "northd", (
                f"ovn-northd lags: NB has the bump, but SB is still at "
                f"generation {baseline}"
            )
        return "northbound", "the Northbound database has not taken the bump"
