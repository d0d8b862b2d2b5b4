"""`status`, `check --probe`, `audit --repair`, and what all the commands share."""

import contextlib
import json
import os
import pty
import subprocess
import threading
from types import SimpleNamespace

import pytest

from neutron_ovn_migration import finish_port, prepare_port
from neutron_ovn_migration.lab import programs, wait_until
from neutron_ovn_migration.lab.ovn.database import Database
from neutron_ovn_migration.ovn.schema import NORTHBOUND, SOUTHBOUND
from tests.cli.test_port import options
from tests.support import command
from tests.support.command import remotes, run, the_one_error
from tests.support.diagnosis import UUID, answer, ask
from tests.support.http import OF_A_SERVER, SERVER
from tests.support.steps import claim, claimed_but_stalled

ODD = "[bold red]<b>'\"&\x1b[2J\n"


def test_status_lists_what_is_in_flight(sim):
    sim.add_ports("q", "idle", on="src")
    claim(sim, "p")
    sim.request(["q"], "src", "nosuch")
    done = run("status", "--json", *remotes(sim))
    assert done.returncode == 1
    assert [
        (m["port"], m["stage"], m["code"])
        for m in json.loads(done.stdout)["migrations"]
    ] == [
        ("p", "claimed", None),
        ("q", "requested", "unknown-chassis"),
    ]


def test_status_watches_through_an_outage(sim, background):
    running = background("status", "--watch", *remotes(sim))
    wait_until(lambda: "No migration" in running.output)
    (server := sim.sb.leader()).kill()
    running.wait_for_log("Waiting: cannot reach the Southbound")
    server.start()
    claim(sim, "p")
    wait_until(lambda: "claimed" in running.output)
    running.process.terminate()
    assert running.process.wait(5) == 0


def test_a_finish_during_the_watch_is_no_flap_and_no_mismatch(lab, recorder, config):
    lab.add_ports(UUID, on="src")
    claim(lab, UUID)
    finish = threading.Timer(0.2, finish_port, (lab.databases, UUID))
    recorder.show_port(UUID, "dst")  # Neutron is ahead of OVN.
    page = recorder.pages[f"/v2.0/ports/{UUID}"]
    recorder.pages[f"/v2.0/ports/{UUID}"] = lambda: finish.start() or page
    file = config(recorder.neutron_config())
    report = answer(
        run("explain", UUID, "--json", "--config-file", file, *remotes(lab))
    )
    assert (report["codes"], report["chassis"]) == ([], "dst")


def test_a_probe_times_one_bump(lab, config):
    before = lab.generation
    probe = [
        "check",
        "--to",
        "dst",
        "--probe",
        "--observe",
        0.2,
        "--json",
        *remotes(lab),
    ]
    report = answer(run(*probe))
    assert 0 < report["probe"]["northd_seconds"] <= report["probe"]["chassis_seconds"]
    assert (report["codes"], lab.generation) == ([], before + 1)
    with claimed_but_stalled(lab, "p"):
        short = config("[ovn]\novsdb_connection_timeout = 1")
        report = answer(run(*probe, "--config-file", short))
    assert (report["probe"]["chassis_seconds"], report["codes"]) == (
        None,
        ["chassis-behind"],
    )


def read_only_copy(lab, database, schema, name):
    """A backup server, which refuses every write."""
    copy = Database(
        lab._sandbox, lab.folder / f"ro-{name}", schema, programs.schema(name)
    )
    copy.servers[0].appctl("ovsdb-server/set-active-ovsdb-server", database.remote)
    copy.servers[0].appctl("ovsdb-server/connect-active-ovsdb-server")
    wait_until(lambda: copy.rows(next(iter(schema.columns)), ["nb_cfg"]))
    return copy


def test_without_probe_or_repair_nothing_is_written(sim):
    claim(sim, "p")
    copy = SimpleNamespace(
        nb=read_only_copy(sim, sim.nb, NORTHBOUND, "ovn-nb"),
        sb=read_only_copy(sim, sim.sb, SOUTHBOUND, "ovn-sb"),
        folder=sim.folder,
    )
    assert ask(copy, "explain", "p")["stage"] == "claimed"
    assert ask(copy, "check", "--from", "src", "--to", "dst")["ports"] == ["p"]
    assert ask(copy, "audit")["codes"] == ["multichassis"]
    assert "claimed" in run("status", *remotes(copy)).stdout
    refused = run("check", "--to", "dst", "--probe", *remotes(copy))
    assert "read only" in the_one_error(refused, 1)


@pytest.fixture
def repair(sim, recorder, config):
    sim.add_ports(UUID, on="src", external_ids=OF_A_SERVER)
    file = config(recorder.neutron_config() + recorder.nova_config())
    recorder.show_port(UUID, "src")
    recorder.show_server(SERVER, "src")
    common = ["--json", "--observe", 1, "--config-file", file, *remotes(sim)]
    return lambda *flags: run("audit", *flags, *common)


@pytest.mark.parametrize("left", [("src", "dst"), ("gone",)])
def test_repair_pins_a_leftover_to_its_managers_host(sim, repair, left):
    sim.nbctl("lsp-set-options", UUID, "activation-strategy=rarp", "mcast_flood=true")
    sim.request([UUID], *left)
    report = answer(repair())
    (planned,) = report["repairs"]
    assert planned["state"] == "planned"
    assert options(sim, UUID)["requested-chassis"] == ",".join(left)
    done = repair("--repair")
    assert f"Plan: {UUID}: change requested-chassis" in done.stderr
    assert [r["state"] for r in answer(done)["repairs"]] == ["done"]
    assert options(sim, UUID) == {"requested-chassis": "src", "mcast_flood": "true"}


