"""The node's control groups. They lie below the caller's, whose limits still hold."""

import contextlib
import os
from pathlib import Path

from neutron_ovn_migration.lab import wait_until

ROOT = Path("/sys/fs/cgroup")


def current():
    """This process's folder in each hierarchy of version 1, by its mount option."""
    rows = (row.split(":", 2) for row in Path("/proc/self/cgroup").read_text().split())
    return {
        option: ROOT / option.removeprefix("name=") / path.lstrip("/")
        for _, option, path in rows
        if option
    }


def why_unavailable():
    if "memory" in current():
        return None
    return (
        "it supports only cgroup v1, and this machine has v2; "
        "boot with systemd.unified_cgroup_hierarchy=0"
    )


@contextlib.contextmanager
def made(name):
    """Yields a function that moves its caller into the new groups."""
    folders = []

    def join():
        for folder in folders:
            (folder / "cgroup.procs").write_text("0")

    with contextlib.ExitStack() as stack:
        for parent in current().values():
            (folder := parent / name).mkdir()
            stack.callback(_remove, folder)
            folders.append(folder)
            # A new cpuset is empty, and takes no process.
            for file in ("cpuset.cpus", "cpuset.mems"):
                if (parent / file).exists():
                    (folder / file).write_text((parent / file).read_text())
        yield join


def _remove(top):
    def is_gone():
        for folder, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):  # Its processes are still ending.
                os.rmdir(folder)
        return not top.exists()

    wait_until(is_gone, f"{top} to empty")
