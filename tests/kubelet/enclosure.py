"""The node's namespaces. Run as a module, this is their first process.

When that ends, the kernel ends every other process in them, and drops their mounts
and their network.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.kubelet import cgroups

NODE, ADDRESS, SERVICES = "node", "198.51.100.1", "10.96.0.0/24"
#: It is set only inside.
INSIDE = "OVN_MIGRATION_NODE"
_NAMESPACES = ("--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup")
#: The kubelet insists on these, and they are the whole machine's. It is shown copies.
_KUBELETS_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def run(home, argv):
    """Run a command inside, with /var/lib and /var/log in `home`. Returns its code."""
    for name in ("lib", "log"):
        (home / name).mkdir()
    enter = ["setpriv", "--pdeathsig=KILL", "unshare", *_NAMESPACES]
    enter += ["--kill-child", "--mount-proc", sys.executable, "-m", __name__, home]
    with (
        cgroups.made(home.name) as join,
        subprocess.Popen([*enter, *argv], preexec_fn=join) as outermost,
    ):
        try:
            return outermost.wait()
        finally:
            outermost.kill()


def _mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _confine_files(home):
    listing = ["findmnt", "--list", "--noheadings", "--options=rw", "--output=TARGET"]
    writable = subprocess.check_output(listing, text=True).splitlines()
    for name in ("lib", "log"):
        _mount("--bind", home / name, f"/var/{name}")
    _mount("-t", "tmpfs", "-o", "mode=755", "run", "/run")
    _mount("-t", "tmpfs", "cache", "/var/cache")
    covered = (
        "/dev/",
        "/proc/",
        "/sys/",
        "/run/",
        "/var/cache/",
        "/var/lib/",
        "/var/log/",
    )
    for target in writable:
        if not f"{target}/".startswith(covered):
            _mount("-o", "remount,bind,ro", target)
    for variable, folder in (("TMPDIR", "/run/tmp"), ("HOME", "/run/home")):
        os.mkdir(folder)
        os.environ[variable] = folder
    # ovsdb-server writes there whatever TMPDIR is, and the checkout may be there too.
    changes, work = tempfile.mkdtemp(dir="/run"), tempfile.mkdtemp(dir="/run")
    layers = f"lowerdir=/tmp,upperdir={changes},workdir={work}"
    _mount("-t", "overlay", "-o", layers, "tmp", "/tmp")


def _confine_kernel():
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    _mount("-t", "tmpfs", "cgroups", cgroups.ROOT)
    # Mounted afresh, each hierarchy has the node's group as its top.
    for option, folder in cgroups.current().items():
        folder.mkdir()
        _mount("-t", "cgroup", "-o", option, "cgroup", folder)
        for controller in option.split(",") if "," in option else ():
            (cgroups.ROOT / controller).symlink_to(folder)
    for folder in Path("/proc/sys").iterdir():
        if folder.name != "net":
            _mount("--bind", "-o", "ro", folder, folder)
    for name, value in _KUBELETS_SYSCTLS.items():
        copy = Path(tempfile.mkdtemp(dir="/run"), "value")
        copy.write_text(f"{value}\n")
        _mount("--bind", copy, f"/proc/sys/{name}")


def _make_network():
    """It has no link to any other, and no default route."""
    socket.sethostname(NODE)
    commands = (
        "link set lo up",
        "link add eth0 up type bridge",
        f"address add {ADDRESS}/24 dev eth0",
        f"route add {SERVICES} dev eth0",
    )
    subprocess.run(
        ["ip", "-batch", "-"], input="\n".join(commands).encode(), check=True
    )
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _be_init(home, *argv):
    if os.getpid() != 1:
        return "This would change the machine's own mounts; use tools/test-kubelet"
    # HOME is about to change.
    os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    _confine_files(Path(home))
    _confine_kernel()
    # The kubelet's mounts must reach the containers. unshare has cut the way out.
    _mount("--make-rshared", "/")
    _make_network()
    job = os.posix_spawn(argv[0], argv, os.environ | {INSIDE: NODE})
    while (ended := os.wait())[0] != job:
        pass  # An orphan, such as a container's shim.
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(_be_init(*sys.argv[1:]))
