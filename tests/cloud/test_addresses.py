"""Floating IPs, with the chassis agents under real Nova. All layers must end in agreement."""

import math
import time

import pytest

from tests.cloud import traffic
from tests.cloud.servers import pinging, slowly
from tests.cloud.test_migrations import (
    OUTAGE,
    await_binding,
    elsewhere,
    guests,
    new_lines,
)

__all__ = ["guests"]


@pytest.fixture(scope="module", autouse=True)
def _agents(cloud):
    cloud.use_neutron(driver=True)
    with cloud.chassis_agents():
        yield


def assert_agreement(cloud, server, host):
    def view(port):
        pin = cloud.ovn("ovn-nbctl", "lsp-get-options", port.id).splitlines()
        chassis = cloud.ovn(
            "ovn-sbctl",
            "--bare",
            "--columns=chassis",
            "find",
            "Port_Binding",
            f"logical_port={port.id}",
            "additional_chassis=[]",
        )
        bindings = server._api.network.get(f"ports/{port.id}/bindings").json()[
            "bindings"
        ]
        return (
            port.status,
            [binding["host"] for binding in bindings],
            [line for line in pin if line.startswith(("requested", "activation"))],
            chassis and cloud.ovn("ovn-sbctl", "get", "Chassis", chassis, "hostname"),
        )

    wanted = ("ACTIVE", [host], [f"requested-chassis={host}"], host)
    assert server.at_rest() == host
    slowly(lambda: all(view(port) == wanted for port in server.ports), str(wanted), 60)


def slow_down(cloud, server):
    """Returns once the guest's memory is being copied, at 1 MB/s."""
    source, name = cloud.nodes[server.now.compute_host], server.now.instance_name
    source.virsh("migrate-setspeed", name, "1")
    server.migrate(host := elsewhere(server))
    slowly(lambda: "Memory remaining" in source.virsh("domjobinfo", name), "the copy")
    return source, cloud.nodes[host], name


@pytest.mark.parametrize("name", ["one", "nics", "trunk"])
def test_a_migration(cloud, guests, name):
    server = guests[name]
    more = [server.subport] if name == "trunk" else [server.add_floating_ip()]
    server.answers(*more)
    with (
        new_lines(cloud.ctl.log("neutron")) as log,
        pinging([*server.addresses, *more]) as silences,
    ):
        server.migrate(host := elsewhere(server))
        assert server.result() == ("completed", host)
    assert max(silences.values()) < OUTAGE
    assert sum("Nova took network-vif-plugged" in x for x in log) == len(server.ports)
    assert_agreement(cloud, server, host)


@pytest.mark.parametrize("how", ["an abort", "a failure"])
def test_an_end_before_the_cut_over(cloud, guests, how):
    server = guests["two"]
    with pinging(server.addresses) as silences:
        source, destination, name = slow_down(cloud, server)
        await_binding(cloud, "additional_chassis", server)
        if how == "an abort":
            path = f"/servers/{server.id}/migrations/{server.migration.id}"
            assert server.nova.delete(path, microversion="2.65").status_code == 202
        else:
            destination.virsh("destroy", name)
        # Nova 34 rolls back, and then takes libvirt's error for a fault of the server.
        slowly(lambda: server.now.status != "MIGRATING", "the end")
        slowly(
            lambda: server.migration.status in ("error", "failed", "cancelled"), "it"
        )
        time.sleep(5)
        server.nova.reset_server_state(server.id, "active")
    assert max(silences.values()) < OUTAGE
    assert_agreement(cloud, server, source.name)


def test_post_copy(cloud, guests):
    """The guest runs on the destination while its memory is still being copied."""
    server = guests["two"]
    with cloud.permitting_post_copy():
        source, destination, _ = slow_down(cloud, server)
        path = f"/servers/{server.id}/migrations/{server.migration.id}/action"
        server.nova.post(path, json={"force_complete": None}, microversion="2.22")
        assert server.result() == ("completed", destination.name)
    assert "Switching to post-copy" in source.log("nova-compute").read_text()
    assert server.answers()
    assert_agreement(cloud, server, destination.name)


def test_connections_outlive_a_nova_that_stops_at_the_cut_over(cloud, guests):
    server = guests["two"]
    addresses = server.add_floating_ip(), server.add_virtual_ip()
    server.answers(*addresses)
    traffic.install(server)
    with traffic.talking(server, traffic.through(*addresses)) as stalls:
        server.migrate_and_finish_late(cloud, host := elsewhere(server), 20)
        assert server.result() == ("completed", host)
    assert max(stalls.values()) < math.inf
    assert_agreement(cloud, server, host)