def mark_activated(lab, port):
    lab.sbctl("set", "Port_Binding", port, "options:additional-chassis-activated=dst")


@pytest.mark.parametrize(
    "doubt", ["neutron", "nova", "hosts", "guest", "begins", "down"]
)
def test_repair_never_touches_what_may_be_running(sim, repair, recorder, doubt):
    sim.add_ports("q", on="src")  # Nobody can be asked about it.
    claim(sim, UUID, "q")
    path, asked = f"/v2.1/servers/{SERVER}", []
    if doubt == "neutron":
        recorder.show_port(UUID, "src", "dst")
    elif doubt == "nova":
        recorder.show_server(SERVER, "src", migrations=["preparing"])
    elif doubt == "hosts":
        recorder.show_server(SERVER, "dst")
    elif doubt == "guest":
        mark_activated(sim, UUID)
    elif doubt == "begins":
        idle = recorder.pages[path]
        busy = {"server": idle["server"] | {"OS-EXT-STS:task_state": "migrating"}}
        recorder.pages[path] = lambda: (
            asked.append(1) or (idle if len(asked) == 1 else busy)
        )
    else:
        recorder.pages[path] = (503, {})
    done = repair("--repair")
    if doubt == "down":
        assert "nothing was repaired" in the_one_error(done, 3)
    else:
        states = [r["state"] for r in answer(done)["repairs"]]
        assert states == (["skipped: the port changed"] if doubt == "begins" else [])
    assert {options(sim, p)["requested-chassis"] for p in (UUID, "q")} == {"src,dst"}


@pytest.mark.parametrize("ending", ["an outage", "a signal"])
def test_a_repair_that_is_cut_short_owns_up(
    sim, repair, recorder, background, config, ending
):
    second = "1" + UUID[1:]
    sim.add_ports(second, on="src", external_ids=OF_A_SERVER)
    recorder.show_port(second, "src")
    sim.request([UUID, second], "src", "dst")
    page = recorder.pages[path := f"/v2.0/ports/{second}"]

    def answer_or_fail():
        if options(sim, UUID)["requested-chassis"] != "src":
            return page
        if ending == "a signal":
            running.process.terminate()
        return 503, {}

    recorder.pages[path] = answer_or_fail
    flags = ["--observe", 1, "--config-file", config(recorder.neutron_config())]
    running = background("audit", "--repair", *flags, *remotes(sim))
    assert running.process.wait(30) == (143 if ending == "a signal" else 3)
    last = running.log.splitlines()[-1]
    assert f"done before that: {UUID}: change requested-chassis" in last
    assert second not in last.partition("done before")[2]


def test_repair_clears_an_activation_that_outlived_its_request(sim, repair):
    sim.northd.kill()  # A running northd would drop it by itself.
    mark_activated(sim, "p")
    assert answer(repair())["codes"] == ["stale-activation"]
    assert answer(repair("--repair"))["codes"] == []
    assert not sim.activated("p")


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = command.environment(TERM="xterm", COLUMNS="200")
    environment.pop("NO_COLOR", None)
    with subprocess.Popen(
        [*command.COMMAND, *arguments], stdout=theirs, env=environment
    ):
        os.close(theirs)
        shown = b""
        # A terminal's end is an I/O error.
        with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    return shown.decode()


@pytest.mark.parametrize("arguments", [["status"], ["explain", ODD, "--observe", "0"]])
def test_odd_names_stay_text_in_a_pipe_and_on_a_terminal(sim, arguments):
    sim.simulated.add(ODD)
    sim.add_ports(ODD, on="src")
    prepare_port(sim.databases, ODD, to=ODD)
    piped = run(*arguments, *remotes(sim)).stdout
    coloured = on_a_terminal(*arguments, *remotes(sim))
    assert "\x1b" not in piped
    assert "\x1b[33m" in coloured
    for shown in (piped, coloured):
        assert shown.count(r"""[bold red]<b>'"&\x1b[2J\n""") >= 2
        assert "\x1b[2J" not in shown


def test_an_unknown_port_names_its_near_matches(sim):
    sim.add_ports(UUID, "web-1")
    for wrong, meant in ((UUID[:8], UUID), ("web1", "web-1")):
        line = the_one_error(run("explain", wrong, *remotes(sim)), 2)
        assert f"; did you mean {meant!r}?" in line


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_an_unreachable_database_is_exit_3(sim, config, fault):
    getattr(sim.sb.leader(), fault)()
    short = config("[ovn]\novsdb_connection_timeout = 1")
    done = run("explain", "p", "--config-file", short, *remotes(sim))
    assert "cannot reach the Southbound" in the_one_error(done, 3)


def test_a_manager_that_is_down_is_an_unseen_layer(sim, recorder, config):
    sim.add_ports(UUID, on="src")
    recorder.pages[f"/v2.0/ports/{UUID}"] = (503, {})
    flags = ["--config-file", config(recorder.neutron_config())]
    assert "503" in ask(sim, "explain", UUID, evidence=flags)["unseen"]["neutron"]
