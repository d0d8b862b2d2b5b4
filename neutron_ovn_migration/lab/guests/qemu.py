"""A real guest under QEMU's software emulation: Linux and busybox, on a TAP."""

import json
import lzma
import socket
from collections.abc import Sequence
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.guests.guest import Guest, Port
from neutron_ovn_migration.lab.ovn.hypervisor import Hypervisor
from neutron_ovn_migration.lab.sandbox import TIMEOUT, LabError, Sandbox, wait_until
from neutron_ovn_migration.ovsdb.operations import Json

# In the order of their dependencies. Some are built into newer kernels.
VIRTIO = (
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
)


def require_files() -> Path:
    if not (root := programs.cache("qemu") / "root").exists():
        raise ConfigError(
            "QEMU is missing: run 'neutron-ovn-migration lab fetch --qemu'"
        )
    return root


class QemuGuest(Guest):
    """A guest in a QEMU process. With `incoming` it waits for `migrate_to`, unbooted."""

    def __init__(
        self, sandbox: Sandbox, host: Hypervisor, port: Port, incoming: bool
    ) -> None:
        super().__init__(port, "tap0", host.vswitchd)
        root = require_files()
        folder = host.folder
        if host.namespace is None:
            raise LabError("QEMU needs the netdev datapath")
        self._host = host.namespace
        self._host.ip("tuntap add tap0 mode tap", "link set tap0 up")
        script = (
            f"/busybox ip address add {port.ip}/8 dev eth0\n"
            "/busybox ip link set eth0 mtu 1442 up\n"
            "exec /busybox sleep 86400\n"
        )
        (folder / "initrd").write_bytes(initrd(root, VIRTIO, script))
        self._channel = f"unix:{folder}/migration"
        argv = [str(root.parent / "bin" / "qemu-system-x86_64")]
        argv += ["-L", str(root / "usr/share/qemu")]
        argv += ["-L", str(root / "usr/share/seabios")]
        argv += ["-accel", "tcg", "-m", "128", "-nodefaults", "-display", "none"]
        argv += ["-kernel", str(next(root.glob("boot/vmlinuz-*"))), "-initrd", "initrd"]
        argv += ["-append", "quiet ipv6.disable=1"]
        argv += ["-qmp", "unix:qmp,server=on,wait=off"]
        argv += ["-netdev", "tap,id=n,ifname=tap0,script=no,downscript=no,vnet_hdr=off"]
        argv += ["-device", f"virtio-net-pci,netdev=n,mac={port.mac},romfile="]
        if incoming:
            argv += ["-incoming", self._channel]
        log = folder / "qemu.log"
        self._process = sandbox.spawn([*self._host.enter, *argv], folder, log)
        self._monitor = socket.socket(socket.AF_UNIX)

        def connected() -> bool:
            if self._process.poll() is not None:
                raise LabError(f"QEMU exited: {log.read_text()[-300:]!r}")
            return not self._monitor.connect_ex(str(folder / "qmp"))

        wait_until(connected, "QEMU to start")
        self._monitor.settimeout(TIMEOUT)
        self._replies = self._monitor.makefile()
        self._ask("qmp_capabilities")

    def migrate_to(self, other: "QemuGuest") -> None:
        """Migrate, and return when the guest runs there. QEMU then announces it."""
        self._ask("migrate-set-parameters", **{"max-bandwidth": 1 << 32})
        self._ask("migrate", uri=other._channel)
        wait_until(lambda: other._ask("query-status")["running"], "the guest to move")

    def close(self) -> None:
        self._replies.close()
        self._monitor.close()
        self._process.kill()
        self._process.wait(TIMEOUT)

    def _ask(self, command: str, **arguments: Json) -> Json:
        self._monitor.sendall(
            json.dumps({"execute": command, "arguments": arguments}).encode()
        )
        for reply in map(json.loads, self._replies):
            if "error" in reply:
                raise LabError(f"QEMU refused {command}: {reply['error']}")
            if "return" in reply:
                return reply["return"]
        raise LabError("QEMU has gone")


def initrd(root: Path, modules: Sequence[str], script: str) -> bytes:
    """An initrd that loads those modules and runs the script, with only `/busybox`."""
    files = {"busybox": next(root.glob("**/bin/busybox")).read_bytes()}
    lines = ["#!/busybox sh"]
    for name in modules:
        for path in root.glob(f"**/kernel/**/{name}.ko*"):
            data = path.read_bytes()
            files[name] = lzma.decompress(data) if path.suffix == ".xz" else data
            lines.append(f"/busybox insmod /{name}")
    files |= {"init": "\n".join([*lines, script]).encode(), "TRAILER!!!": b""}
    archive = bytearray()
    for inode, (name, data) in enumerate(files.items(), 1):
        # cpio's "newc" header, in which all that is zero here may be.
        fields = (inode, 0o100755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)
