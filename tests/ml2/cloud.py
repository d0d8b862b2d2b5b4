"""Real neutron-servers on the lab's OVN, with a MariaDB of their own.

Nova is a stand-in that records events. There is no Keystone and no message bus.
"""

import contextlib
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pymysql
import requests

from neutron_ovn_migration.lab import Lab, programs, wait_until
from tests.support.http import Recorder

RELEASE = int(metadata.version("neutron").partition(".")[0])
WORKERS = 3
#: Longer than Neutron's send_events_interval of 2 s.
BATCH = 2.6
READY_TIMEOUT = 30
_BIN = Path(sys.executable).parent

_CONFIG = """\
[DEFAULT]
log_file = {folder}/neutron.log
state_path = {folder}
api_paste_config = {prefix}/etc/neutron/api-paste.ini
auth_strategy = noauth
core_plugin = ml2
service_plugins = ovn-router,trunk,qos
transport_url = fake:/
rpc_workers = 0
dhcp_agent_notification = false
vlan_transparent = true
vlan_qinq = true
[database]
connection = mysql+pymysql://root@localhost/neutron?unix_socket={folder}/sql.sock
[oslo_concurrency]
lock_path = {folder}/lock
[oslo_messaging_notifications]
driver = noop
{nova}
[placement]
auth_type = none
endpoint = {nova_url}/placement
[neutron]
auth_type = none
endpoint = {url}
[ml2]
mechanism_drivers = {drivers}
type_drivers = geneve,flat,vlan
tenant_network_types = geneve
extension_drivers = port_security,qos
[ml2_type_geneve]
vni_ranges = 1:1000
max_header_size = 38
[ml2_type_vlan]
network_vlan_ranges = provider:1:1000
[ovn]
ovn_nb_connection = {nb}
ovn_sb_connection = {sb}
ovsdb_connection_timeout = 8
ovsdb_retry_max_interval = 1
ovs_create_tap = {create_tap}
dns_servers = 127.0.0.1
[ovn_migration]
ready_timeout = {ready_timeout}
on_timeout = fail
"""


