import time

import requests

from neutron_ovn_migration import finish_port
from neutron_ovn_migration.chassis.flap_detector import FlapDetector
from neutron_ovn_migration.lab import wait_until
from tests.support.diagnosis import ask
from tests.support.steps import claim


def test_a_fight_for_a_port_is_logged_counted_and_explained(
    lab, chassis_agent, tcp_port
):
    agent = chassis_agent(lab, "dst", f"[ovn_migration]\nmetrics = {tcp_port}")
    lab.nbctl("lsp-set-options", "p")
    lab.chassis["dst"].plug("p")
    wait_until(lambda: agent.log.count("Port 'p' flaps") >= 2, "two flaps", 15)
    page = requests.get(f"http://127.0.0.1:{tcp_port}/metrics").text
    assert (
        float(page.partition("\novn_migration_installed_flaps_total ")[2].split()[0])
        >= 2
    )
    lab.request(["p"], "src", "dst")
    time.sleep(3)  # The fight is over, so only the agent's record shows it.
    report = ask(lab, "explain", "p", evidence=["--config-file", agent.file])
    assert report["codes"] == ["installed-flapping"]


def test_a_window_with_nothing_between_its_two_writes_is_seen(lab, chassis_agent):
    host, agent = lab.chassis["dst"], chassis_agent(lab)
    host.controller.kill()
    name = host.plug("p").interface
    mark = ["map", [["ovn-installed", "true"]]]
    with host.ovs._connect() as ovs:
        for verb in ("insert", "delete"):
            where, change = [["name", "==", name]], [["external_ids", verb, mark]]
            ovs.transact(
                {
                    "op": "mutate",
                    "table": "Interface",
                    "where": where,
                    "mutations": change,
                }
            )
    agent.wait_for_log("ovn-installed was set for")


def test_a_blink_during_a_migration_is_no_flap(lab, chassis_agent):
    host, agent = lab.chassis["dst"], chassis_agent(lab)
    claim(lab, "p")
    wait_until(lambda: host.is_installed("p"))
    agent.wait_for_log("claimed")
    name = host.guest("p").interface
    host.vsctl("remove", "Interface", name, "external_ids", "ovn-installed")
    host.vsctl("set", "Interface", name, "external_ids:ovn-installed=true")
    finish_port(lab.databases, "p")
    agent.wait_for_log("finished")
    assert "flaps on" not in agent.log


def flaps(*times):
    detector = FlapDetector(False)
    seen = [detector.see(n % 2 == 0, at) for n, at in enumerate(times)]
    return [str(flap) for flap in seen if flap]


def test_what_counts_as_a_flap():
    assert flaps(0, 60, 120) == []
    assert flaps(0, 60, 60.005) == ["ovn-installed was missing for 5 ms"]
    assert flaps(0, 0.006, 0.5, 0.506) == ["ovn-installed was set for 6 ms"] * 2
