"""The timeline, the metrics and the health routes."""

import gzip
import json
import re
import socket
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from neutron_ovn_migration import finish_port, prepare_port, rollback_port
from neutron_ovn_migration.lab import wait_until
from tests.diagnosis.test_commands import ODD
from tests.support.command import remotes, run, the_one_error
from tests.support.http import SERVER
from tests.support.inbox import QUIET
from tests.support.steps import await_generation, claim

ALERTS = Path(__file__).parents[2] / "etc/prometheus-alerts.yaml"


def get(port, path):
    return requests.get(f"http://127.0.0.1:{port}{path}", timeout=10)


def samples(port):
    return {
        (
            sample.name.removeprefix("ovn_migration_"),
            *sample.labels.values(),
        ): sample.value
        for family in text_string_to_metric_families(get(port, "/metrics").text)
        for sample in family.samples
    }


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("log_format", ["", "[DEFAULT]\nuse_json = true\n"])
def test_two_agents_logs_make_one_timeline(lab, agent, tmp_path, log_format):
    agents = [agent(lab, log_format), agent(lab)]
    prepare_port(lab.databases, "p", to="dst")
    guest = lab.chassis["dst"].plug("p")
    for each in agents:
        each.wait_for_log("notified")
    guest.announce()
    wait_until(lambda: lab.activated("p"))
    finish_port(lab.databases, "p")
    for each in agents:
        each.wait_for_log("the migration finished")
    coloured = agents[0].log.replace("\n", "\x1b[00m\n")  # As by an older oslo.log.
    (plain := tmp_path / "a.log").write_text(coloured + 'timeline {"port": "cut o')
    (packed := tmp_path / "b.log.gz").write_bytes(gzip.compress(agents[1].log.encode()))
    for logs in ([plain], [plain, packed]):
        document = json.loads(run("timeline", *logs, "--json").stdout)
        (migration,) = document["migrations"]
        assert sorted(migration["stages"], key=migration["stages"].get) == [
            *("requested", "claimed", "bumped", "acknowledged"),
            *("notified", "activated", "ended"),
        ]
        assert migration["outcome"] == "ready"
    page = tmp_path / "t.html"
    assert run("timeline", plain, "--html", page).returncode == 0
    bars = [a["title"] for tag, a in Page(page).tags if tag == "i" and "title" in a]
    assert len(bars) == 6
    assert not any(
        {"src", "href"} & attributes.keys() for _, attributes in Page(page).tags
    )
    assert "no timeline line" in the_one_error(run("timeline", page), 2)


def test_notified_is_novas_event_and_an_evacuation_has_no_row(tmp_path):
    def lines(port, began, *stages):
        for at, stage in enumerate(stages, began):
            stage, _, detail = stage.partition(" ")
            chassis = "hv2" if stage == "evacuation" else "id-2"
            line = {"port": port, "chassis": chassis, "stage": stage, "at": at}
            yield f"timeline {json.dumps(line | {'detail': detail, 'host': 'hv2'})}\n"

    told = ("requested", "acknowledged", "notified TellNova", "notified BringUp")
    (log := tmp_path / "log").write_text(
        "".join(
            [
                *lines("a", 10, *told, "promoted", "ended"),
                *lines("a", 30, "evacuation", "requested", "ended"),
                *lines("b", 10, "requested", "notified LogNotifier", "notified Other"),
                *lines("c", 10, "requested", "ended", "evacuation"),
            ]
        )
    )
    found = json.loads(run("timeline", log, "--json").stdout)["migrations"]
    assert [(m["port"], m["chassis"], m["stages"]["notified"]) for m in found] == [
        ("a", "id-2", 12),
        ("b", "id-2", 12),
    ]
    header, first, _ = (
        row.split() for row in run("timeline", log, "--stages").stdout.splitlines()
    )
    assert (first[1], first[header.index("promoted")]) == ("hv2", "4.000")


