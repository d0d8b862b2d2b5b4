"""Live migrations of real guests, with the driver and on stock Neutron.

Each is judged by Nova's result and by pings. `-s` shows the silences.
"""

import contextlib
import re
import time

import pytest

from tests.cloud.contents import VLAN
from tests.cloud.servers import pinging, slowly

#: Seconds. It tells a cut-over under emulation from an outage, and is no benchmark.
OUTAGE = 10


@pytest.fixture(scope="module")
def guests(boot, api):
    """Both sides use the same ones."""
    neutron = api.network
    parent, subport = (
        neutron.create_port(network_id=neutron.find_network(name).id)
        for name in ("net1", "net2")
    )
    neutron.update_port(subport, mac_address=parent.mac_address)
    member = {
        "port_id": subport.id,
        "segmentation_type": "vlan",
        "segmentation_id": VLAN,
    }
    neutron.create_trunk(port_id=parent.id, sub_ports=[member])
    made = {
        "one": boot("hv1"),
        "two": boot("hv1"),
        "nics": boot("hv1", "net1", "net2", "net3"),
        "trunk": boot("hv1", parent),
    }
    made["trunk"].subport = subport.fixed_ips[0]["ip_address"]
    for server in made.values():
        server.at_rest()
        server.answers()
    return made


@pytest.fixture(scope="module", params=["driver", "stock"])
def driver(request, cloud, guests):
    cloud.use_neutron(driver=request.param == "driver")
    return request.param == "driver"


def elsewhere(*servers):
    return min({"hv1", "hv2", "hv3"} - {server.now.compute_host for server in servers})


def await_binding(cloud, column, *servers):
    """Until each server's first port has a chassis there. Nova does one port at a time."""
    for server in servers:
        conditions = [f"external_ids:neutron\\:device_id={server.id}", f"{column}!=[]"]
        slowly(
            lambda c=conditions: cloud.ovn(
                "ovn-sbctl", "--columns=_uuid", "find", "Port_Binding", *c
            ),
            column,
        )


@contextlib.contextmanager
def new_lines(path):
    known, lines = path.stat().st_size, []
    yield lines
    lines += path.read_bytes()[known:].decode().splitlines()


@pytest.mark.parametrize("name", ["one", "nics", "trunk"])
def test_a_migration(cloud, driver, guests, name):
    server = guests[name]
    source, host = server.now.compute_host, elsewhere(server)
    subports = [server.subport] if name == "trunk" else []
    server.answers(*subports)
    with (
        new_lines(cloud.ctl.log("neutron")) as neutron_log,
        new_lines(cloud.nodes[source].log("nova-compute")) as nova_log,
        pinging([*server.addresses, *subports]) as silences,
    ):
        server.migrate(host)
        assert server.result() == ("completed", host)
    assert max(silences.values()) < OUTAGE
    if driver:
        assert not [
            x for x in neutron_log if re.search(r" [WEC]\w+ neutron_ovn_migr", x)
        ]
        told = [x for x in neutron_log if "Nova took network-vif-plugged" in x]
        assert len(told) == len(server.addresses)
        its_lines = "\n".join(x for x in nova_log if server.id in x)
        before_the_cut_over = its_lines[: its_lines.index("operation has completed")]
        assert "unexpected event network-vif-plugged" not in before_the_cut_over
        slowly(
            lambda: {port.status for port in server.ports} == {"ACTIVE"}, "ACTIVE", 60
        )


@pytest.mark.parametrize("when", ["before its claim", "after its claim"])
def test_a_frozen_destination_is_waited_for(cloud, driver, guests, when):
    server = guests["one"]
    source, node = server.now.compute_host, cloud.nodes[elsewhere(server)]
    with pinging(server.addresses) as silences:
        with contextlib.ExitStack() as frozen:
            with (
                node.frozen("ovn-controller")
                if when == "after its claim"
                else contextlib.nullcontext()
            ):
                if when == "before its claim":
                    frozen.enter_context(node.frozen("ovn-controller"))
                server.migrate(node.name)
                await_binding(cloud, "requested_additional_chassis", server)
                if when == "after its claim":  # It will claim, and install nothing.
                    frozen.enter_context(node.frozen("ovs-vswitchd"))
            if when == "after its claim":
                await_binding(cloud, "additional_chassis", server)
            time.sleep(20)
            assert (server.migration.status, server.now.compute_host) == (
                "preparing",
                source,
            )
        assert server.result() == ("completed", node.name)
    assert max(silences.values()) < OUTAGE


def test_an_abort(cloud, driver, guests):
    server = guests["two"]
    source, node = server.now.compute_host, cloud.nodes[elsewhere(server)]
    with pinging(server.addresses) as silences:
        with node.frozen("ovn-controller"):
            server.migrate(node.name)
            await_binding(cloud, "requested_additional_chassis", server)
            path = f"/servers/{server.id}/migrations/{server.migration.id}"
            assert server.nova.delete(path, microversion="2.65").status_code == 202
            time.sleep(2)
        assert server.result() == ("cancelled", source)
    assert max(silences.values()) < OUTAGE
    if driver:
        slowly(lambda: server.ports[0].status == "ACTIVE", "ACTIVE", 60)


def test_four_servers_that_are_claimed_together(cloud, driver, guests, boot):
    servers = [
        guests["one"],
        guests["two"],
        guests["trunk"],
        guests.get("fourth") or boot("hv1"),
    ]
    guests["fourth"] = servers[-1]
    for server in servers:
        server.at_rest()
        server.answers()
    node = cloud.nodes[elsewhere(*servers)]
    with pinging([server.addresses[0] for server in servers]) as silences:
        with node.frozen("ovn-controller"):
            for server in servers:
                server.migrate(node.name)
            await_binding(cloud, "requested_additional_chassis", *servers)
        results = [server.result()[0] for server in servers]
    print(results)
    assert max(silences.values()) < OUTAGE
    # Each of stock's two workers keeps one wait for a chassis; the rest time out in Nova.
    assert results.count("completed") in ([4] if driver else [1, 2, 3])
    for server in servers:  # So that one host is free for the other side.
        if driver:
            server.migrate("hv1")
    for server in servers:
        server.at_rest()
