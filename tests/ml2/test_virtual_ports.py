"""Two hosts take a virtual port from each other while its parent migrates."""

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovsdb.operations import update
from tests.ml2.cloud import RELEASE
from tests.ml2.conftest import on
from tests.ml2.server import eventually

#: Neutron logs this once it has slept in vain in its event thread.
IN_VAIN = "No hosting information found for port {}"
#: Neutron makes its client with no lock, so threads that start together make several.
NEW_CLIENTS = """
from neutron.plugins.ml2.drivers.ovn.mech_driver import mech_driver
mech_driver.OVNMechanismDriver._ovn_client = property(
    lambda self: mech_driver.ovn_client.OVNClient(self.nb_ovn, self.sb_ovn)
)
"""


@pytest.mark.parametrize(
    ("cloud", "stalls"),
    [
        pytest.param("plugin", False, marks=on("plugin").marks, id="plugin"),
        # Before 29, Neutron binds a virtual port to its parent's host, and does not wait.
        pytest.param("stock", RELEASE >= 29, marks=on("stock").marks, id="stock"),
    ],
    indirect=["cloud"],
)
def test_neutron_does_not_wait_for_its_host(cloud, boot, stalls):
    assert waits_in_vain(cloud, boot) == stalls


@pytest.mark.slow
@pytest.mark.parametrize("cloud", [on("legacy")], indirect=True)
def test_nor_when_neutron_has_made_its_client_again(cloud, boot):
    cloud.restart(prelude=NEW_CLIENTS)
    try:
        assert not waits_in_vain(cloud, boot)
    finally:
        cloud.restart()


def waits_in_vain(cloud, boot):
    server, lab = boot(), cloud.lab
    vip = cloud.create("port", network_id=cloud.network)
    pairs = [{"ip_address": vip["fixed_ips"][0]["ip_address"]}]
    server.update({"allowed_address_pairs": pairs})
    where = ["logical_port", "==", vip["id"]]
    wait_until(
        lambda: lab.sb.rows("Port_Binding", [], where, ["type", "==", "virtual"])
    )
    lab.sb.transact(update("Port_Binding", {"virtual_parent": server.ports[0]}, where))

    def reports():
        return cloud.log.count(f"OVN reports status up for port: {vip['id']}")

    for number, host in enumerate((server.src, server.dst, server.src), 1):
        lab.simulated.bind(server.chassis(host), vip["id"])
        assert eventually(lambda n=number: reports() >= n, 30)
    has_waited = eventually(lambda: IN_VAIN.format(vip["id"]) in cloud.log, 8)
    cloud.api("DELETE", f"ports/{vip['id']}")
    return bool(has_waited)