def test_a_retry_gets_a_row_of_its_own(sim, agent, tmp_path):
    running = agent(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    sim.simulated.withdraw("p")
    running.wait_for_log("outcome=cancelled")
    with sim.simulated.acknowledging():
        sim.simulated.claim({"p": "dst"})
        running.wait_for_log("outcome=ready")
    (log := tmp_path / "log").write_text(running.log)
    rows = [
        line.split()
        for line in run("timeline", log, "--stages").stdout.splitlines()[1:]
    ]
    assert [row[:3] for row in rows] == [
        ["p", "dst", "cancelled"],
        ["p", "dst", "ready"],
    ]
    (row,) = json.loads(run("timeline", log, "--json").stdout)["servers"]
    assert (row["server"], row["outcome"]) == (SERVER, "ready")


def test_metrics_count_what_happens_and_names_stay_text(
    sim, agent, recorder, tcp_port, tmp_path
):
    recorder.answer = lambda request: 200 if recorder.requests else 503
    running = agent(
        sim,
        f"[ovn_migration]\nmetrics = {tcp_port}\nnotifiers = webhook\nready_timeout = 2\n"
        f"[ovn_migration_webhook]\nurl = {recorder.url}\n",
    )
    with sim.simulated.acknowledging():
        claim(sim, "p")
        recorder.wait()
    sim.simulated.add(ODD)
    sim.add_ports(ODD, on="src")
    claim(sim, ODD, to=ODD)
    wait_until(lambda: samples(tcp_port)[("waiting",)] == 1)
    recorder.wait(2)
    found, shown = samples(tcp_port), r"""[bold red]<b>'"&\x1b[2J\n"""
    expected = {
        ("waits_total", "ready"): 1,
        ("waits_total", "timed_out"): 1,
        ("waits_total", "cancelled"): 0,
        ("timeouts_total", shown, shown, "chassis"): 1,
        ("delivery_failures_total", "false", "WebhookNotifier"): 1,
        ("stage_seconds_count", "acknowledged"): 1,
        ("stage_seconds_count", "bumped"): 2,
        ("bumps_total", "committed"): 2,
        ("connected", "northbound"): 1,
        ("waiting",): 0,
    }
    assert {key: found.get(key) for key in expected} == expected
    log = running.log.replace(
        "\x1b[00m\n", "\n"
    )  # An older oslo.log ends each line so.
    assert "\x1b" not in get(tcp_port, "/metrics").text + log
    used = set(re.findall(r"ovn_migration_(\w+)", ALERTS.read_text()))
    assert used <= {name for name, *_ in found}

    (log := tmp_path / "log").write_text(running.log)
    run("timeline", log, "--html", file := tmp_path / "page.html")
    page = Page(file)
    assert page.texts.count(shown) == 2
    assert not any(
        tag == "b" and "style" not in attributes for tag, attributes in page.tags
    )


@pytest.mark.parametrize("command", [["agent"], ["status", "--watch"]])
def test_health_tells_an_outage_from_an_illness(sim, background, tcp_port, command):
    (server := sim.sb.leader()).kill()
    background(*command, "--metrics", tcp_port, *remotes(sim)).wait_for_log("Waiting")
    for up in (False, True, False):
        server.start() if up else server.kill()
        wait_until(lambda up=up: get(tcp_port, "/readyz").ok == up)
        assert get(tcp_port, "/healthz").ok
        assert min(v for k, v in samples(tcp_port).items() if k[0] == "connected") == up
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", tcp_port))


def test_it_listens_on_nothing_by_default(sim, agent):
    pid = agent(sim).process.pid
    sockets = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    listed = Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]
    assert not sockets & {f"socket:[{line.split()[9]}]" for line in listed}


def test_a_bad_or_busy_address_is_refused(sim):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        for address, cause in (
            (busy.getsockname()[1], "in use"),
            ("x:", "[HOST:]PORT"),
        ):
            done = run("agent", "--metrics", address, *remotes(sim))
            assert cause in the_one_error(done, 2)


def test_timeline_skips_lines_that_are_too_deep_or_too_long(config):
    good = (
        b'x timeline {"port": "vm1", "chassis": "hv2", "stage": "claimed", "at": 1}\n'
    )
    deep = b'x timeline {"x": ' + b"[" * 5000 + b"]" * 5000 + b"}\n"
    done = run("timeline", "--json", config(deep + bytes(5 << 20) + good))
    assert [each["port"] for each in json.loads(done.stdout)["migrations"]] == ["vm1"]


def last_migration(running):
    done = run("timeline", running._log, "--json")
    return json.loads(done.stdout)["migrations"][-1]


def test_a_timeout_that_nova_is_not_told_of_is_not_notified(sim, agent, recorder):
    options = "[ovn_migration]\nnotifiers = log,nova\nready_timeout = 1\n"
    running = agent(sim, options + recorder.nova_config())
    claim(sim, "p")
    running.wait_for_log("outcome=timed_out")
    rollback_port(sim.databases, "p")
    running.wait_for_log('"stage": "ended"')
    assert not recorder.requests
    assert "notified" not in last_migration(running)["stages"]


@pytest.mark.parametrize(
    ("report", "said"),
    [
        ({}, "no report"),
        ({"verified": "11"}, "generation 11 is installed, newer than the claim"),
        ({"verified": "10"}, "generation 10 is installed, and SB is at 11"),
        ({"waiting": "1 no flows"}, "it holds its report back: no flows"),
    ],
)
def test_the_last_line_sums_a_migration_up(sim, agent, report, said):
    sim.sbctl("set", "Chassis", "src", "hostname=hv1")
    running = agent(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    for key, value in (report | {"agent": "relay,verify"} if report else {}).items():
        pair = f'external_ids:"ovn-migration:{key}"="{value}"'
        sim.sbctl("set", "Chassis_Private", "dst", pair)
    finish_port(sim.databases, "p")
    running.wait_for_log('"stage": "ended"')
    found = last_migration(running)
    keys = ("server", "source", "source_host", "chassis", "ending", "agent")
    assert [found[key] for key in keys] == [
        *(SERVER, "src", "hv1", "dst", "the migration finished", said)
    ]


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (finish_port, "the migration finished"),
        (rollback_port, "the migration was rolled back"),
    ],
)
def test_the_ending_is_known_though_sb_only_drops_the_row(sim, agent, step, ending):
    """As when it sends ovn-northd's change and the destination's in one update."""
    running = agent(sim)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        running.wait_for_log("notified")
    with sim.northd.frozen():
        step(sim.databases, "p")
        time.sleep(QUIET)
        columns = ("additional_chassis", "requested_additional_chassis")
        sim.sbctl("clear", "Port_Binding", "p", *columns)
        running.wait_for_log('"stage": "ended"')
    assert last_migration(running)["ending"] == ending
