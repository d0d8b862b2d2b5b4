"""Unpack Debian's OVN into a folder: no root, no installation, no service."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.lab import programs

_PACKAGES = (
    "ovn-central",
    "ovn-common",
    "ovn-host",
    "openvswitch-common",
    "openvswitch-switch",
    "iproute2",
    "haproxy",
)
# The system's hooks would clean its own cache and wake its package daemon.
_APT_CONF = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::State::lists "{work}/lists";
Dir::Cache "{work}/cache";
Debug::NoLocking "true";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Install-Recommends "false";
"""
_TIMEOUT = 900


def fetch(folder: Path) -> None:
    """Fill `folder` with `bin` and `share`, from the machine's own apt sources."""
    if not shutil.which("apt-get"):
        raise ConfigError("'lab fetch' needs apt; install OVN with your own packages")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        staged = work / "staged"
        (staged / "bin").mkdir(parents=True)
        for package in _download(work):
            run_installer("dpkg-deb", "--extract", str(package), str(staged / "root"))
        (staged / "share").symlink_to("root/usr/share")
        for program in (*programs.PROGRAMS, *programs.HELPERS):
            _write_launcher(program, staged, folder)
        # Swapped in whole, so that an interrupted fetch leaves no half OVN.
        if folder.exists():
            folder.rename(work / "previous")
        staged.rename(folder)


def _download(work: Path) -> list[Path]:
    for part in ("lists/partial", "cache/archives/partial"):
        (work / part).mkdir(parents=True)
    (work / "apt.conf").write_text(_APT_CONF.format(work=work))
    apt = ("apt-get", "-qq", "--config-file", str(work / "apt.conf"))
    # One broken source must not matter; a package that it hides fails below.
    run_installer(*apt, "update", check=False)
    run_installer(*apt, "install", "--yes", "--download-only", *_PACKAGES)
    return sorted((work / "cache/archives").glob("*.deb"))


def _write_launcher(program: str, staged: Path, final: Path) -> None:
    root = staged / "root"
    folders = ("usr/bin", "bin", *programs.SYSTEM_FOLDERS)
    found = shutil.which(program, path=os.pathsep.join(str(root / f) for f in folders))
    if not found:
        return  # The machine has it installed, so apt did not download it.
    libraries = os.pathsep.join(
        str(final / path.relative_to(staged))
        for pattern in ("usr/lib/*-linux-*", "lib/*-linux-*", "usr/lib")
        for path in root.glob(pattern)
    )
    target = final / Path(found).relative_to(staged)
    launcher = staged / "bin" / program
    launcher.write_text(
        f"#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} "
        f'exec {shlex.quote(str(target))} "$@"\n'
    )
    launcher.chmod(0o755)


def run_installer(*argv: str, check: bool = True) -> None:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"{argv[0]} did not finish in {_TIMEOUT} s") from None
    if check and done.returncode:
        raise UnreachableError(f"{argv[0]} failed: {' '.join(done.stderr.split())}")
