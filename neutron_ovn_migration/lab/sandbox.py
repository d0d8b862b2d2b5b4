"""A private folder and process group, which vanish however their owner ends."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from neutron_ovn_migration.core.errors import MigrationError

T = TypeVar("T")

TIMEOUT = 60
_LONGEST_TMPDIR = 40  # A socket's whole path holds 107 bytes.

# Its input closes when the owner is done or dead, even by SIGKILL.
_JANITOR = """
trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"
rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }
"""


class LabError(MigrationError):
    """A part of the lab failed, or did not do something in time."""


def wait_until(
    probe: Callable[[], T | None], what: str = "the condition", timeout: float = TIMEOUT
) -> T:
    """Return the first true value of `probe`, or raise LabError."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A port on loopback for a server that starts later, or restarts.

    Linux hands a bound port to no other socket, yet lets a server with SO_REUSEADDR
    listen on it.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _in_group(group: int) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        return {"process_group": group}
    return {"preexec_fn": lambda: os.setpgid(0, group)}


class Sandbox:
    """A temporary folder, and the processes that run in it."""

    def __init__(self) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
        self.folder = Path(tempfile.mkdtemp("", "ovnlab-", None if short else "/tmp"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._ports = contextlib.ExitStack()
        reading, writing = os.pipe()
        self._lifeline = os.fdopen(writing, "wb")
        quiet: dict[str, Any] = {
            "stdin": reading,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        try:
            # The group's leader. It lives as long as the sandbox, so the
            # group's number cannot pass to a stranger.
            self._children.append(subprocess.Popen(["cat"], **quiet, **_in_group(0)))
            self._group = self._children[0].pid
            self._janitor = subprocess.Popen(
                ["sh", "-c", _JANITOR, "janitor", str(self._group), self.folder],
                start_new_session=True,
                **quiet,
            )
        except BaseException:
            self._lifeline.close()
            shutil.rmtree(self.folder)
            raise
        finally:
            os.close(reading)

    def close(self) -> None:
        self._lifeline.close()
        for child in (self._janitor, *self._children):
            child.wait(TIMEOUT)
        self._ports.close()

    def reserve_ports(self, count: int) -> list[int]:
        return [self._ports.enter_context(reserved_port()) for _ in range(count)]

    def spawn(
        self, argv: Sequence[str], folder: Path, log: Path | None = None
    ) -> "subprocess.Popen[bytes]":
        with open(log or os.devnull, "ab") as output:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **self._confined(folder),
            )
        self._children.append(child)
        return child

    def run(self, argv: Sequence[str], folder: Path, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                argv,
                input=stdin,
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
                **self._confined(folder),
            )
        except subprocess.TimeoutExpired:
            raise LabError(f"{list(argv)} did not finish in {TIMEOUT} s") from None
        if done.returncode:
            raise LabError(f"{list(argv)} failed: {done.stderr.strip()!r}")
        return str(done.stdout)

    def _confined(self, folder: Path) -> dict[str, Any]:
        """Popen's arguments that keep a program from the host's sockets, OVN's default."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("OVN_", "OVS_", "NOTIFY_SOCKET"))
        }
        for project in ("OVS", "OVN"):
            for kind in ("RUN", "LOG", "DB", "SYSCONF"):
                env[f"{project}_{kind}DIR"] = str(folder)
        return {"cwd": folder, "env": env, **_in_group(self._group)}
