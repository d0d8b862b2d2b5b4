"""Real TCP and UDP through Nova's live migration."""

import math

from tests.cloud import traffic


def test_no_connection_is_lost(cloud, boot):
    cloud.use_neutron(driver=True)
    server = boot("hv1", "net1", "net2")
    server.at_rest()
    assert server.answers()
    traffic.install(server)
    with cloud.chassis_agents():
        for host in ("hv2", "hv1"):
            with traffic.talking(server) as stalls:
                server.migrate(host)
                assert server.result() == ("completed", host)
            assert max(stalls.values()) < math.inf
            assert cloud.nodes[host].log("agent").read_text().count(": carried ") == 2
