"""What the agents say that a migration has cost, beside what it did cost."""

import json
import time

import requests

from neutron_ovn_migration.lab import wait_until
from tests.support.command import run

PAUSE = 1.5


def rows(tmp_path, *logs):
    (file := tmp_path / "log").write_text("".join(logs))
    return json.loads(run("timeline", file, "--json").stdout)["servers"]


def test_the_gap_bounds_the_pause_and_the_connections_are_counted(
    world, agent, tcp_port, tmp_path
):
    engine = agent(world.lab, f"[ovn_migration]\nmetrics = {tcp_port}")
    world.start_agents()
    connections = [world.call_out(), world.call_in()]
    world.begin()
    world.wait()
    time.sleep(5)  # An idle guest's gap would take this in.
    assert world.vm.ping(world.far.address)
    last_frame = time.monotonic()
    world.vm.pause()
    time.sleep(PAUSE)
    world.cut_over()
    world.finish()
    longest = time.monotonic() - last_frame + 1
    engine.wait_for_log('"measured"')
    (row,) = rows(tmp_path, engine.log, world.log())
    assert PAUSE <= row["gap"] <= longest
    assert (row["carried"], row["lost"]) == (len(connections), 0)
    assert (row["source"], row["destination"], row["ending"]) == (
        "src",
        "dst",
        "finished",
    )
    (alone,) = rows(tmp_path, world.log())
    assert (alone["gap"], alone["source"]) == (row["gap"], "src")
    page = requests.get(f"http://127.0.0.1:{tcp_port}/metrics").text
    assert "ovn_migration_gap_seconds_count 1.0" in page
    assert "flaps on" not in world.log() + world.log("src")


def test_with_no_agent_on_the_source_nothing_is_made_up(world, tmp_path):
    world.start_agents("dst")
    world.call_out()
    world.begin()
    world.wait()
    world.cut_over()
    world.finish()
    wait_until(lambda: '"measured"' in world.log())
    (row,) = rows(tmp_path, world.log())
    assert (row["gap"], row["carried"], row["lost"]) == (None, 0, None)
