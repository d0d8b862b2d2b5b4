"""Two servers with two workers each, on clustered databases, and one engine."""

import contextlib
import os
import re
import signal
import time

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovsdb.framing import Framer
from neutron_ovn_migration.readiness.absence import FAIL_OPEN_AFTER
from tests.ml2.cloud import BATCH, RELEASE
from tests.ml2.conftest import needs_tap, on
from tests.ml2.server import eventually

pytestmark = [
    needs_tap,
    pytest.mark.slow,
    pytest.mark.parametrize("cloud", [on("pair")], indirect=True),
]

#: The promise. A test waits this long, and is not otherwise timed.
AT_MOST = 15
OPEN, CLOSED = "ovn-migration has no working engine", "has a working engine again"
#: The driver's own connections go elsewhere than Neutron's, and its steps can be broken.
PRELUDE = """
import dataclasses, os, time
from neutron_ovn_migration import DeliveryError
from neutron_ovn_migration.ml2.delivery import NovaEventSender
from neutron_ovn_migration.ml2.worker import Worker
from neutron_ovn_migration.readiness import runner
init = Worker.__init__
Worker.__init__ = lambda worker, neutron, databases, *rest, **named: init(
    worker, neutron, dataclasses.replace(databases, **{remotes!r}), *rest, **named
)
def breakable(owner, name):
    works = getattr(owner, name)
    def step(*arguments, **keywords):
        if os.path.exists("raise-" + name):
            raise RuntimeError("broken on purpose")
        if os.path.exists("refuse-" + name):
            raise DeliveryError("no route to Nova")
        while os.path.exists("hang-" + name):
            time.sleep(0.1)
        return works(*arguments, **keywords)
    setattr(owner, name, step)
breakable(runner, "open_own")
breakable(runner.EngineRunner, "_decide")
breakable(runner, "bump_above")
breakable(NovaEventSender, "notify")
"""


def restart(cloud, workers=None, **remotes):
    known = cloud.restart("", PRELUDE.format(remotes=remotes), workers)
    wait_until(lambda: "This worker runs the engine" in cloud.log[known:])


@pytest.fixture
def breakable(cloud):
    """Returns a link to SB that only the driver uses."""
    if not getattr(cloud, "drivers_sb", None):
        cloud.drivers_sb = cloud.lab.link(cloud.lab.sb.leader())
        restart(cloud, sb=cloud.drivers_sb.remote)
    return cloud.drivers_sb


@contextlib.contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def finishes(server, within=AT_MOST):
    server.claim(bump_within=0)
    return server.hears_all(within)


def leader_first(cloud):
    """Each worker once, and as many as possible while they lead."""
    left = {pid for server in cloud.workers for pid in server}
    while left:
        left.remove(pid := cloud.leader if cloud.leader in left else min(left))
        yield pid


def test_each_worker_freezes_in_turn(cloud, breakable, boot):
    servers, known = [boot() for _ in range(4)], len(cloud.log)
    for pid, server in zip(leader_first(cloud), servers, strict=True):
        server.begin()
        with frozen(pid):
            assert finishes(server)
        time.sleep(BATCH)
        assert server.heard() == server.ports  # Nor does it send when it wakes.
        server.activate()
    assert "is silent; taking over" in cloud.log[known:]
    assert OPEN not in cloud.log[known:]


def test_the_leaders_whole_server_freezes(cloud, breakable, boot):
    server = boot().begin()
    (pids,) = [each for each in cloud.workers if cloud.leader in each]
    known = len(cloud.log)
    with frozen(*pids):
        assert finishes(server)
        time.sleep(FAIL_OPEN_AFTER)
    time.sleep(6)
    assert OPEN not in cloud.log[known:]  # Its workers do not trust their old news.


def test_nbs_leader_is_killed(cloud, breakable, boot):
    server, database = boot().begin(), cloud.lab.nb.leader()
    before = cloud.lab.generation
    database.kill()
    try:
        cloud.lab.simulated.claim({server.ports[0]: server.chassis(server.dst)})
        assert eventually(lambda: cloud.lab.generation > before, AT_MOST)
        assert server.hears_all(60)  # northd tries one member every 8 s.
    finally:
        database.start()


