"""The lab as a whole: databases, ovn-northd, chassis and ports."""

import contextlib
from collections.abc import Iterable, Sequence

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.lab import namespace, programs
from neutron_ovn_migration.lab.guests.guest import Port
from neutron_ovn_migration.lab.guests.traveller import Traveller
from neutron_ovn_migration.lab.ovn.daemon import Daemon
from neutron_ovn_migration.lab.ovn.database import Database, Server
from neutron_ovn_migration.lab.ovn.hypervisor import Hypervisor
from neutron_ovn_migration.lab.ovn.link import Link, Tap
from neutron_ovn_migration.lab.ovn.load import costly_acls
from neutron_ovn_migration.lab.ovn.simulated import SimulatedChassis
from neutron_ovn_migration.lab.sandbox import LabError, Sandbox, wait_until
from neutron_ovn_migration.ovn.schema import NORTHBOUND, SOUTHBOUND
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_map,
    atoms,
    insert,
    mutate,
    update,
)
from neutron_ovn_migration.ovsdb.remotes import Databases, Tls


class Lab:
    """A private OVN, for use in a `with` block.

    `datapath` is "netdev" (real packets; needs root), "dummy" or "auto". In the machine
    that tools/test-kernel boots it can be "system", the kernel's, and "auto" is that.
    With `members` above 1, NB and SB are RAFT clusters.
    """

    def __init__(
        self,
        chassis: Sequence[str] = ("src", "dst", "peer"),
        *,
        datapath: str = "auto",
        members: int = 1,
        monitor_all: bool = False,
        tls: Tls | None = None,
    ) -> None:
        if datapath not in ("auto", "netdev", "system", "dummy"):
            raise ConfigError(
                f"the datapath is auto, netdev, system or dummy, not {datapath!r}"
            )
        if datapath == "system" and not namespace.has_own_kernel():
            raise ConfigError(
                "the system datapath is only for the machine of tools/test-kernel"
            )
        #: Why "auto" fell back to the dummy datapath, if it did.
        self.why_dummy = None if datapath == "dummy" else namespace.why_unavailable()
        if datapath != "auto" and self.why_dummy:
            raise ConfigError(
                f"the {datapath} datapath is not available: {self.why_dummy}"
            )
        if datapath == "auto":
            real = "system" if namespace.has_own_kernel() else "netdev"
            datapath = "dummy" if self.why_dummy else real
        self.datapath = datapath
        self.chassis: dict[str, Hypervisor] = {}
        self.ports: dict[str, Port] = {}
        self._names = chassis
        self._members = members
        self._monitor_all = monitor_all
        self._tls = tls
        self._links = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Lab":
        for program in programs.PROGRAMS:
            programs.require(program)
        self._sandbox = Sandbox()
        self._cleanup.callback(self._sandbox.close)
        self.folder = self._sandbox.folder
        try:
            self._start_central()
            self._start_chassis()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    @property
    def databases(self) -> Databases:
        return Databases(nb=self.nb.remote, sb=self.sb.remote)

    @property
    def version(self) -> str:
        """OVN's version, such as "23.03.1"."""
        return self.nbctl("--version").split()[1]

    def link(self, server: Server | str, tap: Tap | None = None) -> Link:
        """A proxy for a server, or for a remote, that can be cut or tapped."""
        self._links += 1
        target = server if isinstance(server, str) else server.remote
        link = Link(target, self.folder / f"link{self._links}", tap)
        self._cleanup.callback(link.close)
        return link

    def nbctl(self, *arguments: str) -> str:
        return self._ctl("ovn-nbctl", self.nb, arguments)

    def sbctl(self, *arguments: str) -> str:
        return self._ctl("ovn-sbctl", self.sb, arguments)

    # Ports.

    def add_ports(
        self,
        *names: str,
        on: str | None = None,
        switch: str = "net",
        external_ids: dict[str, str] | None = None,
    ) -> None:
        """Create VM ports; pin, plug and bind them to the chassis `on`."""
        common = {
            "options": as_map({"requested-chassis": on} if on else {}),
            "external_ids": as_map(external_ids or {}),
        }
        self._insert_ports(switch, dict.fromkeys(names, common))
        if on in self.chassis:
            for name in names:
                self.chassis[on].plug(name)
            self._wait_for_bindings(names, ["up", "==", True])
        elif on:
            self.simulated.bind(on, *names)

    def add_traveller(
        self,
        name: str,
        on: str,
        switch: str = "net",
        external_ids: dict[str, str] | None = None,
    ) -> Traveller:
        """Create a VM port, with a guest that can take its connections to any chassis.

        `external_ids` are for its interface.
        """
        self._insert_ports(
            switch, {name: {"options": as_map({"requested-chassis": on})}}
        )
        inside = namespace.Namespace(self._sandbox)
        guest = Traveller(self.ports[name], inside, self.chassis.values())
        self._cleanup.callback(guest.close)
        guest.plug(on, external_ids=external_ids)
        self._wait_for_bindings([name], ["up", "==", True])
        guest.resume(on)
        return guest

    def add_security_group(self, name: str, ports: Sequence[str], let_in: str) -> None:
        """Add ACLs like Neutron's: all goes out, and answers and `let_in` come in."""
        rules = (
            ("from-lport", "1002", f"inport == @{name} && ip", "allow-related"),
            ("to-lport", "1002", f"outport == @{name} && ({let_in})", "allow-related"),
            ("to-lport", "1001", f"outport == @{name} && ip", "drop"),
        )
        words = (word for rule in rules for word in ("--", "acl-add", name, *rule))
        self.nbctl("pg-add", name, *ports, *words)

    def add_subports(self, parent: str, *names: str, switch: str = "subnet") -> None:
        """Make `parent` a trunk."""
        self._insert_ports(
            switch,
            {
                name: {"parent_name": parent, "tag_request": tag}
                for tag, name in enumerate(names, len(self.ports) + 1)
            },
        )

    def request(self, ports: Iterable[str], *chassis: str) -> None:
        """Write `requested-chassis` as a manager would, and wait until SB has it."""
        ports = list(ports)
        option = as_map({"requested-chassis": ",".join(chassis)})
        changes = [
            ["options", "delete", "requested-chassis"],
            ["options", "insert", option],
        ]
        self.nb.transact(
            *(mutate("Logical_Switch_Port", changes, ["name", "==", p]) for p in ports)
        )
        self._wait_for_bindings(ports, ["options", "includes", option])

    def claimed_by(self, port: str) -> list[str]:
        """The port's additional chassis."""
        names = {
            row["_uuid"][1]: row["name"]
            for row in self.sb.rows("Chassis", ["_uuid", "name"])
        }
        references = self._binding(port, "additional_chassis")
        return sorted(names[uuid] for _, uuid in atoms(references))

    def activated(self, port: str) -> bool:
        return "additional-chassis-activated" in dict(self._binding(port, "options")[1])

    def add_load(self, port: str, flows: int) -> None:
        """Give the port ACLs that cost any chassis that has it about `flows` flows."""
        (member,) = self.nb.rows("Logical_Switch_Port", ["_uuid"], ["name", "==", port])
        group = f"load_{self.ports[port].mac.replace(':', '')}"
        self.nb.transact(*costly_acls(group, member["_uuid"], flows))

    # The counter.

    @property
    def generation(self) -> int:
        """NB_Global.nb_cfg. In the lab only `settle` and `set_generation` move it."""
        return int(self.nb.rows("NB_Global", ["nb_cfg"])[0]["nb_cfg"])

    @property
    def sb_generation(self) -> int:
        return int(self.sb.rows("SB_Global", ["nb_cfg"])[0]["nb_cfg"])

    def set_generation(self, value: int) -> None:
        """Write the counter, as another client or a restore would; wait for SB."""
        self.nb.transact(update("NB_Global", {"nb_cfg": value}))
        wait_until(lambda: self.sb_generation == value, "SB to follow")

    def settle(self) -> None:
        """Bump, and wait until every real chassis has caught up."""
        self.nb.transact(mutate("NB_Global", [["nb_cfg", "+=", 1]]))
        done = ["nb_cfg", ">=", self.generation]

        def caught_up() -> bool:
            rows = self.sb.rows("Chassis_Private", ["name"], done)
            return self.chassis.keys() <= {row["name"] for row in rows}

        wait_until(lambda: self.sb.rows("SB_Global", ["nb_cfg"], done), "ovn-northd")
        wait_until(caught_up, "every chassis to catch up")

    def _start_central(self) -> None:
        self.nb, self.sb = (
            Database(
                self._sandbox,
                self.folder / short,
                schema,
                programs.schema(f"ovn-{short}"),
                self._members,
                self._tls,
            )
            for short, schema in (("nb", NORTHBOUND), ("sb", SOUTHBOUND))
        )
        self.nb.transact(insert("NB_Global", {}))
        self.sb.transact(insert("SB_Global", {}))
        remotes = [f"--ovnnb-db={self.nb.remote}", f"--ovnsb-db={self.sb.remote}"]
        self.northd = Daemon(self._sandbox, self.folder, "ovn-northd", remotes)
        self.simulated = SimulatedChassis(self.sb)

    def _start_chassis(self) -> None:
        fabric = None
        if self.datapath != "dummy" and self._names:
            fabric = namespace.Namespace(self._sandbox)
            fabric.ip("link add fabric type bridge", "link set fabric up")
        settings = {
            "ovn-remote": self.sb.remote,
            "ovn-bridge-datapath-type": "netdev"
            if self.datapath == "netdev"
            else "system",
            "ovn-monitor-all": str(self._monitor_all).lower(),
        }
        for number, name in enumerate(self._names, 1):
            new = Hypervisor(self._sandbox, name, number, self.ports, fabric, settings)
            self._cleanup.callback(new.close)
            for other in self.chassis.values():
                new.learn(other)
                other.learn(new)
            self.chassis[name] = new
        self.settle()

    def _ctl(self, program: str, database: Database, arguments: Sequence[str]) -> str:
        argv = [programs.require(program), f"--db={database.remote}", *arguments]
        return self._sandbox.run(argv, self.folder)

    def _insert_ports(self, switch: str, rows: dict[str, Json]) -> None:
        operations = []
        named = ["name", "==", switch]
        if not self.nb.rows("Logical_Switch", ["name"], named):
            operations.append(insert("Logical_Switch", {"name": switch}))
        for i, (name, columns) in enumerate(rows.items()):
            octets = (len(self.ports) + 1).to_bytes(3, "big")
            port = self.ports[name] = Port(
                name, f"02:00:00:{octets.hex(':')}", "10.{}.{}.{}".format(*octets)
            )
            address = f"{port.mac} {port.ip}"
            row = {"name": name, "addresses": address, "port_security": address}
            operations.append(insert("Logical_Switch_Port", row | columns, f"p{i}"))
        members = ["set", [["named-uuid", f"p{i}"] for i in range(len(rows))]]
        self.nb.transact(
            *operations, mutate("Logical_Switch", [["ports", "insert", members]], named)
        )
        self._wait_for_bindings(rows)

    def _wait_for_bindings(self, ports: Iterable[str], *where: Json) -> None:
        wanted = set(ports)

        def all_there() -> bool:
            rows = self.sb.rows("Port_Binding", ["logical_port"], *where)
            return wanted <= {row["logical_port"] for row in rows}

        wait_until(all_there, f"Port_Binding rows where {list(where)}")

    def _binding(self, port: str, column: str) -> Json:
        for row in self.sb.rows("Port_Binding", [column], ["logical_port", "==", port]):
            return row[column]
        raise LabError(f"port {port!r} has no binding")
