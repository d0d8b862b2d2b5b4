"""Puts the hook among libvirt's, and takes it away."""

import contextlib
import os
import shlex
import string
import sys
import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError, RefusedError

NAME = "ovn-migration"
_SIGNATURE = b'# Written by "neutron-ovn-migration chassis hook install".'
_SELINUX = Path("/sys/fs/selinux/enforce")


@dataclass(frozen=True)
class Installed:
    path: str
    changed: bool
    #: libvirt looks for hooks only at its start, and at a reload.
    reload_needed: bool
    selinux_enforcing: bool


class _Script(string.Template):
    delimiter = "@"


def install(folder: str, state_dir: str) -> Installed:
    path, files = Path(folder).absolute() / NAME, resources.files(__package__)
    script = _Script((files / "front.sh").read_text()).substitute(
        STATE_DIR=shlex.quote(state_dir),
        PYTHON=shlex.quote(os.path.realpath(sys.executable)),
        CLIENT=shlex.quote((files / "client.py").read_text()),
    )
    try:
        before = _ours(path)
        hooks = [path.parent.with_suffix(""), *path.parent.glob("*")]
        had_hooks = any(e.is_file() and os.access(e, os.X_OK) for e in hooks)
        if changed := before != os.fsencode(script) or not os.access(path, os.X_OK):
            _replace(path, os.fsencode(script))
    except OSError as error:
        raise ConfigError(f"cannot write {str(path)!r}: {error.strerror}") from None
    enforcing = False
    with contextlib.suppress(OSError):
        enforcing = _SELINUX.read_text().strip() == "1"
    return Installed(str(path), changed, not had_hooks, enforcing)


def remove(folder: str) -> tuple[str, bool]:
    """Its path, and whether it was there."""
    path = Path(folder).absolute() / NAME
    try:
        if found := _ours(path) is not None:
            path.unlink()
    except OSError as error:
        raise ConfigError(f"cannot remove {str(path)!r}: {error.strerror}") from None
    return str(path), found


def _ours(path: Path) -> bytes | None:
    if not os.path.lexists(path):
        return None
    if not (path.is_file() and _SIGNATURE in (content := path.read_bytes())):
        raise RefusedError(f"{str(path)!r} is somebody else's file, so it stays")
    return content


def _replace(path: Path, content: bytes) -> None:
    """libvirt runs every executable in the folder, so none is ever half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (draft := Path(scratch, NAME)).write_bytes(content)
        draft.chmod(0o755)
        draft.replace(path)
