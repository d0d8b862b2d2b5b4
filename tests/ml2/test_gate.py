"""The gate and the tracker on their threads. Neutron's side is a stand-in."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from keystoneauth1 import adapter, noauth, session

from neutron_ovn_migration import Settings
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ml2 import plan, tracker
from neutron_ovn_migration.ml2.gate import Gate
from neutron_ovn_migration.ml2.tracker import Tracker
from neutron_ovn_migration.service.supervisor import Supervisor
from tests.driver.test_plan import MARKED, UNMARKED, at_rest, migrating

EVENTS = [{"name": "network-vif-plugged", "tag": tag} for tag in ("a", "b", "idle")]
STOPPED, PASSING = EVENTS[:2], EVENTS[2:]


class World:
    """`says` gives a server's task."""

    def __init__(self, recorder):
        self.recorder, self.says, self.is_open = recorder, lambda: None, False
        self.ports, self.sent, self.replayed = {}, [], []
        self.reads = self.questions = self.scans = 0
        self.engine = None
        #: What happens while a released event waits in Neutron's queue.
        self.meanwhile = lambda: None
        nova = session.Session(noauth.NoAuth(f"{recorder.url}/v2.1"))
        self.neutron = SimpleNamespace(
            compute=adapter.Adapter(nova, service_type="compute"),
            ports=self.read,
            migrating_ports=self.scan,
            ovn_port=lambda name: None,
            release_event=self.release,
            replay_claim=self.replayed.append,
        )
        self.tracker = Tracker(
            self.neutron, Settings(), lambda: self.engine, lambda: self.is_open
        )
        self.gate = Gate(self.neutron, self.tracker, lambda: self.is_open)

    def add(self, port, names, server=None):
        for name in names:
            self.ports[name] = replace(port, id=name, device_id=server or name)
            self.recorder.pages[f"/v2.1/servers/{server or name}"] = self.answer

    def release(self, event):
        self.meanwhile()
        self.sent += self.gate.keep([event])

    def read(self, ids):
        self.reads += 1
        if self.ports is None:
            raise OSError("the database is away")
        return self.ports

    def scan(self):
        self.scans += 1
        return set()

    def answer(self):
        self.questions += 1
        return {"server": {"status": "ACTIVE", "OS-EXT-STS:task_state": self.says()}}

    def await_reads(self):
        reads = self.reads
        wait_until(lambda: self.reads > reads + 2)


@pytest.fixture
def new_worker(recorder, monkeypatch):
    monkeypatch.setattr(plan, "LOOK_EVERY", 0.02)
    world, supervisor = World(recorder), Supervisor()
    supervisor.start(*world.tracker.loops)
    yield world
    supervisor.stop()


@pytest.fixture
def world(new_worker):
    new_worker.tracker._started_at -= tracker._TRAILS_FOR
    return new_worker


def test_a_slow_nova_holds_up_no_other_event_and_no_claim(world):
    answered = threading.Event()
    world.add(MARKED, "ab", "server")
    world.says = lambda: "rebooting" if answered.wait(30) else None
    assert world.gate.keep(EVENTS) == PASSING
    assert world.gate.keep(PASSING) == PASSING
    world.await_reads()
    world.is_open = True
    wait_until(lambda: sorted(world.replayed) == ["a", "b"])
    assert world.gate.keep(EVENTS) == EVENTS
    answered.set()
    wait_until(lambda: len(world.sent) == 2)
    assert sorted(world.sent, key=lambda event: event["tag"]) == STOPPED


def test_a_database_that_fails_meanwhile_frees_nothing(world):
    world.add(UNMARKED, "ab", "server")
    world.says = lambda: "migrating"
    world.gate.keep(EVENTS)
    world.ports = None
    world.await_reads()
    assert not world.sent
    world.ports = {}
    wait_until(lambda: len(world.sent) == 2)


def test_an_event_of_one_migration_does_not_free_the_next(world):
    world.add(UNMARKED, "a")
    world.says = lambda: "migrating"
    assert not world.gate.keep(STOPPED[:1])
    wait_until(lambda: world.questions)
    world.meanwhile = lambda: world.add(UNMARKED, "a")
    world.ports = {}
    wait_until(lambda: world.sent or world.questions > 1)
    assert not world.sent


