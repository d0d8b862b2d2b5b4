"""The driver changes nothing else, and detaches where it does not fit."""

import time

import pytest
import requests

from tests.ml2.cloud import BATCH, WORKERS
from tests.ml2.conftest import on
from tests.ml2.server import eventually
from tests.support.manual import install

pytestmark = pytest.mark.parametrize("cloud", [on("legacy")], indirect=True)
TAP = "[ovn]\novs_create_tap = true\n"
DETACHED = "ovn-migration is NOT attached"


@pytest.fixture(scope="module", autouse=True)
def as_it_was(clouds):
    yield
    clouds("legacy").restart()


def restart(cloud, extra):
    known = cloud.restart(extra)
    return cloud.log[known:]


def offerings(cloud, boot):
    def accepts(**fields):
        try:
            cloud.create("network", **fields)
        except requests.HTTPError as error:
            return error.response.status_code
        return True

    kinds = {
        "geneve": {},
        "vlan": {
            "provider:network_type": "vlan",
            "provider:physical_network": "provider",
        },
    }
    policy = cloud.api("POST", "qos/policies", {"policy": {"project_id": "lab"}})[
        "policy"
    ]
    rule = {"bandwidth_limit_rule": {"max_kbps": 1234}}
    cloud.api("POST", f"qos/policies/{policy['id']}/bandwidth_limit_rules", rule)
    server = boot(subports=1)
    server.update({"qos_policy_id": policy["id"]})
    network, router = cloud.create("network"), cloud.create("router")
    subnet = cloud.create(
        "subnet", network_id=network["id"], ip_version=4, cidr="10.9.0.0/24"
    )
    cloud.api(
        "PUT",
        f"routers/{router['id']}/add_router_interface",
        {"subnet_id": subnet["id"]},
    )
    port = cloud.api("GET", f"ports/{server.ports[0]}")["port"]
    return {
        "extensions": sorted(
            e["alias"] for e in cloud.api("GET", "extensions")["extensions"]
        ),
        "rule types": sorted(
            t["type"] for t in cloud.api("GET", "qos/rule-types")["rule_types"]
        ),
        "networks": {
            (kind, feature): accepts(**fields, **{feature: True})
            for kind, fields in kinds.items()
            for feature in ("vlan_transparent", "qinq")
        },
        "binding": (port["binding:vif_type"], port["binding:vif_details"]),
        "qos": cloud.lab.nbctl("qos-list", f"neutron-{cloud.network}").count(
            port["id"]
        ),
        "router": len(
            cloud.lab.nbctl("lrp-list", f"neutron-{router['id']}").splitlines()
        ),
        "trunk": cloud.api("GET", f"trunks/{server.trunk['id']}")["trunk"]["status"],
    }


def test_neutron_offers_the_same_with_and_without_the_driver(cloud, boot):
    if cloud.altered:
        cloud.restart()
    with_driver = offerings(cloud, boot)
    assert "ovn-migration" not in restart(cloud, "[ml2]\nmechanism_drivers = ovn\n")
    assert offerings(cloud, boot) == with_driver
    networks = with_driver["networks"]
    assert networks["geneve", "vlan_transparent"] is networks["vlan", "qinq"] is True
    assert networks["geneve", "qinq"] is not True
    assert (with_driver["qos"], with_driver["router"]) == (1, 1)


RENAME = """
from neutron.plugins.ml2.drivers.ovn.mech_driver.ovsdb import ovsdb_monitor as monitor
connect = monitor.OvnSbIdl.post_connect
def post_connect(self):
    connect(self)
    for event in self.notify_handler._watched_events:
        if type(event) is monitor.PortBindingChassisUpdateEvent:
            event.__class__ = type("Renamed", (type(event),), {})
monitor.OvnSbIdl.post_connect = post_connect
"""
NO_ENGINE = """
from neutron_ovn_migration import ConfigError
from neutron_ovn_migration.readiness.runner import EngineRunner
def start(*_):
    raise ConfigError("SB lacks a column")
EngineRunner.__init__ = start
"""
BROKEN_ENGINE = """
from neutron_ovn_migration.readiness.runner import EngineRunner
EngineRunner._decide = lambda runner: 1 / 0
"""
NEWER = """
from importlib import metadata
version = metadata.version
metadata.version = lambda name: "30.0.0" if name == "neutron" else version(name)
"""


