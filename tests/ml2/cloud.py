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
from tests.support.busy import add_ballast
from tests.support.http import Recorder

RELEASE = int(metadata.version("neutron").partition(".")[0])
#: Whether this Neutron can have Nova make a TAP beforehand, which the barrier needs.
HAS_TAP = RELEASE >= 28
#: Neutron 26 can run either way.
EVENTLET = RELEASE < 26 or bool(os.environ.get("NEUTRON_EVENTLET"))
WORKERS = 3
#: Longer than Neutron's send_events_interval of 2 s.
BATCH = 2.6
READY_TIMEOUT = 30
_BIN = Path(sys.executable).parent

_STARTED = r" (\d+) INFO .*WorkerService process has finished the post init"
_UWSGI_APP = "{}\nfrom neutron.wsgi.api import application\n"
_EVENTLET_APP = """import neutron.cmd.eventlet
{}
from neutron.cmd.eventlet.server import main
main()
"""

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
    #: Seconds for which a request may go unanswered.
    api_timeout = 60

    def __init__(
        self,
        *,
        plugin,
        create_tap=True,
        servers=1,
        workers=WORKERS,
        members=1,
        chassis=("src", "dst"),
        ballast=False,
        datapath="dummy",
    ):
        """With `ballast`, its databases can be made busy."""
        self._chassis, self._ballast, self._datapath = chassis, ballast, datapath
        self._servers, self._workers, self._members = servers, workers, members
        self.plugin, self.create_tap = plugin, create_tap and HAS_TAP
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
            timeout=self.api_timeout,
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
    def children(self):
        """The PIDs of each server's child processes."""
        paths = [Path(f"/proc/{p.pid}/task/{p.pid}/children") for p in self._masters]
        return [[int(pid) for pid in path.read_text().split()] for path in paths]

    @property
    def workers(self):
        """The PIDs of the API workers that have started, by server."""
        started = re.findall(_STARTED, self.log)
        return [[pid for pid in each if str(pid) in started] for each in self.children]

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
        app = _EVENTLET_APP if EVENTLET else _UWSGI_APP
        (self.folder / "app.py").write_text(app.format(prelude))
        (self.folder / "neutron.log").touch()
        known = len(self.log)
        self._masters = [self._serve(n, workers) for n in range(self._servers)]

        def all_up():
            output = (self.folder / "server.log").read_text()
            for master in self._masters:
                assert master.poll() is None, output[-2000:] + self.log[-6000:]
            started = len(re.findall(_STARTED, self.log[known:]))
            return started >= workers * self._servers

        wait_until(all_up, "Neutron's workers", 240)
        for url in reversed(self.urls[: self._servers]):
            self.url = url
            wait_until(self._answers, "Neutron's API")
            self._warm_up(workers)
        return known

    def _serve(self, number, workers):
        own = f"server{number}.conf"
        address = self.urls[number].removeprefix("http://")
        host, port = address.split(":")
        (self.folder / own).write_text(
            f"[DEFAULT]\nhost = lab{number}\napi_workers = {workers}\n"
            f"bind_host = {host}\nbind_port = {port}\n" + self._own_options(number)
        )
        # Neutron keeps marker files, named after its parent's PID, in TMPDIR.
        (scratch := self.folder / f"tmp{time.monotonic_ns()}").mkdir()
        ovs_programs = Path(programs.require("ovsdb-client")).parent
        files = ("neutron.conf", own, "extra.conf")
        argv = [
            *("env", f"TMPDIR={scratch}", f"OS_NEUTRON_CONFIG_DIR={self.folder}"),
            f"OS_NEUTRON_CONFIG_FILES={';'.join(files)}",
            f"PATH={ovs_programs}:{os.environ['PATH']}",
        ]
        if EVENTLET:
            argv += [sys.executable, "app.py"]
            argv += [f"--config-file={self.folder / name}" for name in files]
        else:
            argv += [
                *(_BIN / "uwsgi", "--http-socket", address),
                *("--wsgi-file", "app.py", "--virtualenv", sys.prefix),
                *("--master", "--lazy-apps", "--need-app", "--die-on-term"),
                *("--enable-threads", "--processes", str(workers)),
                *("--buffer-size", "65535", "--worker-reload-mercy", "1"),
                *("--add-header", "Connection: close"),
                *("--set", f"start-time={int(time.time())}"),
            ]
        return self.lab._sandbox.spawn(argv, self.folder, self.folder / "server.log")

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
        for master in self._masters:
            master.send_signal(signal.SIGTERM)
        for master in self._masters:
            master.wait(60)

    def _start(self):
        self._masters = []
        self.lab = self._stack.enter_context(
            Lab(self._chassis, datapath=self._datapath, members=self._members)
        )
        if self._ballast:
            add_ballast(self.lab)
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
