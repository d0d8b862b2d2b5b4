import math
import threading
import time

import pytest

from tests.support.steps import claim


def fleet(lab, ports, chassis):
    names = [f"hv{n}" for n in range(chassis)]
    lab.simulated.add(*names)
    destinations = {f"p{n}": names[n % chassis] for n in range(ports)}
    lab.add_ports(*destinations, on="src")
    for name in names:
        lab.request([p for p, to in destinations.items() if to == name], "src", name)
    return destinations


def test_a_thousand_ports_on_a_hundred_chassis_cost_one_bump(sim, watch):
    destinations = fleet(sim, 1000, 100)
    threads = []
    inbox = watch(sim, lambda event: threads.append(threading.active_count()))
    with sim.simulated.acknowledging():
        idle = threading.active_count()
        sim.simulated.claim(destinations)
        assert inbox.holds_only(*((port, "ready") for port in destinations))
    assert {event.port: event.chassis for event in inbox.events} == destinations
    assert sim.generation == 11
    assert max(threads) <= idle


@pytest.mark.parametrize("agents", [1, 3])
def test_a_spread_burst_costs_one_bump_an_interval(sim, agent, recorder, agents):
    destinations = fleet(sim, 100, 5)
    for _ in range(agents):
        agent(
            sim,
            "[ovn_migration]\nnotifiers = webhook\nbump_interval = 0.5\n"
            f"[ovn_migration_webhook]\nurl = {recorder.url}\n",
        )
    with sim.simulated.acknowledging():
        started = time.monotonic()
        for port, to in destinations.items():
            sim.simulated.claim({port: to})
            time.sleep(0.03)
        events = recorder.wait(100 * agents)
        elapsed = time.monotonic() - started
    assert sorted((e["port"], e["outcome"]) for e in events) == sorted(
        [(port, "ready") for port in destinations] * agents
    )
    assert 3 <= sim.generation - 10 <= math.floor(elapsed / 0.5) + 1


def test_a_trunk_costs_one_bump_and_only_its_parent_is_announced(lab, watch):
    lab.add_subports("p", *(f"sub{n}" for n in range(5)))
    before = lab.generation
    inbox = watch(lab)
    claim(lab, "p")
    assert inbox.holds_only(("p", "ready"))
    assert lab.generation == before + 1


def test_only_vm_ports_count_even_when_others_are_requested_and_claimed(sim, watch):
    sim.add_subports("p", "sub")
    sim.add_ports("local")
    sim.nbctl("lsp-set-type", "local", "localport")
    inbox = watch(sim)
    with sim.simulated.acknowledging():
        claim(sim, "p", "sub", "local")
        assert inbox.holds_only(("p", "ready"))
