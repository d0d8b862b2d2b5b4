"""What a kubelet and its helpers would change on the machine, if they got out."""

import contextlib
import os
import subprocess
from pathlib import Path

from tests.kubelet import cgroups

_FOLDERS = (
    *("/etc/cni", "/opt/cni", "/opt/containerd", "/usr/libexec/kubernetes"),
    *(
        "/run/containerd",
        "/run/containers",
        "/run/netns",
        "/run/openvswitch",
        "/run/ovn",
    ),
    *("/var/lib/cni", "/var/lib/containerd", "/var/lib/containers", "/var/lib/kubelet"),
    *("/var/log/containers", "/var/log/pods"),
)
#: The kernel moves these by itself.
_RESTLESS = {"ns_last_pid", "perf_event_max_sample_rate", "stat_refresh", "tainted"}


def state():
    """A set of lines."""
    parts = {
        "sysctl": _sysctls(),
        "firewall": _firewall(),
        "link": os.listdir("/sys/class/net"),
        "mount": Path("/proc/self/mounts").read_text().splitlines(),
        "folder": _folders(),
        "cgroup": _cgroups(),
    }
    return {f"{kind} {line}" for kind, lines in parts.items() for line in lines}


def changes(before, after):
    return [
        *(f"gone: {line}" for line in sorted(before - after)),
        *(f"new: {line}" for line in sorted(after - before)),
    ]


def _sysctls():
    for path in Path("/proc/sys").rglob("*"):
        with contextlib.suppress(OSError):  # Some have no value until they are set.
            is_setting = path.is_file() and path.stat().st_mode & 0o600 == 0o600
            if is_setting and path.name not in _RESTLESS:
                yield f"{path} = {path.read_text().strip()}"


def _firewall():
    for kind in ("nft", "legacy"):
        argv = [f"xtables-{kind}-multi", "iptables-save"]
        for line in subprocess.check_output(argv, text=True).splitlines():
            if not line.startswith("#"):
                yield line.partition(" [")[0]  # Without a chain's counters.


def _folders():
    for folder in filter(Path.is_dir, map(Path, _FOLDERS)):
        yield folder
        yield from folder.iterdir()


def _cgroups():
    for parent in {*cgroups.ROOT.iterdir(), *cgroups.current().values()}:
        yield from filter(Path.is_dir, parent.glob("*"))
