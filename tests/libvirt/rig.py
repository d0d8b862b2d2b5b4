"""The lab, with a real libvirtd and the chassis agent on "src" and on "dst".

Each libvirtd has its chassis's network namespace, and mount, UTS and PID namespaces of
its own. So the hook exists only in there, and every QEMU ends with the lab.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import uuid
from pathlib import Path

from neutron_ovn_migration.lab import Lab, programs, wait_until
from neutron_ovn_migration.lab.demos.qemu_demo import _Pings
from neutron_ovn_migration.lab.guests import qemu
from tests.support.command import Background, run

_FIRST_PROCESS = """
set -e
hostname "$1"
umount --recursive --lazy /sys; mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /run
mkdir /run/openvswitch /run/lock; ln -s "$2" /run/openvswitch/db.sock
for each in etc var/lib var/log var/cache; do
    mkdir -p "$each" "/$each/libvirt"; mount --bind "$each" "/$each/libvirt"
done
mkdir -p run /run/libvirt/qemu; mount --bind run /run/libvirt/qemu
for each in passwd group; do mount --bind "$each" "/etc/$each"; done
libvirtd & wait
"""
_FILES = {
    # libvirt looks this user up before it reads that it is to use root.
    "passwd": "root:x:0:0::/root:/bin/sh\nlibvirt-qemu:x:999:999::/:/bin/false\n",
    "group": "root:x:0:\nlibvirt-qemu:x:999:\nkvm:x:998:\n",
    # It has no cgroups, security modules, users or virtlogd of its own.
    "etc/qemu.conf": 'user = "root"\ngroup = "root"\nsecurity_driver = "none"\n'
    "dynamic_ownership = 0\nremember_owner = 0\nnamespaces = []\n"
    'cgroup_controllers = []\nstdio_handler = "file"\nmax_core = 0\n',
    # The userspace switch rewrites a new TAP's flags, which can undo libvirt's "up".
    "etc/hooks/qemu.d/link-up": '#!/bin/sh\n[ "$2" = started ] || exit 0\n'
    "for tap in /sys/class/net/tap* /sys/class/net/vnet*; do\n"
    '    [ ! -e "$tap" ] || ip link set "${tap##*/}" up\ndone\n',
}
_INIT = """
/busybox mkdir /sys; /busybox mount -t sysfs sysfs /sys
for each in $(echo "$addresses" | /busybox tr , ' '); do
    /busybox ip address add "$each/32" dev "eth$((count))"
    /busybox ip link set "eth$((count))" mtu 1442 up; count=$((count + 1))
