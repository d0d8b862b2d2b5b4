"""The waits of ports with no claim, against a stand-in for Nova."""

from types import SimpleNamespace

from keystoneauth1 import adapter, noauth, session

from neutron_ovn_migration import Settings
from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from neutron_ovn_migration.ml2.unclaimed import Unclaimed


def port(name, tap):
    def binding(host, **more):
        return HostBinding(
            host=host, vif_type="ovs", vnic_type="normal", create_tap=tap, **more
        )

    return NeutronPort(
        id=name,
        status="DOWN",
        device_id=name,
        device_owner="compute:nova",
        active=binding("src", migrating_to="dst"),
        inactive=(binding("dst"),),
    )


def outcomes(nova, names, tap, requested="src,dst"):
    ports = {name: port(name, tap) for name in names}
    login = noauth.NoAuth(endpoint=f"{nova.url}/v2.1")
    neutron = SimpleNamespace(
        compute=adapter.Adapter(session.Session(login), service_type="compute"),
        ports=lambda _: dict(ports),
        migrating_ports=lambda: dict(ports),
        ovn_port=lambda _: SimpleNamespace(requested_chassis=requested),
        chassis_on=lambda host: host,
    )
    unclaimed = Unclaimed(neutron, Settings(ready_timeout=30, on_timeout="fail"))
    return [
        (now, each.event.port, each.event.outcome, each.event.status, each.late)
        for now in range(0, 100, 2)
        for each in unclaimed.look({}, now)
    ]


def test_a_question_that_nova_fails_costs_no_other_port_its_timeout(recorder):
    recorder.show_server("b", "src", "migrating", "MIGRATING", ["preparing"])
    recorder.pages["/v2.1/servers/a"] = (500, {})
    assert outcomes(recorder, "ab", tap=True) == [
        (30, "a", "timed_out", None, False),
        (30, "b", "timed_out", "failed", False),
    ]


def test_with_no_tap_only_a_nova_that_still_waits_is_told_again(recorder):
    recorder.show_server("a", "src", migrations=["running"])
    assert outcomes(recorder, "a", tap=False) == []
    recorder.show_server("a", "src", migrations=["error", "preparing"])
    assert outcomes(recorder, "a", tap=False) == [
        (10, "a", "unverified", "completed", True)
    ]


def test_a_port_that_was_finished_by_hand_does_not_time_out(recorder):
    recorder.show_server("a", "src", "migrating", "MIGRATING", ["running"])
    assert outcomes(recorder, "a", tap=True)
    assert outcomes(recorder, "a", tap=True, requested="dst") == []
