"""The hook and the agent, with real OVN. `tests/libvirt` has the real libvirt."""

import json
import re
import signal
import stat
import time
from pathlib import Path

import pytest
import requests

from neutron_ovn_migration import prepare_port
from neutron_ovn_migration.chassis.libvirt import read_domain
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn.state import LocalInterface
from tests.support.command import is_healthy, run, the_one_error
from tests.support.hook import SECRET, Hook, finish, steps
from tests.support.steps import claim, claimed_but_stalled, plug_all

INCOMING = ("migrate", "prepare", "start", "started")
QUIET = (0, "")


def end_of_hold(agent):
    """The stage that ended the one hold. The log is queued, so it can trail the answer."""
    return wait_until(lambda: steps(agent)[1:], "the hold's last step")[-1][1]


def test_five_migrations_with_two_ports_each_wait_for_the_switch(
    lab, chassis_agent, tmp_path, tcp_port
):
    ports = [f"p{n}" for n in range(10)]
    lab.add_ports(*ports, on="src")
    agent = chassis_agent(
        lab, text=f"hook_timeout = 90\n[ovn_migration]\nmetrics = {tcp_port}"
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
    agent = chassis_agent(lab, text=f"hook_timeout = 1\nhook_on_timeout = {on_timeout}")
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
    agent = chassis_agent(lab, text="hook_on_timeout = fail")
    other = "<interface type='network'><mac address='02:00:00:00:00:ff'/></interface>"
    assert Hook(tmp_path, other).call(*INCOMING) == QUIET
    assert Hook(tmp_path, "unpinned", "unknown").call(*INCOMING) == QUIET
    agent.wait_for_log("Port 'unknown' of")
    assert [step for step in steps(agent) if step[1] != "held"] == [
        ("unpinned", "unverified", "its requested-chassis does not name this host"),
        ("unknown", "unverified", "SB has no such port"),
    ]


def test_a_plugged_port_is_found_by_its_mac_address(lab, chassis_agent, tmp_path):
    agent, mac = chassis_agent(lab), "02:AB:00:00:00:01"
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
    agent = chassis_agent(lab, text="hook_on_timeout = fail")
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
    first = chassis_agent(lab)
    second = run("chassis", "agent", "--config-file", first.file)
    assert (second.returncode, "another agent answers" in second.stderr) == (2, True)
    first.kill()
    agent = chassis_agent(lab)
    claim(lab, "p")
    assert Hook(tmp_path, "p").call(*INCOMING) == QUIET
    agent.wait_for_log("the switch has its flows")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("manage_ports = true\nlibvirt_hook = false", "needs libvirt_hook"),
        ("hook_timeout = 0", "hook_timeout"),
    ],
)
def test_bad_options_are_named(lab, chassis_config, text, named):
    done = run("chassis", "agent", "--config-file", chassis_config(lab, text=text))
    assert named in the_one_error(done, 2)


def test_a_slow_northd_is_waited_for(lab, chassis_agent, tmp_path):
    agent, hook = chassis_agent(lab, text="hook_timeout = 90"), Hook(tmp_path, "p")
    lab.chassis["dst"].plug("p")
    with lab.northd.frozen():
        prepare_port(lab.databases, "p", to="dst")
        hook.call("migrate")
        held = hook.start("started")
        agent.wait_for_log('"held"')
        time.sleep(3)
        assert held.poll() is None
    assert finish(held) == QUIET
    assert end_of_hold(agent) == "acknowledged"


def test_a_port_that_stays_pinned_elsewhere_can_abort_it(lab, chassis_agent, tmp_path):
    chassis_agent(lab, text="hook_timeout = 2\nhook_on_timeout = fail")
    code, complaint = Hook(tmp_path, "p").call(*INCOMING)
    assert (code, "requested-chassis does not name this host" in complaint) == (1, True)


