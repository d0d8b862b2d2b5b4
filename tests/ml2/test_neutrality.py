"""The driver changes nothing else, and detaches where it does not fit."""

import json
import re
import time

import pytest
import requests

from neutron_ovn_migration.ovsdb.operations import update
from tests.ml2.cloud import BATCH, EVENTLET, HAS_TAP, WORKERS
from tests.ml2.cloud import RELEASE as RELEASE_NUMBER
from tests.ml2.conftest import needs_tap, on
from tests.ml2.server import eventually
from tests.support.manual import install

pytestmark = [
    pytest.mark.slow,  # Each restarts Neutron.
    pytest.mark.parametrize("cloud", [on("legacy")], indirect=True),
]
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
    assert networks["geneve", "vlan_transparent"] is True
    assert (networks["vlan", "qinq"] is True) == (RELEASE_NUMBER >= 26)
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
# Only the driver's own look-up misses the class, so that Neutron itself still starts.
NO_WORKER_CLASS = """
import importlib, types
from neutron_ovn_migration.ml2 import adapter
adapter.importlib = types.SimpleNamespace(
    import_module=lambda name: importlib.import_module("os" if "wsgi" in name else name)
)
"""
OTHER_ARGUMENTS = """
import inspect
from neutron.plugins.ml2 import plugin
get_network = plugin.Ml2Plugin.get_network
get_network.__signature__ = inspect.signature(lambda self, context, id, more: None)
"""
RELEASE = """
from importlib import metadata
version = metadata.version
metadata.version = lambda name: "{}" if name == "neutron" else version(name)
"""


@pytest.mark.parametrize(
    ("extra", "prelude", "cause"),
    [
        ("", RENAME, "0 PortBindingChassisUpdateEvents are watched"),
        ("", RELEASE.format("21.2.1"), "this is Neutron 21.2.1"),
        ("", NO_WORKER_CLASS, "has no attribute 'WorkerService'"),
        ("", OTHER_ARGUMENTS, "get_network: missing a required argument"),
        ("[ovn_migration]\non_timeout = panic\n", "", "[ovn_migration] on_timeout"),
    ],
    ids=["internals", "release", "worker", "arguments", "option"],
)
def test_an_incompatibility_is_loud_and_leaves_neutron_as_it_was(
    cloud, boot, extra, prelude, cause
):
    known = cloud.restart(TAP + extra, prelude)

    def complaints():
        return [line for line in cloud.log[known:].splitlines() if DETACHED in line]

    # A server that forks checks the release only once, and has other workers too.
    assert eventually(lambda: len(complaints()) >= (1 if EVENTLET else WORKERS), 40)
    assert "ovn-migration is attached" not in cloud.log[known:]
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


# As announced for Neutron 30: the option goes, and the TAP is always made.
NO_OPTION = """
from neutron.conf.plugins.ml2.drivers.ovn import ovn_conf
ovn_conf.ovn_opts[:] = [opt for opt in ovn_conf.ovn_opts if opt.name != "ovs_create_tap"]
ovn_conf.is_ovs_create_tap = lambda: True
"""
# As under OpenStack-Helm, only Neutron's own loggers have a handler.
HELM = """
[loggers]
keys = root,neutron
[handlers]
keys = null,file
[formatters]
keys = plain
[logger_root]
level = WARNING
handlers = null
[logger_neutron]
qualname = neutron
level = INFO
handlers = file
[handler_null]
class = logging.NullHandler
args = ()
[handler_file]
class = FileHandler
args = ("{}",)
formatter = plain
[formatter_plain]
format = - %(process)d %(levelname)s %(name)s %(message)s
"""


@needs_tap
def test_a_newer_neutron_with_no_option_for_the_tap_and_helms_logging(
    cloud, boot, config
):
    logging = config(HELM.format(cloud.folder / "neutron.log"))
    known = cloud.restart(
        f"[DEFAULT]\nlog_config_append = {logging}\n",
        RELEASE.format("30.0.0") + NO_OPTION,
    )
    server = boot().begin()
    server.claim()
    assert server.hears_nothing()
    assert server.hears_all()
    log = cloud.log[known:]
    assert "tested up to Neutron 29, and this is 30.0.0" in log
    assert (
        log.count("ovn-migration is attached: live migrations wait for its") == WORKERS
    )
    assert f'timeline {{"port": "{server.ports[0]}"' in log


def test_with_no_tap_the_start_says_that_there_is_no_barrier(cloud):
    known = cloud.restart()
    said = "ovn-migration is attached, but there is no barrier"
    assert eventually(lambda: cloud.log[known:].count(said) == WORKERS)
    assert "wait for its barrier" not in cloud.log[known:]
    cause = "ovs_create_tap is off" if HAS_TAP else "has no TAP made beforehand"
    assert re.search(
        f"{said}.*{cause}.*libvirt hook gives the barrier", cloud.log[known:]
    )


