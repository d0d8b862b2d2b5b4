"""When to bump NB_Global.nb_cfg.

Every bump makes every chassis write to SB, so bumps are spaced. The interval
runs from the last generation that a wait needed, whoever made it: all replicas
see that at the same moment, so they fall due together and share the next bump.
A replica that asked for it counts from NB's answer, which is never before the
bump, so that northd's delay is not added to every interval.
"""

import math

#: A repeat for the same baseline cannot add a second generation, so it needs
#: no pacing, only a pause.
REPEAT_INTERVAL = 0.5
#: If ovs-vswitchd restarts while a generation is on its way to it, ovn-controller
#: never acknowledges that one; and a northd that was paused can sleep on a bump.
#: So this much silence earns a newer one.
REPEAT_BUMP_AFTER = 15


class RateLimiter:
    """Says when the next bump is due, and what it must rise above."""

    def __init__(self, interval: float, repeat_after: float | None = None) -> None:
        self._interval = interval
        self._repeat_after = repeat_after or REPEAT_BUMP_AFTER
        self._last_activity = self._changed_at = -math.inf
        self._asked_above: int | None = None
        #: When NB took the latest bump for that baseline, and how many came before it.
        self._taken_at, self._repeats = math.inf, 0
        self._in_northbound = self._awaits_answer = False

    def due(self, baseline: int) -> float:
        """The earliest time to ask for a generation above `baseline`."""
        repeat = baseline == self._asked_above
        return self._last_activity + (REPEAT_INTERVAL if repeat else self._interval)

    def repeat_due(self, generation: int) -> float:
        """The earliest time to bump again for waits that have the generation they need."""
        return max(self.due(generation), self._changed_at + self._repeat_after)

    def ask(self, baseline: int, now: float) -> int:
        """Note a bump, and return what NB must rise above. Only a change wakes northd."""
        if baseline != self._asked_above:
            self._in_northbound = False
            self._taken_at = math.inf
            self._repeats = 0
        elif now >= self._taken_at + self._repeat_after:
            self._taken_at, self._repeats = math.inf, self._repeats + 1
        self._asked_above = baseline
        self._last_activity = now
        self._awaits_answer = True
        return baseline + self._repeats

    def answered(self, above: int, committed: bool, now: float) -> None:
        if above - self._repeats == self._asked_above:
            self._in_northbound = committed
            self._last_activity = now
            self._awaits_answer = False
            if committed:
                self._taken_at = min(self._taken_at, now)

    def generation_changed(self, needed: bool, now: float) -> None:
        ours = self._asked_above is not None and self._in_northbound
        self._asked_above = None
        self._changed_at = now
        if needed and (self._awaits_answer or not ours):
            self._last_activity = now

    def timeout_cause(self, baseline: int) -> tuple[str | None, str]:
        """Who is keeping SB at `baseline`, and a sentence that says so."""
        if baseline != self._asked_above:
            return None, f"bump_interval ({self._interval:g} s) allows no bump yet"
        if self._in_northbound:
            return "northd", (
                f"ovn-northd lags: NB has the bump, but SB is still at "
                f"generation {baseline}"
            )
        return "northbound", "the Northbound database has not taken the bump"
