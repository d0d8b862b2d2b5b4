"""Each of the engine's threads raises, and hangs, in turn."""

import contextlib
import logging
import threading

import pytest
from ovsdbapp.backend.ovs_idl import event as ovsdbapp_event

from neutron_ovn_migration import Engine, Notifier, Settings
from neutron_ovn_migration.lab import wait_until
from tests.support.host import Host
from tests.support.inbox import Inbox
from tests.support.sabotage import FAULTS, broken, loop_of
from tests.support.steps import await_generation, claim

JOBS = [
    "follow the Northbound database",
    "follow the Southbound database",
    "judge the migrations",
    "bump nb_cfg",
    "ask SB about peers",
    "keep the deadlines",
    "deliver to Other",
]


class Other(Notifier):
    def __init__(self):
        self.ports = []

    def notify(self, events):
        self.ports += [event.port for event in events]


def test_the_list_has_every_thread(sim, watch):
    before = set(threading.enumerate())
    watch(sim, Other())
    names = {thread.name for thread in set(threading.enumerate()) - before}
    others = {"deliver to CallableNotifier"}
    assert {n.partition(": ")[2] for n in names} - {"write logs"} == {*JOBS, *others}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("job", JOBS)
def test_health_says_so_timeouts_fire_and_work_resumes(sim, watch, caplog, job, fault):
    sim.add_ports("q", on="src")
    inbox = watch(sim, other := Other(), ready_timeout=3, peer_grace=1)
    engine, supervisor = inbox.engine, inbox.engine._runner.supervisor
    claim(sim, "p")
    await_generation(sim, 11)
    assert engine.healthy
    with broken(loop_of(supervisor, job), fault):
        wait_until(lambda: not engine.healthy)
        assert [job in problem for problem in supervisor.problems()] == [True]
        assert inbox.wait().outcome == "timed_out"
        assert not engine.healthy
    wait_until(lambda: engine.healthy)
    with sim.simulated.acknowledging():
        claim(sim, "q")
        assert (inbox.wait(2).outcome, inbox.wait(2).lagging_peers) == ("ready", ())
    wait_until(lambda: other.ports == ["p", "q"])
    assert caplog.text.count(f"Cannot {job}") == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_middle_of_every_step_delays_no_timeout(
    sim, cleanup, caplog, fault
):
    mended = threading.Event()

    class Handler(ovsdbapp_event.RowEventHandler):
        def watch_event(self, event):
            if not mended.wait(60 if fault == "hang" else 0):
                raise RuntimeError("broken on purpose")
            super().watch_event(event)

    host = Host(sim.nb.remote, sim.sb.remote, Handler())
    cleanup.enter_context(contextlib.closing(host))
    sim.add_ports("q", on="src")
    engine = Engine(host.connections, [inbox := Inbox()], Settings(ready_timeout=3))
    cleanup.enter_context(engine)
    cleanup.callback(mended.set)
    claim(sim, "p")
    assert inbox.wait().outcome == "timed_out"
    wait_until(lambda: not engine.healthy, timeout=20)
    assert len([r for r in caplog.records if r.exc_info]) == (fault == "raise")
    mended.set()
    with sim.simulated.acknowledging():
        claim(sim, "q")
        wait_until(lambda: ("q", "ready") in inbox.outcomes and engine.healthy)


def test_a_change_that_could_not_be_recorded_is_read_again(sim, watch, monkeypatch):
    from neutron_ovn_migration.ovn import events

    inbox, copy, failures = watch(sim), events.copy_binding, [RuntimeError()]
    sim.request(["p"], "src", "dst")
    inbox.holds_only()

    def fails_once(row):
        if failures:
            raise failures.pop()
        return copy(row)

    monkeypatch.setattr(events, "copy_binding", fails_once)
    with sim.simulated.acknowledging():
        sim.simulated.claim({"p": "dst"})
        assert inbox.wait().outcome == "ready"


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("logger", ["", "neutron_ovn_migration.timeline"])
def test_the_applications_log_handler_holds_nothing_up(
    sim, cleanup, caplog, logger, fault
):
    mended, finished = threading.Event(), threading.Event()

    class Handler(logging.Handler):
        def emit(self, record):
            if not mended.wait(30 if fault == "hang" else 0):
                raise OSError("the disk is full")

    caplog.set_level("DEBUG")
    logging.getLogger(logger).addHandler(handler := Handler())
    cleanup.callback(logging.getLogger(logger).removeHandler, handler)
    cleanup.callback(mended.set)

    def migrate():
        with Engine(sim.databases, [inbox := Inbox()]) as engine:
            claim(sim, "p")
            assert (inbox.wait().outcome, engine.healthy) == ("ready", True)
        finished.set()

    with sim.simulated.acknowledging():
        threading.Thread(target=migrate, daemon=True).start()
        assert finished.wait(25)
