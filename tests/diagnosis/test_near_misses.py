"""Healthy states that resemble a fault, and the faults beside them."""

import uuid

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.support.command import remotes, run
from tests.support.diagnosis import answer
from tests.support.http import OF_A_SERVER, SERVER


@pytest.fixture
def ask(recorder, config):
    file = config(recorder.nova_config() + recorder.neutron_config())

    def ask(lab, *words):
        flags = ["--json", "--observe", 0.2, "--config-file", file, *remotes(lab)]
        return answer(run(*words, *flags))["errors"]

    return ask


@pytest.mark.parametrize("status", ["SHUTOFF", "ACTIVE"])
def test_a_stopped_guest_has_no_device(lab, recorder, ask, status):
    lab.add_ports("vm", external_ids=OF_A_SERVER)
    lab.nbctl("--wait=sb", "lsp-set-options", "vm", "requested-chassis=src")
    (host := lab.chassis["src"]).vsctl(
        *("--no-wait", "add-port", "br-int", "tap0", "--", "set", "Interface", "tap0"),
        *(["type=missing"] if lab.datapath == "dummy" else []),
        "external_ids:iface-id=vm",
    )
    host.vsctl("wait-until", "Interface", "tap0", "ofport=-1")
    recorder.show_server(SERVER, "src", status=status)
    errors = ask(lab, "explain", "vm", "--ovs", host.ovs_remote)
    assert errors[:1] == ["interface-broken"] * (status == "ACTIVE")
    assert ask(lab, "audit", "--ovs", host.ovs_remote) == []


def test_an_audit_finds_the_interface_that_keeps_its_port_unbound(lab, ask):
    lab.nbctl("set", "Logical_Switch_Port", "p", "options:iface-id-ver=2")
    wait_until(lambda: not lab.chassis["src"].is_installed("p"))
    assert ask(lab, "audit", "--ovs", lab.chassis["src"].ovs_remote) == [
        "interface-mismatch"
    ]


@pytest.mark.parametrize("vnic_type", ["remote-managed", "normal"])
def test_a_dpu_is_not_its_host(sim, recorder, ask, vnic_type):
    sim.add_ports(port := str(uuid.uuid4()), on="src")
    recorder.show_port(port, "the-cards-host")
    recorder.pages[f"/v2.0/ports/{port}"]["port"]["binding:vnic_type"] = vnic_type
    assert ask(sim, "explain", port) == ["host-mismatch"] * (vnic_type == "normal")


def test_only_a_release_that_overlooks_requests_is_blamed(lab):
    lab.add_ports("vm", on="src")
    host = lab.chassis["dst"]
    with host.controller.frozen():
        lab.request(["vm"], "src", "dst")
        lab.nbctl("--wait=sb", "sync")
        lab.northd.kill()

        def blamed(version, *flags):
            option = f"options:northd_internal_version={version}-x"
            lab.nbctl("set", "NB_Global", ".", option)
            done = run("explain", "vm", "--observe", 0, *remotes(lab), *flags)
            assert "not-claimed" in done.stdout
            return "ovn-monitor-all" in done.stdout

        affected = ["23.09.0", "24.03.6", "24.09.0", "25.03.1", "25.09.0"]
        others = ["23.06.5", "24.03.7", "25.03.2", "25.09.1", "unknown"]
        assert list(filter(blamed, affected + others)) == affected
        assert not blamed("25.03.0", "--ovs", host.ovs_remote)  # Nothing is plugged.
        host.plug("vm")
        assert blamed("25.03.0", "--ovs", host.ovs_remote)