@pytest.mark.parametrize(
    ("extra", "prelude", "cause"),
    [
        ("", RENAME, "0 PortBindingChassisUpdateEvents are watched"),
        ("", NEWER, "this is Neutron 30.0.0"),
        ("[ovn_migration]\non_timeout = panic\n", "", "[ovn_migration] on_timeout"),
        ("", NO_ENGINE, "SB lacks a column"),
        ("", BROKEN_ENGINE, "a restart did not mend its engine"),
    ],
    ids=["internals", "release", "option", "engine", "every step"],
)
def test_an_incompatibility_is_loud_and_leaves_neutron_as_it_was(
    cloud, boot, extra, prelude, cause
):
    known = cloud.restart(TAP + extra, prelude)

    def complaints():
        return [line for line in cloud.log[known:].splitlines() if DETACHED in line]

    assert eventually(lambda: len(complaints()) == WORKERS, 40)
    assert all(" CRITICAL " in line and cause in line for line in complaints())
    server = boot().begin()
    server.claim()
    assert server.hears_all()
    time.sleep(BATCH)
    assert "Nova took network-vif-plugged" not in cloud.log[known:]


BLIND = """
from neutron_ovn_migration.ml2.gate import Gate
Gate.keep = lambda gate, batch: 1 / 0
"""


def test_a_gate_that_fails_lets_every_event_out(cloud, boot):
    known = cloud.restart(TAP, BLIND)
    boot()  # It waits for the boot's events.
    assert "so none is held back" in cloud.log[known:]


FIRST_ENGINE_BROKEN = """
from neutron_ovn_migration.readiness.runner import EngineRunner
decide, engines = EngineRunner._decide, []
def unless_first(runner):
    engines.append(runner)
    return 1 / 0 if runner is engines[0] else decide(runner)
EngineRunner._decide = unless_first
"""


def test_an_engine_that_keeps_failing_is_restarted(cloud, boot):
    known = cloud.restart(TAP, FIRST_ENGINE_BROKEN)
    server = boot(real=True).begin()
    assert eventually(server.heard, 40) == server.ports
    log = cloud.log[known:]
    assert "Restarting the engine: cannot judge the migrations" in log
    assert log.count("Cannot judge the migrations") == WORKERS
    assert DETACHED not in log


def test_other_notifiers_and_near_misses(cloud, boot, recorder):
    log = restart(
        cloud,
        f"{TAP}[ovn_migration]\nnotifiers = nova,webhook\nbump_intervall = 1\n"
        f"[ovn_migration_webhook]\nurl = {recorder.url}\n"
        "[ovs]\nbridge = br-int\n  ovsdb_timeout = 5\n",
    )
    assert "the option below 'bridge' is indented" in log
    assert "did you mean [ovn_migration] bump_interval?" in log
    server = boot(real=True).begin()
    assert server.hears_all()
    time.sleep(BATCH)
    assert server.heard() == server.ports
    assert [(e["port"], e["outcome"]) for e in recorder.accepted] == [
        (server.ports[0], "ready")
    ]


def test_the_manuals_own_driver(cloud, boot, tmp_path):
    install(tmp_path, "neutron.md", "neutron.ml2.mechanism_drivers", "mine", "MyDriver")
    cloud.restart(
        f"{TAP}[ml2]\nmechanism_drivers = ovn,mine\n",
        f"import sys; sys.path.append({str(tmp_path)!r})",
    )
    (port,) = boot(real=True).begin().ports
    assert eventually(lambda: f"My driver: port {port} is ready" in cloud.log)
