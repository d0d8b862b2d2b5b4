"""Servers and hosts by name, the operator's login, and `release`. Nova is a stand-in."""

import json

import pytest

from neutron_ovn_migration import wait_for_port
from tests.support.command import remotes, run, the_one_error
from tests.support.diagnosis import answer
from tests.support.http import OF_A_SERVER, SERVER, keystone_token
from tests.support.steps import claim

OTHER = "7" + SERVER[1:]


@pytest.fixture
def cli(sim, recorder, config):
    recorder.show_server(SERVER, "src")
    flags = ["--config-file", config(recorder.nova_config()), *remotes(sim)]
    return lambda *words: run(*words, *flags)


def test_a_server_stands_for_all_its_ports(sim, cli):
    sim.add_ports("q", on="src", external_ids=OF_A_SERVER)
    for name in ("web-1", SERVER):
        report = answer(cli("explain", name, "--json", "--observe", 0))
        assert [port["port"] for port in report["ports"]] == ["p", "q"]
        assert (report["server"], report["host"]) == (SERVER, "src")
        checked = cli("check", name, "--to", "dst", "--json", "--observe", 0)
        assert answer(checked)["ports"] == ["p", "q"]
    assert "web-1: ACTIVE on src" in cli("explain", "web-1", "--observe", 0).stdout
    assert (
        "p: not-migrating"
        in run("explain", SERVER, "--observe", 0, *remotes(sim)).stdout
    )


def test_a_servers_name_needs_a_login(sim):
    error = the_one_error(run("explain", "web-1", *remotes(sim)), 2)
    assert "Nova was not asked: there is no login" in error


def test_a_name_must_be_one_servers_exactly(cli, recorder):
    listed = recorder.pages["/v2.1/servers/detail"]["servers"]
    listed.append(listed[0] | {"id": OTHER, "name": "web-10"})
    assert cli("explain", "web-1", "--observe", 0).returncode == 0
    assert "or server is named '(web'" in the_one_error(cli("explain", "(web"), 2)
    assert recorder.query["name"] == ".+web"
    assert "has no port in this OVN" in the_one_error(cli("explain", "web-10"), 2)
    listed[1]["name"] = "web-1"
    for words in (["explain"], ["check", "--to", "dst"], ["release"]):
        assert f"{SERVER}, {OTHER}" in the_one_error(cli(*words, "web-1"), 2)


def test_hosts_appear_by_name_and_keys_keep_their_values(sim, cli):
    sim.simulated.add("c10d", hostname="hv2")
    sim.request(["p"], "src", "c10d")
    sim.simulated.claim({"p": "c10d"})
    for words in (["explain", "p", "--observe", 0], ["status"]):
        shown = cli(*words).stdout
        assert "hv2" in shown
        assert "c10d" not in shown.replace("requested-chassis='src,c10d'", "")
    (row,) = json.loads(cli("status", "--json").stdout)["migrations"]
    assert (row["destinations"], row["destination_hosts"]) == (["c10d"], ["hv2"])
    assert row["server_name"] == "web-1"
    event = wait_for_port(sim.databases, "p", timeout=0.5)
    assert (event.chassis, "'c10d' on host 'hv2'" in event.reason) == ("c10d", True)


@pytest.fixture
def login(recorder):
    recorder.answer = lambda request: (201, keystone_token(["admin"], recorder.url))
    recorder.show_server(SERVER, "src")
    for path in list(recorder.pages):
        recorder.pages[path.replace("/v2.1", "/west")] = recorder.pages.pop(path)
    auth = {"auth_url": f"{recorder.url}/v3", "username": "u", "password": "hunter2"}
    auth |= {"user_domain_id": "default", "project_id": "p"}
    rest = {"auth_type": "v3password", "region_name": "west", "interface": "internal"}
    return auth, rest


def test_the_login_comes_from_an_openrc_or_clouds_yaml(sim, login, config):
    auth, rest = login
    file = {
        "OS_CLIENT_CONFIG_FILE": config(
            json.dumps({"clouds": {"c": {"auth": auth} | rest}})
        )
    }
    openrc = {f"OS_{key.upper()}": value for key, value in (auth | rest).items()}
    for flags, env in (
        ([], openrc),
        (["--os-cloud", "c"], file),
        ([], file | {"OS_CLOUD": "c"}),
    ):
        done = run("explain", "web-1", "--observe", 0, *flags, *remotes(sim), **env)
        assert "web-1: ACTIVE on src" in done.stdout, done.stderr
        assert "hunter2" not in done.stdout + done.stderr


