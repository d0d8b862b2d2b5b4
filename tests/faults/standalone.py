"""A manager that writes NB itself, beside two replicas of the `agent` command.

The members use TLS, and so does the second replica. The first is on Unix sockets, so that
its links show when it is sent the end of each attempt.
"""

import contextlib
import itertools
import math
import re
import tempfile
import time
import uuid
from pathlib import Path

from neutron_ovn_migration.lab import Lab
from neutron_ovn_migration.ovsdb.operations import as_map, update
from tests.chassis.provider import Provider, join, nb
from tests.faults import faults
from tests.faults.campaign import GATEWAY, HOSTS, command_with, retry
from tests.faults.guests import ROUTER, SERVICES
from tests.faults.manager import Manager
from tests.support.command import Background
from tests.support.http import Recorder
from tests.support.steps import notice_every_request
from tests.support.tls import make_tls

REPLICAS = ("plain", "tls")
#: How a port's device ID starts during an attempt, and after it. Both make UUIDs,
#: so that a wrong event for either reaches Nova.
_MOVING, _ENDED = "a" * 8, "e" * 8
#: Seconds for which a replica may trust a server that has fallen silent.
_UNAWARE = 4


@contextlib.contextmanager
def kill_engines(campaign, dice):
    replicas = dice.sample(REPLICAS, dice.randint(1, len(REPLICAS)))
    for replica in replicas:
        faults.kill_running(campaign.manager.engines[replica])
    yield
    for replica in replicas:
        campaign.manager.start_engine(replica)


@contextlib.contextmanager
def freeze_engine(campaign, dice):
    replica, start = dice.choice(REPLICAS), time.monotonic()
    with campaign.manager.engines[replica].frozen():
        yield
    campaign.history.frozen.setdefault(replica, []).append((start, time.monotonic()))


@contextlib.contextmanager
def cut_links(campaign, dice):
    manager = campaign.manager
    keys = dice.sample(list(manager.links), dice.randint(1, len(manager.links)))
    with faults.cut([link for key in keys for link in manager.links[key]]):
        start = time.monotonic()
        yield
        manager.cut_off += [
            (replica, start, time.monotonic()) for replica, name in keys if name == "sb"
        ]


@contextlib.contextmanager
def restore_nb(campaign, dice):
    """NB as it was before the first migration, with its counter."""
    campaign.manager.restored_at = math.inf
    try:
        faults.put_back(campaign.lab, campaign.lab.nb)
    finally:
        campaign.manager.restored_at = time.monotonic()
    yield