done
/busybox ip route add 10.0.0.0/8 dev eth0
exec /busybox sleep 86400
"""


class Host:
    def __init__(self, lab, name, address, stack):
        self.lab, self.name, self.address, self._stack = lab, name, address, stack
        self.chassis, self.agent = lab.chassis[name], None
        home = self.home = lab.folder / name
        self.uri = f"qemu+unix:///system?socket={home}/libvirt-sock"
        daemon = (
            f'unix_sock_dir = "{home}"\nhost_uuid = "{uuid.uuid4()}"\n'
            'auth_unix_rw = "none"\nauth_unix_ro = "none"\n'
        )
        for path, text in (_FILES | {"etc/libvirtd.conf": daemon}).items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(text)
        (home / "etc/hooks/qemu.d/link-up").chmod(0o755)
        self._agents = (home / f"agent{n}" for n in itertools.count())
        argv = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        argv += ["--mount-proc", "sh", "-c", _FIRST_PROCESS, "host", name]
        argv.append(self.chassis.ovs.leader().socket)
        self._holder = lab._sandbox.spawn(
            [*self.chassis.namespace.enter, "env", "-i", f"PATH={_path()}", *argv],
            home,
            home / "libvirtd.log",
        )

    def await_libvirt(self):
        ask = ("capabilities",)
        wait_until(lambda: not finish(self.start(*ask)).returncode, "libvirtd", 120)

    def use_hook(self, options=""):
        """With None, the hook is removed."""
        if self.agent:
            self.agent.kill()
        (file := self.home / "chassis.conf").write_text(
            f"[ovs]\novsdb_connection = {self.chassis.ovs.remote}\n"
            f"[ovn]\novn_nb_connection = {self.lab.nb.remote}\n"
            f"[ovn_migration_chassis]\nstate_dir = {self.home}/state\n"
            f"ovs_run_dir = {self.chassis.folder}\novn_run_dir = {self.chassis.folder}\n"
            f"libvirt_run_dir = {self.home}/run\n{options}"
        )
        flags = ("--config-file", file)
        step = "remove" if options is None else "install"
        run("chassis", "hook", step, "--dir", self.home / "etc/hooks/qemu.d", *flags)
        if options is not None:
            self.agent = Background(next(self._agents), "chassis", "agent", *flags)
            self._stack.callback(self.agent.kill)
            self.agent.wait_for_log("Watching chassis")

    def start(self, *arguments):
        argv = ["virsh", "-c", self.uri, *arguments]
        return subprocess.Popen(
            argv, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def virsh(self, *arguments):
        done = finish(self.start(*arguments))
        assert not done.returncode, done.stdout
        return done.stdout

    @property
    def running(self):
        return self.virsh("list", "--state-running", "--name").split()

    def power_off(self):
        self.chassis.controller.kill()
        self.agent.kill()
        pid = self._holder.pid
        first = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
        os.kill(int(first), signal.SIGKILL)


class Guest:
    """Its interfaces are of type "bridge", or "ethernet" as with Nova before 33."""

    def __init__(self, rig, nics, kind):
        self._rig, self._kind, self.name = rig, kind, f"vm-{uuid.uuid4().hex[:6]}"
        self.ports = [str(uuid.uuid4()) for _ in range(nics)]  # libvirt wants UUIDs.
        rig.lab.add_ports(*self.ports)

    def define(self, host):
        lab, path = self._rig.lab, self._rig.lab.folder / f"{self.name}.xml"
        kernel = next(qemu.require_files().glob("boot/vmlinuz-*"))
        addresses = ",".join(lab.ports[port].ip for port in self.ports)
        path.write_text(
            f"""<domain type='qemu'><name>{self.name}</name>
            <uuid>{uuid.uuid5(uuid.NAMESPACE_DNS, self.name)}</uuid>
            <memory unit='MiB'>128</memory>
            <os><type arch='x86_64' machine='pc'>hvm</type><kernel>{kernel}</kernel>
            <initrd>{lab.folder}/initrd</initrd>
            <cmdline>quiet ipv6.disable=1 no_timer_check addresses={addresses}</cmdline></os>
            <features><acpi/></features><devices>{"".join(map(self._nic, self.ports))}
            <controller type='usb' model='none'/><memballoon model='none'/></devices>
            </domain>"""
        )
        host.virsh("define", str(path))

    def boot(self, host):
        self.define(host)
        self.plug(host)
        host.virsh("start", self.name)
        return self

    def plug(self, host):
        """As os-vif does, before there is a device."""
        for port in self.ports if self._kind == "ethernet" else ():
            tap, mac = f"tap{port[:8]}", self._rig.lab.ports[port].mac
            # The userspace switch would not read a new device through an old port.
            host.chassis.vsctl("--if-exists", "del-port", tap)
            host.chassis.vsctl(
                *(
                    "add-port",
                    "br-int",
                    tap,
                    "--",
                    "set",
                    "Interface",
                    tap,
                ),
                *(
                    f"external_ids:iface-id={port}",
                    f'external_ids:attached-mac="{mac}"',
                ),
            )

    def start_migration(self, source, destination, *flags):
        self.plug(destination)
        where = (destination.uri, "--migrateuri", f"tcp://{destination.address}")
        return source.start("migrate", "--live", *flags, self.name, *where)

    def migrate(self, source, destination, *flags):
        return finish(self.start_migration(source, destination, *flags))

    def pings(self):
        lab = self._rig.lab
        return _Pings(lab.chassis["peer"].guest("client"), lab.ports[self.ports[0]])

    def answers(self):
        with self.pings() as pings:
            pings.wait_until_steady()
        return True

    @property
    def pins(self):
        return {
            " ".join(sorted(self._rig.lab.nbctl("lsp-get-options", p).split()))
            for p in self.ports
        }

    def _nic(self, port):
        start = {
            "bridge": "<interface type='bridge'><source bridge='br-int'/><virtualport "
            f"type='openvswitch'><parameters interfaceid='{port}'/></virtualport>",
            "ethernet": f"<interface type='ethernet'><target dev='tap{port[:8]}'/>",
        }[self._kind]
        # The userspace switch finishes no checksums.
        return (
            f"{start}<mac address='{self._rig.lab.ports[port].mac}'/><model type='virtio'/>"
            "<rom enabled='no'/><driver name='qemu'><host csum='off' gso='off'/>"
            "<guest csum='off'/></driver></interface>"
        )


class Rig:
    def __init__(self, lab, stack):
        self.lab = lab
        self.src = Host(lab, "src", "198.51.100.1", stack)
        self.dst = Host(lab, "dst", "198.51.100.2", stack)
        one, two = self.src.chassis.namespace, self.dst.chassis.namespace
        one.ip(f"link add copy type veth peer name copy netns {two.pid}")
        lab.add_ports("client", on="peer")
        initrd = qemu.initrd(qemu.require_files(), qemu.VIRTIO, _INIT)
        (lab.folder / "initrd").write_bytes(initrd)
        for host in (self.src, self.dst):
            address = f"address add {host.address}/24 dev copy"
            host.chassis.namespace.ip(address, "link set copy up")
            host.await_libvirt()

    def guest(self, nics=1, kind="bridge"):
        return Guest(self, nics, kind)


@contextlib.contextmanager
def running():
    with Lab(datapath="netdev") as lab, contextlib.ExitStack() as stack:
        yield Rig(lab, stack)


def finish(process):
    output = process.communicate(timeout=180)[0]
    return subprocess.CompletedProcess(process.args, process.returncode, output)


def _path():
    """libvirt runs ovs-vsctl."""
    return f"/usr/sbin:/usr/bin:{Path(programs.require('ovs-vsctl')).parent}"
