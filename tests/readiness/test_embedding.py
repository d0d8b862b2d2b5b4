"""The engine inside another application."""

import contextlib
import os
import threading
import time

import pytest
from ovsdbapp.backend.ovs_idl import event as ovsdbapp_event

from neutron_ovn_migration import (
    ConfigError,
    Engine,
    PortBindingChassisUpdateEvent,
    Settings,
    WaitForChassisNbCfgEvent,
)
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.readiness import runner
from tests.support.host import Host
from tests.support.inbox import QUIET, Inbox
from tests.support.steps import await_generation, claim


@pytest.fixture
def host(cleanup):
    def start(lab, sb=None, **kwargs):
        made = Host(lab.nb.remote, sb or lab.sb.remote, **kwargs)
        return cleanup.enter_context(contextlib.closing(made))

    return start


class HostsOwnEvent(ovsdbapp_event.RowEvent):
    def __init__(self, action):
        super().__init__(("update",), "Port_Binding", None)
        self.action = action

    def run(self, event, row, old):
        self.action(row.logical_port)


def test_attached_beside_the_hosts_own_events(lab, host):
    lab.add_ports("idle", on="src")
    app, seen = host(lab), []
    app.handler.watch_event(own := HostsOwnEvent(seen.append))
    first, second = Inbox(), Inbox()
    with Engine(app.connections, [first]), Engine(app.connections, [second]):
        claim(lab, "p")
        assert first.holds_only(("p", "ready"))
        assert second.holds_only(("p", "ready"))
    assert "p" in seen
    # The host's connection is as it was: running, unfiltered, with its own event.
    assert list(app.handler._watched_events) == [own]
    lab.request(["idle"], "dst")
    wait_until(lambda: "idle" in seen)


def test_a_host_event_that_blocks_loses_nothing(sim, host, cleanup):
    app, release = host(sim), threading.Event()
    cleanup.callback(release.set)
    app.handler.watch_event(HostsOwnEvent(lambda port: release.wait(60)))
    with Engine(app.connections, [inbox := Inbox()]), sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.holds_only(("p", "ready"))


def test_a_host_that_keeps_its_lock_delays_no_deadline(sim, host):
    app = host(sim)
    with Engine(app.connections, [inbox := Inbox()], Settings(ready_timeout=1.5)):
        claim(sim, "p")
        await_generation(sim, 11)
        with app.sb.lock:
            assert inbox.wait().outcome == "timed_out"


def test_attached_across_a_reconnect(sim, host):
    link = sim.link(sim.sb.leader())
    app = host(sim, sb=link.remote)
    with Engine(app.connections, [inbox := Inbox()]):
        claim(sim, "p")
        await_generation(sim, 11)
        link.cut()
        sim.simulated.acknowledge("dst", 11)
        link.mend()
        await_generation(sim, 12)
        assert inbox.holds_only()
        sim.simulated.acknowledge("dst", 12)
        assert inbox.holds_only(("p", "ready"))


def test_it_runs_on_the_two_events_and_watches_before_it_bumps(sim, host, monkeypatch):
    monkeypatch.setattr(runner, "TICK", 600)  # Only an event can wake it.
    watched = []

    class Handler(ovsdbapp_event.RowEventHandler):
        def watch_event(self, event):
            time.sleep(0.2)  # Time enough for a bump that was already asked for.
            watched.append((type(event), event.generation, sim.generation))
            super().watch_event(event)

    app = host(sim, handler=Handler())
    with Engine(app.connections, [inbox := Inbox()]):
        claim(sim, "p")
        await_generation(sim, 11)
        assert inbox.holds_only()
        sim.simulated.acknowledge("dst", 11)
        assert inbox.wait().outcome == "ready"
    assert watched == [(WaitForChassisNbCfgEvent, 11, 10)]


def test_the_events_on_their_own(sim, host, cleanup):
    app, release, woken, bindings = host(sim), threading.Event(), [], []
    cleanup.callback(release.set)
    app.handler.watch_events(
        [
            # Keeps `run` waiting, so that the one-shot event could match twice.
            PortBindingChassisUpdateEvent(
                lambda: release.wait(60), record=bindings.append
            ),
            WaitForChassisNbCfgEvent("dst", 11, lambda: woken.append("first")),
            WaitForChassisNbCfgEvent("dst", 11, lambda: woken.append("second")),
            WaitForChassisNbCfgEvent("dst", 11, lambda: woken.append("x"), timeout=0),
        ]
    )
    claim(sim, "p")
    for generation in (11, 12):
        sim.simulated.acknowledge("dst", generation)
    time.sleep(QUIET)
    release.set()
    wait_until(lambda: len(list(app.handler._watched_events)) == 1)
    assert sorted(woken) == ["first", "second"]
    assert (bindings[-1].port, bindings[-1].standing) == ("p", ["dst"])


def test_a_host_connection_that_lacks_our_columns_is_refused(sim, host):
    app = host(sim, sb_tables=["Chassis", "Chassis_Private", "Port_Binding"])
    with pytest.raises(ConfigError, match=r"monitor SB_Global\.nb_cfg, SB_Global\.op"):
        Engine(app.connections, [print]).start()


def test_two_engines_on_two_clouds_in_one_process(sim, lab, watch):
    stalled, working = watch(sim), watch(lab)
    claim(sim, "p")
    claim(lab, "p")
    assert working.holds_only(("p", "ready"))
    assert stalled.holds_only()


def test_a_stopped_engine_leaves_no_thread_or_descriptor_and_starts_again(sim):
    def usage():
        files = [os.path.realpath(fd.path) for fd in os.scandir("/proc/self/fd")]
        # libuuid keeps its clock file open for each thread that has used it.
        ours = [path for path in files if "/libuuid/" not in path]
        return set(threading.enumerate()), len(ours)

    threads, descriptors = usage()
    engine = Engine(sim.databases, [inbox := Inbox()])
    assert usage()[0] <= threads
    claim(sim, "p")
    for count in (1, 2):
        with sim.simulated.acknowledging(), engine:
            assert inbox.wait(count).outcome == "ready"
        assert usage()[0] <= threads
        assert usage()[1] <= descriptors
