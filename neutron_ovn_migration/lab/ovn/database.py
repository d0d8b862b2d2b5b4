"""An OVSDB database: one server, or a RAFT cluster."""

import re
from pathlib import Path

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.ovn.daemon import Daemon
from neutron_ovn_migration.lab.sandbox import TIMEOUT, Sandbox, wait_until
from neutron_ovn_migration.ovn.schema import VSWITCH
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.operations import Json
from neutron_ovn_migration.ovsdb.remotes import Remote, Tls
from neutron_ovn_migration.ovsdb.schema import Schema


class Server(Daemon):
    """An ovsdb-server on the file `db` in its folder."""

    def __init__(self, sandbox: Sandbox, folder: Path, tls: Tls | None = None) -> None:
        self.socket = str(folder / "db.sock")
        self.remote = f"unix:{self.socket}"
        arguments = [f"--remote=p{self.remote}", str(folder / "db")]
        if tls:
            arguments += [
                f"--private-key={tls.private_key}",
                f"--certificate={tls.certificate}",
                f"--ca-cert={tls.ca_cert}",
            ]
        super().__init__(sandbox, folder, "ovsdb-server", arguments)

    def listen(self, scheme: str) -> str:
        """Also serve `tcp` or `ssl` on loopback, and return the remote."""
        known = self.log.stat().st_size
        self.appctl("ovsdb-server/add-remote", f"p{scheme}:0:127.0.0.1")
        port = wait_until(
            lambda: re.search(
                rb"listening on port (\d+)", self.log.read_bytes()[known:]
            ),
            "a listening port",
        )[1].decode()
        self._argv.append(f"--remote=p{scheme}:{port}:127.0.0.1")
        return f"{scheme}:127.0.0.1:{port}"


class Database:
    """The running servers of one database, and a way to read and write it."""

    def __init__(
        self,
        sandbox: Sandbox,
        folder: Path,
        schema: Schema,
        schema_file: Path,
        members: int = 1,
        tls: Tls | None = None,
    ) -> None:
        self._sandbox = sandbox
        self._schema = schema
        self._schema_file = schema_file
        self._homes = [folder / str(member) for member in range(members)]
        if schema is VSWITCH:  # As on a real host, beside the switch's sockets.
            self._homes = [folder]
        self._addresses = [f"unix:{home}/raft" for home in self._homes]
        if tls:
            ports = sandbox.reserve_ports(members)
            self._addresses = [f"ssl:127.0.0.1:{port}" for port in ports]
        self._create_files()
        self.servers = [Server(sandbox, home, tls) for home in self._homes]
        self._await_members()

    @property
    def remote(self) -> str:
        return ",".join(server.remote for server in self.servers)

    def leader(self) -> Server:
        return wait_until(
            lambda: next(
                (s for s in self.servers if self._status(s).get("leader")), None
            ),
            f"a {self._schema.title} leader",
        )

    def transact(self, *operations: Json) -> list[Json]:
        """Run raw OVSDB operations in one transaction."""
        with self._connect() as client:
            return client.transact(*operations)

    def rows(self, table: str, columns: list[str], *where: Json) -> list[Json]:
        with self._connect() as client:
            return client.rows(table, columns, *where)

    def _create_files(self) -> None:
        first = self._addresses[0]
        schema_file = str(self._schema_file)
        for home, raft in zip(self._homes, self._addresses, strict=True):
            home.mkdir(parents=True, exist_ok=True)
            if len(self._homes) == 1:
                how = ["create", "db", schema_file]
            elif raft == first:
                how = ["create-cluster", "db", schema_file, raft]
            else:
                how = ["join-cluster", "db", self._schema.name, raft, first]
            self._sandbox.run([programs.require("ovsdb-tool"), *how], home)

    def _await_members(self) -> None:
        wait_until(
            lambda: all(self._status(s).get("connected") for s in self.servers),
            f"the {self._schema.title} servers to join",
        )

    def _connect(self) -> Client:
        return connect(self.remote, self._schema, TIMEOUT, None)

    def _status(self, server: Server) -> Json:
        try:
            with Client(Remote("unix", server.socket), self._schema.name, 1) as client:
                return client.served().get(self._schema.name, {})
        except UnreachableError:
            return {}
