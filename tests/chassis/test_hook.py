"""The hook and the agent, with real OVN. `tests/libvirt` has the real libvirt."""

import json
import os
import re
import signal
import stat
import time
from pathlib import Path

import pytest
import requests

from neutron_ovn_migration.chassis.hook import install
from neutron_ovn_migration.lab import wait_until
from tests.support.command import run, the_one_error
from tests.support.hook import ON, SECRET, Hook, finish, steps
from tests.support.steps import claim, claimed_but_stalled

INCOMING = ("migrate", "prepare", "start", "started")
QUIET = (0, "")


def test_five_migrations_with_two_ports_each_wait_for_the_switch(
    lab, chassis_agent, tmp_path, tcp_port
):
    ports = [f"p{n}" for n in range(10)]
    lab.add_ports(*ports, on="src")
    agent = chassis_agent(
        lab, text=f"{ON}hook_timeout = 90\n[ovn_migration]\nmetrics = {tcp_port}"
    )
    hooks = [Hook(tmp_path, *ports[n : n + 2]) for n in range(0, 10, 2)]

    def metrics():
        return requests.get(f"http://127.0.0.1:{tcp_port}/metrics", timeout=10).text

    with claimed_but_stalled(lab, *ports):
        assert [hook.call(*INCOMING[:3]) for hook in hooks] == [QUIET] * 5
        held = [hook.start("started") for hook in hooks]
        wait_until(lambda: "ovn_migration_hook_holding 5.0" in metrics())
        time.sleep(1)
        assert [each.poll() for each in held] == [None] * 5
    assert list(map(finish, held)) == [QUIET] * 5
    assert 'ovn_migration_hook_waits_total{outcome="ready"} 10.0' in metrics()
    wait_until(lambda: len(steps(agent)) == 20)
    (log := tmp_path / "log").write_text(agent.log)
    found = json.loads(run("timeline", log, "--json").stdout)["migrations"]
    assert [(m["host"], m["outcome"], *m["stages"]) for m in found] == [
        ("dst", "ready", "held", "acknowledged")
    ] * 10
    assert run("timeline", log, "--html", tmp_path / "page").returncode == 0
    assert SECRET not in agent.log
    assert stat.S_IMODE((tmp_path / "dst/hook.sock").stat().st_mode) == 0o600


@pytest.mark.parametrize(("on_timeout", "code"), [("release", 0), ("fail", 1)])
def test_one_deadline_covers_all_ports(lab, chassis_agent, tmp_path, on_timeout, code):
    lab.add_ports("q", on="src")
    agent = chassis_agent(
        lab, text=f"{ON}hook_timeout = 1\nhook_on_timeout = {on_timeout}"
    )
    lab.request(["p", "q"], "src", "dst")
    lab.chassis["dst"].plug("p")
    lab.settle()
    with lab.chassis["dst"].controller.frozen():
        lab.chassis["dst"].plug("q")
        status, complaint = (hook := Hook(tmp_path, "q", "p")).call(*INCOMING)
    assert status == code
    assert (
        "port 'q' is not ready after 1 s: ovn-controller has not claimed it"
        in complaint
    )
    assert "port 'p' is not ready after 1 s" in complaint
    assert "port 'q' is not ready" in hook.journal
    agent.wait_for_log("is aborted" if code else "is let go")


def test_what_ovn_does_not_expect_here_is_not_waited_for(lab, chassis_agent, tmp_path):
    lab.add_ports("unpinned")
    agent = chassis_agent(lab, text=f"{ON}hook_on_timeout = fail")
    other = "<interface type='network'><mac address='02:00:00:00:00:ff'/></interface>"
    assert Hook(tmp_path, other).call(*INCOMING) == QUIET
    assert Hook(tmp_path, "p", "unpinned", "unknown").call(*INCOMING) == QUIET
    agent.wait_for_log("Port 'unknown' of")
    assert [step for step in steps(agent) if step[1] != "held"] == [
        ("p", "unverified", "its requested-chassis does not name this host"),
        ("unpinned", "unverified", "its requested-chassis does not name this host"),
        ("unknown", "unverified", "SB has no such port"),
    ]


