"""Unpack Debian's packages into a folder: no root, no installation, no service."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.lab import programs

OVN = (
    "ovn-central",
    "ovn-common",
    "ovn-host",
    "openvswitch-common",
    "openvswitch-switch",
    "iproute2",
    "haproxy",
)
QEMU = (
    "qemu-system-x86",
    "qemu-system-common",
    "qemu-system-data",
    "seabios",
    "busybox-static",
    "linux-image-cloud-amd64",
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
# With nothing taken as installed, another suite brings its own C library along.
_OTHER_SUITE = """
Dir::Etc::sourcelist "{work}/sources.list";
Dir::Etc::sourceparts "{work}/none";
Dir::State::status "/dev/null";
"""
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_TIMEOUT = 900


def fetch(
    folder: Path,
    packages: Sequence[str],
    wanted: Sequence[str],
    suite: str | None = None,
) -> None:
    """Fill `folder` with `root`, `share` and a `bin` for the `wanted` programs."""
    if not shutil.which("apt-get"):
        raise ConfigError(
            "'lab fetch' needs apt; install the programs with your own packages"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        staged = work / "staged"
        (staged / "bin").mkdir(parents=True)
        for package in _download(work, packages, suite):
            run_installer("dpkg-deb", "--extract", str(package), str(staged / "root"))
        (staged / "share").symlink_to("root/usr/share")
        for program in wanted:
            _write_launcher(program, staged, folder)
        # Swapped in whole, so that an interrupted fetch leaves nothing half made.
        if folder.exists():
            folder.rename(work / "previous")
        staged.rename(folder)


def _download(work: Path, packages: Sequence[str], suite: str | None) -> list[Path]:
    for part in ("lists/partial", "cache/archives/partial", "none"):
        (work / part).mkdir(parents=True)
    (work / "apt.conf").write_text(_APT_CONF.format(work=work))
    apt = ("apt-get", "-qq", "--config-file", str(work / "apt.conf"))
    # One broken source must not matter; a package that it hides fails below.
    run_installer(*apt, "update", check=False)
    if suite:
        if not re.fullmatch(r"[a-z][a-z-]*", suite):
            raise ConfigError(f"{suite!r} is not the name of a Debian suite")
        query = ("indextargets", "--format", "$(REPO_URI)", "Label: Debian")
        if not (mirrors := run_installer(*apt, *query).split()):
            raise ConfigError("this machine's apt has no Debian mirror")
        (work / "sources.list").write_text(
            f"deb [signed-by={_KEYRING}] {mirrors[0]} {suite} main"
        )
        (work / "apt.conf").write_text((_APT_CONF + _OTHER_SUITE).format(work=work))
        run_installer(*apt, "update")
    run_installer(*apt, "install", "--yes", "--reinstall", "--download-only", *packages)
    return sorted((work / "cache/archives").glob("*.deb"))


def _write_launcher(program: str, staged: Path, final: Path) -> None:
    def moved(path: Path | str) -> str:
        return str(final / Path(path).relative_to(staged))

    root = staged / "root"
    folders = ("usr/bin", "bin", *programs.SYSTEM_FOLDERS)
    found = shutil.which(program, path=os.pathsep.join(str(root / f) for f in folders))
    if not found:
        return  # The machine has it installed, so apt did not download it.
    homes = [
        p
        for each in ("usr/lib/*-linux-*", "lib/*-linux-*", "usr/lib")
        for p in root.glob(each)
    ]
    libraries = shlex.quote(os.pathsep.join(map(moved, homes)))
    start = f"LD_LIBRARY_PATH={libraries} exec"
    if loader := next(root.glob("usr/lib/*-linux-*/ld-linux*"), None):
        start = f"exec {shlex.quote(moved(loader))} --library-path {libraries}"
    for modules in root.glob("usr/lib/*-linux-*/qemu"):
        start = f"QEMU_MODULE_DIR={shlex.quote(moved(modules))} {start}"
    launcher = staged / "bin" / program
    launcher.write_text(f'#!/bin/sh\n{start} {shlex.quote(moved(found))} "$@"\n')
    launcher.chmod(0o755)


def run_installer(*argv: str, check: bool = True) -> str:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"{argv[0]} did not finish in {_TIMEOUT} s") from None
    if check and done.returncode:
        raise UnreachableError(f"{argv[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout
