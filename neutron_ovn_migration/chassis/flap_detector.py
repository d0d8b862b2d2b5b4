"""Flaps of an interface's `ovn-installed`, from each change as it comes."""

from dataclasses import dataclass

#: A CNI that polls twice a second can miss a window not much shorter than this.
_BRIEF = 1
#: A little over the 2 s at which newer OVN lets a port change hands.
_SOON = 3


@dataclass(frozen=True, kw_only=True)
class Flap:
    """A brief change of `ovn-installed`. Snapshots and the agent's file store it."""

    #: Seconds since the epoch.
    at: float
    #: Whether `ovn-installed` was there for `seconds`, or else was missing for that long.
    installed: bool
    seconds: float

    def __str__(self) -> str:
        state = "set" if self.installed else "missing"
        return f"ovn-installed was {state} for {self.seconds * 1000:.0f} ms"


class FlapDetector:
    """Finds one interface's flaps. The first setting and a lasting removal are none."""

    def __init__(self, installed: bool) -> None:
        self._installed = installed
        self._since: float | None = None
        self._counted = False

    def see(self, installed: bool, now: float) -> Flap | None:
        if installed == self._installed:
            return None
        since = self._since
        self._since = now
        self._installed = installed
        # The gap after a brief window is the same flap.
        counted = self._counted and installed
        self._counted = False
        if since is None or counted or now - since >= (_SOON if installed else _BRIEF):
            return None
        self._counted = not installed
        return Flap(at=now, installed=not installed, seconds=round(now - since, 4))
