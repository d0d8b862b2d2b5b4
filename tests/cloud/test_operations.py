"""With the driver, what is no live migration still works. They run in this order."""

import pytest

from tests.cloud.servers import slowly


@pytest.fixture(scope="module")
def server(cloud, boot):
    cloud.use_neutron(driver=True)
    return boot("hv3")


def test_boot(server):
    assert server.at_rest() == "hv3"
    assert server.answers()


def test_reboot(server):
    server.nova.reboot_server(server.id, "HARD")
    server.at_rest()
    assert server.answers()


def test_attach(server, api):
    network = api.network.find_network("net2")
    server.nova.create_server_interface(server.id, net_id=network.id)
    assert len(server.addresses) == 2
    assert server.answers()


def test_evacuate(server, cloud):
    nova = server.nova
    (service,) = nova.services(host="hv3", binary="nova-compute")
    cloud.nodes["hv3"].power_off()
    nova.update_service_forced_down(service, forced=True)
    try:
        nova.evacuate_server(server.id)
        slowly(lambda: server.now.compute_host != "hv3", "another host")
        server.at_rest("SHUTOFF")  # Nova leaves it so.
        nova.start_server(server.id)
        server.at_rest()
        assert server.answers()
    finally:
        cloud.up()
        # Nova refuses until the host has cleaned up after the evacuation.
        slowly(lambda: server.migration.status == "completed", "hv3 to clean up")
        nova.update_service_forced_down(service, forced=False)


def test_resize(server):
    before = server.now.compute_host
    server.nova.resize_server(server.id, server.nova.find_flavor("small").id)
    assert server.at_rest("VERIFY_RESIZE") != before
    server.nova.confirm_server_resize(server.id)
    server.at_rest()
    assert server.answers()


def test_shelve(server):
    server.nova.shelve_server(server.id)
    server.at_rest("SHELVED_OFFLOADED")
    server.nova.unshelve_server(server.id)
    server.at_rest()
    assert server.answers()
