"""`explain`, `check` and `timeline` against the real Neutron API and its log."""

import contextlib
import json
import socket
import time

import pytest
import requests

from tests.ml2.cloud import HAS_TAP
from tests.ml2.conftest import on
from tests.ml2.server import eventually
from tests.support import command
from tests.support.diagnosis import answer


def ask(cloud, *question):
    flags = ["--json", "--observe", 0.3, "--config-file", cloud.config]
    report = answer(command.run(*question, *flags))
    # Neutron bumps when its agents are listed, and no simulated chassis answers that.
    report["codes"] = [code for code in report["codes"] if code != "chassis-behind"]
    return report


@pytest.mark.parametrize("cloud", [on("stock")], indirect=True)
def test_neutrons_own_answers_are_understood(cloud, boot):
    server = boot()
    (port,) = server.ports
    server.ack()
    server.bind()
    assert ask(cloud, "check", "--to", server.dst, port)["codes"] == [
        "leftover-binding",
        "connections-stay",  # The default security group is stateful.
    ]
    server.mark()
    report = ask(cloud, "explain", port)
    assert report["codes"] == ["not-claimed", "connections-stay"]
    assert "neutron" not in report["unseen"]
    server.activate()
    cloud.lab.request([port], server.src, server.dst)
    assert ask(cloud, "explain", port)["codes"][0] == "left-multichassis"
    cloud.lab.request([port], server.src)
    assert ask(cloud, "explain", port)["codes"] == ["host-mismatch", "leftover-binding"]
    server.unbind(server.src)
    cloud.lab.request([port], server.src)
    assert ask(cloud, "explain", port)["codes"] == ["host-mismatch"]


def test_the_workers_log_lines_make_one_timeline(cloud, boot):
    server = boot(real=True).begin()
    assert server.hears_all()

    def migrations():
        done = command.run("timeline", cloud.folder / "neutron.log", "--json")
        found = json.loads(done.stdout)["migrations"]
        return [each for each in found if each["port"] in server.ports]

    assert eventually(lambda: migrations()[0]["outcome"])
    server.activate()
    assert eventually(lambda: migrations()[0]["ending"])
    (found,) = migrations()
    waited = {"bumped", "acknowledged", "notified"} if HAS_TAP else {"unverified"}
    assert found["stages"].keys() == {"requested", "claimed", *waited, "ended"}
    assert [found[key] for key in ("server", "source", "host", "ending", "agent")] == [
        *(server.id, "src", "dst", "the migration finished", "no report")
    ]


@pytest.mark.slow
def test_the_worker_that_runs_the_engine_serves_metrics_once_the_port_is_free(
    cloud, boot, tcp_port
):
    def page():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{tcp_port}/metrics", timeout=20).text
        return ""

    with socket.create_server(("127.0.0.1", tcp_port)):
        known = cloud.restart(f"[ovn_migration]\nmetrics = {tcp_port}\n")
        assert eventually(lambda: "cannot serve metrics" in cloud.log[known:])
    server = boot(real=True).begin()
    assert server.hears_all()
    server.activate()
    assert eventually(lambda: 'migrations_total{ending="finished"} 1.0' in page())
    time.sleep(10)  # Long enough for a worker that its server blocks to be replaced.
    assert "taking over" not in cloud.log[known:]