@needs_tap
def test_ml2_ovs_ports_pass_untouched(cloud, boot):
    cloud.restart(f"{TAP}[ml2]\nmechanism_drivers = openvswitch,ovn,ovn-migration\n")
    details = json.dumps({"tunnel_types": ["geneve"], "bridge_mappings": {}})
    ours, theirs = boot(), boot()
    cloud.sql(
        "INSERT INTO agents (id, agent_type, `binary`, topic, host, admin_state_up, "
        "created_at, started_at, heartbeat_timestamp, configurations) VALUES (UUID(), "
        "'Open vSwitch agent', 'agent', 'N/A', %s, 1, UTC_TIMESTAMP(), UTC_TIMESTAMP(), "
        "UTC_TIMESTAMP(), %s)",
        *(theirs.dst, details),
    )
    for server in (ours, theirs):
        server.begin()
    (binding,) = cloud.api(
        "GET", f"ports/{theirs.ports[0]}/bindings?host={theirs.dst}"
    )["bindings"]
    assert "ovs_hybrid_plug" in binding["vif_details"]
    assert theirs.hears_nothing()
    for server in (ours, theirs):  # Each port comes up again, which Neutron announces.
        where = ["logical_port", "==", server.ports[0]]
        cloud.lab.sb.transact(update("Port_Binding", {"chassis": ["set", []]}, where))
        time.sleep(1)
        server.run_on(server.src)
    assert eventually(theirs.heard)
    assert ours.hears_nothing()
    about_theirs = [line for line in cloud.log.splitlines() if theirs.ports[0] in line]
    assert not [
        line for line in about_theirs if re.search(r"neutron_ovn_migration\.[mn]", line)
    ]


SLOW = """
import logging, time
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
bring_up = NeutronAdapter.bring_up
def slowly(neutron, port):
    logging.getLogger("neutron.test").warning("Slowly bringing %s up", port)
    time.sleep(2)
    bring_up(neutron, port)
NeutronAdapter.bring_up = slowly
"""


@needs_tap
def test_a_late_acknowledgement_reaches_only_nova_and_a_slow_neutron_is_asked_once(
    cloud, boot, recorder
):
    known = cloud.restart(
        f"{TAP}[ovn_migration]\non_timeout = log\nready_timeout = 8\nnotifier_timeout = 1.5\n"
        f"notifiers = webhook\n[ovn_migration_webhook]\nurl = {recorder.url}\n",
        SLOW,
    )
    server = boot(3).begin()
    before = server.claim()
    recorder.wait(3)
    time.sleep(17)  # Past two more timeouts, and past the time for a repeat elsewhere.
    assert not server.heard()
    assert server.hears_all()
    assert eventually(server.is_active, 20)
    assert [event["outcome"] for event in recorder.accepted] == ["timed_out"] * 3
    assert cloud.log[known:].count('"stage": "notified"') == 3  # None for a timeout.
    assert cloud.lab.generation == before + 1
    assert cloud.log[known:].count("Slowly bringing") == 3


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
    assert server.heard() == server.ports or not HAS_TAP  # Else it is Neutron's own.
    assert [(e["port"], e["outcome"]) for e in recorder.accepted] == [
        (server.ports[0], "ready" if HAS_TAP else "unverified")
    ]


def test_the_manuals_own_driver(cloud, boot, tmp_path):
    install(tmp_path, "neutron.md", "neutron.ml2.mechanism_drivers", "mine", "MyDriver")
    cloud.restart(
        f"{TAP}[ml2]\nmechanism_drivers = ovn,mine\n",
        f"import sys; sys.path.append({str(tmp_path)!r})",
    )
    (port,) = boot(real=True).begin().ports
    assert eventually(lambda: f"My driver: port {port} is ready" in cloud.log)


THREADS = """
import logging, threading
from neutron_ovn_migration.ml2.tracker import Tracker
step, most = Tracker._step, 0
def counting(tracker):
    global most
    ours = [each for each in threading.enumerate() if "ovn-migration" in each.name]
    if len(ours) > most:
        most = len(ours)
        logging.getLogger("neutron.test").warning("The driver has %d threads", most)
    return step(tracker)
Tracker._step = counting
"""


def test_the_leader_has_a_dozen_threads_at_most(cloud, boot):
    known = cloud.restart(TAP, THREADS)
    server = boot(2, real=True).begin()
    assert server.hears_all()
    server.activate()
    counts = re.findall(r"The driver has (\d+) threads", cloud.log[known:])
    assert max(map(int, counts)) == 12
