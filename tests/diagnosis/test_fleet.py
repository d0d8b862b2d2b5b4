"""`check` of the whole fleet, with real agents, and their reports in place of --ovs."""

import json
import time
from importlib import metadata

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.diagnosis.cases import set_link
from tests.diagnosis.exit_cases import add_localnet
from tests.support.command import remotes, run
from tests.support.diagnosis import answer


@pytest.fixture
def agents(lab, chassis_agent):
    started = {name: chassis_agent(lab, name) for name in lab.chassis}
    for name in lab.chassis:
        wait_until(lambda name=name: "survey" in said(lab, name), "its report")
    return started


def said(lab, name):
    return lab.sbctl("get", "Chassis_Private", name, "external_ids")


def ask(lab, *words):
    return answer(run(*words, "--json", "--observe", 0.2, *remotes(lab)))


def column(report, name):
    return [row[name] for row in report["hosts"]]


def test_a_healthy_fleet_has_a_row_a_host_and_is_left_as_it_was(
    lab, agents, recorder, config
):
    recorder.show_hosts()
    file = config(recorder.nova_config() + recorder.neutron_config())
    before = said(lab, "dst"), lab.generation
    report = ask(lab, "check", "--config-file", file)
    assert (report["codes"], report["unseen"]) == ([], {})
    assert (said(lab, "dst"), lab.generation) == before
    row = report["hosts"][0]
    assert [
        row[key] for key in ("host", "agent", "switch", "nova", "neutron", "fit")
    ] == [*("dst", "running", "up", "up", "alive", True)]
    assert row["agent_version"] == metadata.version("neutron-ovn-migration")
    assert "carry_connections" in row["agent_jobs"]
    lines = run("check", "--observe", 0, *remotes(lab)).stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["Host", "dst", "src"]
    assert any("Not seen: agents" in line for line in lines)


def test_an_agent_that_is_killed_is_named_by_every_later_command(lab, agents):
    agents["dst"].kill()
    earlier = f'external_ids:"ovn-migration:roll-call"={int(time.time()) - 10}'
    lab.sbctl(
        "set", "Chassis_Private", "dst", earlier
    )  # Of a check that was interrupted.
    report = ask(lab, "check")
    assert (report["errors"], column(report, "agent")) == (
        ["agent-down"],
        ["dead", "running"],
    )
    assert ask(lab, "check", "p", "--to", "dst")["codes"] == ["agent-down"]


@pytest.mark.parametrize(
    ("daemon", "fault", "code"),
    [
        ("vswitchd", "kill", "switch-down"),
        ("vswitchd", "freeze", "switch-down"),
        ("controller", "kill", "controller-halted"),
    ],
)
def test_a_daemon_that_has_stopped_is_named_with_no_ovs_flag(
    lab, agents, daemon, fault, code
):
    getattr(getattr(lab.chassis["src"], daemon), fault)()
    report = ask(lab, "check")
    assert (report["errors"], column(report, "fit")) == ([code], [True, False])
    assert ask(lab, "explain", "p")["codes"] == [code]
    assert ask(lab, "check", "--to", "src")["errors"] == [code]


def test_an_agents_report_stands_in_for_ovs_until_the_fault_is_mended(lab, agents):
    add_localnet(lab, "net", "src", "dst")
    host, mtu = lab.chassis["src"], 'external_ids:"neutron:mtu"=1500'
    lab.nbctl(
        "set",
        "Logical_Switch",
        "net",
        mtu,
        "--",
        "set",
        "Logical_Switch_Port",
        "p",
        mtu,
    )
    tap = host.guest("p").interface

    def change(state, size, codes):
        set_link(host, "nic", state)
        host.vsctl("set", "Interface", tap, f"mtu_request={size}")
        wait_until(lambda: ask(lab, "explain", "p")["codes"] == codes, str(codes), 40)

    change("down", 1400, ["uplink-down", "mtu-too-small"])
    change("up", 1500, [])
    assert "ovs" not in ask(lab, "explain", "p")["unseen"]


def test_a_read_only_database_will_do(lab, agents):
    lab.sb.leader().appctl("ovsdb-server/set-active-ovsdb-server", "unix:/nonexistent")
    lab.sb.leader().appctl("ovsdb-server/connect-active-ovsdb-server")
    assert "SB does not let us" in ask(lab, "check")["unseen"]["agents"]


def test_hosts_are_compared_with_those_of_their_own_role(sim, recorder, config):
    sim.simulated.add("gateway")
    sim.simulated.acknowledge("gateway", 10)
    for host in ("src", "dst"):
        sim.sbctl(
            "set", "Chassis_Private", host, 'external_ids:"ovn-migration:agent"=relay'
        )
    recorder.show_hosts(hosts=("src", "dst", "other", "gone"))
    report = ask(sim, "check", "--config-file", config(recorder.nova_config()))
    assert {
        row["host"]: row["findings"] for row in report["hosts"] if row["findings"]
    } == {
        "gone": ["unknown-chassis"],
        "other": ["no-chassis-agent"],
    }


def test_a_report_that_is_not_ours_is_ignored(sim):
    for text in ("{", json.dumps({"chassis": 5})):
        key = 'external_ids:"ovn-migration:survey"'
        sim.sbctl("set", "Chassis_Private", "dst", f"{key}={json.dumps(text)}")
        assert column(ask(sim, "check"), "switch") == [None] * 3
