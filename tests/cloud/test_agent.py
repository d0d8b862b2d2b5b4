"""The chassis agent beside the driver, and as Nova's metadata proxy."""

import json
from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.lab import wait_until
from tests.cloud.servers import slowly
from tests.cloud.settings import API, PASSWORD


def test_agents_that_were_given_only_ovs_hold_and_report(cloud, boot):
    cloud.use_neutron(driver=True)
    server, node = boot("hv1"), cloud.nodes["hv2"]
    server.at_rest()
    assert server.answers()
    log, neutron = node.log("agent"), cloud.ctl.log("neutron")
    (port,), known = server.ports, neutron.stat().st_size
    with cloud.hooks():
        server.migrate(node.name)
        assert server.result() == ("completed", node.name)
        assert server.answers()
        slowly(lambda: ": finished" in log.read_text(), "the agent to see the end")
    said = neutron.read_bytes()[known:].decode().splitlines()
    assert any(port.id in x and "through its chassis agent" in x for x in said)
    for line in ('"held"', "the switch has its flows", "guest running"):
        assert line in log.read_text()
    assert "leaving for 'hv2': finished" in cloud.nodes["hv1"].log("agent").read_text()


def test_a_guest_reads_its_own_metadata_right_after_its_cut_over(cloud, api, boot):
    cloud.use_neutron(driver=True)
    server, neighbour = boot("hv1"), boot("hv3", "net2")
    same_network = boot("hv1")
    for each in (server, neighbour, same_network):
        each.at_rest()
        assert each.answers()
    network = server.ports[0].network_id
    (port,) = api.network.ports(network_id=network, device_owner="network:distributed")
    url = f"http://{port.fixed_ips[0]['ip_address']}/openstack/latest/meta_data.json"
    options = f"metadata = true\nnova_metadata_url = http://{API}:8775\n"
    options += f"metadata_proxy_shared_secret = {PASSWORD}"
    log, fetch = cloud.nodes["hv3"].log("agent"), f"wget -qO- {url}"
    with cloud.chassis_agents(options), ThreadPoolExecutor(1) as pool:
        slowly(lambda: server.id in server.sh(fetch), "metadata on the source")
        assert "is provisioned" in log.read_text()  # For the neighbour's network.
        assert f"{network!r} is provisioned" not in log.read_text()

        def at_the_cut_over():
            wait_until(lambda: "guest running" in log.read_text(), "the guest", 400)
            return server.sh(fetch), ": finished" in log.read_text()

        first = pool.submit(at_the_cut_over)
        server.migrate("hv3")
        answer, was_finished = first.result()
        print("The migration had finished by the first answer:", was_finished)
        assert json.loads(answer)["uuid"] == server.id
        assert server.result() == ("completed", "hv3")
        same_network.migrate("hv3")
        assert same_network.result() == ("completed", "hv3")
        forged = {
            "X-Instance-ID": same_network.id,
            "X-Forwarded-For": same_network.addresses[0],
        }
        flags = " ".join(
            f"--header '{name}: {value}'" for name, value in forged.items()
        )
        assert json.loads(server.sh(f"{fetch} {flags}"))["uuid"] == server.id
        assert json.loads(same_network.sh(fetch))["uuid"] == same_network.id
