"""A maintenance window, with guests that hold real connections. They run in this order."""

import contextlib
import datetime
import json
import math
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cloud import traffic
from tests.cloud.servers import slowly
from tests.support.manual import DOCS

HOSTS = ("hv1", "hv2", "hv3")
COMMAND = "neutron-ovn-migration"


@pytest.fixture(scope="module")
def servers(cloud, boot):
    cloud.use_neutron(driver=True)
    made = {
        "app": boot("hv1", "net1", "net2", name="app"),
        "web": boot("hv2", name="web"),
    }
    for server in made.values():
        server.at_rest()
        assert server.answers()
        traffic.install(server)
    made["web"].floating_ip = made["web"].add_floating_ip()
    assert made["web"].answers(made["web"].floating_ip)
    with cloud.hooks():
        yield made


@pytest.fixture
def program(cloud, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (cloud.home / "power-cycles").write_text("")
    path = tmp_path / "power-cycle"
    path.write_text(
        f'#!/bin/sh\nexec {sys.executable} -W ignore -m tests.cloud.power_cycle "$1"\n'
    )
    path.chmod(0o755)
    return path


def run(*words):
    done = subprocess.run(
        [COMMAND, *map(str, words)], stdout=subprocess.PIPE, text=True
    )
    print(*words)
    print(done.stdout)
    return done


def ask(*words):
    done = run(*words, "--json")
    return done.returncode, json.loads(done.stdout)


def cycles(cloud):
    """Each line has a host, and the domains that ran on it when its power was cut."""
    return (cloud.home / "power-cycles").read_text().splitlines()


def alarms():
    """By host."""
    _, document = ask("check")
    return {
        row["host"]: row["findings"] for row in document["hosts"] if row["findings"]
    }


def disabled(api):
    services = api.compute.services(binary="nova-compute")
    return [each.host for each in services if each.status != "enabled"]


@contextlib.contextmanager
def losing_no_connection(servers):
    app, web = servers.values()
    with (
        traffic.talking(app) as fixed,
        traffic.talking(web, traffic.through(web.floating_ip)) as floating,
    ):
        yield
    assert max(*fixed.values(), *floating.values()) < math.inf


def test_the_fleets_check_finds_nothing_in_a_healthy_cloud(servers):
    run("check")
    code, document = ask("check")
    assert (code, [f for f in document["findings"] if f["severity"] != "info"]) == (
        0,
        [],
    )
    assert document["driver"]["engine_works"]
    keys = ("agent", "switch", "nova", "neutron")
    assert {row["host"]: [row[key] for key in keys] for row in document["hosts"]} == {
        "gw": ["none", None, None, "alive"],
        **{host: ["running", "up", "up", "alive"] for host in HOSTS},
    }


def test_it_names_a_host_whose_agent_switch_or_compute_is_stopped(cloud, servers):
    one, two, three = cloud.computes
    one.stop("agent")
    with two.frozen("nova-compute"):
        three.stop("ovs-vswitchd")
        try:
            slowly(lambda: "hv2" in alarms(), "Nova to notice", 200)
            run("check")
            found = {host: codes[0] for host, codes in alarms().items()}
        finally:
            cloud.start_agent(one)
            three.power_off()
            cloud.start_host(three)
    assert found == {"hv1": "agent-down", "hv2": "compute-down", "hv3": "switch-down"}
    slowly(lambda: not alarms(), "a healthy cloud")


def test_it_names_a_host_that_is_about_to_reboot(cloud, servers):
    node, folder = cloud.computes[0], "/run/systemd/shutdown"
    node.sh(f"mkdir -p {folder}; touch {folder}/scheduled")
    found = alarms()
    node.sh(f"rm {folder}/scheduled")
    assert found == {"hv1": ["shutdown-scheduled"]}


@pytest.mark.timeout(2400)
def test_a_rolling_reboot_loses_no_connection(cloud, api, servers, program):
    log = cloud.ctl.log("neutron")
    began = datetime.datetime.now().isoformat()
    with losing_no_connection(servers):
        code, document = ask("drain", *HOSTS, "--then", program)
    assert (code, cycles(cloud), disabled(api)) == (0, list(HOSTS), [])
    moves = document["servers"]
    assert {(each["state"], each["lost"]) for each in moves} == {("moved", 0)}
    assert all(each["carried"] and each["gap"] for each in moves)
    run("timeline", log, "--since", began)
    run("timeline", log, "--since", began, "--summary")
    keys = ("server", "source", "destination", "carried", "lost", "gap")
    rows = ask("timeline", log, "--since", began)[1]["servers"]
    assert [[row[key] for key in keys] for row in rows] == [
        [move[key] for key in keys] for move in moves
    ]
    assert not any(
        "flaps on" in node.log("agent").read_text() for node in cloud.computes
    )


@pytest.mark.timeout(2400)
def test_another_meets_a_refusal_and_an_interrupt_and_ends_right(
    cloud, api, boot, servers, program
):
    # Nova will not move a server out of a group's host.
    group = api.compute.create_server_group(name="together", policy="affinity")
    host = servers["app"].now.compute_host
    order = sorted(HOSTS, key=lambda name: name != host)[:2]
    pair = [boot(host, name=f"a-tied-{n}", group=group.id) for n in (1, 2)]
    for server in pair:
        server.at_rest()
    words = ("drain", *order, "--then", program)
    with losing_no_connection(servers):
        with subprocess.Popen(
            [COMMAND, *words], stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as first:
            assert any("app: migrating" in line for line in first.stderr)
            slowly(lambda: servers["app"].now.task_state, "Nova to take the request")
            first.send_signal(signal.SIGINT)
            table, rest = first.communicate(timeout=60)
        print(table, rest)
        assert (first.returncode, disabled(api), cycles(cloud)) == (130, [host], [])
        assert "No valid host" in table
        for server in pair:
            api.compute.stop_server(server.id)
            server.at_rest("SHUTOFF")
        done = run(*words)
    assert (done.returncode, cycles(cloud), disabled(api)) == (0, order, [])
    api.compute.delete_server_group(group)


def test_the_manuals_steps_keep_a_guest_whose_source_has_died(cloud, api, servers):
    server = servers["web"]
    source, (port,) = cloud.nodes[server.now.compute_host], server.ports
    to = next(name for name in HOSTS if name != source.name)
    page = (DOCS / "troubleshooting.md").read_text()
    statements = re.search(r"```sql\n(.*?)```", page, re.S)[1].split(";")[:-1]
    with server.before_the_finish(cloud, to):
        source.power_off()
    slowly(lambda: run("explain", "web", "--json").returncode, "Nova to notice", 200)
    run("explain", "web")
    for question in (["explain", "web"], ["audit"]):
        assert ask(*question)[1]["findings"][0]["code"] == "source-lost"
    with traffic.talking(server, traffic.through(server.floating_ip)) as stalls:
        as_service = api.connect_as(username="nova", project_name="service")
        as_service.network.put(
            f"/ports/{port.id}/bindings/{to}/activate"
        ).raise_for_status()
        migration = server.migration.uuid
        for statement in statements:
            cloud.sql(statement.replace("DEST", to).replace("SERVER", server.id))
        api.placement.delete(f"/allocations/{migration}").raise_for_status()
        run(
            "bindings",
            "clean",
            "web",
            "--apply",
            "--config-file",
            cloud.ctl.folder / "neutron/neutron.conf",
        )
        cloud.start_host(source)
        cloud.vsctl(source, "del-port", f"tap{port.id[:11]}")
        shutil.rmtree(source.folder / "instances" / server.id)
        slowly(lambda: not alarms(), "a healthy cloud")
    assert max(stalls.values()) < math.inf
    assert ask("explain", "web")[1]["findings"] == []
    server.migrate(source.name)
    assert server.result() == ("completed", source.name)
    assert server.answers(server.floating_ip)
