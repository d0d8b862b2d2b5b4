"""A host of the cloud: network, mount, UTS and PID namespaces of its own.

All that is known of a node is in its folder, so a later command finds it again.
Ending its first process ends everything on it, like a power cut.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from neutron_ovn_migration.lab import LabError, wait_until

# A node that is forgotten ends after a day.
_FIRST_PROCESS = """
set -e
read -r outside _ </proc/self/stat
mount -t proc proc /proc
umount --lazy /sys && mount -t sysfs sysfs /sys
mount --bind "$0/run" /run
for file in hosts passwd group; do mount --bind "$0/../$file" "/etc/$file"; done
hostname "$1"
ip link set lo up
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
echo "$outside" >"$0/node.pid"
sleep 86400 & wait $!
"""


class Node:
    def __init__(self, home, name, number):
        self.name, self.number, self.folder = name, number, home / name
        self.address = f"198.51.100.{number}"
        self.uuid = f"5eed0000-0000-4000-8000-{number:012}"
        # These programs default to the machine's own sockets.
        self.env = {
            f"{project}_{kind}DIR": str(self.folder)
            for project in ("OVS", "OVN")
            for kind in ("RUN", "LOG", "DB", "SYSCONF")
        } | {"no_proxy": "*", "NO_PROXY": "*"}

    @property
    def pid(self):
        """Its first process, if that number still belongs to it."""
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.folder / "node.pid").read_text())
            if bytes(self.folder) in Path(f"/proc/{pid}/cmdline").read_bytes().split(
                b"\0"
            ):
                return pid
        return None

    def power_on(self):
        """Returns False if it was on."""
        if self.pid:
            return False
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        (self.folder / "run").mkdir(parents=True)
        for stale in self.folder.glob("*.pid"):
            stale.unlink()
        argv = ["setsid", "--fork", "unshare", "--net", "--mount", "--uts", "--pid"]
        argv += ["--fork", "sh", "-c", _FIRST_PROCESS, self.folder, self.name]
        self._detached(argv, "node")
        wait_until(lambda: self.pid, f"{self.name} to start; see {self.log('node')}")
        return True

    def power_off(self):
        if pid := self.pid:
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not self.pid, f"{self.name} to end")

    def enter(self, *namespaces):
        """Put it before a command."""
        if not (pid := self.pid):
            raise LabError(f"{self.name} is not up")
        flags = [f"--{kind}" for kind in namespaces or ("net", "mount", "uts", "pid")]
        settings = [f"{name}={value}" for name, value in self.env.items()]
        return [
            "nsenter",
            f"--target={pid}",
            *flags,
            f"--wd={Path.cwd()}",
            "env",
            *settings,
        ]

    def run(self, *argv, check=True, timeout=900):
        done = subprocess.run(
            [*self.enter(), *map(str, argv)],
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise LabError(f"{argv} failed on {self.name}: {done.stderr[-2000:]}")
        return done

    def sh(self, script):
        self.run("sh", "-ec", script)

    def succeeds(self, *argv):
        return not self.run(*argv, check=False).returncode

    def virsh(self, *arguments):
        uri = f"qemu+unix:///system?socket={self.folder}/run/libvirt/libvirt-sock"
        return self.run("virsh", "-c", uri, *arguments).stdout

    def log(self, service):
        return self.folder / f"{service}.log"

    def serve(self, service, *argv, **env):
        """Start it in a process group of its own, unless it runs."""
        if self.signal(service, 0):
            return
        wrapper = ["setsid", "--fork", "sh", "-c", 'echo $$ >"$0"; exec "$@"']
        settings = [f"{name}={value}" for name, value in env.items()]
        pid_file = self.folder / f"{service}.group.pid"
        self._detached([*self.enter(), *settings, *wrapper, pid_file, *argv], service)

    def signal(self, service, number):
        """Returns whether it runs. The file has a number of the node's own."""
        pid_file = self.folder / f"{service}.group.pid"
        group = pid_file.read_text().strip() if pid_file.exists() else None
        return bool(group) and self.succeeds(
            "bash", "-c", f"kill -{number:d} -- -{group}"
        )

    def renice(self, service, niceness):
        """With autogroups, a thread's own niceness counts only within its session."""
        group = int((self.folder / f"{service}.group.pid").read_text())
        file = f"/proc/{group}/autogroup"
        self.sh(
            f"renice {niceness} -g {group}; [ ! -e {file} ] || echo {niceness} >{file}"
        )

    def stop(self, service):
        self.signal(service, signal.SIGKILL)
        wait_until(lambda: not self.signal(service, 0), f"{service} to end")

    @contextlib.contextmanager
    def frozen(self, service):
        assert self.signal(service, signal.SIGSTOP)
        try:
            yield
        finally:
            if self.pid:
                self.signal(service, signal.SIGCONT)

    def connect(self, device, other, other_device):
        """A cable, which ends with either node."""
        other.run("ip", "link", "delete", other_device, check=False)
        self.run("ip", "link", "delete", device, check=False)
        subprocess.run(
            [
                *("ip", "link", "add", device, "mtu", "1600", "netns", str(self.pid)),
                *("type", "veth", "peer", "name", other_device, "mtu", "1600"),
                *("netns", str(other.pid)),
            ],
            check=True,
        )
        self.run("ip", "link", "set", device, "up")
        other.run("ip", "link", "set", other_device, "up")

    def _detached(self, argv, service):
        with open(self.log(service), "ab") as log:
            subprocess.run(
                list(map(str, argv)), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
