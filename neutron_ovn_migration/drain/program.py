"""The operator's program, which `--then` runs for each host."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.service.signals import Terminated

#: Seconds that it has to clean up after a signal.
_ENDS_WITHIN = 30


def find(name: str) -> str:
    if not (path := shutil.which(name)):
        raise ConfigError(f"--then: {name!r} is not a program that can be run")
    return path


def run(path: str, host: str, started: Callable[[str | None], None]) -> str | None:
    """Run the program for a host, and return why it has failed, if it has.

    `started` is called with the identity of its process.
    """
    try:
        # Our own output may be JSON.
        process = subprocess.Popen([path, host], stdout=sys.stderr.fileno())
    except OSError as error:
        return f"cannot run {path}: {error.strerror}"
    try:
        started(_identity(str(process.pid)))
        code = process.wait()
    except Terminated as stop:
        process.send_signal(stop.number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_ENDS_WITHIN)
        raise
    return f"{path} ended with {code}" if code else None


def still_runs(identity: str | None) -> bool:
    return bool(identity) and _identity(pid_of(identity)) == identity


def await_end(identity: str | None, timeout: float) -> bool:
    """Wait for a process that is not our child. Return whether it ended in time."""
    deadline = time.monotonic() + timeout
    while still_runs(identity):
        if time.monotonic() >= deadline:
            return False
        time.sleep(1)
    return True


def pid_of(identity: str | None) -> str:
    return (identity or "").partition(" ")[0]


def _identity(pid: str) -> str | None:
    """Return a live process's ID with its start time, since an ID is used again."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return None
    state, *fields = stat.rpartition(b")")[2].split()
    return None if state == b"Z" else f"{pid} {int(fields[18])}"
