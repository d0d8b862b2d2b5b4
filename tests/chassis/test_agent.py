"""Which chassis the agent serves, and its threads."""

import json

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.support.command import remotes, run
from tests.support.sabotage import FAULTS, broken, loop_of
from tests.support.steps import claim, turn_acks_off

RELAY = "[ovn_migration]\nchassis_relay = true\n"


@pytest.mark.parametrize("how", ["the file", "-n"])
def test_a_controller_that_is_not_named_by_system_id(
    lab, chassis_agent, watch, tmp_path, how
):
    host, text = lab.chassis["dst"], RELAY
    host.controller.kill()
    host.vsctl("set", "Open_vSwitch", ".", "external_ids:system-id=unused")
    (host.folder / "system-id-override").write_text("no\n" if how == "-n" else "dst\n")
    if how == "-n":
        host.controller._argv += ["-n", "dst"]
        text = f"chassis_name = dst\n{RELAY}"
    host.controller.start()
    folder = {"OVN_SYSCONFDIR": str(host.folder)}
    agent = chassis_agent(lab, text=text, **folder)
    assert "Watching chassis 'dst'" in agent.log
    turn_acks_off(lab)
    inbox = watch(lab, chassis_relay=True)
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


JOBS = [
    "follow the Open vSwitch database",
    "follow the Southbound database",
    "report to SB",
    "save the flaps",
]


@pytest.mark.parametrize("fault", FAULTS)
def test_each_thread_is_supervised(lab, chassis_config, watch, cleanup, fault):
    from neutron_ovn_migration.cli import chassis, main
    from neutron_ovn_migration.conf.configuration import read_files

    arguments = main.build_parser().parse_args(["chassis", "agent"])
    agent = chassis._build(arguments, read_files([chassis_config(lab, text=RELAY)]))
    agent.start()
    cleanup.callback(agent.stop)
    assert [loop.job for loop in agent.supervisor.loops] == JOBS
    for job in JOBS:
        with broken(loop_of(agent.supervisor, job), fault):
            wait_until(lambda: not agent.healthy())
        wait_until(agent.healthy)
    turn_acks_off(lab)
    inbox = watch(lab, chassis_relay=True)
    claim(lab, "p")
    assert inbox.wait().outcome == "ready"
