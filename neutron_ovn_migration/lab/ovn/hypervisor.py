"""A real chassis: its own ovsdb-server, ovs-vswitchd and ovn-controller."""

import contextlib
import itertools
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.guests.guest import Guest, Port, RealGuest
from neutron_ovn_migration.lab.namespace import Namespace
from neutron_ovn_migration.lab.ovn.daemon import Daemon
from neutron_ovn_migration.lab.ovn.database import Database
from neutron_ovn_migration.lab.sandbox import TIMEOUT, LabError, Sandbox, wait_until
from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovsdb.operations import as_map, insert

_DUMMY = ("--enable-dummy=override", "--disable-system-route")


class Hypervisor:
    """One chassis's daemons and guests. Only with a `fabric` does it carry real packets."""

    def __init__(
        self,
        sandbox: Sandbox,
        name: str,
        number: int,
        ports: Mapping[str, Port],
        fabric: Namespace | None,
        external_ids: dict[str, str],
    ) -> None:
        self.name = name
        self._sandbox = sandbox
        self._ports = ports
        #: Where its daemons have their sockets.
        self.folder = sandbox.folder / f"hv{number}"
        self._address = f"192.0.2.{number}"
        self._mac = f"02:fa:00:00:00:{number:02x}"
        self._guests: dict[str, Guest] = {}
        self._interfaces = (f"vif{n}" for n in itertools.count())
        self.namespace = Namespace(sandbox) if fabric else None
        enter = self.namespace.enter if self.namespace else ()

        self.ovs = Database(sandbox, self.folder, VSWITCH, programs.schema("vswitch"))
        settings = {
            "system-id": name,
            "hostname": name,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": self._address,
            **external_ids,
        }
        threads = {"n-handler-threads": "1", "n-revalidator-threads": "1"}
        row = {"external_ids": as_map(settings), "other_config": as_map(threads)}
        self.ovs.transact(insert("Open_vSwitch", row))
        self._in_userspace = settings["ovn-bridge-datapath-type"] == "netdev"
        flags = [] if fabric else list(_DUMMY)
        if self._in_userspace or not fabric:
            flags.append("--disable-system")  # After the dummy has taken its place.
        flags.append(self.ovs.remote)
        self.vswitchd = Daemon(sandbox, self.folder, "ovs-vswitchd", flags, enter)
        if fabric and self.namespace:
            self._join(fabric, self.namespace, number)
        # If ovn-controller has to make it, the thread that handles RARPs finds no
        # bridge at first, and is deaf for a second.
        words = ["add-br", "br-int", "--", "set", "Bridge", "br-int"]
        datapath_type = settings["ovn-bridge-datapath-type"]
        self.vsctl(*words, "fail_mode=secure", f"datapath_type={datapath_type}")
        self.controller = Daemon(
            sandbox,
            self.folder,
            "ovn-controller",
            ["--pidfile", self.ovs.remote],
            enter,
        )

    @property
    def ovs_remote(self) -> str:
        return self.ovs.remote

    @property
    def controller_log(self) -> Path:
        return self.controller.log

    def vsctl(self, *arguments: str) -> str:
        argv = [programs.require("ovs-vsctl"), f"--db={self.ovs.remote}", *arguments]
        return self._sandbox.run(argv, self.folder)

    def guest(self, port: str) -> Guest:
        """The port's guest on this chassis, made on first use but not plugged."""
        if port not in self._guests:
            details = (self._ports[port], next(self._interfaces), self.vswitchd)
            self._guests[port] = (
                RealGuest(*details, self.namespace, Namespace(self._sandbox))
                if self.namespace
                else Guest(*details)
            )
        return self._guests[port]

    def adopt(self, guest: Guest) -> None:
        """Use this guest for its port, in place of a namespace."""
        self._guests[guest.port.name] = guest

    def plug(
        self, port: str, *, external_ids: Mapping[str, str] | None = None
    ) -> Guest:
        """Attach the port's interface, as os-vif or a CNI plug-in would."""
        guest = self.guest(port)
        ids = {**(external_ids or {}), "iface-id": port}
        words = ["add-port", "br-int", guest.interface]
        words += ["--", "set", "Interface", guest.interface]
        for key, value in ids.items():
            words.append(f"external_ids:{key}={json.dumps(value)}")
        self.vsctl(*words)
        return guest

    def unplug(self, port: str) -> None:
        guest = self._guests.pop(port)
        self.vsctl("del-port", "br-int", guest.interface)
        guest.close()

    def is_installed(self, port: str) -> bool:
        """Whether its interface has `ovn-installed`."""
        marked = as_map({"iface-id": port, "ovn-installed": "true"})
        return bool(
            self.ovs.rows("Interface", ["name"], ["external_ids", "includes", marked])
        )

    def stalled(self) -> contextlib.AbstractContextManager[None]:
        """Freeze ovs-vswitchd for a block, so that ports are claimed but get no flows."""
        return self.vswitchd.frozen()

    def flows(self) -> set[str]:
        """Every OpenFlow rule of br-int, as the switch itself reports them."""
        ofctl = [programs.require("ovs-ofctl"), "-O", "OpenFlow15", "--no-stats"]
        dump = self._sandbox.run(
            [*ofctl, "--no-names", "dump-flows", f"unix:{self.folder}/br-int.mgmt"],
            self.folder,
        )
        return set(dump.splitlines())

    def flows_right_now(self) -> set[str]:
        """The `flows`, read with ovn-controller frozen so that it adds none meanwhile."""
        with self.controller.frozen():
            return self.flows()

    @contextlib.contextmanager
    def agent(
        self, *, host_network: bool = True
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Run a chassis agent here for the length of a block, with its log in `agent.log`.

        Without `host_network` it has a network namespace of its own, as in a pod.
        """
        config = self.folder / "agent.conf"
        log = self.folder / "agent.log"
        config.write_text(
            f"[ovn_migration_chassis]\nstate_dir = {self.folder}/state\n"
            f"libvirt_run_dir = {self.folder}/libvirt\n"
        )
        log.write_text("")
        argv = [sys.executable, "-m", "neutron_ovn_migration", "chassis", "agent"]
        argv += ["--ovs", self.ovs.remote, "--config-file", str(config)]
        inside = self.namespace if host_network else Namespace(self._sandbox)
        enter = inside.enter if inside else ()
        process = self._sandbox.spawn([*enter, *argv], self.folder, log)

        def watches() -> bool:
            if process.poll() is not None:
                raise LabError(f"the agent exited: {log.read_text()[-300:]!r}")
            return "Watching chassis" in log.read_text()

        try:
            wait_until(watches, "the agent to start")
            yield process
        finally:
            process.terminate()
            process.wait(TIMEOUT)

    def learn(self, other: "Hypervisor") -> None:
        """Tell the switch another chassis's MAC address.

        OVS would drop the packet that makes it resolve a tunnel's neighbour.
        """
        if self._in_userspace:
            self.vswitchd.appctl("tnl/neigh/set", "br-phy", other._address, other._mac)

    def close(self) -> None:
        for guest in self._guests.values():
            guest.close()

    def _join(self, fabric: Namespace, inside: Namespace, number: int) -> None:
        fabric.ip(
            f"link add up{number} mtu 1600 type veth "
            f"peer name underlay mtu 1600 netns {inside.pid}",
            f"link set up{number} master fabric up",
        )
        if not self._in_userspace:
            inside.ip(
                f"address add {self._address}/24 dev underlay", "link set underlay up"
            )
            return
        # Userspace tunnels leave through a bridge that owns the tunnel address.
        inside.ip("link set underlay arp off up")
        words = ["add-br", "br-phy", "--", "add-port", "br-phy", "underlay"]
        words += ["--", "set", "Bridge", "br-phy", "datapath_type=netdev"]
        self.vsctl(*words, f"other_config:hwaddr={self._mac}")
        inside.ip(f"address add {self._address}/24 dev br-phy", "link set br-phy up")
        self.vswitchd.appctl("tnl/neigh/aging", "3600")
