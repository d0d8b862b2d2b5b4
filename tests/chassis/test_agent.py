"""How the agent finds its host, and when it is healthy."""

import contextlib
import json
import shutil
import sys

import pytest

from neutron_ovn_migration.chassis.agent import ChassisAgent
from neutron_ovn_migration.chassis.extension import all_options
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.conf.configuration import read_files
from neutron_ovn_migration.lab import wait_until
from tests.support.command import is_healthy, remotes, run
from tests.support.hook import Hook
from tests.support.manual import source
from tests.support.sabotage import FAULTS, broken
from tests.support.steps import claim, turn_acks_off


@pytest.mark.parametrize("how", ["the file", "-n"])
def test_a_controller_that_is_not_named_by_system_id(
    lab, chassis_agent, watch, tmp_path, how
):
    host, text = lab.chassis["dst"], ""
    host.controller.kill()
    host.vsctl("set", "Open_vSwitch", ".", "external_ids:system-id=unused")
    (host.folder / "system-id-override").write_text("no\n" if how == "-n" else "dst\n")
    if how == "-n":
        host.controller._argv += ["-n", "dst"]
        text = "chassis_name = dst"
    host.controller.start()
    folder = {"OVN_SYSCONFDIR": str(host.folder)}
    agent = chassis_agent(lab, text=text, **folder)
    assert "Watching chassis 'dst'" in agent.log
    turn_acks_off(lab)
    inbox = watch(lab)
    claim(lab, "p")
    assert inbox.wait().outcome == "ready"
    saved = tmp_path / "saved"
    run(
        "snapshot",
        saved,
        "--observe",
        0,
        *remotes(lab),
        "--config-file",
        agent.file,
        **folder,
    )
    assert json.loads(saved.read_text())["evidence"]["hypervisor"]["chassis"] == "dst"


def set_remote(lab, remote):
    change = f'external_ids:ovn-remote="{remote}"'
    lab.chassis["dst"].vsctl("set", "Open_vSwitch", ".", change)


def test_it_needs_no_file_and_no_flag(as_root, lab, background, watch):
    """It gets a /run of its own, laid out as the packages have it."""
    host = lab.chassis["dst"]
    script = f"""mount -t tmpfs none /run; mkdir /run/openvswitch
        ln -s {host.ovs.leader().socket} {host.folder}/br-int.mgmt /run/openvswitch
        ln -s {host.folder} /run/ovn; exec "$@" """
    private = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    agent = background("chassis", "agent", prefix=private).wait_for_log(
        "Watching chassis"
    )
    inbox = watch(lab)
    claim(lab, "p")
    assert "through its chassis agent" in inbox.wait().reason
    assert agent.log.count("WARNING") == agent.log.count("has no agent that carries")
    for job in ("libvirt's hook", "heal missed", "announce addresses", "record flaps"):
        assert job in agent.log
    assert "metadata" not in agent.log


def test_it_follows_a_change_of_the_address_and_of_the_tls_files(
    ovn_lab_factory, make_tls, chassis_agent, watch, tcp_port
):
    lab = ovn_lab_factory(("src", "dst"), datapath="dummy")
    lab.add_ports("p", on="src")
    host, server = lab.chassis["dst"], lab.sb.leader()
    set_remote(lab, (first := lab.link(server)).remote)
    agent = chassis_agent(lab, text=f"[ovn_migration]\nmetrics = {tcp_port}")
    first.cut()
    agent.wait_for_log("lost SB")
    assert is_healthy(tcp_port)  # That is somebody else's outage.
    set_remote(lab, f"unix:{lab.folder}/wrong")
    agent.wait_for_log("wrong: No such file")
    assert not is_healthy(tcp_port)
    for tls in (make_tls(), make_tls()):
        server.kill()
        server._argv += [f"--{k.replace('_', '-')}={v}" for k, v in vars(tls).items()]
        server.start()
        host.vsctl("set-ssl", tls.private_key, tls.certificate, tls.ca_cert)
        set_remote(lab, server.listen("ssl"))
        lab.sbctl("clear", "Chassis_Private", "dst", "external_ids")
        wait_until(lambda: "agent" in lab.sbctl("list", "Chassis_Private", "dst"))
    wait_until(lambda: is_healthy(tcp_port))
    inbox = watch(lab)
    claim(lab, "p")
    assert "through its chassis agent" in inbox.wait().reason


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nothing listens", "No such file"),
        ("NB's address", "are NB and SB swapped?"),
        ("no TLS files", "needs [ovn] ovn_sb_private_key"),
        ("another name", "SB has no chassis named 'other'"),
    ],
)
def test_it_is_unhealthy_until_it_works(
    lab, background, chassis_config, tcp_port, fault, cause
):
    host = lab.chassis["dst"]
    host.controller.freeze()
    remotes = {
        "nothing listens": f"unix:{lab.folder}/wrong",
        "NB's address": lab.nb.remote,
    }
    remotes["no TLS files"] = f"ssl:127.0.0.1:{tcp_port}"
    if fault in remotes:
        set_remote(lab, remotes[fault])
    else:
        host.vsctl("set", "Open_vSwitch", ".", "external_ids:system-id=other")
    flags = ("--config-file", chassis_config(lab), "--metrics", tcp_port)
    agent = background("chassis", "agent", *flags).wait_for_log(cause)
    assert not is_healthy(tcp_port)
    host.vsctl("set", "Open_vSwitch", ".", "external_ids:system-id=dst")
    set_remote(lab, lab.sb.remote)
    agent.wait_for_log("Watching chassis 'dst'")
    assert is_healthy(tcp_port)


