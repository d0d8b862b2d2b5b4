"""A network namespace with no name, which ends with the process that holds it."""

import ctypes
import os
import socket
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.sandbox import TIMEOUT, LabError, Sandbox, wait_until

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000
#: On the command line of a kernel that was booted for the lab alone.
OWN_KERNEL = "ovn_migration.lab"


def has_own_kernel() -> bool:
    """Whether the kernel was booted for the lab, which may only then use its datapath."""
    return OWN_KERNEL in Path("/proc/cmdline").read_text().split()


def why_unavailable() -> str | None:
    """Why real packets cannot be carried here, or None if they can."""
    if os.geteuid() != 0:
        return "not running as root"
    for program in ("ip", "unshare", "nsenter"):
        if not programs.find(program):
            return f"{program} is not installed"
    unshare = programs.require("unshare")
    ip = programs.require("ip")
    trial = subprocess.run(
        [unshare, "--net", ip, "-batch", "-"],
        input="link add v0 type veth peer name v1\nlink add b0 type bridge\n"
        "tuntap add t0 mode tap\n",
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    return (
        f"no network namespaces: {trial.stderr.strip()!r}" if trial.returncode else None
    )


class Namespace:
    """A network namespace, in which commands run and sockets are made."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._holder = sandbox.spawn(
            [programs.require("unshare"), "--net", "sleep", "infinity"], sandbox.folder
        )
        self.pid = self._holder.pid
        self._path = f"/proc/{self.pid}/ns/net"
        #: Put before a command to run it inside.
        self.enter = (programs.require("nsenter"), f"--net={self._path}")
        # Until unshare has done its work, that path is the host's namespace.
        ours = os.readlink("/proc/thread-self/ns/net")
        try:
            wait_until(lambda: os.readlink(self._path) != ours, "a network namespace")
        except OSError:
            raise LabError("cannot make a network namespace") from None
        self.ip("link set lo up")

    def close(self) -> None:
        self._holder.kill()
        self._holder.wait(TIMEOUT)

    def run(self, *argv: str, stdin: str = "") -> str:
        return self._sandbox.run([*self.enter, *argv], self._sandbox.folder, stdin)

    def ip(self, *commands: str) -> None:
        self.run(
            programs.require("ip"), "-batch", "-", stdin="\n".join(commands) + "\n"
        )

    def call(self, function: Callable[[], T]) -> T:
        """Call a function on a thread inside. A socket made there stays in the namespace."""

        def inside() -> T:
            with open(self._path) as handle:
                libc = ctypes.CDLL(None, use_errno=True)
                if libc.setns(handle.fileno(), _CLONE_NEWNET):
                    raise LabError(f"setns: {os.strerror(ctypes.get_errno())}")
            return function()

        with ThreadPoolExecutor(1) as throwaway:
            return throwaway.submit(inside).result()

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        return self.call(lambda: socket.socket(family, kind, protocol))
