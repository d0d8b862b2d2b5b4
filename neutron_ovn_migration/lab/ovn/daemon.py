"""One OVN or Open vSwitch daemon, which a test may freeze, kill and restart."""

import contextlib
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.sandbox import TIMEOUT, LabError, Sandbox, wait_until
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.remotes import Remote


class Daemon:
    """A running daemon, with its log and its control socket in `folder`."""

    def __init__(
        self,
        sandbox: Sandbox,
        folder: Path,
        program: str,
        arguments: Sequence[str],
        enter: Sequence[str] = (),
    ) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._program = program
        self.log = folder / f"{program}.log"
        self._argv = [*enter, programs.require(program), "-vsyslog:off", *arguments]
        self._spawn()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def start(self) -> None:
        """Start it again after `kill`."""
        if not self.running:
            self._spawn()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait(TIMEOUT)

    def freeze(self) -> None:
        """Stop it in its tracks, with its sockets open."""
        self._child.send_signal(signal.SIGSTOP)
        stat = Path(f"/proc/{self.pid}/stat")
        wait_until(
            lambda: stat.read_text().rpartition(") ")[2].startswith("T"),
            f"{self._program} to freeze",
        )

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def appctl(self, command: str, *arguments: str) -> str:
        path = self._folder / f"{self._program}.{self.pid}.ctl"
        with Client(Remote("unix", str(path)), "", TIMEOUT) as control:
            return str(control.call(command, *arguments))

    def _spawn(self) -> None:
        self._child = self._sandbox.spawn(self._argv, self._folder, self.log)
        wait_until(self._answers, f"{self._program} to start")

    def _answers(self) -> str | None:
        if not self.running:
            last = self.log.read_text(errors="replace").splitlines()[-3:]
            raise LabError(f"{self._program} exited: {last}")
        try:
            return self.appctl("version")
        except UnreachableError:
            return None
