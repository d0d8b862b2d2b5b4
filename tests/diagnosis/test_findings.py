"""Each finding, provoked on real OVN, comes first. Neutron and Nova are stand-ins."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from neutron_ovn_migration import finish_port, prepare_port, wait_for_port
from neutron_ovn_migration.diagnosis.rules.findings import CODES
from neutron_ovn_migration.lab import wait_until
from tests.kubevirt.test_findings import CASES as VM_CASES
from tests.support.diagnosis import UUID, ask
from tests.support.http import OF_A_SERVER, SERVER
from tests.support.manual import DOCS
from tests.support.steps import claim, claimed_but_stalled

CASES = {}


def provokes(code, severity, *words):
    """The function yields its question, while the fault lasts."""

    def register(function):
        CASES[function.__name__] = (
            contextlib.contextmanager(function),
            code,
            severity,
            words,
        )

    return register


def question(*arguments, **options):
    return arguments, options


def ovs(lab):
    return ["--ovs", lab.chassis["dst"].ovs.remote]


def request(lab, value, port="p"):
    lab.nbctl("--wait=sb", "lsp-set-options", port, *value.split())


@pytest.fixture
def managed(lab, recorder, config):
    """Add a Neutron port. Returns the flags that name its managers."""

    def add():
        lab.add_ports(UUID, on="src", external_ids=OF_A_SERVER)
        return ["--config-file", config(recorder.neutron_config())]

    add.neutron = recorder
    add.with_nova = ["--config-file", config(recorder.nova_config())]
    return add


@provokes("unknown-chassis", "error", "a near miss: 'b.example.org'")
def a_short_name_for_a_full_one(lab, managed):
    lab.simulated.add("2f6c", hostname="b.example.org")
    request(lab, "requested-chassis=src,b")
    yield question("explain", "p")


@provokes(
    "unknown-chassis", "error", "makes 'dst' the main chassis", "near miss: 'src'"
)
def a_first_entry_that_does_not_resolve(lab, managed):
    request(lab, "requested-chassis=scr,dst")
    yield question("explain", "p")


@provokes("ambiguous-chassis", "error", "'old'")
def two_chassis_with_one_host_name(lab, managed):
    lab.simulated.add("old", hostname="dst")
    request(lab, "requested-chassis=src,dst")
    yield question("explain", "p")


@provokes("acks-disabled", "warning")
def acknowledgements_off(lab, managed):
    option = "options:enable_chassis_nb_cfg_update=false"
    lab.nbctl("--wait=sb", "set", "NB_Global", ".", option)
    claim(lab, "p")
    yield question("explain", "p")


@provokes("acks-disabled-beside-neutron", "warning", "nb_cfg")
def acknowledgements_off_with_a_relay_beside_neutron(lab, managed):
    option = "options:enable_chassis_nb_cfg_update=false"
    lab.nbctl("pg-add", "neutron_pg_drop")
    lab.nbctl("--wait=sb", "set", "NB_Global", ".", option)
    lab.sbctl(
        "set", "Chassis_Private", "dst", 'external_ids:"ovn-migration:agent"=relay'
    )
    (file := lab.folder / "relay.conf").write_text(
        "[ovn_migration]\nchassis_relay = true"
    )
    yield question("check", "--to", "dst", evidence=["--config-file", file])


def add_provider_network(lab, *hosts):
    lab.nbctl(
        *("lsp-add", "net", "uplink", "--", "lsp-set-type", "uplink", "localnet", "--"),
        *("lsp-set-options", "uplink", "network_name=public", "--"),
        *("set", "Logical_Switch", "net", "external_ids:neutron\\:mtu=9000"),
    )
    for host in hosts:
        lab.chassis[host].vsctl(
            *("add-br", "br-ex", "--", "set", "Bridge", "br-ex"),
            f"datapath_type={'netdev' if lab.datapath == 'netdev' else 'system'}",
            *("--", "set", "Open_vSwitch", "."),
            "external_ids:ovn-bridge-mappings=public:br-ex",
        )
    lab.settle()


@provokes("physical-network-missing", "error", "public")
def a_destination_without_the_provider_network(lab, managed):
    add_provider_network(lab, "src")
    yield question("check", "--to", "dst", "p")


@provokes("tunnel-mtu", "warning", "9058", "is 1500")
def full_size_packets_on_a_provider_network(lab, managed):
    add_provider_network(lab, "src", "dst")
    claim(lab, "p")
    assert not ask(lab, "explain", "p", "--underlay-mtu", 9100)["codes"]
    yield question("explain", "p", "--underlay-mtu", 1500)


@provokes("left-multichassis", "error", "with no migrating_to")
def neutron_knows_of_no_migration(lab, managed):
    flags = managed()
    claim(lab, UUID)
    managed.neutron.show_port(UUID, "src")
    yield question("audit", evidence=flags)


@provokes("left-multichassis", "error", "at rest on 'src'", "Remove migrating_to")
def nova_knows_of_no_migration(lab, managed):
    flags = managed()
    claim(lab, UUID)
    managed.neutron.show_port(UUID, "src", "dst")
    managed.neutron.show_server(SERVER, "src")
    yield question("explain", UUID, evidence=flags + managed.with_nova)


@provokes("host-mismatch", "error", "Neutron has it on 'dst'")
def neutron_and_ovn_disagree(lab, managed):
    flags = managed()
    managed.neutron.show_port(UUID, "dst")
    yield question("explain", UUID, evidence=flags)


@provokes("pinned-elsewhere", "error")
def a_pin_that_excludes_the_node(lab, managed):
    yield question("explain", "p", "--to", "dst")


@provokes("pinned-elsewhere", "warning", "has the interface")
def a_pin_that_excludes_a_plugged_node(lab, managed):
    lab.chassis["dst"].plug("p")
    yield question("explain", "p", evidence=ovs(lab))


@provokes("already-migrating", "error", "to 'dst'")
def a_second_migration(lab, managed):
    lab.simulated.add("third")
    claim(lab, "p")
    lab.simulated.acknowledge("third", lab.generation)
    yield question("check", "--to", "third", "--from", "src")


@provokes("leftover-binding", "error", "bindings clean")
def an_inactive_binding_in_the_way(lab, managed):
    flags = managed()
    managed.neutron.show_port(UUID, "src", inactive={"dst": "ovs"})
    yield question("check", "--to", "dst", UUID, evidence=flags, ports=[UUID])


@provokes("binding-flapping", "error", "'dst' and 'src'", "the controller log has")
def two_chassis_fight(lab, managed):
    request(lab, "")
    lab.chassis["dst"].plug("p")
    log = ["--controller-log", lab.chassis["dst"].controller.log]
    yield question("explain", "p", observe=2.5, evidence=log)


@provokes("installed-flapping", "warning", "ovn-installed was set for")
def a_mark_that_comes_and_goes(lab, managed):
    host = lab.chassis["dst"]
    claim(lab, "p")
    host.controller.kill()
    done = threading.Event()

    def blink():
        interface = host.guest("p").interface
        while not done.wait(0.02):
            host.vsctl(
                "remove", "Interface", interface, "external_ids", "ovn-installed"
            )
            host.vsctl("set", "Interface", interface, "external_ids:ovn-installed=true")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(blink)
        try:
            yield question("explain", "p", observe=1, evidence=ovs(lab))
        finally:
            done.set()


@provokes("no-chassis-agent", "error", "verify")
def nobody_to_look_at_the_switch(lab, managed):
    (file := lab.folder / "verify.conf").write_text(
        "[ovn_migration]\nverify_switch = true"
    )
    yield question("check", "--to", "dst", evidence=["--config-file", file])


@provokes("interface-broken", "error", "ofport -1")
def a_tap_that_was_never_made(lab, managed):
    request(lab, "requested-chassis=src,dst")
    # The dummy datapath would make up a device of any type that it knows.
    lab.chassis["dst"].vsctl(
        *("--no-wait", "add-port", "br-int", "tap0", "--", "set", "Interface", "tap0"),
        *(["type=missing"] if lab.datapath == "dummy" else []),
        "external_ids:iface-id=p",
    )
    lab.chassis["dst"].vsctl("wait-until", "Interface", "tap0", "ofport=-1")
    yield question("explain", "p", evidence=ovs(lab))


@provokes("not-claimed", "warning", "no interface there")
def nothing_plugged(lab, managed):
    request(lab, "requested-chassis=src,dst")
    yield question("explain", "p", evidence=ovs(lab))


@provokes("northd-behind", "error")
def a_stuck_northd(lab, managed):
    claim(lab, "p")
    with lab.northd.frozen():
        lab.nbctl("set", "NB_Global", ".", f"nb_cfg={lab.generation + 1}")
        yield question("explain", "p")


@provokes("request-not-in-sb", "error")
def a_request_that_northd_has_not_seen(lab, managed):
    with lab.northd.frozen():
        prepare_port(lab.databases, "p", to="dst")
        yield question("explain", "p")


@provokes("chassis-behind", "error", "Chassis 'dst'", "took 87900ms")
def a_long_stall_on_the_destination(lab, managed):
    (log := lab.folder / "copy.log").write_bytes(
        b"2026-01-01T00:00:00.000Z|00042|inc_proc_eng|INFO|node: physical_flow_output, "
        b"handler for input if_status_mgr took 87900ms\r\n\xff\n"
    )
    with claimed_but_stalled(lab, "p") as before:
        lab.set_generation(before + 1)
        yield question("explain", "p", evidence=["--controller-log", log])


@provokes("chassis-dead", "error", "Chassis 'dst'")
def a_destination_silent_for_minutes(lab, managed):
    claim(lab, "p")
    lab.chassis["dst"].controller.kill()
    lab.set_generation(lab.generation + 5)
    long_ago = f"nb_cfg_timestamp={int((time.time() - 495) * 1000)}"
    lab.sbctl("set", "Chassis_Private", "dst", long_ago)
    yield question("explain", "p")


@provokes("activation-unsatisfiable", "error", "vhostuser", "sends no RARP")
def rarp_for_a_vhost_user_guest(lab, managed):
    flags = managed()
    prepare_port(lab.databases, UUID, to="dst")
    claim(lab, UUID)
    managed.neutron.show_port(UUID, "src", "dst", inactive={"dst": "vhostuser"})
    yield question("explain", UUID, evidence=flags)


@provokes("activation-unsatisfiable", "error")
def a_strategy_that_this_ovn_lacks(lab, managed):
    strategy = "rarp,garp" if lab.version < "25.09" else "dhcp"
    request(lab, f"activation-strategy={strategy}")
    claim(lab, "p")
    yield question("explain", "p")


@provokes("stale-activation", "error", "open on 'dst'")
def an_attempt_that_ended_by_unplugging(lab, managed):
    prepare_port(lab.databases, "p", to="dst")
    guest = lab.chassis["dst"].plug("p")
    wait_for_port(lab.databases, "p")
    guest.announce()
    wait_until(lambda: lab.activated("p"))
    lab.chassis["dst"].unplug("p")
    lab.settle()
    assert ask(lab, "audit")["codes"] == ["stale-activation"]
    yield question("explain", "p")


@provokes("not-activated", "warning", "announcement was missed")
def a_rarp_before_the_flows(lab, managed):
    guest = lab.chassis["dst"].plug("p")
    guest.announce()
    time.sleep(0.2)
    prepare_port(lab.databases, "p", to="dst")
    wait_for_port(lab.databases, "p")
    yield question("explain", "p")


@provokes("subport-flapping", "warning", "2 of 2 subports")
def subports_that_two_hosts_fight_over(lab, managed):
    lab.add_subports("p", "s1", "s2")
    lab.settle()
    if lab.version >= "25.03":
        pytest.skip("this OVN keeps subports with their parent")
    claim(lab, "p")
    yield question("explain", "p", observe=2.5)


@provokes("subport-lagging", "warning", "1 of 2 subports", "'s2' is on 'a'")
def a_subport_left_behind(lab, managed):
    lab.simulated.add("a", "b")
    lab.add_ports("trunk", on="b")
    lab.add_subports("trunk", "s1", "s2")
    lab.simulated.bind("b", "s1")
    lab.simulated.bind("a", "s2")
    yield question("explain", "trunk")


@provokes("floating-ip-centralized", "warning", "203.0.113.5")
def a_distributed_floating_ip_without_its_mac(lab, managed):
    lab.nbctl(
        *("lr-add", "r", "--", "lr-nat-add", "r", "dnat_and_snat", "203.0.113.5"),
        *(lab.ports["p"].ip, "p", "02:00:00:aa:00:01", "--", "set", "NB_Global", "."),
        "external_ids:neutron\\:fip-distributed=True",
    )
    assert not ask(lab, "explain", "p")["codes"]
    lab.nbctl(
        "clear", "NAT", lab.nb.rows("NAT", ["_uuid"])[0]["_uuid"][1], "external_mac"
    )
    yield question("explain", "p")


@provokes("subports-will-flap", "warning")
def a_trunk_on_an_old_ovn(lab, managed):
    lab.add_subports("p", "s1")
    lab.settle()
    if lab.version >= "25.03":
        lab.northd.kill()
        lab.nbctl("set", "NB_Global", ".", "options:northd_internal_version=24.03.3-x")
    yield question("check", "--from", "src")


@provokes("multichassis", "info", "cannot tell")
def several_chassis_and_nobody_to_ask(lab, managed):
    claim(lab, "p")
    yield question("audit")


@provokes("already-there", "info")
def nowhere_to_go(lab, managed):
    yield question("check", "--to", "src", "p")


@pytest.mark.parametrize("name", CASES)
def test_it_comes_first(lab, managed, name):
    provoke, code, severity, words = CASES[name]
    with provoke(lab, managed) as (arguments, options):
        report = ask(lab, *arguments, **options)
    assert report["codes"][:1] == [code], report["findings"]
    assert report["findings"][0]["severity"] == severity
    assert report["findings"][0]["evidence"]
    assert [word for word in words if word not in report["first"]] == [], report[
        "first"
    ]


def test_every_code_is_provoked_and_documented():
    cases = [*CASES.values(), *VM_CASES.values()]
    assert {case[1] for case in cases} == set(CODES)
    page = (DOCS / "troubleshooting.md").read_text()
    rows = [line.split("`")[1] for line in page.splitlines() if line.startswith("| `")]
    assert tuple(rows) == CODES


def test_a_healthy_migration_gives_no_error_at_any_stage(lab, managed):
    flags = managed() + managed.with_nova
    neutron, dst = managed.neutron, lab.chassis["dst"]

    def expect(stage):
        report = ask(lab, "explain", UUID, evidence=flags + ovs(lab), ports=[UUID])
        assert (report["stage"], report["errors"]) == (stage, [])
        assert list(report["unseen"]) == ["controller-log"]

    neutron.show_port(UUID, "src")
    neutron.show_server(SERVER, "src")
    expect("not-migrating")
    assert not ask(lab, "check", "--from", "src", "--to", "dst", evidence=flags)[
        "codes"
    ]
    neutron.show_server(SERVER, "src", "migrating", "MIGRATING", ["running"])
    neutron.show_port(UUID, "src", "dst", {"dst": "ovs"})
    prepare_port(lab.databases, UUID, to="dst")
    expect("requested")
    guest = dst.plug(UUID)
    wait_for_port(lab.databases, UUID)
    expect("claimed")
    guest.announce()
    wait_until(lambda: lab.activated(UUID))
    expect("activated")
    assert not ask(lab, "audit", evidence=flags)["errors"]
    neutron.show_port(UUID, "dst")
    finish_port(lab.databases, UUID)
    expect("not-migrating")
