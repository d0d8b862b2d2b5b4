"""The bounded wait for other chassis, once the destination has acknowledged.

A chassis that has not seen the claim sends to the source alone, so a guest that
moves loses all of its traffic. A port's *peers* are its source and every chassis
with a port on its network.
"""

import math

from neutron_ovn_migration.ovn.state import PeerStatus, named

#: Seconds between queries, while some peer lags. Each pause is half as long again.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
#: A chassis that has stood still for this long is named, but not waited for.
DEAD_AFTER = 60


class Peers:
    """What SB last said of lagging chassis, and when to ask again.

    Generations only rise, so an old answer can delay a port but not free it early.
    """

    def __init__(self) -> None:
        self._status: PeerStatus | None = None
        self._stuck: dict[str, tuple[int, float]] = {}
        self.ask_at = -math.inf
        self._pause = _FIRST_PAUSE

    def forget(self) -> None:
        """Drop the last answer, since the counter has fallen or may have."""
        self._status = None
        self.ask_at = -math.inf

    def port_joined(self, now: float) -> None:
        self._pause = _FIRST_PAUSE
        if self.ask_at < math.inf:
            self.ask_at = now

    def asked(self) -> None:
        self.ask_at = math.inf

    def answered(self, status: PeerStatus | None, now: float) -> None:
        self.ask_at = now + self._pause
        self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)
        if status is None:
            return
        self._status = status
        before = self._stuck
        self._stuck = {
            name: known
            if (known := before.get(name)) and known[0] == value
            else (value, now)
            for name, value in status.behind.items()
        }

    def lagging(self, port: str, source: str | None, baseline: int) -> list[str] | None:
        """The port's peers that are not above `baseline`; None if not known yet."""
        status = self._status
        if not status or baseline > status.query.baseline:
            return None
        if not status.behind:
            return []
        if port not in status.query.ports:
            return None
        near = {source or "", *status.near.get(port, ())}
        return sorted(n for n in near if status.behind.get(n, math.inf) <= baseline)

    def named(self, name: str) -> str:
        return named(name, self._status.hosts.get(name, "") if self._status else "")

    def is_dead(self, name: str, now: float) -> bool:
        return now - self._stuck[name][1] > DEAD_AFTER