def test_a_bad_login_is_an_error_only_if_it_was_asked_for(sim, tmp_path):
    (file := tmp_path / "clouds.yaml").write_text('clouds:\n  c: {password: "hunter2\n')
    env = {"OS_CLIENT_CONFIG_FILE": str(file)}
    words = ["explain", "p", "--observe", 0, *remotes(sim)]
    line = the_one_error(run(*words, "--os-cloud", "c", **env), 2)
    assert ("bad YAML" in line, "hunter2" in line) == (True, False)
    done = run(*words, OS_CLOUD="c", **env)
    assert (done.returncode, "Not seen: nova (cannot use" in done.stdout) == (0, True)


@pytest.fixture
def hung(sim, cli, recorder):
    sim.add_ports("q", on="src", external_ids=OF_A_SERVER)
    claim(sim, "p", "q")
    recorder.show_server(
        SERVER, "src", "migrating", "MIGRATING", ["failed", "preparing"]
    )
    return lambda: [(event["tag"], event["status"]) for event in recorder.accepted]


def test_release_tells_nova_once_the_barrier_passes(sim, cli, hung):
    with sim.simulated.acknowledging():
        done = cli("release", "web-1", "--json")
    assert json.loads(done.stdout)["verified"]
    assert hung() == [("p", "completed"), ("q", "completed")]


@pytest.mark.parametrize("lacking", ["acknowledgement", "claim"])
def test_release_lets_no_guest_go_early(sim, cli, hung, lacking, cleanup):
    if lacking == "claim":
        sim.simulated.withdraw("q")
        cleanup.enter_context(sim.simulated.acknowledging())
    line = the_one_error(cli("release", SERVER, "--timeout", 2), 1)
    assert ("is not ready, so Nova was told nothing" in line, hung()) == (True, [])


@pytest.mark.parametrize("option", ["ovs_create_tap", "acknowledgements"])
def test_release_takes_no_unverified_port_for_ready(sim, cli, hung, config, option):
    if option == "acknowledgements":
        sim.nbctl(
            "--wait=sb",
            "set",
            "NB_Global",
            ".",
            "options:enable_chassis_nb_cfg_update=false",
        )
    file = config(f"[ovn]\novs_create_tap = {option != 'ovs_create_tap'}")
    line = the_one_error(
        cli("release", SERVER, "--timeout", 1, "--config-file", file), 1
    )
    assert ("--force" in line, hung()) == (True, [])


def test_an_old_unfinished_migration_hides_no_outage(sim, cli, recorder):
    recorder.show_server(SERVER, "src", migrations=["accepted", "completed"])
    sim.sbctl("clear", "Port_Binding", "p", "chassis")
    report = answer(cli("explain", "web-1", "--json", "--observe", 0.2))
    assert report["errors"] == ["port-down"]


@pytest.mark.parametrize(
    ("flag", "status"), [("--force", "completed"), ("--fail", "failed")]
)
def test_release_without_the_barrier(cli, hung, flag, status):
    assert not json.loads(cli("release", "web-1", flag, "--json").stdout)["verified"]
    assert hung() == [("p", status), ("q", status)]


def test_release_refuses_when_nova_does_not_wait_for_this_attempt(
    sim, cli, hung, recorder
):
    def page(*pairs):
        return {"migrations": [{"id": n, "status": status} for n, status in pairs]}

    answers = [page((1, "running")), page((1, "preparing")), page((2, "preparing"))]
    recorder.pages["/v2.1/os-migrations"] = lambda: answers.pop(0)
    assert "is 'running'" in the_one_error(cli("release", "web-1", "--force"), 2)
    with sim.simulated.acknowledging():
        assert "another migration" in the_one_error(cli("release", "web-1"), 2)
    assert hung() == []


def test_release_owns_up_to_the_events_that_it_sent(cli, hung, recorder):
    recorder.answer = lambda request: (
        403 if recorder.requests else recorder.accept(request)
    )
    line = the_one_error(cli("release", "web-1", "--force"), 2)
    assert line.endswith("done before that: told Nova 'completed' for port p")
