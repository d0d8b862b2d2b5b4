"""This host's ovn-controller, through its control socket."""

import contextlib
import errno
import re
import socket
from collections.abc import Sequence
from pathlib import Path

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client, NoAnswerError
from neutron_ovn_migration.ovsdb.remotes import Remote

_TIMEOUT = 2


class Controller:
    """A client of ovn-controller's control socket, which may be in any of `folders`."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = folders
        self.was_seen = False

    def look_for_socket(self) -> None:
        """Set `was_seen` once something listens on a control socket.

        One that nobody listens on may be left from a controller that is elsewhere now.
        """
        if self.was_seen:
            return
        for path in self._sockets():
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(str(path)) in (0, errno.EAGAIN):
                    self.was_seen = True

    def why_busy(self) -> str | None:
        """Why ovn-controller may have flows that the switch lacks.

        None if the switch has answered all that it was sent, or if we cannot ask.
        """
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

    def recompute(self) -> None:
        """Have it work all of its flows out anew."""
        self._call("recompute")

    def version(self) -> str | None:
        """Its release, such as "24.03.6". Raises NoAnswerError if it runs, and is silent."""
        found = re.search(r"\d+\.\d+\.\d+", self._call("version"))
        return found[0] if found else None

    def _call(self, command: str) -> str:
        failure = UnreachableError("ovn-controller does not run")
        for path in self._sockets():
            try:
                with Client(Remote("unix", str(path)), "", _TIMEOUT) as control:
                    return str(control.call(command))
            except NoAnswerError:
                failure = NoAnswerError("ovn-controller does not answer")
            except UnreachableError:
                continue
        raise failure

    def _sockets(self) -> list[Path]:
        return control_sockets(self.folders, "ovn-controller")


def control_sockets(folders: Sequence[str], program: str) -> list[Path]:
    """A program's control sockets: in each folder, that of its pid file, or else all."""
    found = []
    for folder in map(Path, folders):
        pid = "[0-9]*"
        with contextlib.suppress(OSError, ValueError):
            pid = str(int((folder / f"{program}.pid").read_text()))
        names = (f"{program}.{pid}.ctl", f"{program}.ctl")
        found += [path for name in names for path in folder.glob(name)]
    return found
