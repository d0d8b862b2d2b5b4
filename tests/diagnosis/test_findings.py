"""Each finding, provoked on real OVN, comes first. Neutron and Nova are stand-ins."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from neutron_ovn_migration import finish_port, prepare_port, wait_for_port
from neutron_ovn_migration.diagnosis.rules.findings import CODES
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovsdb.locks import Locks
from neutron_ovn_migration.readiness import election
from tests.diagnosis import exit_cases, host_cases, row_cases  # noqa: F401 (they register)
from tests.diagnosis.cases import (
    CASES,
    add_provider_network,
    nb,
    ovs,
    provokes,
    question,
    request,
)
from tests.kubevirt.test_findings import CASES as VM_CASES
from tests.support.diagnosis import OF_A_RELEASE, UUID, ask
from tests.support.http import OF_A_SERVER, SERVER
from tests.support.manual import DOCS
from tests.support.steps import claim, claimed_but_stalled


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
    yield question("check", "--to", "dst")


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


@provokes("no-chassis-agent", "warning", "dst")
def nobody_to_relay_the_acknowledgement(lab, managed):
    option = "options:enable_chassis_nb_cfg_update=false"
    lab.nbctl("--wait=sb", "set", "NB_Global", ".", option)
    lab.sbctl(
        "set", "Chassis_Private", "src", 'external_ids:"ovn-migration:agent"=relay'
    )
    yield question("check", "--to", "dst")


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


@provokes("chassis-dead", "error", "Chassis 'src'", "port finish")
def a_dead_host_that_holds_the_port(lab, managed):
    lab.chassis["src"].controller.kill()
    lab.set_generation(lab.generation + 5)
    long_ago = f"nb_cfg_timestamp={int((time.time() - 495) * 1000)}"
    lab.sbctl("set", "Chassis_Private", "src", long_ago)
    yield question("explain", "p")


def waiting(lab, managed, seconds, status="preparing"):
    """Nova has been at this stage for so long. Returns the flags that name it."""
    nb(lab, "clear Logical_Switch_Port p external_ids")
    flags = managed() + managed.with_nova
    managed.neutron.show_port(UUID, "src", "dst")
    managed.neutron.show_server(
        SERVER, "src", "migrating", "MIGRATING", [status], seconds
    )
    prepare_port(lab.databases, UUID, to="dst")
    return flags


@provokes("event-lost", "error", "'dst' has its flows", f"release {SERVER}")
def nova_waits_for_a_port_that_is_ready(lab, managed):
    flags = waiting(lab, managed, 5)
    lab.chassis["dst"].plug(UUID)
    wait_for_port(lab.databases, UUID)
    assert ask(lab, "explain", UUID, evidence=flags)["codes"] == ["not-activated"]
    managed.neutron.show_server(
        SERVER, "src", "migrating", "MIGRATING", ["preparing"], 45
    )
    with lab.chassis["dst"].controller.frozen():
        lab.set_generation(lab.generation + 1)
        report = ask(lab, "explain", UUID, evidence=flags)
        assert report["codes"] == ["chassis-behind", "not-activated"]
        assert "Mend what is named above" in report["findings"][1]["fix"]
    lab.settle()
    yield question("explain", "web-1", evidence=flags)


@provokes("not-claimed", "error", "Nova has waited for 456")
def nova_waits_for_another_port_of_the_server(lab, managed):
    flags = waiting(lab, managed, 45600)
    lab.add_ports("second", on="src", external_ids=OF_A_SERVER)
    lab.request(["second"], "src", "dst")
    lab.chassis["dst"].plug(UUID)
    wait_for_port(lab.databases, UUID)
    assert "event-lost" not in ask(lab, "explain", UUID, evidence=flags)["codes"]
    yield question("explain", SERVER, evidence=flags)


@provokes("migration-stalled", "error", "'running' for 678")
def nova_has_stopped_following_the_copy(lab, managed):
    flags = waiting(lab, managed, 67800, "running")
    lab.chassis["dst"].plug(UUID)
    wait_for_port(lab.databases, UUID)
    yield question("explain", UUID, evidence=flags)


@provokes("port-down", "info", "bound to no chassis")
def an_unplugged_port_and_nobody_to_ask(lab, managed):
    lab.chassis["src"].unplug("p")
    lab.settle()
    assert not ask(lab, "audit")["codes"]
    yield question("explain", "p")


@provokes("port-down", "error", "no interface there", "at rest on 'src'")
def a_running_guest_that_was_unplugged(lab, managed):
    lab.chassis["src"].unplug("p")
    lab.settle()
    flags = managed.with_nova + ovs(lab, "src")
    managed.neutron.show_server(SERVER, "src", status="SHUTOFF")
    stopped = ask(lab, "explain", "p", evidence=flags, ports=["p"])
    assert [finding["severity"] for finding in stopped["findings"]] == ["info"]
    managed.neutron.show_server(SERVER, "src")
    yield question("explain", "p", evidence=flags, ports=["p"])


@provokes("port-down", "warning", "disabled")
def a_disabled_port(lab, managed):
    lab.nbctl("--wait=hv", "lsp-set-enabled", "p", "disabled")
    yield question("explain", "p")


@provokes("engine-down", "warning", "'ctl2'")
def a_driver_whose_engine_does_not_work(lab, managed):
    def driver():
        return ask(lab, "check", "--to", "dst")["driver"]

    assert driver() is None
    lab.nbctl("pg-add", "neutron_pg_drop")
    lab.sbctl("set", "SB_Global", ".", 'external_ids:"ovn-migration:engine"=ctl2')
    assert (driver()["attached"], driver()["server"]) == (False, None)
    with lab.nb._connect() as worker:
        (locks := Locks(worker)).queue(election.LEADER)
        locks.steal(*election.READY)
        assert (driver()["engine_works"], driver()["server"]) == (True, "ctl2")
        locks.release(*election.READY)
        yield question("check", "--to", "dst")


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
    with lab.simulated.acknowledging():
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
@pytest.mark.slow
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
    assert {*(case[1] for case in cases), *OF_A_RELEASE} == set(CODES)
    page = (DOCS / "troubleshooting.md").read_text().partition("## Findings")[2]
    rows = [line.split("`")[1] for line in page.splitlines() if line.startswith("| `")]
    assert tuple(rows) == CODES


def test_a_healthy_migration_gives_no_error_at_any_stage(lab, managed):
    flags = managed() + managed.with_nova
    neutron, dst = managed.neutron, lab.chassis["dst"]

    def expect(stage):
        report = ask(lab, "explain", UUID, evidence=flags + ovs(lab), ports=[UUID])
        assert (report["stage"], report["errors"]) == (stage, [])
        assert list(report["unseen"]) == ["controller-log", "tunnels"]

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