def test_novas_word_on_a_leftover_does_not_free_a_migration_that_follows(world):
    def begin():
        world.add(replace(UNMARKED, revision=UNMARKED.revision + 1), "a")
        world.says = lambda: "migrating"

    world.add(UNMARKED, "a")
    world.meanwhile = begin
    assert not world.gate.keep(STOPPED[:1])
    wait_until(lambda: world.sent or world.questions > 1)
    assert not world.sent


@pytest.mark.parametrize("port", [at_rest(), migrating(tap=False)])
def test_what_trails_a_migration_is_held_unless_another_has_begun(world, port):
    world.add(port, "ab")
    world.tracker.note_request("a")
    assert world.gate.keep(STOPPED) == (STOPPED if port.migrating_to else STOPPED[1:])


def test_a_new_worker_takes_any_event_for_one_that_may_trail_a_migration(new_worker):
    new_worker.add(at_rest(), "ab")
    tasks = iter(["migrating", "spawning"])
    new_worker.says = lambda: next(tasks)
    assert not new_worker.gate.keep(STOPPED[:1])
    wait_until(lambda: new_worker.questions)
    assert not new_worker.gate.keep(STOPPED[1:])
    wait_until(lambda: new_worker.sent)
    assert new_worker.sent == STOPPED[1:]


def test_a_new_worker_lets_the_boot_of_a_newer_port_pass(new_worker):
    new_worker.add(replace(at_rest(), created_at=int(time.time())), "ab")
    assert new_worker.gate.keep(STOPPED) == STOPPED


def test_the_events_of_another_drivers_port_never_count_as_trailing(world):
    """Its agent can report it plugged before Nova sets `migrating_to`."""
    world.add(at_rest(drivers=("openvswitch",)), "ab")
    world.tracker.note_request("a")
    assert world.gate.keep(STOPPED) == STOPPED


def test_a_server_that_nova_hides_gets_the_event_that_trails_its_migration(world):
    world.ports["a"] = replace(at_rest(), id="a", device_id="hidden")
    world.tracker.note_request("a")
    assert not world.gate.keep(STOPPED[:1])
    wait_until(lambda: world.sent == STOPPED[:1])


def test_a_migration_is_forgotten_in_time(world, monkeypatch):
    world.add(at_rest(), "ab")
    world.tracker.note_request("a")
    monkeypatch.setattr(tracker, "_TRAILS_FOR", 0)
    assert world.gate.keep(STOPPED) == STOPPED


def test_one_port_that_fails_holds_up_no_other(world):
    def replay(name):
        if name == "a":
            raise RuntimeError("broken on purpose")
        world.replayed.append(name)

    world.neutron.replay_claim = replay
    world.add(MARKED, "ab")
    assert all(world.gate.take_claim(name, ["dst"]) for name in "ab")
    world.is_open = True
    wait_until(lambda: world.replayed == ["b"])
    world.neutron.replay_claim = world.replayed.append
    wait_until(lambda: world.replayed == ["b", "a"])


def test_a_drain_costs_one_question_a_server_and_no_thread(world):
    names, threads = [f"s{n}" for n in range(100)], set(threading.enumerate())
    world.add(UNMARKED, names)
    world.says = lambda: "migrating"
    assert not world.gate.keep([EVENTS[0] | {"tag": name} for name in names * 2])
    wait_until(lambda: world.questions >= 100)
    world.await_reads()
    assert (world.questions, world.sent) == (100, [])
    new = {t.name for t in set(threading.enumerate()) - threads if "ovn-migr" in t.name}
    assert new <= {"ovn-migration: write logs"}


def test_an_idle_leader_scans_neutrons_bindings_once_and_reads_nothing(world):
    world.engine = SimpleNamespace(migrating={}, connected=True)
    wait_until(lambda: world.scans)
    time.sleep(1.5)
    assert (world.scans, world.reads) == (1, 0)
