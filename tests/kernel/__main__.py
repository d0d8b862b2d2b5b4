"""Run a command on Debian's kernel, which has Open vSwitch's datapath, under emulation.

The guest has no network device. It sees this machine's files read-only, and writes
only to its memory. The exit code is the command's, or 2 if the guest died first.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from neutron_ovn_migration.lab import debian, programs
from neutron_ovn_migration.lab.guests import qemu
from neutron_ovn_migration.lab.namespace import OWN_KERNEL

_FOR_THE_ROOT = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
_FOR_THE_LAB = "openvswitch vport-geneve nf_conntrack_netlink veth bridge tun"
_PASSED_ON = (
    "PATH",
    "HOME",
    "CI",
    "XDG_CACHE_HOME",
    "FAULTS_MIGRATIONS",
    "FAULTS_SEED",
)
_ENDED = "The command ended with "
_LONGEST = 6 * 3600

_INIT = """
/busybox mkdir -p /bin /new; /busybox --install -s /bin
mount -t 9p -o ro,trans=virtio,cache=loose,msize=524288 files /new
cd /new
mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t devtmpfs dev dev
for folder in run var/tmp; do mount -t tmpfs -o size=90% memory $folder; done
mkdir run/changes run/work
mount -t overlay -o lowerdir=tmp,upperdir=run/changes,workdir=run/work overlay tmp
cp /busybox run/
exec switch_root /new /bin/sh -c {job}
"""
_JOB = """
export {environment} TMPDIR=/var/tmp PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# In the first 10 s after a boot, ovs-vswitchd 3.1 counts no processors, and stays deaf.
sleep 10
modprobe --all --dirname {root} {modules} && ip link set lo up && cd {folder} && {command}
echo "{ended}$?"
/run/busybox poweroff -f
"""


def _kernel():
    folder = programs.cache("kernel")
    if not folder.exists():
        print(f"Unpacking Debian's kernel into {folder}", file=sys.stderr)
        debian.fetch(folder, ("linux-image-amd64", "busybox-static"), ())
    (image,) = (folder / "root/boot").glob("vmlinuz-*")
    root, version = folder / "root", image.name.removeprefix("vmlinuz-")
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    if not (root / "lib/modules" / version / "modules.dep").exists():
        subprocess.run([programs.require("depmod"), "-b", root, version], check=True)
    return root, image, version


def _initrd(root, version, command):
    ask = [
        programs.require("modprobe"),
        "-a",
        "-d",
        root,
        "-S",
        version,
        "--show-depends",
    ]
    needed = subprocess.check_output([*ask, *_FOR_THE_ROOT], text=True).split()
    modules = dict.fromkeys(Path(w).name.split(".")[0] for w in needed if ".ko" in w)
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    variables["PATH"] += ":/usr/sbin:/sbin"
    job = _JOB.format(
        environment=shlex.join(f"{name}={value}" for name, value in variables.items()),
        root=shlex.quote(str(root)),
        modules=_FOR_THE_LAB,
        folder=shlex.quote(os.getcwd()),
        command=shlex.join(command),
        ended=_ENDED,
    )
    return qemu.initrd(root, list(modules), _INIT.format(job=shlex.quote(job)))


def main(command):
    root, image, version = _kernel()
    # With fixed addresses, QEMU translates each library once, not once for each process.
    line = f"console=ttyS0 loglevel=1 panic=-1 mitigations=off norandmaps {OWN_KERNEL}"
    files = (
        "local,path=/,mount_tag=files,security_model=none,readonly=on,multidevs=remap"
    )
    code = 2
    with tempfile.NamedTemporaryFile() as initrd:
        Path(initrd.name).write_bytes(_initrd(root, version, command))
        argv = [
            *("timeout", "--foreground", str(_LONGEST), "qemu-system-x86_64"),
            # The clock follows the instructions, so that emulation trips no timeout.
            *("-accel", "tcg", "-icount", "shift=0", "-m", "2048"),
            *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *(
                "-kernel",
                image,
                "-initrd",
                initrd.name,
                "-append",
                line,
                "-virtfs",
                files,
            ),
        ]
        with subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as guest:
            for raw in guest.stdout:
                print(said := raw.decode(errors="replace").rstrip(), flush=True)
                if said.startswith(_ENDED):
                    code = int(said.removeprefix(_ENDED))
    return code


sys.exit(main(sys.argv[1:]))
