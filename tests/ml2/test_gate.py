"""What the gate makes of Nova's answers. Neutron's side is a stand-in."""

import threading
from types import SimpleNamespace

import pytest
from keystoneauth1 import adapter, noauth, session

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ml2 import gate as gate_module
from neutron_ovn_migration.ml2 import held_events
from neutron_ovn_migration.ml2.fallback import Fallback
from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from neutron_ovn_migration.service.supervisor import Supervisor
from tests.support.http import SERVER

EVENTS = [{"name": "network-vif-plugged", "tag": tag} for tag in ("a", "b", "idle")]
STOPPED, PASSING = EVENTS[:2], EVENTS[2:]


def port(name, migrating_to, server=SERVER):
    return NeutronPort(
        id=name,
        device_id=server,
        active=HostBinding(host="src", vif_type="ovs", migrating_to=migrating_to),
        inactive=(HostBinding(host="dst", vif_type="ovs", create_tap=True),),
    )


MARKED = {name: port(name, "dst") for name in "ab"}
UNMARKED = {name: port(name, None) for name in "ab"}


class World:
    """`says` is the server's task, or the status of Nova's error."""

    def __init__(self, recorder):
        self.ports, self.says, self.sent = MARKED, None, []
        self.reads = self.questions = 0
        recorder.pages[f"/v2.1/servers/{SERVER}"] = self.answer
        nova = session.Session(noauth.NoAuth(f"{recorder.url}/v2.1"))
        compute = adapter.Adapter(nova, service_type="compute")
        self.gate = gate_module.Gate(
            SimpleNamespace(compute=compute, ports=self.read, send=self.sent.extend),
            Fallback(None),
            Supervisor(),
        )

    def read(self, ids):
        self.reads += 1
        if self.ports is None:
            raise OSError("the database is away")
        return self.ports

    def answer(self):
        says = self.says() if callable(self.says) else self.says
        self.questions += 1
        if isinstance(says, int):
            return says, {}
        return {"server": {"status": "ACTIVE", "OS-EXT-STS:task_state": says}}

    def begin(self, ports, says):
        self.ports, self.says = ports, says
        assert self.gate.keep(EVENTS) == PASSING

    def sent_in_the_end(self):
        wait_until(lambda: not self.gate._held)
        self.gate._supervisor.stop()
        return self.sent

    def stays_held(self):
        reads = self.reads
        wait_until(lambda: self.reads > reads + 3 or not self.gate._held)
        return len(self.gate._held) == 2 and not self.sent


@pytest.fixture
def world(recorder, monkeypatch):
    monkeypatch.setattr(gate_module, "PAUSE", 0.02)
    yield (world := World(recorder))
    world.gate._loop.stop()


@pytest.mark.parametrize(
    ("says", "if_marked", "if_unmarked"),
    [
        (None, [], STOPPED),
        ("rebooting", STOPPED, STOPPED),
        ("resize_prep", STOPPED, STOPPED),
        (403, [], STOPPED),
        (404, [], STOPPED),
    ],
)
@pytest.mark.parametrize("marked", [True, False])
def test_one_question_settles_it(world, says, marked, if_marked, if_unmarked):
    world.begin(MARKED if marked else UNMARKED, says)
    assert world.sent_in_the_end() == (if_marked if marked else if_unmarked)
    assert world.questions == 1


def test_a_live_migrations_events_are_dropped(world):
    world.begin(MARKED, "migrating")
    assert world.sent_in_the_end() == []


def test_a_slow_nova_holds_up_no_other_event(world):
    answered = threading.Event()
    world.begin(MARKED, lambda: "rebooting" if answered.wait(30) else None)
    assert world.gate.keep(PASSING) == PASSING
    answered.set()
    assert world.sent_in_the_end() == STOPPED


@pytest.mark.parametrize(("ports", "sent"), [(MARKED, []), ({}, STOPPED)])
def test_events_are_put_off_until_the_mark_comes_or_the_binding_goes(
    world, ports, sent
):
    world.begin(UNMARKED, "migrating")
    assert world.stays_held()
    world.ports = ports
    assert world.sent_in_the_end() == sent
    assert world.questions == 1


def test_a_long_queue_does_not_carry_an_event_into_novas_wait(world, monkeypatch):
    monkeypatch.setattr(held_events, "ASK_AGAIN", 0.02)
    world.begin(UNMARKED, "migrating")
    wait_until(lambda: world.questions > 3)
    assert world.stays_held()
    world.says = None
    assert world.sent_in_the_end() == STOPPED


@pytest.mark.parametrize("ports", [MARKED, UNMARKED])
def test_a_failing_nova_is_asked_again(world, ports):
    world.begin(ports, 503)
    assert world.stays_held()
    world.says = "rebooting"
    assert world.sent_in_the_end() == STOPPED


@pytest.mark.parametrize(("ports", "sent"), [(MARKED, []), (UNMARKED, STOPPED)])
def test_without_nova_the_marks_decide(world, monkeypatch, caplog, ports, sent):
    monkeypatch.setattr(held_events, "PATIENCE", 0.1)
    world.begin(ports, 503)
    assert world.sent_in_the_end() == sent
    assert "Nova answered 503" in caplog.text


@pytest.mark.parametrize(("says", "sent"), [(None, []), ("rebuilding", STOPPED)])
def test_marks_that_go_before_nova_answers_change_nothing(world, says, sent):
    world.begin(MARKED, 503)
    world.ports = {}
    assert world.stays_held()
    world.says = says
    assert world.sent_in_the_end() == sent


def test_a_database_that_fails_meanwhile_frees_nothing(world):
    world.begin(UNMARKED, "migrating")
    world.ports = None
    assert world.stays_held()


def test_a_drain_costs_one_question_a_server_and_few_threads(world, recorder):
    names, threads = [f"s{n}" for n in range(100)], set(threading.enumerate())
    world.ports, world.says = {n: port(n, None, server=n) for n in names}, "migrating"
    recorder.pages |= {f"/v2.1/servers/{name}": world.answer for name in names}
    assert not world.gate.keep([EVENTS[0] | {"tag": name} for name in names * 2])
    wait_until(lambda: all(each.live for each in world.gate._held))
    assert (world.questions, world.sent) == (100, [])
    ours = [t for t in set(threading.enumerate()) - threads if "ovn-migr" in t.name]
    assert len(ours) <= 5
