"""Several hosts in turn, with a program for each."""

import signal
import threading

import pytest

from neutron_ovn_migration.drain import program as programs
from neutron_ovn_migration.lab import wait_until
from tests.drain.conftest import HOSTS
from tests.support.command import run, the_one_error


@pytest.fixture
def program(cloud, monkeypatch, tmp_path):
    """It notes each host with its servers and its status, and then calls `also`."""
    (path := tmp_path / "reboot").write_text("#!/bin/sh\necho noise\n")
    path.chmod(0o755)
    call = programs.run

    def noting(path, host, started):
        servers = "".join(name for name, on in cloud.hosts().items() if on == host)
        noting.calls.append((host, servers, cloud.services[host]["status"]))
        return noting.also(host) or call(path, host, started)

    noting.calls, noting.also, noting.path = [], lambda host: None, path
    monkeypatch.setattr(programs, "run", noting)
    return noting


def statuses(cloud):
    return [each["status"] for each in cloud.services.values()]


def results(document):
    return [each["state"] for each in document["hosts"]]


def test_each_host_is_disabled_emptied_and_enabled_and_done_ones_are_preferred(
    cloud, program, tmp_path
):
    cloud.boot("d", "dst")
    document = cloud.drain(*HOSTS, "--then", program.path, code=0)
    assert program.calls == [(host, "", "disabled") for host in HOSTS]
    assert (results(document), statuses(cloud)) == (["done"] * 3, ["enabled"] * 3)
    # The stand-in's scheduler takes the last host.
    routes = [(each["name"], each["destination"]) for each in document["servers"]]
    assert routes[3:] == [("d", "src"), ("a", "src"), ("b", "dst"), ("c", "src")]
    assert not list(tmp_path.glob("state/*/*.jsonl"))


def test_a_done_host_that_is_full_is_passed_over(cloud, program):
    program.also = lambda host: cloud.services[host].update(is_full=True)
    cloud.drain("dst", "src", "--then", program.path, code=0)
    assert set(cloud.hosts().values()) == {"other"}


def test_it_enables_only_what_it_disabled(cloud, program):
    cloud.services["src"] |= {"status": "disabled", "disabled_reason": "a bad disk"}
    cloud.drain("dst", "--disable", code=0)
    cloud.drain("src", "dst", "--then", program.path, code=0)
    assert statuses(cloud) == ["disabled", "disabled", "enabled"]
    assert cloud.services["src"]["disabled_reason"] == "a bad disk"


@pytest.mark.parametrize(
    ("status", "flags", "runs"),
    [
        ("ACTIVE", ["--skip", "x"], False),
        ("PAUSED", ["--skip", "x"], False),
        ("RESCUE", [], False),
        ("ERROR", [], False),
        ("SHUTOFF", [], True),
        ("SHUTOFF", ["--skip", "x"], True),
    ],
)
def test_only_a_stopped_server_may_stay_for_the_program(
    cloud, program, status, flags, runs
):
    cloud.boot("x", status=status)
    document = cloud.drain(
        "src", "dst", "--then", program.path, *flags, code=int(not runs)
    )
    assert [host for host, *_ in program.calls] == (["src", "dst"] if runs else ["dst"])
    assert ("stopped servers stay on 'src': x" in document["warnings"]) == runs
    assert statuses(cloud) == ["enabled"] * 3


def test_run_again_it_does_only_what_is_left(cloud, program):
    cloud.faults["b"] = "refused"
    words = (*HOSTS[:2], "--then", program.path)
    assert results(cloud.drain(*words, code=1)) == ["occupied", "done"]
    del cloud.faults["b"]
    assert results(cloud.drain(*words, code=0)) == ["done", "done"]
    assert [host for host, *_ in program.calls] == ["dst", "src"]
    cloud.drain(*words, code=0)  # That is a new window.
    assert len(program.calls) == 4


