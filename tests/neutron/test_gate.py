"""What the gate makes of Nova's answers. Neutron's side is a stand-in."""

import threading
from types import SimpleNamespace

import pytest
from keystoneauth1 import adapter, noauth, session

from neutron_ovn_migration.ml2.gate import Gate
from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from tests.support.http import SERVER

PAGE = f"/v2.1/servers/{SERVER}"
EVENTS = [{"name": "network-vif-plugged", "tag": tag} for tag in ("a", "b", "idle")]


@pytest.fixture
def seam(recorder):
    ports = {
        name: NeutronPort(
            id=name,
            device_id=SERVER,
            active=HostBinding(host="src", vif_type="ovs", migrating_to="dst"),
            inactive=(HostBinding(host="dst", vif_type="ovs", create_tap=True),),
        )
        for name in ("a", "b")
    }
    nova = session.Session(noauth.NoAuth(f"{recorder.url}/v2.1"))
    sent = []
    return SimpleNamespace(
        compute=adapter.Adapter(nova, service_type="compute"),
        ports=lambda _: ports,
        send=sent.extend,
        sent=sent,
    )


@pytest.mark.parametrize("said", [None, "migrating", "rebooting", 403, 404, 503])
def test_only_another_task_lets_held_events_out(seam, recorder, caplog, said):
    recorder.show_server(SERVER, "src", said)
    if isinstance(said, int):
        recorder.pages[PAGE] = (said, {})
    gate = Gate(seam)
    assert gate.keep(EVENTS) == EVENTS[2:]
    gate._asking.shutdown()
    assert seam.sent == (EVENTS[:2] if said == "rebooting" else [])
    assert (f"Nova answered {said}" in caplog.text) == (said in (403, 503))


def test_a_slow_nova_is_asked_once_and_holds_up_no_other_event(seam, recorder):
    answered, asked = threading.Event(), []
    recorder.pages[PAGE] = lambda: (asked.append(answered.wait(5)), (404, {}))[1]
    gate = Gate(seam)
    assert gate.keep(EVENTS) == EVENTS[2:]
    answered.set()
    gate._asking.shutdown()
    assert asked == [True]
