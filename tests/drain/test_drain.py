"""`drain` on real OVN, with a stand-in for Nova and Neutron. tests/cloud has real ones."""

import json
import signal

import pytest

from neutron_ovn_migration.cli.main import _run
from neutron_ovn_migration.drain import plan
from neutron_ovn_migration.lab import wait_until
from tests.diagnosis.test_commands import on_a_terminal
from tests.drain.nova import Nova
from tests.support.command import remotes, run, the_one_error


@pytest.fixture
def nova(lab, recorder, config, cleanup):
    cleanup.callback((nova := Nova(lab, recorder)).close)
    lab.nbctl("lsp-del", "p")
    for name in "abc":
        nova.boot(name)
    nova.boot("far", "dst")
    file = config(recorder.nova_config() + recorder.neutron_config())
    nova.flags = ["--config-file", file, *remotes(lab)]
    return nova


def states(document):
    return [each["state"] for each in document["servers"]]


def drain(nova, *flags, code):
    done = run("drain", "src", "--json", *flags, *nova.flags)
    assert done.returncode == code, done.stderr + done.stdout
    return json.loads(done.stdout)


def test_it_empties_a_host_so_many_at_a_time(nova, recorder):
    document = drain(nova, "--parallel", 2, "--to", "dst", code=0)
    assert states(document) == ["moved"] * 3
    assert (set(nova.hosts().values()), nova.most_at_once) == ({"dst"}, 2)
    assert (document["empty"], len(recorder.requests)) == (True, 3)
    assert "is enabled" in document["warnings"][0]
    nova.services["src"]["status"] = "disabled"
    again = run("drain", "src", *nova.flags)
    assert (again.returncode, again.stderr.strip()) == (0, "")


def test_the_table_has_what_the_agents_have_measured(lab, nova, chassis_agent):
    for host in lab.chassis:
        chassis_agent(lab, host)
    for server in drain(nova, "--parallel", 3, code=0)["servers"]:
        assert (server["source"], server["destination"]) == ("src", "dst")
        assert 0 < server["gap"] < server["seconds"] + 1


def test_a_dry_run_writes_nothing_and_lists_what_cannot_move(lab, nova, recorder):
    nova.boot("off", status="SHUTOFF")
    before, document = lab.generation, drain(nova, "--dry-run", "--to", "dst", code=0)
    assert states(document) == ["planned"] * 3 + ["unmovable"]
    assert "SHUTOFF" in document["servers"][3]["reason"]
    assert (recorder.requests, lab.generation) == ([], before)
    shown = on_a_terminal("drain", "src", "--parallel", "3", *nova.flags)
    assert (shown.count("moved"), shown.count("unmovable")) == (3, 1)
    assert states(drain(nova, code=1)) == ["unmovable"]


def test_nothing_starts_towards_a_destination_that_is_frozen_already(lab, nova, config):
    short = ["--config-file", config("[ovn]\novsdb_connection_timeout = 2")]
    with lab.chassis["dst"].controller.frozen():
        document = drain(nova, "--to", "dst", *short, code=1)
    errors = [f["code"] for f in document["findings"] if f["severity"] == "error"]
    assert errors == ["chassis-behind"]
    assert nova.migrations == []


def test_it_stops_with_the_cause_at_a_destination_that_freezes(nova):
    nova.faults["a"] = "frozen"
    nova.may_finish.clear()
    document = drain(nova, "--patience", 2, code=1)
    assert states(document) == ["stuck", "planned", "planned"]
    assert "'dst' has not acknowledged" in document["servers"][0]["reason"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("rolled back", "ended as 'error', and the server is ACTIVE: The guest's CPU"),
        ("task left", "task stays 'migrating'"),
        ("port left behind", "SB has it up on 'src'"),
    ],
)
def test_it_stops_at_the_first_failure(nova, monkeypatch, capsys, fault, reason):
    monkeypatch.setattr(plan, "GRACE", 3)
    nova.faults["b"] = fault
    assert _run(["drain", "src", "--json", *nova.flags]) == 1
    document = json.loads(capsys.readouterr().out)
    assert states(document) == ["moved", "failed", "planned"]
    assert reason in document["servers"][1]["reason"]


def test_a_destination_that_is_slow_to_prepare_is_waited_for(nova):
    nova.faults["a"] = "slow image"
    assert (
        states(drain(nova, "--patience", 1, "--parallel", 3, code=0)) == ["moved"] * 3
    )


def test_it_stops_when_the_sources_service_goes_down(nova):
    nova.faults["a"] = "source down"
    first, *_ = drain(nova, "--patience", 1, code=1)["servers"]
    assert (first["state"], first["reason"][-7:]) == ("stuck", "is down")


def test_it_warns_of_a_server_that_this_ovn_or_nova_does_not_know(lab, nova):
    lab.nbctl("lsp-del", nova.servers["b"]["port"])
    nova.delete("c")
    _, stray, portless = drain(nova, "--dry-run", code=0)["warnings"]
    assert "Nova does not know it" in stray
    assert "'b' has no port" in portless


def test_after_an_interrupt_it_says_what_is_in_flight_and_carries_on(nova, background):
    nova.may_finish.clear()
    first = background("drain", "src", *nova.flags)
    wait_until(lambda: nova.migrations)
    first.process.send_signal(signal.SIGINT)
    assert first.process.wait(20) == 130
    assert f"Still in flight: a ({nova.servers['a']['id']})" in first.log
    assert "migrating" in first.output
    second = background("drain", "src", "--parallel", 2, "--json", *nova.flags)
    second.wait_for_log("b: migrating")
    nova.may_finish.set()
    assert second.process.wait(60) == 0
    assert states(json.loads(second.output)) == ["moved"] * 3
    assert (len(nova.migrations), nova.most_at_once) == (3, 2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["scr"], "did you mean 'src'"),
        (["src", "--to", "src"], "both the source and the destination"),
        (["src", "--parallel", 0], "1 or more"),
        (["src", "--skip", "z"], "no server with the name or ID 'z'"),
        (["src", "--then", "/no/such"], "not a program"),
    ],
)
def test_refusals(nova, words, cause):
    assert cause in the_one_error(run("drain", *words, *nova.flags), 2)
