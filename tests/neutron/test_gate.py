"""What the gate makes of Nova's answers. Neutron's side is a stand-in."""

import threading
from types import SimpleNamespace

import pytest
from keystoneauth1 import adapter, noauth, session

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ml2 import gate as gate_module
from neutron_ovn_migration.ml2.gate import Gate
from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from tests.support.http import SERVER

PAGE = f"/v2.1/servers/{SERVER}"
EVENTS = [{"name": "network-vif-plugged", "tag": tag} for tag in ("a", "b", "idle")]


def ports(migrating_to):
    return {
        name: NeutronPort(
            id=name,
            device_id=SERVER,
            active=HostBinding(host="src", vif_type="ovs", migrating_to=migrating_to),
            inactive=(HostBinding(host="dst", vif_type="ovs", create_tap=True),),
        )
        for name in ("a", "b")
    }


@pytest.fixture
def seam(recorder):
    nova = session.Session(noauth.NoAuth(f"{recorder.url}/v2.1"))
    seam = SimpleNamespace(
        compute=adapter.Adapter(nova, service_type="compute"),
        stored=ports("dst"),
        reads=[],
        sent=[],
    )
    seam.ports = lambda ids: (seam.reads.append(ids), seam.stored)[1]
    seam.send = seam.sent.extend
    return seam


def say(recorder, said, host="src"):
    recorder.show_server(SERVER, host, said)
    if isinstance(said, int):
        recorder.pages[PAGE] = (said, {})


@pytest.mark.parametrize("said", [None, "migrating", "rebooting", 403, 404, 503])
def test_only_another_task_lets_held_events_out(seam, recorder, caplog, said):
    say(recorder, said)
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


def test_nothing_is_held_if_neutrons_database_cannot_be_read(seam):
    seam.ports = lambda ids: 1 / 0
    assert Gate(seam).keep(EVENTS) == EVENTS


@pytest.mark.parametrize(
    ("said", "host"),
    [
        *(
            (said, "src")
            for said in (None, "resize_finish", "rebooting", 403, 404, 503)
        ),
        ("migrating", "another"),  # The binding is activated already.
    ],
)
def test_an_inactive_binding_alone_costs_one_question(seam, recorder, said, host):
    seam.stored = ports(None)
    say(recorder, said, host)
    gate = Gate(seam)
    assert gate.keep(EVENTS) == EVENTS[2:]
    gate._asking.shutdown()
    assert seam.sent == EVENTS[:2]


@pytest.fixture
def put_off(seam, recorder, monkeypatch):
    """A gate that has put two events off a few times."""
    monkeypatch.setattr(gate_module, "PAUSE", 0.02)
    seam.stored = ports(None)
    say(recorder, "migrating")
    gate = Gate(seam)
    assert gate.keep(EVENTS) == EVENTS[2:]
    wait_until(lambda: len(seam.reads) > 3)
    assert not seam.sent
    return gate


def test_what_was_put_off_is_held_once_the_port_is_marked(put_off, seam, caplog):
    caplog.set_level("INFO")
    seam.stored = ports("dst")
    wait_until(lambda: caplog.text.count("Holding back") == 2)
    assert not seam.sent


def test_what_was_put_off_goes_out_when_the_binding_does(put_off, seam):
    seam.stored = {}
    assert wait_until(lambda: seam.sent) == EVENTS[:2]
    assert len(seam.reads) < gate_module.LOOKS


def test_what_was_put_off_goes_out_in_the_end(put_off, seam, recorder):
    asked = []
    recorder.pages[PAGE] = lambda: (asked.append(1), (404, {}))[1]
    assert wait_until(lambda: seam.sent) == EVENTS[:2]
    assert len(seam.reads) > gate_module.LOOKS
    assert not asked