def test_a_plugged_port_is_found_by_its_mac_address(lab, chassis_agent, tmp_path):
    agent, mac = chassis_agent(lab, text=ON), "02:AB:00:00:00:01"
    lab.request(["p"], "src", "dst")
    lab.chassis["dst"].plug("p", external_ids={"attached-mac": mac.lower()})
    lab.settle()
    ethernet = f"<interface type='ethernet'><mac address='{mac}'/></interface>"
    assert Hook(tmp_path, ethernet).call(*INCOMING) == QUIET
    agent.wait_for_log("the switch has its flows")


def test_calls_with_nothing_to_do_never_start_python(tmp_path):
    hook = Hook(tmp_path, "p", name="$(x) 'a\" *")
    assert hook.call("prepare", "start", "started", "reconnect", "stopped") == QUIET
    assert (
        hook.call(*INCOMING[:3], "reconnect", "attach", "stopped", "release") == QUIET
    )
    assert hook.call("restore", "prepare", "started") == QUIET
    assert hook.journal == ""
    assert (
        "no answer from the chassis agent" in hook.call(*INCOMING)[1]
    )  # There is none.


@pytest.mark.parametrize(
    "fault", ["dead", "frozen", "killed meanwhile", "input", "python"]
)
def test_whatever_is_broken_the_migration_goes_on(lab, chassis_agent, tmp_path, fault):
    agent = chassis_agent(lab, text=f"{ON}hook_on_timeout = fail")
    hook, why = Hook(tmp_path, "p"), "no answer from the chassis agent"
    lab.request(["p"], "src", "dst")
    if fault == "dead":
        agent.kill()
    elif fault == "frozen":
        agent.process.send_signal(signal.SIGSTOP)
    elif fault == "input":
        hook.xml, why = hook.xml[:-20], "its input is no domain's XML"
    elif fault == "python":
        script, why = Path(hook.path), "Python failed with status 1"
        script.write_text(
            re.sub("\npython=.*", "\npython=/bin/false", script.read_text())
        )
    hook.call(*INCOMING[:3])
    held = hook.start("started")
    if fault == "killed meanwhile":
        agent.wait_for_log('"held"').kill()
    code, complaint = finish(held)
    assert code == 0
    assert why in complaint
    assert why in hook.journal
    assert SECRET not in hook.journal + agent.log


def test_it_outlives_a_restart_of_the_agent_but_not_a_second_one(
    lab, chassis_agent, tmp_path
):
    first = chassis_agent(lab, text=ON)
    second = run("chassis", "agent", "--config-file", first.file)
    assert (second.returncode, "another agent answers" in second.stderr) == (2, True)
    first.kill()
    agent = chassis_agent(lab, text=ON)
    claim(lab, "p")
    assert Hook(tmp_path, "p").call(*INCOMING) == QUIET
    agent.wait_for_log("the switch has its flows")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("manage_ports = true", "needs libvirt_hook"),
        (f"{ON}hook_timeout = 0", "hook_timeout"),
    ],
)
def test_bad_options_are_named(lab, chassis_config, text, named):
    done = run("chassis", "agent", "--config-file", chassis_config(lab, text=text))
    assert named in the_one_error(done, 2)


def test_install_and_remove_leave_other_hooks_alone(tmp_path):
    def hook(step):
        return json.loads(
            run("chassis", "hook", step, "--dir", folder, "--json").stdout
        )

    ours = (folder := tmp_path / "hooks/qemu.d") / "ovn-migration"
    assert hook("install") == {
        "path": str(ours),
        "changed": True,
        "reload_needed": True,
        "selinux_enforcing": False,
    }
    assert os.access(ours, os.X_OK)
    assert hook("install")["changed"] is False
    assert [hook("remove")["changed"] for _ in range(2)] == [True, False]
    (other := folder / "other").write_text("#!/bin/sh\n")
    other.chmod(0o755)
    assert hook("install")["reload_needed"] is False
    hook("remove")
    assert list(folder.iterdir()) == [other]
    other.rename(ours)
    for step in ("install", "remove"):
        assert "somebody else's" in hook(step)["error"]
    assert ours.read_text() == "#!/bin/sh\n"


def test_selinux_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "_SELINUX", tmp_path / "enforce")
    (tmp_path / "enforce").write_text("1")
    assert install.install(str(tmp_path / "qemu.d"), "/run/x").selinux_enforcing
