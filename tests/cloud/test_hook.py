"""The hook on a cloud with no barrier of its own, since no TAP is made beforehand."""

import math
import time

import pytest

from tests.cloud import traffic
from tests.cloud.servers import pinging, slowly
from tests.cloud.settings import NO_TAP
from tests.cloud.test_migrations import OUTAGE


@pytest.mark.parametrize("driver", [False, True], ids=["stock", "driver"])
def test_it_holds_novas_migration_until_the_flows_are_in(cloud, boot, driver):
    cloud.use_neutron(driver=driver, more=NO_TAP)
    server, node = boot("hv1", "net1", "net2"), cloud.nodes["hv2"]
    server.at_rest()
    assert server.answers()
    traffic.install(server)
    log, name = node.log("agent"), server.now.instance_name
    with (
        cloud.hooks(),
        pinging(server.addresses) as silences,
        traffic.talking(server) as stalls,
    ):
        with node.frozen("ovn-controller"):
            server.migrate(node.name)
            slowly(lambda: log.read_text().count('"stage": "held"') == 2, "the hold")
            time.sleep(7)  # Half of hook_timeout.
            assert cloud.nodes["hv1"].virsh("domstate", name).strip() == "running"
            assert server.migration.status == "running"
        assert server.result() == ("completed", node.name)
    assert log.read_text().count("the switch has its flows") == 2
    assert log.read_text().count(": carried ") == 2
    assert max(silences.values()) < OUTAGE
    assert max(stalls.values()) < math.inf
    lines = cloud.ctl.log("neutron").read_text().splitlines()
    endings = [
        line for line in lines if '"stage": "ended"' in line and server.id in line
    ]
    assert len(endings) == (2 if driver else 0)
