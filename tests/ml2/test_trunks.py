import time

import pytest

from tests.ml2.conftest import needs_tap
from tests.ml2.server import eventually


def subport_hosts(cloud, server):
    ports = (cloud.api("GET", f"ports/{port}")["port"] for port in server.subports)
    return {port["binding:host_id"] for port in ports}


def trunk_status(cloud, server):
    return cloud.api("GET", f"trunks/{server.trunk['id']}")["trunk"]["status"]


def test_a_trunk_comes_up_though_the_activations_down_lands_last(cloud, boot):
    server = boot(subports=1).begin()
    server.activate()
    server.run_on(server.dst)
    assert eventually(
        lambda: server.is_active() and trunk_status(cloud, server) == "ACTIVE"
    )
    trunk = server.trunk["id"]

    def is_raised_by_the_driver():
        # Each time, since Neutron raises the trunk too while its parent still settles.
        cloud.sql("UPDATE trunks SET status = 'DOWN' WHERE id = %s", trunk)
        return f"Trunk {trunk} follows" in cloud.log

    assert eventually(is_raised_by_the_driver, 40)
    assert eventually(lambda: trunk_status(cloud, server) == "ACTIVE")


def test_a_trunk_follows_its_parent_and_late_subports_are_named(cloud, boot):
    """LP 1988549, LP 2095152."""
    server = boot(subports=3).begin()
    (parent,), (early, late, removed) = server.ports, server.subports
    server.claim()
    assert server.hears_all()
    server.activate()
    cloud.lab.simulated.bind(server.chassis(server.dst), parent, early)
    trunk = f"trunks/{server.trunk['id']}"
    assert eventually(server.is_active)
    assert eventually(lambda: trunk_status(cloud, server) == "ACTIVE")
    absent = " ".join(sorted([late, removed]))
    warning = f"2 of 3 subports of port {parent} have not arrived on '{server.dst}': "
    assert eventually(lambda: f"{warning}{absent}\n" in cloud.log)
    arrived = f"All subports of port {parent} are up"
    assert arrived not in cloud.log
    cloud.api("PUT", f"{trunk}/remove_subports", {"sub_ports": [{"port_id": removed}]})
    cloud.lab.simulated.bind(server.chassis(server.dst), late)
    assert eventually(lambda: arrived in cloud.log, 30)
    assert subport_hosts(cloud, server) == {""}


@needs_tap
@pytest.mark.slow
def test_a_trunk_costs_one_bump_and_one_event_with_real_controllers(cloud, boot):
    """FDP-772. Before OVN 25.03 both hosts fight over the subports meanwhile."""
    server = boot(real=True, subports=8)
    before = cloud.lab.generation
    server.bind()
    server.mark()
    # An engine that first sees the destination after its answer needs another bump.
    requested = f'"{server.ports[0]}", "chassis": "dst", "stage": "requested"'
    assert eventually(lambda: requested in cloud.log)
    time.sleep(1)
    server.plug("dst")
    assert server.hears_all()
    time.sleep(3)
    assert server.heard() == server.ports
    assert cloud.lab.generation == before + 1
    server.activate()
    server.unplug("src")
    assert eventually(
        lambda: f"All subports of port {server.ports[0]}" in cloud.log, 40
    )
    assert eventually(server.is_active, 60)
    assert subport_hosts(cloud, server) == {""}
