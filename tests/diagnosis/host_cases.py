"""Faults that a host's own database or log shows. Each starts from its near miss."""

from neutron_ovn_migration import prepare_port
from neutron_ovn_migration.lab import wait_until
from tests.diagnosis.cases import (
    add_provider_network,
    nb,
    ovs,
    provokes,
    question,
    set_on,
)
from tests.support.diagnosis import ask
from tests.support.steps import claim


def is_quiet(lab, host, *flags):
    report = ask(lab, "explain", "p", evidence=[*ovs(lab, host), *flags])
    return not [f for f in report["findings"] if f["code"] != "not-activated"]


def log(lab):
    return ["--controller-log", lab.chassis["dst"].controller_log]


def logs(lab, *texts):
    path = lab.chassis["dst"].controller_log
    wait_until(lambda: any(map(path.read_text().count, texts)), " or ".join(texts))


def set_interface(lab, *settings):
    host = lab.chassis["src"]
    host.vsctl("set", "Interface", host.guest("p").interface, *settings)


@provokes("host-misconfigured", "error", "'192.0.2.1' is a duplicate", "'src'")
def another_hosts_tunnel_address(lab, managed):
    claim(lab, "p")
    assert is_quiet(lab, "dst", *log(lab))
    set_on(lab, "dst", ovn_encap_ip="192.0.2.1")
    logs(lab, "192.0.2.1")
    yield question("explain", "p", evidence=ovs(lab))


@provokes("host-misconfigured", "error", "'new' is no chassis's name", "as 'dst'")
def a_changed_system_id(lab, managed):
    lab.chassis["dst"].controller.kill()
    set_on(lab, "dst", system_id="new")
    yield question("explain", "p", evidence=ovs(lab))


@provokes("host-misconfigured", "error", "ovn-encap-ip is not what SB has")
def a_setting_that_has_not_reached_sb(lab, managed):
    lab.chassis["dst"].controller.kill()
    set_on(lab, "dst", ovn_encap_ip="192.0.2.77")
    yield question("audit", evidence=ovs(lab))


@provokes("host-misconfigured", "error", "ovs-vswitchd does not apply changes")
def a_frozen_switch_whose_sockets_are_out_of_reach(lab, managed):
    with (host := lab.chassis["src"]).stalled():
        host.vsctl("--no-wait", "set", "Open_vSwitch", ".", "next_cfg=999")
        yield question(
            "explain", "p", evidence=["--ovs", host.ovs.leader().listen("tcp")]
        )


@provokes("controller-halted", "error", "paused by hand", "debug/resume")
def a_paused_controller(lab, managed):
    controller = lab.chassis["dst"].controller
    controller.appctl("debug/pause")
    assert is_quiet(lab, "dst", *log(lab))  # Nothing is asked of it.
    controller.appctl("debug/resume")
    prepare_port(lab.databases, "p", to="dst")
    assert ask(lab, "explain", "p", evidence=log(lab))["codes"] == ["not-claimed"]
    controller.appctl("debug/pause")
    yield question("explain", "p", evidence=log(lab))


@provokes("controller-halted", "error", "not ovn-northd's", "22.12.0")
def a_controller_of_another_version(lab, managed):
    def write(version):
        lab.sbctl("set", "SB_Global", ".", f"options:northd_internal_version={version}")

    prepare_port(lab.databases, "p", to="dst")
    set_on(lab, "dst", ovn_match_northd_version="true")
    lab.settle()
    lab.northd.kill()
    real = lab.sbctl("get", "SB_Global", ".", "options:northd_internal_version").strip()
    write("22.12.0")
    logs(lab, "mismatch with northd")
    with lab.chassis["dst"].controller.frozen():
        write(real)
        assert ask(lab, "explain", "p", evidence=log(lab))["codes"] == ["not-claimed"]
        write("22.12.0")
        yield question("explain", "p", evidence=log(lab))


@provokes("controller-halted", "error", "same encap address", "192.0.2.1")
def writes_that_sb_refuses(lab, managed):
    prepare_port(lab.databases, "p", to="dst")  # First: OVN 26.03 deletes the chassis.
    set_on(lab, "dst", ovn_encap_ip="192.0.2.1")
    logs(lab, "encap ip", "multiple rows")  # The second is from older releases.
    yield question("explain", "p", evidence=log(lab))


@provokes("controller-halted", "error", "has lost a database", "gone.sock")
def a_wrong_remote(lab, managed):
    set_on(lab, "dst", ovn_remote=f"unix:{lab.folder}/gone.sock")
    logs(lab, "gone.sock: connection attempt failed")
    prepare_port(lab.databases, "p", to="dst")
    yield question("explain", "p", evidence=log(lab))


@provokes("physical-network-missing", "error", "'src' is not connected")
def a_guest_that_has_landed_without_its_provider_network(lab, managed):
    add_provider_network(lab, "dst")
    assert ask(lab, "audit")["codes"] == ["physical-network-missing"]
    yield question("explain", "p")


