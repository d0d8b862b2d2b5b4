"""promote_on_activation, on real Neutron."""

import json
import threading
import time

import pytest

from neutron_ovn_migration.ovn.placement import Placement
from neutron_ovn_migration.ovsdb.operations import as_map, mutate, update
from tests.ml2.cloud import BATCH
from tests.ml2.conftest import on
from tests.ml2.server import eventually
from tests.ml2.test_migrations import complaints
from tests.support.command import run
from tests.support.pins import recording_pins, was_undone

pytestmark = pytest.mark.parametrize("cloud", [on("promoting")], indirect=True)


def arrive(server):
    for port in server.ports:
        server.lab.chassis[server.dst].guest(port).announce()


def set_mark(server, host):
    """As any chassis may."""
    mark = as_map({"additional-chassis-activated": server.chassis(host)})
    where = ["logical_port", "==", server.ports[0]]
    server.lab.sb.transact(mutate("Port_Binding", [["options", "insert", mark]], where))


def timeline(cloud, port):
    done = run("timeline", cloud.folder / "neutron.log", "--json")
    return [m for m in json.loads(done.stdout)["migrations"] if m["port"] == port]


def test_no_later_write_undoes_it_and_nova_hears_once(cloud, boot):
    server, known = boot(2, real=True).begin(), len(cloud.log)
    assert server.hears_all()
    assert eventually(server.is_active)

    def keep_updating():
        for number in range(12):
            server.update({"description": str(number)})

    with recording_pins(cloud.lab.nb._connect(), server.ports[0]) as pins:
        (tenant := threading.Thread(target=keep_updating)).start()
        time.sleep(0.5)
        arrive(server)
        server.await_request("dst")
        tenant.join()
        server.update({"name": "renamed"})
        time.sleep(2 * BATCH)
        assert sorted(server.heard()) == sorted(server.ports)
        assert server.bindings() == {"src": "ACTIVE", "dst": "INACTIVE"}
        name = (
            "Logical_Switch_Port",
            server.ports[0],
            "external_ids:neutron\\:port_name",
        )
        assert cloud.lab.nbctl("get", *name).strip() == "renamed"
        server.activate()
        server.unplug("src")
        server.mark()  # As Nova does on the destination.
        server.update({"binding:profile": {}})
        assert eventually(server.is_active, 20)
    assert pins[-1] == Placement(("dst",))
    assert not was_undone(pins)
    assert complaints(cloud.log[known:]) == []
    (migration,) = timeline(cloud, server.ports[0])
    assert migration["stages"]["activated"] < migration["stages"]["promoted"]


def test_the_source_is_made_to_let_go_first(cloud, boot):
    cloud.lab.simulated.add("0-spare")
    server = boot(real=True).begin()
    assert server.hears_all()
    assert eventually(server.is_active)
    time.sleep(1)
    with (
        recording_pins(cloud.lab.nb._connect(), server.ports[0]) as pins,
        cloud.lab.chassis["src"].controller.frozen(),  # It is not waited for long.
    ):
        arrive(server)
        server.await_request("dst")
    assert pins == [Placement(("0-spare", "dst"), "rarp"), Placement(("dst",))]


def test_only_a_new_host_undoes_the_first_write(cloud, boot):
    server, other = boot().begin(), boot()
    cloud.lab.request(server.ports, other.src, server.dst)
    server.update({"name": "renamed"})
    assert f"={other.src},{server.dst}" in cloud.lab.nbctl(
        "lsp-get-options", *server.ports
    )
    profile = {"migrating_to": server.dst}
    server.update({"binding:host_id": other.dst, "binding:profile": profile})
    server.await_request(f"{other.dst},{server.dst}")


def test_a_rollback_still_takes_the_port_back(cloud, boot):
    server = boot(real=True).begin()
    assert server.hears_all()
    arrive(server)
    server.await_request("dst")
    server.roll_back()
    assert eventually(server.is_active, 20)
    server.begin()  # It waits until SB requests both again.


def test_a_pin_that_was_left_on_the_destination_is_no_promotion(cloud, boot):
    server = boot()
    cloud.lab.request(server.ports, server.dst)
    time.sleep(0.5)
    assert server.begin().requested() == f"{server.src},{server.dst}"


def test_only_this_attempts_activation_counts(cloud, boot):
    stale, foreign, unarmed, evacuated, control = servers = [boot() for _ in range(5)]
    for server in (foreign, unarmed, control):
        server.begin().claim()
    evacuated.mark()
    evacuated.await_request(f"{evacuated.src},{evacuated.dst}")
    evacuated.claim()
    with cloud.lab.northd.frozen():  # It clears a mark that SB has no request for.
        stale.claim(bump_within=0)
        set_mark(stale, stale.dst)
        stale.bind()
        stale.mark()
        where = ["logical_port", "==", stale.ports[0]]
        claim = cloud.lab._binding(stale.ports[0], "additional_chassis")
        request = {"requested_additional_chassis": claim}
        cloud.lab.sb.transact(update("Port_Binding", request, where))
    stale.await_request(f"{stale.src},{stale.dst}")
    assert cloud.lab.activated(stale.ports[0])
    for server in (foreign, unarmed, control):
        assert server.hears_all()
        assert eventually(server.is_active)
    time.sleep(1)
    strategy = (
        "Logical_Switch_Port",
        unarmed.ports[0],
        "options",
        "activation-strategy",
    )
    cloud.lab.nbctl("--wait=sb", "remove", *strategy)
    set_mark(foreign, foreign.src)
    for server in (unarmed, evacuated, control):
        set_mark(server, server.dst)
    assert eventually(lambda: control.requested() == control.dst)
    time.sleep(1)
    assert [s.requested() for s in servers[:4]] == [
        f"{s.src},{s.dst}" for s in servers[:4]
    ]
    assert timeline(cloud, evacuated.ports[0]) == []
    assert [m["host"] for m in timeline(cloud, control.ports[0])] == [control.dst]
