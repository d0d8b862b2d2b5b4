"""What `ready` promises, judged by the switch's own flow table and by packets."""

import pytest

from neutron_ovn_migration.lab.demos import demo


@pytest.mark.parametrize("monitor_all", [False, True])
def test_no_flow_is_missing_at_ready_but_many_are_at_the_claim(
    ovn_lab_factory, monitor_all
):
    lab = ovn_lab_factory(monitor_all=monitor_all)
    demo.set_up(lab, flows=40_000)
    missing, total = demo.count_flows(lab, "barrier")
    assert total > 40_000
    assert missing == 0
    # The claim's race is real, so a slow observer can lose it now and then.
    assert any(demo.count_flows(lab, "claim")[0] > 1000 for _ in range(3))


def test_a_guest_let_go_at_ready_is_activated_and_reachable(ovn_lab_factory, as_root):
    lab = ovn_lab_factory(datapath="netdev")
    demo.set_up(lab, flows=40_000)
    lost, stages = demo.count_packets(lab, "barrier")
    assert stages["claimed"] <= stages["bumped"] <= stages["acknowledged"]
    assert stages["notified"] <= stages["activated"]
    assert lost < demo.count_packets(lab, "immediate")[0]