def test_a_hold_outlasts_a_chassis_that_registers_anew(lab, chassis_agent, tmp_path):
    agent, hook = chassis_agent(lab, text="hook_timeout = 90"), Hook(tmp_path, "p")
    controller = lab.chassis["dst"].controller
    with claimed_but_stalled(lab, "p"):
        hook.call("migrate")
        held = hook.start("started")
        agent.wait_for_log('"held"')
        with lab.northd.frozen():
            controller.kill()
            lab.sbctl("chassis-del", "dst")
            controller.start()
            wait_until(lambda: "dst" in lab.sbctl("show"))
            time.sleep(3)
            assert held.poll() is None
    assert finish(held) == QUIET
    assert end_of_hold(agent) == "acknowledged"
    assert "rolled back" not in agent.log


@pytest.mark.parametrize("missing", ["ovn_run_dir", "ovs_run_dir"])
def test_it_does_not_wait_for_a_socket_that_was_never_there(
    lab, chassis_agent, watch, tmp_path, tcp_port, missing
):
    text = f"{missing} = {tmp_path}\nhook_timeout = 90\nhook_on_timeout = fail\n"
    agent = chassis_agent(lab, text=f"{text}[ovn_migration]\nmetrics = {tcp_port}")
    agent.wait_for_log(f"set {missing}")
    inbox = watch(lab)
    claim(lab, "p")
    assert Hook(tmp_path, "p").call(*INCOMING) == QUIET
    assert end_of_hold(agent) == "unverified"
    assert is_healthy(tcp_port)
    assert (inbox.wait().outcome, "agent" in inbox.wait().reason) == ("ready", False)


def test_only_this_hosts_controller_is_asked(lab, chassis_agent, tmp_path):
    folder = lab.chassis["dst"].folder
    other = next(folder.glob("ovs-vswitchd.*.ctl"))
    for name in ("ovn-controller-vtep.1.ctl", "ovn-controller.1.ctl"):
        (folder / name).symlink_to(other)
    chassis_agent(lab, text="hook_on_timeout = fail")
    claim(lab, "p")
    assert Hook(tmp_path, "p").call(*INCOMING) == QUIET


def test_a_burst_of_holds_on_a_full_host_is_not_let_go(
    sim_and_dst, chassis_agent, tmp_path
):
    lab, ports = sim_and_dst, [f"vm{n}" for n in range(40)]
    lab.add_ports(*ports, on="src")
    lab.chassis["dst"].controller.freeze()
    plug_all(lab.chassis["dst"], [f"vm{n}" for n in range(500)])
    lab.request(ports, "src", "dst")
    agent = chassis_agent(lab, text="hook_timeout = 4\nhook_on_timeout = fail")
    hooks = [Hook(tmp_path, port) for port in ports]
    for hook in hooks:
        hook.call("migrate")
    held = [hook.start("started") for hook in hooks]
    assert [finish(each)[0] for each in held] == [1] * 40
    assert agent.log.count('"held"') == 40


def test_a_tap_on_a_bridge_of_its_own_is_found_by_its_mac_address():
    mac = "02:ab:00:00:00:01"
    tap = LocalInterface("1", "tap0", 1, {})
    patch = LocalInterface("2", "ibp0", 2, {"iface-id": "p", "attached-mac": mac})
    xml = f"<domain><devices><interface><mac address='{mac}'/><target dev='tap0'/>"
    domain = read_domain(f"{xml}</interface></devices></domain>".encode())
    assert domain.ports([tap, patch]) == ["p"]


def test_the_longest_name_is_held_too(lab, chassis_agent, tmp_path):
    agent, hook = chassis_agent(lab), Hook(tmp_path, "unknown", name="x" * 250)
    assert hook.call(*INCOMING) == QUIET
    agent.wait_for_log('"held"')
    assert hook.call("release") == QUIET
    assert not list(tmp_path.glob("dst/incoming-*"))


def test_a_marker_that_cannot_be_made_is_told_to_the_journal(tmp_path):
    (tmp_path / "dst").touch()
    assert (hook := Hook(tmp_path, "p")).call("migrate")[0] == 0
    assert "cannot mark the migration" in hook.journal


def test_an_input_past_the_limit_is_called_so(lab, chassis_agent, tmp_path):
    chassis_agent(lab)
    code, complaint = Hook(tmp_path, "p").call(
        "migrate", "started", xml="x" * (9 << 20)
    )
    assert (code, "over 8 MiB" in complaint) == (0, True)
