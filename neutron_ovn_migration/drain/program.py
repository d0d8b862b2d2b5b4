"""The operator's program, which `--then` runs for each host."""

import contextlib
import shutil
import subprocess
import sys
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
    """Returns why it has failed, if it has. `started` gets its process's identity."""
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
    return bool(identity) and _identity(str(identity).partition(" ")[0]) == identity


def _identity(pid: str) -> str | None:
    """Its ID and its start time, since an ID is used again. None once it has ended."""
    try:
        state, *fields = (
            Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        )
    except OSError:
        return None
    return None if state == b"Z" else f"{pid} {int(fields[18])}"
