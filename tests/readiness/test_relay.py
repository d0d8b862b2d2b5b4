"""SB through an ovsdb relay, which can lag by any time."""

import contextlib
import time

import pytest

from neutron_ovn_migration import Engine, Settings
from neutron_ovn_migration.lab import wait_until
from tests.readiness.test_never_early import Flaky
from tests.support.host import Host
from tests.support.inbox import QUIET, Inbox
from tests.support.relay import Relay
from tests.support.steps import await_generation, claim


@pytest.fixture
def relay(sim):
    return Relay(sim)


@pytest.fixture(params=["own connections", "a host's"])
def behind(request, sim, relay, watch, cleanup):
    def start(*notifiers, **settings):
        if request.param == "own connections":
            return watch(sim, *notifiers, sb=relay.remote, **settings)
        host = Host(sim.nb.remote, relay.remote, leader_only=False)
        cleanup.enter_context(contextlib.closing(host))
        inbox, settings = Inbox(), Settings(peer_grace=0, **settings)
        cleanup.enter_context(Engine(host.connections, [*notifiers, inbox], settings))
        return inbox

    return start


def roll_back_and_retry(sim):
    sim.request(["p"], "src")
    sim.simulated.withdraw("p")
    claim(sim, "p")


def readies(inbox):
    return inbox.outcomes.count(("p", "ready"))


def test_one_attempt_costs_one_bump_however_late_its_news_comes(sim, relay, behind):
    inbox = behind()
    relay.lag()
    sim.request(["p"], "src", "dst")
    relay.replay(relay.cut())
    sim.simulated.claim({"p": "dst"})
    relay.replay(relay.cut())
    await_generation(sim, 11)
    sim.simulated.acknowledge("dst", 11)
    relay.catch_up()
    assert inbox.holds_only(("p", "ready"))
    assert sim.generation == 11


@pytest.mark.parametrize("seen_first", ["nothing", "the claim"])
def test_an_earlier_attempts_answer_does_not_free_the_retry(
    sim, relay, behind, seen_first
):
    inbox = behind()
    relay.lag()
    claim(sim, "p")
    history = [relay.cut()]
    if seen_first == "the claim":
        relay.replay(history.pop())
    for generation in (11, 12):
        sim.set_generation(generation)
        sim.simulated.acknowledge("dst", generation)
        history.append(relay.cut())
    roll_back_and_retry(sim)
    for part in history:
        relay.replay(part)
    assert inbox.holds_only()
    relay.catch_up()
    time.sleep(QUIET)
    assert readies(inbox) == 0
    with sim.simulated.acknowledging():
        wait_until(lambda: readies(inbox) == 1)


def test_nor_does_an_event_that_waited_for_its_receiver(sim, relay, behind):
    inbox = behind(flaky := Flaky())
    with sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(lambda: flaky.tries and inbox.events)
    relay.lag()
    roll_back_and_retry(sim)
    assert inbox.holds_only(("p", "ready"))
    flaky.works = True
    for _ in range(4):  # Longer than the longest pause between tries.
        assert inbox.holds_only(("p", "ready"))
    assert flaky.taken == []


def test_a_retry_that_the_relay_never_shows_gets_its_event(sim, relay, behind):
    inbox = behind()
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert inbox.holds_only(("p", "ready"))
        with relay.cut_off():
            roll_back_and_retry(sim)
            assert inbox.holds_only(("p", "ready"))
        assert inbox.holds_only(("p", "ready"), ("p", "ready"))


def test_a_timeout_names_the_relay(sim, relay, behind):
    inbox = behind(ready_timeout=2)
    relay.lag()
    claim(sim, "p")
    relay.replay(relay.cut())
    assert "relay" in inbox.wait().reason