class Standalone(Manager):
    faults_that_hide_a_loss = frozenset(
        {faults.kill_leader, faults.freeze_leader, restore_nb}
        | {kill_engines, freeze_engine, cut_links}
    )
    faults = (
        (*faults.OF_DATABASES, restore_nb),
        (kill_engines, freeze_engine),
        (cut_links,),
        *faults.GROUPS,
    )

    def __init__(self, stack, sabotage=""):
        self._stack, self._sabotage = stack, sabotage
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self._tls = make_tls(Path(folder, "tls"))
        self.lab = stack.enter_context(
            Lab((*HOSTS, GATEWAY), datapath="netdev", members=3, tls=self._tls)
        )
        self.nova = stack.enter_context(contextlib.closing(Recorder()))
        self.restored_at, self._numbers = 0, itertools.count(20)
        #: When the first replica was sent each server's end, and when SB no longer had it.
        self._sent, self._over = {}, {}
        #: Each spell for which a replica had no link to SB.
        self.cut_off = []
        self._add_network()
        self.links, self.engines = {}, {}
        for replica in REPLICAS:
            self._configure(replica)
            self.start_engine(replica).wait_for_log("Watching SB")

    def start_engine(self, replica):
        self.engines[replica] = engine = Background(
            self.lab.folder / f"engine-{replica}-{next(self._numbers)}",
            *("agent", "--config-file", self.lab.folder / f"{replica}.conf"),
            command=command_with(self._sabotage),
        )
        self._stack.callback(engine.kill)
        return engine

    def _add_network(self):
        lab = self.lab
        notice_every_request(lab)
        lab.add_ports("router")  # It only keeps the first address free.
        lab.add_ports("far", on=GATEWAY)
        self.far = lab.chassis[GATEWAY].guest("far")
        self.outside = Provider(lab, self._stack).outside
        nb(lab, "lsp-del router")
        join(lab, "r", "net", f"02:aa:00:00:01:01 {ROUTER}/16")
        join(lab, "r", "public", "02:aa:00:00:02:01 198.51.100.2/24")
        nb(
            lab,
            f"lrp-set-gateway-chassis r-public {GATEWAY}",
            "lr-nat-add r snat 198.51.100.2 10.0.0.0/16",
        )
        lab.add_security_group("sg", (), f"{SERVICES[0]} <= tcp.dst <= {SERVICES[-1]}")
        self._members = []

    def _configure(self, replica):
        lines = ["[ovn]", "ovsdb_probe_interval = 1000"]
        for name in ("nb", "sb"):
            servers = getattr(self.lab, name).servers
            if replica == "tls":
                links = [self.lab.link(each.listen("ssl")) for each in servers]
                lines += [
                    f"ovn_{name}_{k} = {path}" for k, path in vars(self._tls).items()
                ]
            else:
                links = [self.lab.link(each, self._note_endings) for each in servers]
            self.links[replica, name] = links
            lines.append(f"ovn_{name}_connection = {','.join(e.remote for e in links)}")
        lines += ["[ovn_migration]", "notifiers = log,nova"]
        lines += ["[nova]", "auth_type = none"]
        lines.append(f"endpoint = {self.nova.url}/{replica}/v2.1")
        (self.lab.folder / f"{replica}.conf").write_text("\n".join(lines))

    def _note_endings(self, chunk):
        for tail in re.findall(_ENDED.encode() + rb"([0-9a-f-]{28})", chunk.data):
            self._sent.setdefault(_MOVING + tail.decode(), time.monotonic())
        return chunk.data

    def boot(self, host):
        lab, number = self.lab, next(self._numbers)
        name, floating_ip = f"p{number}", f"198.51.100.{number}"
        lab._insert_ports(
            "net", {name: {"options": as_map({"requested-chassis": host})}}
        )
        self._members.append(name)
        rule = f"{floating_ip} {lab.ports[name].ip} {name} 02:ff:00:00:00:{number:02x}"
        nb(
            lab,
            f"lr-nat-add r dnat_and_snat {rule}",
            f"pg-set-ports sg {' '.join(self._members)}",
        )
        return lab.ports[name], floating_ip

    def server_of(self, port):
        return _MOVING + str(uuid.uuid4())[8:]

    def request(self, attempt):
        pair = f"{attempt.source},{attempt.destination}"
        options = {"requested-chassis": pair, "activation-strategy": "rarp"}
        self._write(attempt.port, options, attempt.server)
        return True

    def has_lost_request(self, attempt):
        return self.restored_at > attempt.began

    def end(self, attempt):
        host = attempt.destination if attempt.moved else attempt.source
        self._write(
            attempt.port, {"requested-chassis": host}, _ENDED + attempt.server[8:]
        )
        attempt.ended = time.monotonic()

    def forget(self, attempt):
        ids = as_map({"neutron:device_id": attempt.server})
        where = ["logical_port", "==", attempt.port], ["external_ids", "excludes", ids]
        retry(lambda: self.lab.sb.rows("Port_Binding", ["up"], *where))
        self._over[attempt.server] = time.monotonic()

    def repair(self, port, host):
        self._write(port, {"requested-chassis": host}, str(uuid.uuid4()))

    def _write(self, port, options, server):
        ids = {"neutron:device_id": server, "neutron:device_owner": "compute:nova"}
        row = {"options": as_map(options), "external_ids": as_map(ids)}
        change = update("Logical_Switch_Port", row, ["name", "==", port])
        retry(lambda: self.lab.nb.transact(change))

    def sender_of(self, request):
        return request.path.split("/")[1]

    def back_up(self):
        faults.back_up(self.lab, self.lab.nb)

    def complete_history(self):
        """A replica knows of an end once it is sent that, or knows that it may miss it."""
        for attempt in list(self.history.attempts.values()):
            over = self._over.get(attempt.server, math.inf)
            for replica in REPLICAS:
                times = [over + _UNAWARE]
                if replica == "plain":
                    times.append(self._sent.get(attempt.server, math.inf))
                for which, start, stop in self.cut_off:
                    if which == replica and stop > over:
                        times.append(max(start, over))
                attempt.known_to[replica] = min(times)

    def logs(self):
        return "".join(
            log.read_text() for log in self.lab.folder.glob("engine-*/stderr")
        )