@pytest.mark.parametrize(
    "fault",
    [
        "cut",
        "refuse-notify",
        "raise-_decide",
        "hang-_decide",
        "raise-open_own",
        "raise-bump_above",
        "raise-notify",
    ],
)
def test_it_fails_open_and_takes_over_again(cloud, breakable, boot, fault):
    before, during, after, known = boot(3).begin(), boot(), boot(), len(cloud.log)
    switch = cloud.folder / fault
    try:
        breakable.cut() if fault == "cut" else switch.touch()
        if fault == "raise-open_own":
            (running := cloud.folder / "raise-_decide").touch()  # To end that engine.
            wait_until(lambda: "leaves the engine to another" in cloud.log[known:])
            running.unlink()
        assert finishes(before, 2 * AT_MOST)
        wait_until(lambda: cloud.log[known:].count(OPEN) >= 4)
        assert re.search(rf" ERROR \S+ \[.*\] {OPEN}", cloud.log[known:])
        during.begin().claim()
        assert RELEASE < 29 or during.hears_nothing()  # Neutron's own barrier.
        assert during.hears_all(2 * AT_MOST)
    finally:
        breakable.mend()
        switch.unlink(missing_ok=True)
    wait_until(lambda: cloud.log[known:].count(CLOSED) == cloud.log[known:].count(OPEN))
    assert finishes(after.begin())
    assert eventually(lambda: f"completed for port '{after.ports[0]}'" in cloud.log)


@pytest.mark.parametrize("leads", [True, False], ids=["the leader's", "the other"])
def test_each_worker_of_a_server_is_killed_in_turn(cloud, breakable, boot, leads):
    servers = [boot().begin() for _ in range(2)]
    (pids,) = [each for each in cloud.workers if (cloud.leader in each) == leads]
    pids.sort(key=lambda pid: pid != cloud.leader)

    def are_replaced():
        return all(len(set(each) - set(pids)) >= len(pids) for each in cloud.children)

    try:
        with frozen(
            *(each.pid for each in cloud._masters)
        ):  # So a survivor must do it.
            for pid, server in zip(pids, servers, strict=True):
                server.claim()
                os.kill(pid, signal.SIGKILL)
                assert server.hears_all(AT_MOST)
        # uWSGI does not end a worker that it starts just as it is told to stop.
        wait_until(are_replaced, "new workers")
    finally:
        cloud._stop_api()
        # Killed workers stay in Neutron's hash ring. New ones would cache it for a
        # minute, and leave some of OVN's events to the dead.
        cloud.sql("DELETE FROM ovn_hash_ring")
        restart(cloud, sb=breakable.remote)


class Spy:
    """Keeps what the clients of a link send."""

    def __init__(self, lab, database):
        self.requests, self._framers = [], {}
        self.remote = lab.link(database.leader(), self._note).remote

    def _note(self, chunk):
        if chunk.to_server:
            framer = self._framers.setdefault(chunk.connection, Framer())
            framer.feed(chunk.data)
            while framer.messages:
                self.requests.append(framer.messages.popleft())
        return chunk.data

    def operations(self):
        asked = [r["params"] for r in self.requests if r.get("method") == "transact"]
        return [op for database, *ops in asked if database != "_Server" for op in ops]


def test_a_migration_costs_one_write_and_the_same_queries_with_more_workers(
    cloud, boot
):
    lab, costs = cloud.lab, []
    cloud.drivers_sb = None
    nb, sb = Spy(lab, lab.nb), Spy(lab, lab.sb)
    for servers, workers in ((1, 1), (2, 4)):
        cloud._servers = servers
        restart(cloud, workers, nb=nb.remote, sb=sb.remote)
        server = boot()
        nb.requests.clear()
        sb.requests.clear()
        server.begin().claim()
        lab.simulated.acknowledge(server.chassis(server.dst), lab.sb_generation)
        assert eventually(server.heard)  # The source lags, so SB is asked who is near.
        server.activate()
        server.run_on(server.dst)
        assert eventually(server.is_active)
        writes = [
            op for op in nb.operations() + sb.operations() if op["op"] != "select"
        ]
        assert [op.get("mutations") for op in writes if op["op"] != "comment"] == [
            [["nb_cfg", "+=", 1]]
        ]
        monitors = [r for r in sb.requests if "monitor" in r.get("method", "")]
        costs.append((len(sb.operations()), len(monitors)))
    assert costs[0] == costs[1] == (3, 2)
