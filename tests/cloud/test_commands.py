"""`explain`, `release` and `drain`, with nothing but an openrc and OVN's addresses."""

import json
import time

import pytest

from tests.cloud.servers import pinging
from tests.cloud.test_migrations import OUTAGE, await_binding


@pytest.fixture(scope="module")
def servers(cloud, boot):
    made = {f"web-{n}": boot("hv1", name=f"web-{n}") for n in range(1, 6)}
    made["web-6"] = boot("hv1", "net1", "net2", name="web-6")
    for server in made.values():
        server.at_rest()
    made["web-1"].add_floating_ip()
    for server in made.values():
        server.answers()
    return made


@pytest.fixture
def cli(cloud):
    def run(*words):
        done = cloud.ctl.run("neutron-ovn-migration", *words, "--json", check=False)
        print(*words, done.stderr, done.stdout)
        return done.returncode, json.loads(done.stdout)

    return run


def alarms(document):
    return [f["code"] for f in document["findings"] if f["severity"] != "info"]


def errors(document):
    """These tests run no agents, which is a warning for any move."""
    return [f["code"] for f in document["findings"] if f["severity"] == "error"]


def test_a_healthy_cloud_at_rest_raises_nothing(cloud, api, cli, servers):
    cloud.use_neutron(driver=True)
    ports = cloud.ovn(
        "ovn-nbctl",
        "--bare",
        "--columns=name",
        "find",
        "Logical_Switch_Port",
        'type=""',
        "parent_name=[]",
    )
    assert len(ports.split()) >= 10  # The guests', and those that ping them.
    for port in ports.split():
        node = cloud.nodes[api.network.get_port(port).binding_host_id or "hv1"]
        ovs = ["--ovs", f"unix:{node.folder}/ovs.sock"]
        log = ["--controller-log", node.log("ovn-controller")]
        _, document = cli("explain", port, "--observe", 0.3, *ovs, *log)
        assert alarms(document) == []
        assert not document["unseen"].keys() & {"nova", "neutron", "controller-log"}
    for node in (cloud.gateway, *cloud.computes):
        assert alarms(cli("audit", "--ovs", f"unix:{node.folder}/ovs.sock")[1]) == []
    _, document = cli("check", "web-1", "--to", "hv2")
    assert alarms(document) == [
        "floating-ip-silent",
        "connections-stay",
    ]
    assert (document["driver"]["engine_works"], document["driver"]["server"]) == (
        True,
        "ctl",
    )


def test_drain_stops_with_the_cause_at_a_frozen_destination(cloud, cli, servers):
    cloud.use_neutron(driver=True)
    with cloud.nodes["hv2"].frozen("ovn-controller"):
        code, document = cli("drain", "hv1", "--to", "hv2")
        assert (code, errors(document)) == (1, ["chassis-behind"])
        assert {each["state"] for each in document["servers"]} == {"planned"}
        with cloud.nodes["hv3"].frozen("ovn-controller"):  # Whichever Nova chooses.
            code, document = cli("drain", "hv1")
            stuck, *rest = document["servers"]
            assert (code, stuck["state"]) == (1, "stuck")
            assert f"{stuck['destination']!r} has not" in stuck["reason"]
            assert {each["state"] for each in rest} == {"planned"}
            assert cli("release", "web-1", "--timeout", 3)[0] == 1
            assert cli("release", "web-1", "--fail")[0] == 0
            assert servers["web-1"].result() == ("failed", "hv1")


def test_drain_empties_a_host(cloud, cli, servers):
    cloud.use_neutron(driver=True)
    with pinging([server.addresses[0] for server in servers.values()]) as silences:
        code, document = cli("drain", "hv1", "--to", "hv2", "--parallel", 2)
    assert (code, [each["state"] for each in document["servers"]]) == (0, ["moved"] * 6)
    assert {server.now.compute_host for server in servers.values()} == {"hv2"}
    assert max(silences.values()) < OUTAGE


def test_an_event_that_stock_neutron_lost_is_named_and_released(cloud, cli, servers):
    cloud.use_neutron(driver=False)
    four = dict(list(servers.items())[:4])
    with cloud.nodes["hv3"].frozen("ovn-controller"):
        for server in four.values():
            server.migrate("hv3")
        await_binding(cloud, "requested_additional_chassis", *four.values())
    time.sleep(35)
    hung = [
        name for name, server in four.items() if server.migration.status == "preparing"
    ]
    assert hung
    for name in hung:
        code, document = cli("explain", name)
        assert (code, errors(document)) == (1, ["event-lost"])
        assert not document["driver"]["attached"]
        assert cli("release", name)[1]["verified"]
    for server in four.values():
        assert server.result() == ("completed", "hv3")
        server.answers()