@pytest.mark.parametrize("fault", ["a move", "the program", "the host"])
def test_a_failure_stops_it_with_the_host_disabled_until_it_is_run_again(
    cloud, program, fault
):
    if fault == "a move":
        cloud.faults["b"] = "rolled back"
    elif fault == "the program":
        program.also = lambda host: "it ended with 7"
    else:
        program.also = lambda host: cloud.services[host].update(state="down")
    words = ("src", "dst", "--then", program.path, "--fit-timeout", 2)
    document = cloud.drain(*words, code=1)
    assert results(document)[1] == "planned"
    assert statuses(cloud) == ["disabled", "enabled", "enabled"]
    assert "Still disabled: src" in document["log"]
    cloud.faults, program.also, cloud.services["src"]["state"] = (
        {},
        lambda host: None,
        "up",
    )
    cloud.drain(*words, code=0)
    again = ["src"] if fault == "the program" else []
    assert [host for host, *_ in program.calls] == [*again, "src", "dst"]
    assert statuses(cloud) == ["enabled"] * 3


def test_a_host_that_nova_still_calls_up_is_not_taken_for_fit(cloud, program):
    program.also = lambda host: cloud.services[host].update(is_dying=True)
    document = cloud.drain("src", "--then", program.path, "--fit-timeout", 1, code=1)
    assert "yet to show that it runs" in document["hosts"][0]["reason"]


def test_nor_is_one_that_has_lost_a_mapping(sim, cloud, program):
    mapping = "other_config:ovn-bridge-mappings="
    sim.sbctl("set", "Chassis", "src", f'{mapping}"public:br-ex"')
    program.also = lambda host: sim.sbctl("set", "Chassis", host, f'{mapping}""') and 0
    document = cloud.drain("src", "--then", program.path, "--fit-timeout", 1, code=1)
    assert "lost its bridge mapping for 'public'" in document["hosts"][0]["reason"]


def test_several_hosts_end_empty_with_no_program(cloud):
    cloud.boot("d", "other")
    assert results(cloud.drain("other", "src", code=0)) == ["empty"] * 2
    assert set(cloud.hosts().values()) == {"dst"}


def test_a_host_whose_program_has_failed_is_not_enabled_unseen(cloud, program):
    program.also = lambda host: "it ended with 7"
    cloud.drain("dst", "--then", program.path, code=1)
    cloud.boot("x", "dst", "RESCUE")
    assert results(cloud.drain("dst", "--then", program.path, code=1)) == ["occupied"]
    assert statuses(cloud)[1] == "disabled"


def test_the_program_does_not_run_for_a_host_that_somebody_has_enabled(
    cloud, program, recorder
):
    def meddle(*_):
        if cloud.migrations:
            cloud.services["src"]["status"] = "enabled"

    recorder.meddle = meddle
    cloud.drain("src", "--then", program.path, code=1)
    assert program.calls == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_two_programs_never_run_for_one_host(cloud, background, tmp_path, stop):
    calls, go = tmp_path / "calls", tmp_path / "go"
    (path := tmp_path / "reboot").write_text(
        f"""#!/bin/sh
        trap 'sleep 0.2; echo ended >>{calls}; exit 1' INT
        echo "$# $1" >>{calls}
        for _ in $(seq 600); do [ -e {go} ] && break; sleep 0.1; done
        echo ended >>{calls}
        """
    )
    path.chmod(0o755)
    words = ("drain", "dst", "--then", path, *cloud.flags)
    first = background(*words)
    wait_until(calls.exists, "the program", 60)
    assert "running already" in the_one_error(run(*words), 2)
    assert (
        "at work on 'dst'"
        in cloud.drain("dst", "other", "--then", path, code=2)["error"]
    )
    first.process.send_signal(stop)
    first.process.wait(40)
    assert statuses(cloud)[1] == "disabled"
    (timer := threading.Timer(3, go.touch)).start()
    cloud.drain("dst", "--then", path, code=0)
    timer.join()
    assert calls.read_text() == "1 dst\nended\n" * 2
    assert statuses(cloud) == ["enabled"] * 3


def test_an_earlier_program_that_never_ends_does_not_hang_it(
    cloud, program, monkeypatch
):
    program.also = lambda host: "it ended with 7"
    words = ("dst", "other", "--then", program.path, "--fit-timeout", 1)
    cloud.drain(*words, code=1)
    monkeypatch.setattr(programs, "still_runs", lambda process: True)
    document = cloud.drain(*words, code=1)
    assert results(document) == ["failed", "planned"]
    assert "still runs after 1 s" in document["hosts"][0]["reason"]
    assert (len(program.calls), statuses(cloud)[1]) == (1, "disabled")
