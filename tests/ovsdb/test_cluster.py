"""Members that are silent, stale or strangers, and clusters that are made anew."""

import dataclasses
import shutil
import socket
import threading

import pytest

from neutron_ovn_migration import ConfigError, Engine, prepare_port
from neutron_ovn_migration.lab import programs, wait_until
from neutron_ovn_migration.ovsdb.idl import between_batches
from tests.support.inbox import Inbox
from tests.support.steps import claim

NEUTRONS_TIMES = {"timeout": 180, "probe_interval": 60}
NOBODYS = "cid:00000000-0000-4000-8000-000000000000"


@pytest.fixture
def silent(cleanup):
    """It takes connections and never answers, like a frozen server."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=99))
    return f"tcp:127.0.0.1:{listener.getsockname()[1]}"


def test_a_silent_member_does_not_hold_up_a_start_or_a_reconnect(sim, silent, cleanup):
    link = sim.link(sim.sb.leader())
    databases = dataclasses.replace(
        sim.databases,
        nb=f"{silent},{sim.nb.remote}",
        sb=f"{silent},{link.remote}",
        **NEUTRONS_TIMES,
    )
    engines = [Engine(databases, [print]) for _ in range(4)]
    for engine in engines:
        cleanup.callback(engine.stop)
        threading.Thread(target=engine.start, daemon=True).start()
    wait_until(lambda: all(engine.connected for engine in engines), timeout=30)
    link.cut()
    wait_until(lambda: not any(engine.connected for engine in engines))
    link.mend()
    wait_until(lambda: all(engine.connected for engine in engines), timeout=30)


def test_members_that_are_all_slow_get_more_time(sim, silent, monkeypatch):
    monkeypatch.setattr("neutron_ovn_migration.ovsdb.cluster.MEMBER_PATIENCE", 0.1)
    server = sim.nb.leader()
    databases = dataclasses.replace(sim.databases, nb=f"{silent},{server.remote}")
    with server.frozen():
        (thaw := threading.Timer(1.5, server.thaw)).start()
        assert prepare_port(databases, "p", to="dst").changed
        thaw.join()


class Cluster:
    """The lab's SB as a RAFT cluster of one, whose file can be swapped."""

    def __init__(self, lab):
        self._lab, self._server = lab, lab.sb.leader()
        self._folder = self._server.log.parent
        self._server.kill()
        (self._folder / "db").rename(self._folder / "standalone")
        self.create()

    def create(self):
        self._server.kill()
        (self._folder / "db").unlink(missing_ok=True)
        self._tool("create-cluster", "db", "standalone", f"unix:{self._folder}/raft")
        self._start()

    def age(self):
        for number in range(100):
            row = {"external_ids": ["map", [["age", str(number)]]]}
            self._lab.sb.transact(
                {"op": "update", "table": "SB_Global", "where": [], "row": row}
            )

    def save(self, name):
        shutil.copy(self._folder / "db", self._folder / name)

    def restore(self, name):
        self._server.kill()
        shutil.copy(self._folder / name, self._folder / "db")
        self._start()

    @property
    def cid(self):
        return f"cid:{self._tool('db-cid', 'db').strip()}"

    def _start(self):
        self._lab.northd.kill()  # It would refuse a lower index too.
        self._server.start()
        self._lab.sb.leader()
        self._lab.northd.start()

    def _tool(self, *words):
        argv = [programs.require("ovsdb-tool"), *words]
        return self._lab._sandbox.run(argv, self._folder)


@pytest.fixture
def cluster(sim):
    return Cluster(sim)


def stays_out(engine):
    wait_until(lambda: not engine.connected)
    for _ in range(5):  # Longer than the longest pause between tries.
        Inbox().holds_only()
        assert not engine.connected
    return True


def test_a_cluster_that_was_created_anew_is_named_and_rejoined(
    sim, cluster, watch, caplog
):
    cluster.age()
    inbox, old = watch(sim), cluster.cid
    cluster.create()
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.wait().outcome == "ready"
    assert (
        f"created anew: its ID was {old[4:]}, and is {cluster.cid[4:]}" in caplog.text
    )


@pytest.mark.parametrize("another_cluster_between", [False, True])
def test_a_stale_member_is_still_refused(sim, cluster, watch, another_cluster_between):
    cluster.save("stale")
    cluster.age()
    cluster.save("current")
    engine = watch(sim).engine
    if another_cluster_between:
        cluster.create()
        Inbox().holds_only()
        wait_until(lambda: engine.connected)
    cluster.restore("stale")
    assert stays_out(engine)
    cluster.restore("current")
    wait_until(lambda: engine.connected)


def test_a_cid_among_the_remotes_keeps_to_that_cluster(sim, cluster, watch, caplog):
    with pytest.raises(
        ConfigError, match=f"in cluster {cluster.cid[4:]}, not in {NOBODYS}"
    ):
        watch(sim, sb=f"{sim.sb.remote},{NOBODYS}")
    inbox = watch(
        sim, sb=f"{cluster.cid.upper().replace('CID', 'cid')}, {sim.sb.remote}"
    )
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.wait().outcome == "ready"
    cluster.create()
    assert stays_out(inbox.engine)
    assert caplog.text.count("Refusing a Southbound server") == 1


def test_a_slow_look_up_holds_up_no_decision(sim, watch, monkeypatch, cleanup):
    server, release = sim.sb.leader(), threading.Event()
    cleanup.callback(release.set)
    inbox = watch(sim, sb=server.listen("tcp").replace("127.0.0.1", "localhost"))
    asked = threading.Event()

    def look_up(*_, **__):
        asked.set()
        release.wait(60)
        return []

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    server.kill()
    wait_until(asked.is_set)
    with between_batches(inbox.engine._runner._connections.sb, 10) as readable:
        assert readable
