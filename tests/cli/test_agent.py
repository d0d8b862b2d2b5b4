import json
import signal
import socket
from pathlib import Path

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.support import command
from tests.support.http import SERVER, keystone_token
from tests.support.steps import claim

DATA = Path(__file__).parents[1] / "functional/data"


def test_it_logs_network_vif_plugged_for_a_real_claim(lab, background):
    running = background(
        "agent", "--json", OVN_NB_DB=lab.nb.remote, OVN_SB_DB=lab.sb.remote
    )
    claim(lab, "p")
    running.wait_for_log("network-vif-plugged status=completed port='p' chassis='dst'")
    running.process.terminate()
    assert running.process.wait(5) == 0
    assert json.loads(running.output) == {"stopped": True}


def test_neutrons_own_files_work_as_they_are(lab, background, recorder, config):
    values = {"NB": lab.nb.remote, "SB": lab.sb.remote, "NOVA": recorder.url}
    arguments = []
    for name in ("neutron.conf", "ml2_conf.ini"):
        text = (DATA / name).read_text()
        for key, value in values.items():
            text = text.replace(f"@{key}@", value)
        arguments += ["--config-file", config("\ufeff" + text.replace("\n", "\r\n"))]
    ours = config("[ovn_migration]\nnotifiers = nova\n")
    running = background("agent", *arguments, "--config-file", ours)
    claim(lab, "p")
    assert [(e["server_uuid"], e["tag"]) for e in recorder.wait()] == [(SERVER, "p")]
    assert "is ignored" not in running.log
    assert "hunter2" not in running.log


def test_a_near_miss_is_warned_of(sim, agent):
    running = agent(sim, "[ovn_migration]\nready_timout = 5\n")
    assert "did you mean [ovn_migration] ready_timeout?" in running.log


def test_a_webhooks_secrets_stay_out_of_the_debug_log(sim, agent, recorder):
    recorder.answer = lambda request: 200 if len(recorder.requests) > 1 else 503
    running = agent(
        sim,
        "[DEFAULT]\ndebug = true\ndefault_log_levels = urllib3=DEBUG\n"
        "[ovn_migration]\nnotifiers = webhook\n[ovn_migration_webhook]\n"
        f"url = {recorder.url}/hunter2\ntoken = hunter2\n",
    )
    with sim.simulated.acknowledging():
        claim(sim, "p")
        recorder.wait()
    assert "HTTP 503" in running.log
    assert "hunter2" not in running.log


def test_it_waits_for_the_databases_and_then_tells_systemd(sim, background, cleanup):
    manager = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(address := str(sim.folder / "notify"))
    manager.settimeout(30)

    def messages_until(wanted):
        heard = []
        wait_until(lambda: heard.extend(manager.recv(4096).split()) or wanted in heard)
        return heard

    servers = [sim.nb.leader(), sim.sb.leader()]
    for server in servers:
        server.kill()
    running = background(
        "agent", *command.remotes(sim), NOTIFY_SOCKET=address, WATCHDOG_USEC="300000"
    )
    for server in servers:
        for _ in range(2):
            assert b"READY=1" not in messages_until(b"STATUS=Waiting:")
        server.start()
    messages_until(b"READY=1")
    for _ in range(3):
        messages_until(b"WATCHDOG=1")
    running.process.terminate()
    messages_until(b"STOPPING=1")
    assert running.process.wait(5) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_stops_cleanly_while_waiting_for_a_database(sim, background, number):
    sim.sb.leader().kill()
    running = background("agent", *command.remotes(sim)).wait_for_log("Waiting")
    running.process.send_signal(number)
    assert running.process.wait(5) == 0
    assert "Traceback" not in running.log


def test_it_stops_cleanly_with_a_bump_and_a_delivery_both_stuck(sim, agent, cleanup):
    silent = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    silent.settimeout(30)
    running = agent(
        sim,
        "[ovn_migration]\nnotifiers = webhook\nready_timeout = 0.5\n"
        "[ovn_migration_webhook]\ntimeout = 60\n"
        f"url = http://127.0.0.1:{silent.getsockname()[1]}\n",
    )
    sim.request(["p"], "src", "dst")
    sim.nb.leader().freeze()
    sim.simulated.claim({"p": "dst"})
    cleanup.enter_context(silent.accept()[0])
    running.process.terminate()
    assert running.process.wait(5) == 0
    assert "Traceback" not in running.log


def test_replicas_that_miss_a_whole_round_share_one_more_bump(sim, agent):
    _, *slow = agents = [agent(sim) for _ in range(4)]
    for each in slow:
        each.process.send_signal(signal.SIGSTOP)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        agents[0].wait_for_log("outcome=ready")
        assert sim.generation == 11
        for each in slow:
            each.process.send_signal(signal.SIGCONT)
        for each in slow:
            each.wait_for_log("outcome=ready")
    assert sim.generation == 12


def test_a_login_from_another_section(sim, agent, recorder):
    token = keystone_token(["admin"], recorder.url)
    recorder.answer = lambda r: (
        (201, token) if "tokens" in r.path else recorder.accept(r)
    )
    agent(
        sim,
        "[ovn_migration]\nnotifiers = nova\n[nova]\nauth_section = login\n"
        f"[login]\nauth_type = v3password\nauth_url = {recorder.url}/v3\n"
        "user_id = u\npassword = p\nproject_id = s\n",
    )
    with sim.simulated.acknowledging():
        claim(sim, "p")
        assert [event["tag"] for event in recorder.wait()] == ["p"]


def test_logging_that_discards_our_records_gets_standard_error_added(
    sim, agent, config
):
    logging = config(
        "[loggers]\nkeys = root\n[handlers]\nkeys = null\n[formatters]\nkeys =\n"
        "[logger_root]\nlevel = WARNING\nhandlers = null\n"
        "[handler_null]\nclass = logging.NullHandler\nargs = ()\n"
    )
    assert (
        "Watching SB" in agent(sim, f"[DEFAULT]\nlog_config_append = {logging}\n").log
    )


@pytest.mark.parametrize(("notifier", "repeats"), [("nova", True), ("log", False)])
def test_beside_neutron_agent_down_time_paces_repeat_bumps(
    sim, agent, recorder, notifier, repeats
):
    text = f"[DEFAULT]\nagent_down_time = 1\n[ovn_migration]\nnotifiers = {notifier}\n"
    running = agent(sim, f"{text}ready_timeout = 4\n{recorder.nova_config()}")
    claim(sim, "p")
    running.wait_for_log("is stuck")
    assert (sim.generation > 11) == repeats
