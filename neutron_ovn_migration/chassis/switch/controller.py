"""Asks this host's ovn-controller whether it has flows on their way to the switch."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client, NoAnswerError
from neutron_ovn_migration.ovsdb.remotes import Remote

_TIMEOUT = 2


class Controller:
    def __init__(self, folders: Sequence[str]) -> None:
        self.folders, self.was_seen = folders, False

    def look_for_socket(self) -> None:
        self.was_seen = self.was_seen or bool(self._sockets())

    def why_busy(self) -> str | None:
        """None if the switch has answered all that it was sent, or if we cannot ask."""
        if not self.was_seen:
            return None
        answers = []
        for path in self._sockets():
            try:
                with Client(Remote("unix", str(path)), "", _TIMEOUT) as control:
                    answers.append(str(control.call("memory/show")))
            except NoAnswerError:
                return "ovn-controller is busy, or frozen"
            except UnreachableError:
                continue  # One that was killed leaves its socket behind.
        if not answers:
            return "ovn-controller does not run"
        # Counts of zero are left out, so the second shows that we read them rightly.
        if any(
            "oflow_update_usage" in usage or "ofctrl_installed_flow_usage" not in usage
            for usage in answers
        ):
            return "ovn-controller's flows are still on their way to the switch"
        return None

    def _sockets(self) -> list[Path]:
        """The one that its pid file names. With no such file, each that could be it."""
        for folder in map(Path, self.folders):
            pid = "[0-9]*"
            with contextlib.suppress(OSError, ValueError):
                pid = str(int((folder / "ovn-controller.pid").read_text()))
            names = (f"ovn-controller.{pid}.ctl", "ovn-controller.ctl")
            if found := [path for name in names for path in folder.glob(name)]:
                return found
        return []
