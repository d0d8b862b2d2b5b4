import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.lab.sandbox import reserved_port
from tests.support import command
from tests.support.steps import claim


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith(str(folder)):
                found.append(link.parent.name)
    return found


def test_a_reserved_port_waits_for_its_server_and_for_each_restart():
    with reserved_port() as port:
        address = ("127.0.0.1", port)
        for _ in range(2):
            with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
                stranger.bind(address)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
            socket.create_server(address).close()


def test_a_lab_touches_no_host_device_and_leaves_nothing():
    devices = os.listdir("/sys/class/net")
    with Lab() as lab:
        lab.add_ports("p", on="src")
        lab.chassis["dst"].controller.freeze()
        assert len(processes_in(lab.folder)) >= 12
        assert os.listdir("/sys/class/net") == devices
    assert not processes_in(lab.folder)
    assert not lab.folder.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_demo_leaves_nothing(background, number):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        running = background("demo", TMPDIR=folder).wait_for_log("[1/3]")
        assert processes_in(folder)
        os.killpg(running.process.pid, number)  # As a terminal sends Ctrl-C.
        assert running.process.wait(30) in (128 + number, -signal.SIGKILL)
        wait_until(
            lambda: not processes_in(folder) and not os.listdir(folder), timeout=10
        )
    assert "Traceback" not in running.log


def test_the_lab_ignores_the_hosts_ovn_settings(sim, ovn_lab_factory, monkeypatch):
    monkeypatch.setenv("OVN_NB_DB", sim.nb.remote)
    monkeypatch.setenv("OVN_NB_DAEMON", str(sim.folder / "nothing"))
    ovn_lab_factory(()).nbctl("ls-add", "mine")
    assert "mine" not in sim.nbctl("ls-list")


def test_the_dummy_datapath_claims_installs_and_activates(ovn_lab_factory, watch):
    lab = ovn_lab_factory(("src", "dst"), datapath="dummy")
    lab.add_ports("p", on="src")
    lab.nbctl("set", "Logical_Switch_Port", "p", "options:activation-strategy=rarp")
    inbox = watch(lab)
    claim(lab, "p")
    assert inbox.wait().outcome == "ready"
    assert any(lab.ports["p"].mac in flow for flow in lab.chassis["dst"].flows())
    lab.chassis["dst"].guest("p").announce()
    wait_until(lambda: lab.activated("p"))


def test_without_ovn_the_demo_says_how_to_get_it(tmp_path):
    script = (
        "import sys, shutil; shutil.which = lambda *args, **kwargs: None\n"
        "from neutron_ovn_migration.cli.main import main; sys.exit(main(['demo']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert "lab fetch" in command.the_one_error(done, 2)


def test_the_demo_shows_the_difference():
    done = command.run("demo", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    immediate, claimed, barrier = report["runs"]
    assert [r["policy"] for r in report["runs"]] == ["immediate", "claim", "barrier"]
    assert barrier["flows_missing"] == 0 < immediate["flows_missing"]
    assert None not in barrier["timeline"].values()
    assert claimed["timeline"]["bumped"] is None
    assert (barrier["packets_lost"] is None) == (report["datapath"] == "dummy")


def test_a_guest_can_ping(as_root, lab):
    lab.add_ports("q", on="dst")
    guest, other = lab.chassis["src"].guest("p"), lab.chassis["dst"].guest("q")
    assert guest.ping(other.address)
    lab.chassis["dst"].unplug("q")
    assert not guest.ping(other.address, timeout=0.5)
    assert not guest.ping("192.0.2.200", timeout=0.2)
