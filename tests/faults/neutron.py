"""A manager that is real Neutron with the driver: two servers, with two workers each.

The first server speaks to SB's members, and the second to a real relay.
"""

import contextlib
import datetime
import math
import random
import re
import time
import uuid

import requests

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.guests.guest import Port
from neutron_ovn_migration.lab.ovn.daemon import Daemon
from tests.chassis.provider import Provider
from tests.faults import faults
from tests.faults import neutron_faults as own
from tests.faults.campaign import GATEWAY, HOSTS
from tests.faults.guests import SERVICES
from tests.faults.manager import Manager
from tests.faults.oracle import NEUTRON
from tests.ml2.cloud import BATCH, Cloud

#: The other tests shorten the three timeouts.
_SETTINGS = """
[ovn]
enable_distributed_floating_ip = true
ovsdb_connection_timeout = 180
ovsdb_retry_max_interval = 180
[ovn_migration]
ready_timeout = 120
"""
#: A write past the limit then fails, as on a full disk, and does not end the process.
_PRELUDE = "import signal\nsignal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
_SPELL = re.compile(
    r"^(\S+ \S+) (\d+) .* ovn-migration has (no working engine|a working engine again)",
    re.MULTILINE,
)


class _ClusteredCloud(Cloud):
    """Its servers reach RAFT clusters through links that a fault can cut."""

    #: Nova has no limit by default. A request that is given up on would still take
    #: effect, after the rollback or in the next attempt.
    api_timeout = 600

    def __init__(self, sabotage, driver):
        super().__init__(
            plugin=driver,
            servers=2,
            workers=2,
            members=3,
            chassis=(*HOSTS, GATEWAY),
            ballast=True,
            datapath="netdev",
        )
        self._sabotage = sabotage
        #: By their user, and by database.
        self.links = {}

    def restart(self):
        if not self.links:
            self._start_links()
        return super().restart(_SETTINGS, _PRELUDE + self._sabotage)

    def _start_links(self):
        lab = self.lab
        (folder := lab.folder / "relay").mkdir()
        targets = {
            (0, "nb"): lab.nb.servers,
            (0, "sb"): lab.sb.servers,
            (1, "nb"): lab.nb.servers,
            (1, "sb"): [f"unix:{folder}/db.sock"],
            ("relay", "sb"): lab.sb.servers,
        }
        self.links = {key: list(map(lab.link, each)) for key, each in targets.items()}
        arguments = [
            f"--remote=punix:{folder}/db.sock",
            f"relay:OVN_Southbound:{self._remote('relay', 'sb')}",
        ]
        self.relay = Daemon(lab._sandbox, folder, "ovsdb-server", arguments)
        time.sleep(1)

    def _remote(self, *key):
        return ",".join(link.remote for link in self.links[key])

    def _own_options(self, number):
        return "[ovn]\n" + "".join(
            f"ovn_{name}_connection = {self._remote(number, name)}\n"
            for name in ("nb", "sb")
        )


