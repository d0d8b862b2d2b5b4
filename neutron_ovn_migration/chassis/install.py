"""Installs and removes the agent's systemd unit, and libvirt's hook."""

import contextlib
import os
import re
import shlex
import shutil
import string
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError, RefusedError

PROGRAM = "neutron-ovn-migration"
UNIT = f"{PROGRAM}-chassis.service"
#: These three are relative to the root.
HOOKS = "etc/libvirt/hooks/qemu.d"
UNITS = "etc/systemd/system"
#: The unit passes it to the agent, if it is there.
USUAL_FILE = f"etc/{PROGRAM}/chassis.conf"
_HOOK = "ovn-migration"
_SIGNATURE = f'# Written by "{PROGRAM} chassis'.encode()
_FILES = resources.files(__package__)


@dataclass(frozen=True)
class Installed:
    """The result of writing or removing one file."""

    path: str
    changed: bool
    #: libvirt looks for hooks only at its start, and at a reload.
    reload_needed: bool = False


class _Template(string.Template):
    delimiter = "@"


def install_hook(folder: Path, state_dir: str) -> Installed:
    parts = _FILES / "extensions" / "libvirt_hook"
    script = _Template((parts / "front.sh").read_text()).substitute(
        STATE_DIR=shlex.quote(state_dir),
        PYTHON=shlex.quote(os.path.realpath(sys.executable)),
        CLIENT=shlex.quote((parts / "client.py").read_text()),
    )
    hooks = [folder.with_suffix(""), *folder.glob("*")]
    had_hooks = any(os.path.isfile(each) and os.access(each, os.X_OK) for each in hooks)
    changed = _write(folder / _HOOK, script, 0o755)
    return Installed(str(folder / _HOOK), changed, not had_hooks)


def install_unit(folder: Path, flags: Sequence[str]) -> Installed:
    """Write a unit that runs this installation's `chassis agent`, with these flags."""
    places = [os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts")]
    program = shutil.which(PROGRAM, path=os.pathsep.join(filter(None, places)))
    if not program:
        raise ConfigError(f"cannot find the program {PROGRAM!r}; is it installed?")
    words = [os.path.abspath(program), "chassis", "agent", *flags]
    unit = _Template((_FILES / UNIT).read_text())
    text = unit.substitute(COMMAND=" ".join(map(_for_systemd, words)))
    return Installed(str(folder / UNIT), _write(folder / UNIT, text, 0o644))


def remove_hook(folder: Path) -> Installed:
    return _remove(folder / _HOOK)


def remove_unit(folder: Path, running: bool) -> Installed:
    """Remove the unit. With `running`, also stop the agent and reload systemd."""
    if running and _ours(folder / UNIT):
        _systemctl("disable", "--now", UNIT)
    removed = _remove(folder / UNIT)
    if running and removed.changed:
        _systemctl("daemon-reload")
    return removed


def start(reload_libvirt: bool) -> None:
    _systemctl("daemon-reload")
    _systemctl("enable", UNIT)
    _systemctl("restart", "--no-block", UNIT)  # It waits for SB as long as it takes.
    if not reload_libvirt:
        return
    for daemon in ("libvirtd", "virtqemud"):
        if _systemctl("is-active", "--quiet", daemon, check=False):
            _systemctl("reload", daemon)


def selinux_is_enforcing(root: Path) -> bool:
    return _is_on(root / "sys/fs/selinux/enforce")


def check_selinux(root: Path) -> None:
    """Raise RefusedError if SELinux may keep libvirt from running the hook.

    Fedora's policy has no rule that lets virtqemud run a hook, even with the boolean.
    """
    allowed = _is_on(root / "sys/fs/selinux/booleans/virt_hooks_unconfined")
    modular = os.path.exists(root / "run/libvirt/virtqemud-sock")
    if selinux_is_enforcing(root) and (modular or not allowed):
        raise RefusedError(
            "SELinux may keep libvirt from running the hook, and then no guest could "
            "start. For libvirtd, run 'setsebool -P virt_hooks_unconfined on'. If your "
            "policy allows it otherwise, add --ignore-selinux. Or do without the hook: "
            "set libvirt_hook = false"
        )


def _is_on(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.read_text().startswith("1")
    return False


def _for_systemd(word: str) -> str:
    if not word.isprintable():
        raise ConfigError(f"a systemd unit cannot name {word!r}")
    word = word.replace("%", "%%").replace("$", "$$")
    if re.search(r"""[ "'\\;]""", word):
        return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
    return word


def _systemctl(*words: str, check: bool = True) -> bool:
    try:
        done = subprocess.run(
            ["systemctl", *words], capture_output=True, text=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"cannot run systemctl: {error}") from None
    if check and done.returncode:
        raise ConfigError(
            f"'systemctl {' '.join(words)}' failed: {done.stderr.strip()}"
        )
    return not done.returncode


def _ours(path: Path) -> bytes | None:
    """The content of a file that we wrote; None if there is no file. Refuses any other."""
    if not os.path.lexists(path):
        return None
    if not (path.is_file() and _SIGNATURE in (content := path.read_bytes())):
        raise RefusedError(f"{str(path)!r} is somebody else's file, so it stays")
    return content


def _write(path: Path, text: str, mode: int) -> bool:
    """Replace a file atomically, and return whether it changed.

    libvirt runs every executable in its folder, so none may be half written.
    """
    content = os.fsencode(text)
    try:
        if _ours(path) == content and path.stat().st_mode & mode == mode:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (draft := Path(scratch, path.name)).write_bytes(content)
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        raise ConfigError(f"cannot write {str(path)!r}: {error.strerror}") from None
    return True


def _remove(path: Path) -> Installed:
    try:
        if found := _ours(path) is not None:
            path.unlink()
    except OSError as error:
        raise ConfigError(f"cannot remove {str(path)!r}: {error.strerror}") from None
    return Installed(str(path), found)
