"""From real claims to receivers that fail."""

import threading
import time
import uuid

import pytest

from neutron_ovn_migration import Engine, Notifier, Undelivered
from neutron_ovn_migration.lab import wait_until
from tests.readiness.test_never_early import Flaky
from tests.support.http import keystone_token
from tests.support.inbox import Inbox
from tests.support.steps import await_generation, claim


@pytest.mark.parametrize("notifier", ["nova", "webhook"])
def test_one_server_that_draws_a_500_costs_no_other_its_event(
    sim, agent, recorder, notifier
):
    ports = [f"vm{n}" for n in range(20)]
    for port in ports:
        sim.add_ports(
            port, on="src", external_ids={"neutron:device_id": str(uuid.uuid4())}
        )
    recorder.answer = lambda r: 500 if "'vm7'" in str(r.body) else recorder.accept(r)
    agent(
        sim,
        f"[ovn_migration]\nnotifiers = {notifier}\ndelivery_timeout = 15\n"
        f"[ovn_migration_webhook]\nurl = {recorder.url}\n{recorder.nova_config()}",
    )
    with sim.simulated.acknowledging():
        claim(sim, *ports)
        assert len(recorder.wait(19)) == 19


def test_a_ports_events_stay_in_order_across_destinations(sim, watch):
    heard, flaky = [], Flaky()
    watch(sim, lambda event: flaky(event) or heard.append(event.chassis))
    with sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(lambda: flaky.tries == 6)  # The next is 2 s away.
        sim.request(["p"], "src", "other")
        flaky.works = True
        sim.simulated.claim({"p": "other"})
        wait_until(lambda: len(heard) == 2)
    assert (heard, flaky.taken) == (["dst", "other"], ["cancelled", "ready"])


@pytest.mark.parametrize("recovers", [True, False])
def test_what_is_queued_at_a_stop_is_delivered_or_logged(sim, watch, caplog, recovers):
    inbox = watch(sim, flaky := Flaky())
    claim(sim, "p")
    await_generation(sim, 11)
    sim.simulated.withdraw("p")
    wait_until(lambda: flaky.tries == 6)
    flaky.works = recovers
    inbox.engine.stop()
    losses = [r.message for r in caplog.records if r.levelname == "ERROR"]
    assert flaky.taken == ["cancelled"] * recovers
    assert ["port 'p' before the stop" in loss for loss in losses] == [True] * (
        not recovers
    )


def test_a_call_that_hangs_at_a_stop_is_logged(sim, watch, caplog, cleanup):
    called, release = threading.Event(), threading.Event()
    cleanup.callback(release.set)
    inbox = watch(sim, lambda event: called.set() or release.wait(60))
    with sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(called.is_set)
    inbox.engine.stop()
    assert "port 'p' before the stop, so it is dropped" in caplog.text


def test_an_outcome_that_comes_during_the_stop_is_delivered_or_logged(
    sim, caplog, cleanup
):
    called, release = threading.Event(), threading.Event()
    cleanup.callback(release.set)
    sim.add_ports("q", on="src")
    notifiers = [inbox := Inbox(), lambda event: called.set() or release.wait(60)]
    engine = cleanup.enter_context(Engine(sim.databases, notifiers))
    claim(sim, "p", "q")
    await_generation(sim, 11)
    sim.simulated.withdraw("p")
    wait_until(called.is_set)
    (later := threading.Timer(0.2, sim.simulated.withdraw, ["q"])).start()
    engine.stop()
    later.join()
    # Each notifier accounts for q, unless the engine had stopped before it came.
    assert caplog.text.count("port 'q' before the stop") + len(inbox.events) in (1, 3)


def test_a_notifier_may_stop_its_own_engine(sim, caplog):
    stopped = threading.Event()
    engine = Engine(sim.databases, [lambda event: engine.stop() or stopped.set()])
    with engine, sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(stopped.is_set)
    assert caplog.messages == []


@pytest.mark.parametrize("login", [1, 2])
def test_a_rollback_during_a_login_is_not_overtaken(sim, agent, recorder, login):
    """The second follows a 401."""

    def answer(request):
        if "tokens" not in request.path:
            return recorder.accept(request) if recorder.requests[1:] else 401
        if login == 1 or recorder.requests:
            sim.simulated.withdraw("p")
            Inbox().holds_only()
        return 201, keystone_token(["admin"], recorder.url)

    recorder.answer, expected = answer, [201, 401, 201][: 2 * login - 1]
    running = agent(
        sim,
        "[ovn_migration]\nnotifiers = nova\n[nova]\nauth_type = v3password\n"
        f"auth_url = {recorder.url}/v3\nuser_id = u\npassword = p\nproject_id = s\n"
        + recorder.neutron_config(),  # So that only the notifier logs in.
    )
    with sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(lambda: len(recorder.requests) >= len(expected), "the login")
        time.sleep(1)  # For an event that would follow it.
    assert [request.status for request in recorder.requests] == expected
    assert '"stage": "notified"' not in running.log


def test_a_notifier_that_returns_nonsense_is_tried_again(sim, watch):
    calls = []

    class Muddled(Notifier):
        def notify(self, events):
            calls.append(events)
            return [Undelivered(events, "a list")] if len(calls) == 1 else None

    inbox = watch(sim, Muddled())
    with sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(lambda: len(calls) == 2, timeout=20)
    assert inbox.engine.healthy