class Neutron(Manager):
    quiet_after = BATCH + 1
    faults_that_come_first = frozenset(
        {own.restore_sb, own.create_sb_anew, own.lag_relay, own.lose_sb}
    )
    faults_that_hide_a_loss = faults_that_come_first | frozenset(
        {faults.kill_leader, faults.freeze_leader}
        | {own.kill_worker, own.freeze_worker, own.cut_links}
    )
    faults = (
        (*faults.OF_DATABASES, own.restore_sb),
        (
            own.kill_worker,
            own.freeze_worker,
            own.fill_disk,
            own.cut_links,
            own.lose_sb,
            own.lag_relay,
        ),
        (own.busy_nb, own.busy_sb),
        (own.create_sb_anew,),
        *faults.GROUPS,
    )

    def __init__(self, stack, sabotage="", *, driver=True):
        self.cloud = stack.enter_context(_ClusteredCloud(sabotage, driver))
        self.lab, self.nova = self.cloud.lab, self.cloud.nova
        #: When each worker was killed or stopped, by PID.
        self.deaths = {}
        self._servers = {}
        self.outside = Provider(self.lab, stack, switch=None).outside
        self._add_router()
        self._group = self.cloud.create("security_group")["id"]
        self.cloud.create(
            "security_group_rule",
            security_group_id=self._group,
            direction="ingress",
            protocol="tcp",
            port_range_min=SERVICES[0],
            port_range_max=SERVICES[-1],
        )
        far = self._add_port(GATEWAY, port_security_enabled=False)
        self.far = self.lab.chassis[GATEWAY].plug(far.name)

    def _add_router(self):
        cloud, gateway = self.cloud, self.lab.chassis[GATEWAY]
        offer = "external_ids:ovn-cms-options=enable-chassis-as-gw"
        gateway.vsctl("set", "Open_vSwitch", ".", offer)
        self.lab.settle()
        provider = {"provider:network_type": "flat", "provider:physical_network": "ex"}
        self._public = cloud.create("network", **provider, **{"router:external": True})
        cloud.create(
            "subnet",
            network_id=self._public["id"],
            ip_version=4,
            cidr="198.51.100.0/24",
            enable_dhcp=False,
            allocation_pools=[{"start": "198.51.100.20", "end": "198.51.100.200"}],
        )
        outer = {"network_id": self._public["id"]}
        router = cloud.create("router", external_gateway_info=outer)["id"]
        (subnet,) = cloud.api("GET", f"networks/{cloud.network}")["network"]["subnets"]
        cloud.api(
            "PUT", f"routers/{router}/add_router_interface", {"subnet_id": subnet}
        )

    def _add_port(self, host, **fields):
        server = str(uuid.uuid4())
        made = self.cloud.create(
            "port",
            network_id=self.cloud.network,
            device_id=server,
            device_owner="compute:nova",
            **{"binding:host_id": host},
            **fields,
        )
        name, ip = made["id"], made["fixed_ips"][0]["ip_address"]
        self._servers[name] = server
        self.lab.ports[name] = Port(name, made["mac_address"], ip)
        return self.lab.ports[name]

    def boot(self, host):
        port = self._add_port(host, security_groups=[self._group])
        floating = self.cloud.create(
            "floatingip", floating_network_id=self._public["id"], port_id=port.name
        )
        return port, floating["floating_ip_address"]

    def server_of(self, port):
        return self._servers[port]

    def prepare(self, attempt):
        moving = "migrating", "MIGRATING", ["preparing"]
        self.nova.show_server(attempt.server, attempt.source, *moving)
        binding = {"binding": {"host": attempt.destination}}
        return _succeeds(lambda: self._call("POST", attempt.port, "/bindings", binding))

    def request(self, attempt):
        profile = {"migrating_to": attempt.destination}
        return _succeeds(lambda: self._set_profile(attempt.port, profile))

    def end(self, attempt):
        _insist(lambda: self._end(attempt))

    def _end(self, attempt):
        """A call that failed may have taken effect, so this can be repeated."""
        with _unless_answered(409):
            if attempt.moved:
                self._call(
                    "PUT", attempt.port, f"/bindings/{attempt.destination}/activate"
                )
            else:
                self._set_profile(attempt.port, {})
        attempt.known_to["driver"] = attempt.ended = min(
            attempt.ended, time.monotonic()
        )
        other = attempt.source if attempt.moved else attempt.destination
        with _unless_answered(404):
            self._call("DELETE", attempt.port, f"/bindings/{other}")

    def forget(self, attempt):
        host = attempt.destination if attempt.moved else attempt.source
        self.nova.show_server(attempt.server, host)

    def repair(self, port, host):
        """As Neutron's maintenance would, which does not run here."""
        _insist(lambda: self._set_profile(port, {}))

    def _set_profile(self, port, profile):
        self._call("PUT", port, "", {"port": {"binding:profile": profile}})

    def _call(self, method, port, path, body=None):
        self.cloud.api(
            method, f"ports/{port}{path}", body, random.choice(self.cloud.urls)
        )

    def sender_of(self, request):
        return NEUTRON if "novaclient" in request.headers["User-Agent"] else "driver"

    def back_up(self):
        faults.back_up(self.lab, self.lab.sb)

    def complete_history(self):
        """Read from the log when any worker said that it had failed open."""
        offset, opened, spells = time.time() - time.monotonic(), {}, []
        for stamp, pid, state in _SPELL.findall(self.cloud.log):
            at = datetime.datetime.fromisoformat(stamp).timestamp() - offset
            if state.startswith("no"):
                opened.setdefault(int(pid), at)
            elif int(pid) in opened:
                spells.append((opened.pop(int(pid)), at))
        spells += [(at, self.deaths.get(pid, math.inf)) for pid, at in opened.items()]
        merged = []
        for start, stop in sorted(spells):
            if merged and start <= merged[-1][1]:
                start, before = merged.pop()
                stop = max(stop, before)
            merged.append((start, stop))
        self.history.failed_open = merged

    def logs(self):
        lines = self.cloud.log.splitlines()
        return "\n".join(line for line in lines if " neutron_ovn_migration" in line)


def _succeeds(call):
    try:
        call()
    except requests.RequestException:  # Nova then rolls back.
        return False
    return True


@contextlib.contextmanager
def _unless_answered(status):
    try:
        yield
    except requests.HTTPError as error:
        if error.response.status_code != status:
            raise


def _insist(call):
    wait_until(lambda: _succeeds(call) or time.sleep(1), "Neutron to answer", 300)