@provokes("physical-network-missing", "error", "has no bridge", "public:br-ex")
def a_mapping_to_a_bridge_that_is_gone(lab, managed):
    add_provider_network(lab, "src")
    nb(lab, "clear Logical_Switch net external_ids")  # Its MTU is above the devices'.
    assert is_quiet(lab, "src")
    lab.chassis["src"].vsctl("del-br", "br-ex")
    yield question("explain", "p", evidence=ovs(lab, "src"))


@provokes("no-tunnel", "error", "transport zones are ['a', 'b'] and ['c']")
def hosts_in_different_transport_zones(lab, managed):
    set_on(lab, "src", ovn_transport_zones="a,b")
    set_on(lab, "dst", ovn_transport_zones="b,c")
    lab.settle()
    assert not ask(lab, "check", "p", "--to", "dst")["codes"]
    set_on(lab, "dst", ovn_transport_zones="c")
    lab.settle()
    yield question("check", "p", "--to", "dst")


@provokes("no-tunnel", "error", "the tunnels to it go to []")
def a_tunnel_that_was_deleted(lab, managed):
    claim(lab, "p")
    lab.settle()
    (host := lab.chassis["dst"]).controller.kill()
    host.vsctl("del-port", "ovn-src-0")
    yield question("explain", "p", evidence=ovs(lab))


@provokes("tunnel-down", "error", "from 'src' to 'dst'", "BFD is down")
def a_tunnel_whose_far_end_is_silent(lab, managed):
    (host := lab.chassis["src"]).controller.kill()
    assert "tunnels" in ask(lab, "explain", "p", evidence=ovs(lab, "src"))["unseen"]
    host.vsctl("set", "Interface", "ovn-dst-0", "bfd:enable=true")
    host.vsctl("wait-until", "Interface", "ovn-dst-0", "bfd_status:state=down")
    yield question("explain", "p", evidence=ovs(lab, "src"))


@provokes("interface-mismatch", "error", "iface-id-ver", "'7'", "'6'")
def an_interface_of_another_version(lab, managed):
    set_interface(lab, "external_ids:iface-id-ver=7")
    nb(lab, "set Logical_Switch_Port p options:iface-id-ver=7")
    assert is_quiet(lab, "src")
    prepare_port(lab.databases, "p", to="dst")
    lab.chassis["dst"].plug("p", external_ids={"iface-id-ver": "6"})
    logs(lab, "expected 7, found 6")
    assert "found 6" in ask(lab, "explain", "p", evidence=log(lab))["first"]
    yield question("explain", "p", evidence=ovs(lab))


@provokes("interface-mismatch", "error", "not the port's", "02:00:00:99:99:99")
def a_guest_with_another_mac(lab, managed):
    set_interface(lab, f'external_ids:attached-mac="{lab.ports["p"].mac.upper()}"')
    assert is_quiet(lab, "src")
    set_interface(lab, 'external_ids:attached-mac="02:00:00:99:99:99"')
    yield question("explain", "p", evidence=ovs(lab, "src"))


@provokes("interface-mismatch", "error", "lacks the port's iface-id", "'typo'")
def an_interface_with_a_wrong_id(lab, managed):
    mac = f'external_ids:attached-mac="{lab.ports["p"].mac}"'
    set_interface(lab, mac, "external_ids:iface-id=typo")
    lab.settle()
    yield question("explain", "p", evidence=ovs(lab, "src"), ports=["p"])


@provokes("interface-mismatch", "error", "wrong bridge", "'other'")
def an_interface_on_another_bridge(lab, managed):
    host, name = lab.chassis["src"], lab.chassis["src"].guest("p").interface
    kind = host.vsctl("get", "Bridge", "br-int", "datapath_type").strip()
    host.vsctl(
        "add-br", "other", "--", "set", "Bridge", "other", f"datapath_type={kind}"
    )
    host.vsctl("del-port", name)
    host.vsctl("add-port", "other", name)
    set_interface(lab, "external_ids:iface-id=p")
    lab.settle()
    yield question("explain", "p", evidence=ovs(lab, "src"))


@provokes("interface-mismatch", "error", "Several interfaces", "'twin'")
def two_interfaces_with_one_id(lab, managed):
    twin = ("set", "Interface", "twin", "type=internal", "external_ids:iface-id=p")
    claim(lab, "p")
    lab.chassis["dst"].vsctl("add-port", "br-int", "twin", "--", *twin)
    lab.settle()
    yield question("explain", "p", evidence=ovs(lab))


@provokes("leftover-interface", "warning", "NB has no port 'q'")
def an_interface_that_outlived_its_port(lab, managed):
    lab.add_ports("q", "meta", on="dst")
    nb(lab, "lsp-set-type meta localport")
    assert not ask(lab, "audit", evidence=ovs(lab))["codes"]
    nb(lab, "lsp-del q")
    yield question("audit", evidence=ovs(lab))


@provokes("leftover-interface", "warning", "requested-chassis='src'")
def an_interface_that_a_rollback_left(lab, managed):
    lab.chassis["dst"].plug("p")
    yield question("audit", evidence=ovs(lab))
