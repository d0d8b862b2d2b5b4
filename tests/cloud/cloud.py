"""A whole OpenStack cloud on one machine. Every step can be repeated."""

import contextlib
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openstack
import pymysql

from neutron_ovn_migration.lab import debian, programs, wait_until
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.remotes import Remote
from tests.cloud import settings
from tests.cloud.contents import NETWORKS, peer_mac
from tests.cloud.nodes import Node
from tests.cloud.settings import API, PASSWORD

_DATABASES = (
    "keystone",
    "glance",
    "placement",
    "nova",
    "nova_api",
    "nova_cell0",
    "neutron",
)
_NEUTRON_WORKERS = (
    "neutron-rpc-server",
    "neutron-periodic-workers",
    "neutron-ovn-maintenance-worker",
)
_ERLANG = (
    "base crypto asn1 eldap inets mnesia os-mon parsetools public-key runtime-tools"
)
_RABBITMQ = ["rabbitmq-server"]
_RABBITMQ += [
    f"erlang-{part}" for part in f"{_ERLANG} ssl syntax-tools tools xmerl".split()
]
_PATIENCE = 400
#: A userspace switch reads a new TAP's flags and writes them back with PROMISC, which
#: now and then undoes os-vif's "up". The kernel's switch does not.
_KEEP_TAPS_UP = """
ip -oneline monitor link | while read -r _ name flags _; do
    case $name$flags in tap*PROMISC\\>) ip link set "${name%:}" up ;; esac
done
"""
#: QEMU before 9.0 loses some of an emulated guest's writes in a migration, unless the size
#: of its memory is odd. libvirt rounds that, so this adds 8 KiB.
_ODD_QEMU = """#!/bin/bash
for word; do
    if [[ ${words[*]: -1} == -m ]]; then
        word=$((word * 1024 + 8))k
    elif [[ $word =~ ^(.*memory-backend-ram.*size.:)([0-9]+)(.*)$ ]]; then
        word=${BASH_REMATCH[1]}$((BASH_REMATCH[2] + 8192))${BASH_REMATCH[3]}
    fi
    words+=("$word")
done
exec /usr/bin/qemu-system-x86_64 "${words[@]}"
"""


