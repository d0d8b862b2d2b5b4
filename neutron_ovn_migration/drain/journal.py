"""How far a maintenance window has come, so that it can be run again.

Each line of the file is one Entry in JSON. The file goes when every host is done.
"""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from neutron_ovn_migration.core.errors import ConfigError, RefusedError
from neutron_ovn_migration.diagnosis.rules.fitness import Row

#: Seconds without progress after which the same command is a new window.
_EXPIRES_AFTER = 24 * 3600

#: The program was started; it has succeeded; the host is fit and in service again.
Stage = Literal["begun", "ran", "done"]


@dataclass(frozen=True)
class Entry:
    """The stage that one host has reached."""

    host: str
    stage: Stage
    #: The host as it was before the program.
    before: Row
    #: The program's process, which outlives a drain that is killed.
    process: str | None = None


class Journal:
    """The open file of one window, with each host's latest entry."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self.entries: dict[str, Entry] = {}
        if time.time() > os.fstat(file.fileno()).st_mtime + _EXPIRES_AFTER:
            file.truncate(0)
        file.seek(0)
        for line in file.read().splitlines():
            with contextlib.suppress(msgspec.DecodeError):  # A crash has cut it off.
                entry = msgspec.json.decode(line, type=Entry)
                self.entries[entry.host] = entry

    def note(self, entry: Entry) -> None:
        self.entries[entry.host] = entry
        try:
            self._file.write(b"\n" + msgspec.json.encode(entry))
            os.fsync(self._file.fileno())
        except OSError as error:
            raise ConfigError(
                f"cannot write {str(self.path)!r}: {error.strerror}"
            ) from None

    def finish(self) -> None:
        self.path.unlink(missing_ok=True)


@contextlib.contextmanager
def opened(*identity: str) -> Iterator[Journal]:
    """Open the journal of the window that these words identify, for this process alone."""
    path = _path(identity, "jsonl")
    with _locked(path, "the same drain is running already") as file:
        yield Journal(path, file)


@contextlib.contextmanager
def holding(cloud: str, host: str) -> Iterator[None]:
    """Keep this user's other windows from disabling or enabling a host."""
    path = _path((cloud, host), "lock")
    with _locked(path, f"another drain is at work on {host!r}"):
        yield


def _path(identity: tuple[str, ...], suffix: str) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    return Path(home, "neutron-ovn-migration", f"drain-{digest}.{suffix}")


@contextlib.contextmanager
def _locked(path: Path, refusal: str) -> Iterator[BinaryIO]:
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(path, "a+b", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError(refusal) from None
        except OSError as error:
            raise ConfigError(
                f"cannot keep the drain's progress in {str(path)!r}: {error.strerror}; "
                "XDG_STATE_HOME names another folder"
            ) from None
        yield file