class Cloud:
    def __init__(
        self,
        *,
        plugin,
        create_tap=True,
        servers=1,
        workers=WORKERS,
        members=1,
        chassis=("src", "dst"),
    ):
        self._chassis = chassis
        self._servers, self._workers, self._members = servers, workers, members
        self.plugin, self.create_tap = plugin, create_tap
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def api(self, method, path, body=None, url=None):
        response = requests.request(
            method,
            f"{url or self.url}/v2.0/{path}",
            json=body,
            headers={"X-Roles": "admin,service"},
            timeout=60,
        )
        if not response.ok:
            raise requests.HTTPError(response.text, response=response)
        return response.json() if response.content else None

    def create(self, kind, **fields):
        return self.api("POST", f"{kind}s", {kind: {"project_id": "lab", **fields}})[
            kind
        ]

    @property
    def log(self):
        return (self.folder / "neutron.log").read_text()

    @property
    def workers(self):
        """Their PIDs, by server."""
        children = [Path(f"/proc/{p.pid}/task/{p.pid}/children") for p in self._uwsgis]
        return [list(map(int, path.read_text().split())) for path in children]

    @property
    def leader(self):
        """The PID of the worker that last said that it runs the engine."""
        return int(
            re.findall(r" (\d+) INFO .* This worker runs the engine", self.log)[-1]
        )

    def restart(self, extra="", prelude="", workers=None):
        """Start the API with more configuration, and Python to run before Neutron."""
        self._stop_api()
        self.altered, workers = (
            bool(extra or prelude or workers),
            workers or self._workers,
        )
        (self.folder / "extra.conf").write_text(extra)
        (self.folder / "app.py").write_text(
            f"{prelude}\nfrom neutron.wsgi.api import application\n"
        )
        (self.folder / "neutron.log").touch()
        known = len(self.log)
        self._uwsgis = [self._serve(n, workers) for n in range(self._servers)]

        def all_up():
            output = (self.folder / "uwsgi.log").read_text()
            for uwsgi in self._uwsgis:
                assert uwsgi.poll() is None, output[-2000:] + self.log[-6000:]
            started = self.log[known:].count("finished the post initialization")
            return started >= workers * self._servers

        wait_until(all_up, "Neutron's workers", 240)
        for url in reversed(self.urls[: self._servers]):
            self.url = url
            wait_until(self._answers, "Neutron's API")
            self._warm_up(workers)
        return known

    def _serve(self, number, workers):
        own = f"server{number}.conf"
        (self.folder / own).write_text(
            f"[DEFAULT]\nhost = lab{number}\napi_workers = {workers}\n"
            + self._own_options(number)
        )
        # Neutron keeps marker files, named after its parent's PID, in TMPDIR.
        (scratch := self.folder / f"tmp{time.monotonic_ns()}").mkdir()
        ovs_programs = Path(programs.require("ovsdb-client")).parent
        return self.lab._sandbox.spawn(
            [
                *("env", f"TMPDIR={scratch}", f"OS_NEUTRON_CONFIG_DIR={self.folder}"),
                f"OS_NEUTRON_CONFIG_FILES=neutron.conf;{own};extra.conf",
                f"PATH={ovs_programs}:{os.environ['PATH']}",
                *(
                    _BIN / "uwsgi",
                    "--http-socket",
                    self.urls[number].removeprefix("http://"),
                ),
                *("--wsgi-file", "app.py", "--virtualenv", sys.prefix),
                *("--master", "--lazy-apps", "--need-app", "--die-on-term"),
                *("--enable-threads", "--processes", str(workers)),
                *("--buffer-size", "65535", "--worker-reload-mercy", "1"),
                *("--add-header", "Connection: close"),
                *("--set", f"start-time={int(time.time())}"),
            ],
            self.folder,
            self.folder / "uwsgi.log",
        )

    def _own_options(self, number):
        return ""

    def _answers(self):
        with contextlib.suppress(requests.RequestException):
            return self.api("GET", "networks")

    def _warm_up(self, workers):
        """A worker loads its policy at its first request, and may refuse that one."""
        with ThreadPoolExecutor(2 * workers) as pool:
            for _ in range(8 * workers):
                pool.submit(self._answers)

    def _stop_api(self):
        for uwsgi in self._uwsgis:
            uwsgi.send_signal(signal.SIGTERM)
        for uwsgi in self._uwsgis:
            uwsgi.wait(60)

    def _start(self):
        self._uwsgis = []
        self.lab = self._stack.enter_context(
            Lab(self._chassis, datapath="dummy", members=self._members)
        )
        self.nova = self._stack.enter_context(contextlib.closing(Recorder()))
        self.folder = self.lab.folder / "neutron"
        (self.folder / "lock").mkdir(parents=True)
        self.nb_link = self.lab.link(self.lab.nb.leader())
        self.sb_link = self.lab.link(self.lab.sb.leader())
        ports = self.lab._sandbox.reserve_ports(self._servers)
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.url = self.urls[0]
        self.config = self.folder / "neutron.conf"
        self.config.write_text(
            _CONFIG.format(
                folder=self.folder,
                prefix=sys.prefix,
                url=self.url,
                nova=self.nova.nova_config(),
                nova_url=self.nova.url,
                drivers="ovn,ovn-migration" if self.plugin else "ovn",
                nb=self.lab.nb.remote if self._members > 1 else self.nb_link.remote,
                sb=self.sb_link.remote,
                create_tap=self.create_tap,
                ready_timeout=READY_TIMEOUT,
            )
        )
        self._start_sql()
        self.tool("neutron-db-manage", "upgrade", "heads")
        self.restart()
        self.network = self.create("network")["id"]
        self.create("subnet", network_id=self.network, ip_version=4, cidr="10.0.0.0/20")

    def sql(self, statement, *values):
        path = str(self.folder / "sql.sock")
        with pymysql.connect(user="root", unix_socket=path, database="neutron") as db:
            db.cursor().execute(statement, values)
            db.commit()

    def tool(self, name, *arguments):
        argv = [_BIN / name, "--config-file", self.config, *arguments]
        return self.lab._sandbox.run(argv, self.folder)

    def _start_sql(self):
        (data := self.folder / "sql").mkdir()
        path = str(self.folder / "sql.sock")
        server = programs.find("mariadbd")
        assert server, "these tests need mariadbd; tools/test-neutron installs it"
        self.lab._sandbox.spawn(
            [
                *(server, "--no-defaults", f"--datadir={data}", f"--socket={path}"),
                *("--skip-networking", "--skip-grant-tables"),
                *("--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0"),
                *(["--user=root"] if os.geteuid() == 0 else []),
            ],
            self.folder,
            self.folder / "sql.log",
        )

        def connect():
            with contextlib.suppress(pymysql.Error, OSError):
                return pymysql.connect(user="root", unix_socket=path)

        with wait_until(connect, "MariaDB") as connection:
            connection.query("CREATE DATABASE neutron CHARACTER SET utf8mb3")