class Cloud:
    def __init__(self, home):
        self.home, self._began = Path(home).resolve(), time.monotonic()
        self.ctl, self.gateway = Node(self.home, "ctl", 1), Node(self.home, "gw", 10)
        self.computes = [Node(self.home, f"hv{n}", 10 + n) for n in (1, 2, 3)]
        self.nodes = {n.name: n for n in (self.ctl, self.gateway, *self.computes)}
        self.nb, self.sb = (f"unix:{self.ctl.folder}/{db}.sock" for db in ("nb", "sb"))
        self.neutron_files = [
            f"--config-file={self.ctl.folder}/neutron/{name}"
            for name in ("neutron.conf", "ml2_conf.ini")
        ]
        self.ctl.env |= {
            "OS_AUTH_URL": f"http://{API}:5000/v3",
            "OS_USERNAME": "admin",
            "OS_PASSWORD": PASSWORD,
            "OS_PROJECT_NAME": "admin",
            "OS_USER_DOMAIN_ID": "default",
            "OS_PROJECT_DOMAIN_ID": "default",
            "OS_REGION_NAME": "RegionOne",
            "OVN_NB_DB": self.nb,
            "OVN_SB_DB": self.sb,
            "CLOUD_DIR": str(self.home),
        }

    def up(self):
        self._prepare()
        self._start_infrastructure()
        for node in (self.gateway, *self.computes):
            self._start_chassis(node)
        self._say("OVN, MariaDB and RabbitMQ run")
        self._start_controller()
        self._say("The APIs answer")
        for node in self.computes:
            self._start_compute(node)
        for part in ("image", "networks"):
            self._once(part, self._fill, part)
        self._plug_peers()
        count = "SELECT COUNT(*) FROM nova.compute_nodes"
        self._await(lambda: self.sql(count)[0][0] == len(self.computes), "the computes")
        self._once("hosts", self._nova_manage, "cell_v2", "discover_hosts")
        self._say("The cloud is up")

    def start_host(self, node):
        """A compute that has been powered off. It does not wait for Nova."""
        self._start_chassis(node)
        self._start_compute(node)
        self.start_agent(node)

    def start_agent(self, node, *flags):
        own = ["--ovs", f"unix:{node.folder}/ovs.sock", *flags]
        node.serve("agent", "neutron-ovn-migration", "chassis", "agent", *own)

    def down(self):
        for node in reversed(self.nodes.values()):
            node.power_off()

    def use_neutron(self, *, driver, more=""):
        """Restart it if it runs otherwise. `more` goes at the end of ml2_conf.ini."""
        files = settings.neutron(self.home, driver, more)
        if all((self.ctl.folder / path).read_text() == files[path] for path in files):
            return
        for service in ("neutron", *_NEUTRON_WORKERS):
            self.ctl.stop(service)
        # Workers that were killed would keep their share of it for two minutes.
        self.sql("DELETE FROM neutron.ovn_hash_ring")
        _write(self.ctl.folder, files)
        known = self.ctl.log("neutron").stat().st_size
        self._start_neutron()

        def started():
            log = self.ctl.log("neutron").read_bytes()[known:]
            assert b"failed loading app" not in log, log[-3000:].decode()
            return log.count(b"finished the post initialization") >= 2

        self._await(started, "Neutron's workers")
        self._await_port(9696)
        # A worker loads its policy at its first request, and hides every row from
        # the requests that its other threads serve meanwhile.
        neutron = openstack.connect("envvars").network
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(neutron.get, ["/networks"] * 24))

        def events():
            return self.ctl.log("neutron").read_bytes().count(b"Nova event")

        def quiet():
            before = events()
            time.sleep(4)  # Twice the interval of its batches.
            return events() == before

        # It announces every port to Nova again, which a test would take for its own.
        self._await(quiet, "Neutron's first events")

    @contextlib.contextmanager
    def chassis_agents(self, options=""):
        """One on each compute meanwhile, with these lines in [ovn_migration_chassis]."""
        try:
            for node in self.computes:
                flags = []
                if options:
                    file = node.folder / "chassis.conf"
                    file.write_text(f"[ovn_migration_chassis]\n{options}\n")
                    flags += ["--config-file", file]
                node.log("agent").write_text("")
                self.start_agent(node, *flags)
            for node in self.computes:
                log = node.log("agent")
                wait_until(lambda log=log: "Watching chassis" in log.read_text(), log)
            yield
        finally:
            for node in self.computes:
                node.signal("agent", signal.SIGTERM)  # Else its keys would stay in SB.
                wait_until(lambda node=node: not node.signal("agent", 0), "its end")

    @contextlib.contextmanager
    def hooks(self, options=""):
        """On each compute meanwhile. A node has an /etc/libvirt and a /run of its own."""
        try:
            for node in self.computes:
                node.run("neutron-ovn-migration", "chassis", "hook", "install")
                node.sh(f"kill -HUP $(cat {node.folder}/libvirtd.group.pid)")
            with self.chassis_agents(options):
                yield
        finally:
            for node in self.computes:
                node.run("neutron-ovn-migration", "chassis", "hook", "remove")

    @contextlib.contextmanager
    def permitting_post_copy(self):
        self._restart_computes("[libvirt]\nlive_migration_permit_post_copy = true\n")
        try:
            yield
        finally:
            self._restart_computes("")

    def _restart_computes(self, more):
        known = {
            node: node.log("nova-compute").stat().st_size for node in self.computes
        }
        for node in self.computes:
            node.stop("nova-compute")
            self._start_compute(node, more)
        for node, size in known.items():
            log, line = node.log("nova-compute"), b"Looking for unclaimed instances"
            self._await(
                lambda f=log, n=size, x=line: x in f.read_bytes()[n:], node.name
            )
        time.sleep(5)  # For them to listen on the bus.

    def sql(self, statement):
        path = str(self.ctl.folder / "sql.sock")
        with pymysql.connect(user="root", unix_socket=path, autocommit=True) as server:
            (cursor := server.cursor()).execute(statement)
            return cursor.fetchall()

    def northbound(self):
        return Client(
            Remote("unix", self.nb.removeprefix("unix:")), "OVN_Northbound", 120
        )

    def ovn(self, program, *arguments):
        return self.ctl.run(programs.require(program), *arguments).stdout.strip()

    def _prepare(self):
        for folder in ("lock", "instances", "bin", "done"):
            (self.home / folder).mkdir(parents=True, exist_ok=True)
        # Only unpacked, since Debian's packages would start services.
        if not programs.cache("rabbitmq").exists():
            debian.fetch(programs.cache("rabbitmq"), _RABBITMQ, [])
        hosts = [f"{node.address} {name}\n" for name, node in self.nodes.items()]
        script = Path(__file__).with_name("remote_copy.py")
        copy = f"#!/bin/sh\nexec {sys.executable} {script} {self.home}"
        _write(
            self.home,
            {
                "hosts": "".join(["127.0.0.1 localhost\n", *hosts]),
                # libvirt looks this user up before it reads that it is to use root.
                "passwd": "root:x:0:0::/root:/bin/sh\nlibvirt-qemu:x:999:999::/:/bin/false\n",
                "group": "root:x:0:\nlibvirt-qemu:x:999:\nkvm:x:998:\n",
                # Debian's own script names /usr/lib.
                "bin/erl": '#!/bin/sh\nEMU=beam PROGNAME=erl exec "$BINDIR/erlexec" "$@"\n',
                "bin/qemu-system-x86_64": _ODD_QEMU,
                "bin/ssh": f'{copy} ssh "$@"\n',
                "bin/scp": f'{copy} scp "$@"\n',
            },
        )
        for program in (self.home / "bin").iterdir():
            program.chmod(0o755)
        _write(self.ctl.folder, settings.controller(self.home))
        if not (self.ctl.folder / "neutron").exists():
            _write(self.ctl.folder, settings.neutron(self.home, True, ""))

    def _start_infrastructure(self):
        ctl, folder = self.ctl, self.ctl.folder
        if ctl.power_on():
            # Management, the tunnels' underlay, and the provider network's router.
            ctl.sh(
                f"""for name in mgmt fabric public; do
                    ip link add $name type bridge; ip link set $name up
                done
                ip link set mgmt address 02:fb:00:00:00:01
                ip link set public address 02:fb:00:00:00:02
                ip address add {API}/24 dev mgmt; ip address add 192.0.2.1/24 dev public
                ethtool -K public tx off"""
            )
        rabbit, unpacked = (
            folder / "rabbit",
            programs.cache("rabbitmq") / "root/usr/lib",
        )
        erlang = next(unpacked.glob("erlang/erts-*/bin"))
        ctl.serve("epmd", erlang / "epmd")
        ctl.serve(
            "rabbit",
            next(unpacked.glob("rabbitmq/lib/*/sbin/rabbitmq-server")),
            ROOTDIR=unpacked / "erlang",
            BINDIR=erlang,
            ERL_CRASH_DUMP=rabbit / "crash.dump",
            PATH=f"{self.home}/bin:{os.environ['PATH']}",
            HOME=rabbit,
            RABBITMQ_NODENAME="rabbit@localhost",
            RABBITMQ_CONFIG_FILE=rabbit / "rabbitmq.conf",
            RABBITMQ_ENABLED_PLUGINS_FILE=rabbit / "plugins",
            RABBITMQ_MNESIA_BASE=rabbit,
            RABBITMQ_LOG_BASE=rabbit,
            # Erlang's idle schedulers would spin.
            ERL_FLAGS="+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        )
        (folder / "sql").mkdir(exist_ok=True)
        ctl.serve(
            "sql",
            *(programs.require("mariadbd"), "--no-defaults", "--user=root"),
            *(f"--datadir={folder}/sql", f"--socket={folder}/sql.sock"),
            *("--skip-networking", "--skip-grant-tables", "--max-connections=500"),
            # Making the schemas would take minutes of waiting for the disk.
            *("--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0"),
            "--debug-no-sync",
        )
        for db in ("nb", "sb"):
            self._start_ovsdb(ctl, db, f"ovn-{db}")
        ctl.serve("northd", programs.require("ovn-northd"), "-vsyslog:off")
        self._await((folder / "sql.sock").exists, "MariaDB")
        self._await(self._sql_answers, "MariaDB")
        for name in _DATABASES:
            self.sql(f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb3")

    def _sql_answers(self):
        try:
            return self.sql("SELECT 1")
        except pymysql.OperationalError:
            return False

    def _start_ovsdb(self, node, name, schema):
        base = node.folder / name
        if not base.with_suffix(".db").exists():
            tool = programs.require("ovsdb-tool")
            node.run(tool, "create", f"{base}.db", programs.schema(schema))
        node.serve(
            name,
            *(programs.require("ovsdb-server"), f"{base}.db", "-vsyslog:off"),
            f"--remote=punix:{base}.sock",
        )
        ask = (programs.require("ovsdb-client"), "list-dbs", f"unix:{base}.sock")
        self._await(lambda: node.succeeds(*ask), f"{name} on {node.name}")

    def _start_chassis(self, node):
        if not node.power_on():
            return
        for device, bridge in (
            ("mgmt", "mgmt"),
            ("underlay", "fabric"),
            ("provider", "public"),
        ):
            node.connect(device, self.ctl, end := f"{bridge}-{node.name}")
            self.ctl.run("ip", "link", "set", end, "master", bridge)
        self._start_ovsdb(node, "ovs", "vswitch")
        external_ids = {
            "system-id": node.uuid,
            "hostname": node.name,
            "ovn-remote": self.sb,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": _tunnel(node)[0],
            "ovn-bridge-datapath-type": "netdev",  # There may be no kernel module.
            "ovn-bridge-mappings": "public:br-ex",
            "ovn-cms-options": "enable-chassis-as-gw"
            if node is self.gateway
            else "none",
        }
        self.vsctl(
            node,
            *("--no-wait", "init", "--", "set", "Open_vSwitch", "."),
            *(f'external_ids:{key}="{value}"' for key, value in external_ids.items()),
        )
        self.start_switch(node)
        node.serve("taps", "bash", "-c", _KEEP_TAPS_UP)
        # A userspace tunnel leaves through a bridge that has its address.
        for bridge, device in (("br-phy", "underlay"), ("br-ex", "provider")):
            self.vsctl(
                node,
                *("--may-exist", "add-br", bridge, "--", "set", "Bridge", bridge),
                *(
                    "datapath_type=netdev",
                    "--",
                    "--may-exist",
                    "add-port",
                    bridge,
                    device,
                ),
            )
        # After a power cut the database has it, so ovs-vsctl has not waited.
        self._await(lambda: node.succeeds("ip", "link", "show", "br-phy"), "br-phy")
        address, mac = _tunnel(node)
        self.vsctl(node, "set", "Bridge", "br-phy", f'other_config:hwaddr="{mac}"')
        node.sh(
            f"""ip address add {node.address}/24 dev mgmt
            echo 8 >/proc/sys/net/ipv4/conf/underlay/arp_ignore
            ip address add {address}/24 dev br-phy; ip link set br-phy up"""
        )
        # The switch drops the packet that makes it look a neighbour up.
        pid = (node.folder / "ovs-vswitchd.pid").read_text().strip()
        control = f"{node.folder}/ovs-vswitchd.{pid}.ctl"
        with Client(Remote("unix", control), "", 30) as switch:
            switch.call("tnl/neigh/aging", "3600")
            for other in (self.gateway, *self.computes):
                switch.call("tnl/neigh/set", "br-phy", *_tunnel(other))
        self.start_ovn_controller(node)

    def start_switch(self, node):
        remote = f"unix:{node.folder}/ovs.sock"
        node.serve(
            *("ovs-vswitchd", programs.require("ovs-vswitchd"), remote),
            *("--disable-system", "-vsyslog:off", "--pidfile"),
        )

    def start_ovn_controller(self, node):
        remote = f"unix:{node.folder}/ovs.sock"
        node.serve(
            *("ovn-controller", programs.require("ovn-controller"), remote),
            *("--pidfile", "-vsyslog:off"),
        )

    def recompute(self, host):
        folder = self.nodes[host].folder
        pid = (folder / "ovn-controller.group.pid").read_text().strip()
        with Client(
            Remote("unix", f"{folder}/ovn-controller.{pid}.ctl"), "", 120
        ) as control:
            control.call("inc-engine/recompute")

    def vsctl(self, node, *arguments):
        database = f"--db=unix:{node.folder}/ovs.sock"
        return node.run(
            programs.require("ovs-vsctl"), database, "--timeout=120", *arguments
        )

    def _start_controller(self):
        ctl, folder = self.ctl, self.ctl.folder
        with ThreadPoolExecutor(2) as pool:
            schemas = [
                pool.submit(self._once, name, getattr(self, f"_set_up_{name}"))
                for name in ("neutron", "keystone", "nova", "others")
            ]
        for schema in schemas:
            schema.result()
        self._serve_api("keystone", 5000, "keystone.wsgi.api")
        self._await_port(5000)
        self._once("catalog", self._fill, "catalog")
        self._serve_api("placement", 8778, "placement.wsgi.api")
        self._serve_api("glance", 9292, "glance.wsgi.api")
        self._start_neutron()
        self._await_port(8778)
        self._await(
            lambda: ctl.succeeds("bash", "-c", f": </dev/tcp/{API}/5672"), "RabbitMQ"
        )
        for service in ("nova-conductor", "nova-scheduler"):
            ctl.serve(service, service, f"--config-file={folder}/nova/nova.conf")
        self._serve_api("nova", 8774, "nova.wsgi.osapi_compute")
        self._serve_api("nova", 8775, "nova.wsgi.metadata", service="nova-metadata")
        for port in (9292, 9696, 8774, 8775):
            self._await_port(port)

    def _set_up_keystone(self):
        manage = (
            "keystone-manage",
            f"--config-file={self.ctl.folder}/keystone/keystone.conf",
        )
        self.ctl.run(*manage, "db_sync")
        for keys in ("fernet_setup", "credential_setup"):
            self.ctl.run(*manage, keys, "--keystone-user=root", "--keystone-group=root")
        self.ctl.run(
            *(*manage, "bootstrap", f"--bootstrap-password={PASSWORD}"),
            "--bootstrap-region-id=RegionOne",
            *(
                f"--bootstrap-{i}-url=http://{API}:5000/v3"
                for i in ("public", "internal")
            ),
        )

    def _set_up_neutron(self):
        self.ctl.run("neutron-db-manage", *self.neutron_files, "upgrade", "heads")

    def _set_up_nova(self):
        cell0 = f"--database_connection={settings.nova_cell0(self.home)}"
        self._nova_manage("api_db", "sync")
        self._nova_manage("cell_v2", "map_cell0", cell0)
        self._nova_manage("cell_v2", "create_cell", "--name=cell1")
        self._nova_manage("db", "sync")

    def _set_up_others(self):
        option = f"--config-file={self.ctl.folder}"
        self.ctl.run("glance-manage", f"{option}/glance/glance-api.conf", "db_sync")
        self.ctl.run(
            "placement-manage", f"{option}/placement/placement.conf", "db", "sync"
        )

    def _nova_manage(self, *words):
        self.ctl.run(
            "nova-manage", f"--config-file={self.ctl.folder}/nova/nova.conf", *words
        )

    def _fill(self, part):
        self.ctl.run(sys.executable, "-W", "ignore", "-m", "tests.cloud.contents", part)

    def _serve_api(self, name, port, module, workers=1, service=None, **env):
        folder = self.ctl.folder / name
        for paste in Path(sys.prefix, "etc", name).glob("*paste.ini"):
            shutil.copy(paste, folder)
        self.ctl.serve(
            service or name,
            *("uwsgi", f"--http-socket={API}:{port}", f"--module={module}:application"),
            *(f"--virtualenv={sys.prefix}", f"--pythonpath={folder}"),
            *("--master", "--lazy-apps", "--need-app", "--die-on-term"),
            *(f"--processes={workers}", "--threads=6", "--buffer-size=65535"),
            *("--add-header=Connection: close", "--http-auto-chunked"),
            *("--http-chunked-input", "--disable-logging"),
            f"--set=start-time={int(time.time())}",
            **{f"OS_{name.upper()}_CONFIG_DIR": folder},
            **env,
        )

    def _start_neutron(self):
        # Neutron keeps files named after its parent's PID in TMPDIR.
        (scratch := self.ctl.folder / f"neutron/tmp{time.monotonic_ns()}").mkdir()
        files = "neutron.conf;ml2_conf.ini"
        self._serve_api(
            "neutron", 9696, "fair", 2, TMPDIR=scratch, OS_NEUTRON_CONFIG_FILES=files
        )
        for worker in _NEUTRON_WORKERS:
            self.ctl.serve(worker, worker, *self.neutron_files)

    def _start_compute(self, node, more=""):
        folder = node.folder
        _write(folder, settings.compute(self.home, node, more))
        if not node.signal("libvirtd", 0):
            # libvirt refuses to migrate on a shared folder that is not NFS or the like.
            mounts = {
                "instances": self.home / "instances",
                "libvirt/etc": "/etc/libvirt",
            }
            mounts |= {
                f"libvirt/{d}": f"/var/{d}/libvirt" for d in ("lib", "log", "cache")
            }
            for own, shared in mounts.items():
                node.run("mkdir", "-p", folder / own, shared)
                node.run("mount", "--bind", folder / own, shared)
            node.serve("virtlogd", "virtlogd")
            path = f"{self.home}/bin:{os.environ['PATH']}"
            node.serve("libvirtd", "libvirtd", "--listen", PATH=path)
        uri = f"qemu+unix:///system?socket={folder}/run/libvirt/libvirt-sock"
        self._await(lambda: node.succeeds("virsh", "-c", uri, "version"), "libvirt")
        node.serve(
            *("nova-compute", "nova-compute", f"--config-file={folder}/nova/nova.conf"),
            PATH=f"{self.home}/bin:{os.environ['PATH']}",
        )

    def _plug_peers(self):
        for number in NETWORKS:
            if self.ctl.succeeds("ip", "link", "show", name := f"peer{number}"):
                continue
            ((port,),) = self.sql(f"SELECT id FROM neutron.ports WHERE name = '{name}'")
            self.gateway.connect(name, self.ctl, name)
            self.ctl.sh(
                f"""ip link set {name} address {peer_mac(number)} mtu 1442
                ip address add 10.0.{number}.250/24 dev {name}; ethtool -K {name} tx off"""
            )
            self.vsctl(
                self.gateway,
                *("--may-exist", "add-port", "br-int", name, "--", "set", "Interface"),
                *(name, f"external_ids:iface-id={port}"),
            )

    def _once(self, name, step, *arguments):
        if not (done := self.home / "done" / name).exists():
            step(*arguments)
            done.touch()

    def _await(self, probe, what):
        # Slowly, since most probes start a program.
        what = f"{what}; the logs are in {self.home}"
        wait_until(lambda: probe() or time.sleep(0.5), what, _PATIENCE)

    def _await_port(self, port):
        request = (
            f"exec 3<>/dev/tcp/{API}/{port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3"
        )
        ask = ("timeout", "120", "bash", "-c", f"{request}; grep -q ^HTTP <&3")
        self._await(lambda: self.ctl.succeeds(*ask), f"port {port}")

    def _say(self, text):
        print(f"[{time.monotonic() - self._began:3.0f} s] {text}", file=sys.stderr)


def _tunnel(node):
    return f"203.0.113.{node.number}", f"02:fa:00:00:00:{node.number:02x}"


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