def test_a_wrong_address_of_nb_is_an_illness(lab, chassis_agent, tcp_port, tmp_path):
    text = "manage_ports = true\nhook_timeout = 1\n"
    text += f"[ovn]\novn_nb_connection = unix:{lab.folder}/wrong\n"
    agent = chassis_agent(lab, text=f"{text}[ovn_migration]\nmetrics = {tcp_port}")
    agent.wait_for_log("wrong: No such file")
    assert not is_healthy(tcp_port)
    assert "wrong: No such file" in Hook(tmp_path, "p").call("migrate", "prepare")[1]


def test_a_socket_that_has_gone_is_made_anew(lab, chassis_agent, tcp_port, tmp_path):
    agent = chassis_agent(lab, text=f"[ovn_migration]\nmetrics = {tcp_port}")
    shutil.rmtree(state := tmp_path / "dst")
    agent.wait_for_log("is made anew")
    assert Hook(tmp_path, "unknown").call("migrate", "started") == (0, "")
    with agent.frozen():
        shutil.rmtree(state)
        state.touch()
    agent.wait_for_log("cannot listen at")
    assert not is_healthy(tcp_port)


def test_a_file_of_the_last_release_still_opens(config):
    text = "[ovn_migration]\nchassis_relay = true\nverify_switch = true\n"
    text += "[ovn_migration_chassis]\nannounce_floating_ips = false\nhook_timout = 1"
    configuration = read_files([config(text)], extensions=all_options())
    assert configuration.conf.ovn_migration_chassis.announce_addresses is False
    relay, verify, misspelt = configuration.warnings
    assert "'chassis_relay'" in relay
    assert "'verify_switch'" in verify
    assert misspelt.endswith("hook_timeout?")


def test_a_feature_is_one_file(lab, chassis_agent, tmp_path):
    (tmp_path / "greeter.py").write_text(source("architecture.md"))
    code = (
        "import sys; from neutron_ovn_migration.chassis import extensions\n"
        f"extensions.__path__.append({str(tmp_path)!r})\n"
        "from neutron_ovn_migration.cli.main import main; sys.exit(main())"
    )
    agent = chassis_agent(
        lab, text="greet = true", command=[sys.executable, "-c", code]
    )
    claim(lab, "p")
    agent.wait_for_log("Welcome, p")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_thread_is_supervised(lab, chassis_config, watch, cleanup, fault):
    configuration = read_files([chassis_config(lab)], extensions=all_options())
    agent = ChassisAgent(Host(configuration, None, None, None))
    agent.start()
    cleanup.callback(agent.stop)
    loops = agent.supervisor.loops
    with contextlib.ExitStack() as stack:
        for loop in loops:
            stack.enter_context(broken(loop, fault))
            wait_until(loop.problem)
            assert not agent.healthy()
    wait_until(agent.healthy)
    turn_acks_off(lab)
    inbox = watch(lab)
    claim(lab, "p")
    assert inbox.wait().outcome == "ready"
