"""Faults on the ways out of a host, and of its services. Each starts from its near miss."""

import json

from neutron_ovn_migration import prepare_port, wait_for_port
from neutron_ovn_migration.lab import wait_until
from tests.diagnosis.cases import (
    add_provider_network,
    add_router,
    attach,
    connect,
    nb,
    ovs,
    provokes,
    question,
    set_link,
)
from tests.support.diagnosis import UUID, ask
from tests.support.http import SERVER


def add_localnet(lab, switch, *hosts):
    nb(
        lab,
        *(f"lsp-add {switch} uplink", "lsp-set-type uplink localnet"),
        "lsp-set-options uplink network_name=public",
    )
    connect(lab, *hosts)


def prepare(lab, port):
    prepare_port(lab.databases, port, to="dst")
    lab.chassis["dst"].plug(port)
    wait_for_port(lab.databases, port)


def announce(lab, port):
    lab.chassis["dst"].guest(port).announce()
    wait_until(lambda: lab.activated(port))


def is_quiet(lab, *words, evidence=()):
    codes = ask(lab, *words, evidence=evidence)["codes"]
    return not set(codes) - {"floating-ip-silent", "tunnel-mtu", "not-activated"}


@provokes("physical-network-missing", "error", "floating IP 203.0.113.50", "public")
def a_destination_without_a_floating_ips_network(lab, managed):
    add_router(lab, "src")
    add_localnet(lab, "ext", "src")
    ip = lab.ports["p"].ip
    nb(lab, f"lr-nat-add lr dnat_and_snat 203.0.113.50 {ip}")
    assert is_quiet(lab, "check", "p", "--to", "dst")
    nb(lab, "lr-nat-del lr")
    nb(lab, f"lr-nat-add lr dnat_and_snat 203.0.113.50 {ip} p 02:ff:00:00:00:50")
    assert is_quiet(lab, "audit")
    yield question("check", "p", "--to", "dst")


@provokes("physical-network-missing", "error", "external network of router 'lr'")
def a_gateway_without_its_network(lab, managed):
    add_router(lab, "dst")
    add_localnet(lab, "ext", "src")
    yield question("explain", "p")


@provokes("physical-network-missing", "warning", "behind the port's router")
def a_destination_without_a_network_to_which_it_routes(lab, managed):
    add_router(lab, "src")
    attach(lab, "lr", "vlan", "02:aa:00:00:00:03", "192.168.7.1/24")
    add_localnet(lab, "vlan", "src")
    option = "options:reside-on-redirect-chassis"
    nb(lab, f"set Logical_Router_Port lr-vlan {option}=true")
    assert is_quiet(lab, "check", "p", "--to", "dst")
    nb(lab, f"set Logical_Router_Port lr-vlan {option}=false")
    yield question("check", "p", "--to", "dst")


@provokes("physical-network-missing", "error", "subport 'sub'")
def a_destination_without_a_subports_network(lab, managed):
    nb(lab, "ls-add vlan", "lsp-add vlan sub p 7")
    add_localnet(lab, "vlan", "src")
    yield question("check", "p", "--to", "dst")


@provokes("physical-network-missing", "warning", "that its peers have", "'public'")
def a_host_without_a_mapping_of_its_peers(lab, managed):
    assert is_quiet(lab, "check")
    add_provider_network(lab, "src")
    yield question("check")


@provokes("no-tunnel", "error", "'dst' and 'gw'")
def a_destination_with_no_tunnel_to_the_gateway(lab, managed):
    lab.simulated.add("gw")
    add_router(lab, "gw")
    lab.simulated.bind("gw", "cr-lr-ext")
    assert "no-tunnel" not in ask(lab, "check", "p", "--to", "dst")["codes"]
    lab.sbctl("set", "Chassis", "gw", "transport_zones=far")
    yield question("check", "p", "--to", "dst")


def break_uplink(lab, change):
    add_localnet(lab, "net", "src")
    assert is_quiet(lab, "explain", "p", evidence=ovs(lab, "src"))
    change(lab.chassis["src"])
    return question("explain", "p", evidence=ovs(lab, "src"))


@provokes("uplink-down", "error", "'nic': its link is down")
def an_uplink_that_is_down(lab, managed):
    yield break_uplink(lab, lambda host: set_link(host, "nic", "down"))


@provokes("uplink-down", "warning", "no device")
def a_provider_bridge_with_no_device(lab, managed):
    def change(host):
        host.vsctl("del-port", "nic")
        set_link(host, "br-ex", "down")

    yield break_uplink(lab, change)


@provokes("uplink-down", "error", "no flow")
def a_provider_bridge_with_no_flow(lab, managed):
    yield break_uplink(lab, lambda host: host.vsctl("set-fail-mode", "br-ex", "secure"))


@provokes("uplink-down", "error", "leave out VLAN 7")
def an_uplink_without_the_networks_vlan(lab, managed):
    def change(host):
        nb(lab, "set Logical_Switch_Port uplink tag_request=7")
        host.vsctl("set", "Port", "nic", "trunks=7,8")
        assert is_quiet(lab, "explain", "p", evidence=ovs(lab, "src"))
        host.vsctl("set", "Port", "nic", "trunks=8")

    yield break_uplink(lab, change)


@provokes("mtu-too-small", "warning", "that of 'nic' is 1400")
def an_uplink_with_a_small_mtu(lab, managed):
    nb(lab, 'set Logical_Switch net external_ids:"neutron:mtu"=1500')
    yield break_uplink(
        lab, lambda host: host.vsctl("set", "Interface", "nic", "mtu_request=1400")
    )


@provokes("mtu-too-small", "warning", "and the network's is 1540")
def a_tap_with_a_smaller_mtu_than_dhcp_gives(lab, managed):
    row = lab.nbctl(
        "create", "DHCP_Options", "cidr=10.0.0.0/8", "options:mtu=1400"
    ).strip()
    nb(lab, f"lsp-set-dhcpv4-options p {row}")
    assert is_quiet(lab, "explain", "p", evidence=ovs(lab, "src"))
    nb(lab, f"set DHCP_Options {row} options:mtu=1540")
    yield question("explain", "p", evidence=ovs(lab, "src"))


@provokes("load-balancer-offline", "warning", "tcp port 80", "source still sends")
def a_member_that_a_late_finish_has_taken_out(lab, managed):
    ip = lab.ports["p"].ip
    nb(lab, f"lb-add web 10.0.9.9:80 {ip}:80 tcp", "ls-lb-add net web")
    nb(lab, f"set Load_Balancer web ip_port_mappings:{ip}=p:10.0.9.1")
    assert is_quiet(lab, "explain", "p")
    lab.nbctl(
        *("--id=@h", "create", "Load_Balancer_Health_Check", 'vip="10.0.9.9:80"'),
        "options={interval=1,timeout=1,failure_count=1}",
        *("--", "add", "Load_Balancer", "web", "health_check", "@h"),
    )
    wait_until(lambda: "offline" in lab.sbctl("list", "Service_Monitor"))
    prepare(lab, "p")
    announce(lab, "p")
    yield question("explain", "p")


@provokes("switch-down", "error", "does not run")
def a_dead_switch(lab, managed):
    assert is_quiet(lab, "audit", evidence=ovs(lab, "src"))
    lab.chassis["src"].vswitchd.kill()
    yield question("explain", "p", evidence=ovs(lab, "src"))


@provokes("agent-down", "error", "'dst' is stopped")
def an_agent_that_was_stopped(lab, managed):
    with lab.chassis["dst"].agent():
        assert "agent-down" not in ask(lab, "check")["codes"]
    yield question("check")


@provokes("shutdown-scheduled", "error", "'dst'")
def a_destination_that_is_about_to_reboot(lab, managed):
    survey = json.dumps({"chassis": "dst", "will_shut_down": True})
    key = 'external_ids:"ovn-migration:survey"'
    lab.sbctl("set", "Chassis_Private", "dst", f"{key}={json.dumps(survey)}")
    yield question("check", "--to", "dst")


@provokes("compute-down", "error", "nova-compute on 'dst'")
def a_destination_with_no_nova_compute(lab, managed):
    managed.neutron.show_hosts(down=["src"])
    assert is_quiet(lab, "check", "--to", "dst", evidence=managed.with_nova)
    managed.neutron.show_hosts(down=["dst"])
    yield question("check", "--to", "dst", evidence=managed.with_nova)


@provokes("dead-for-neutron", "error", "'dst' for dead")
def a_host_that_neutron_takes_for_dead(lab, managed):
    flags = managed()
    managed.neutron.show_hosts()
    assert is_quiet(lab, "check", evidence=flags)
    managed.neutron.show_hosts(dead=["dst"])
    yield question("check", evidence=flags)


@provokes(
    "source-lost", "error", "runs on 'dst'", "Do not start", "nova-compute on 'src'"
)
def a_source_that_has_died_after_the_cut_over(lab, managed):
    flags = managed() + managed.with_nova
    managed.neutron.show_port(UUID, "src", "dst")
    managed.neutron.show_server(SERVER, "src", "migrating", "MIGRATING", ["running"])
    managed.neutron.show_hosts(down=["src"])
    prepare(lab, UUID)
    assert "source-lost" not in ask(lab, "audit", evidence=flags)["codes"]
    announce(lab, UUID)
    assert ask(lab, "audit", evidence=flags)["errors"] == ["source-lost"]
    yield question("explain", UUID, evidence=flags)


@provokes("left-multichassis", "error", "announced itself on 'dst'", "Do not start")
def the_same_source_after_its_reboot(lab, managed):
    flags = managed() + managed.with_nova
    managed.neutron.show_port(UUID, "src", "dst")
    managed.neutron.show_server(SERVER, "src", migrations=["error"])
    prepare(lab, UUID)
    announce(lab, UUID)
    yield question("explain", UUID, evidence=flags)


@provokes("leftover-binding", "warning", "inactive binding on 'dst'")
def a_leftover_binding_with_no_destination_named(lab, managed):
    flags = managed() + managed.with_nova
    managed.neutron.show_port(UUID, "src", inactive={"dst": "ovs"})
    managed.neutron.show_server(SERVER, "src", "migrating", "MIGRATING", ["preparing"])
    assert is_quiet(lab, "audit", evidence=flags)
    managed.neutron.show_server(SERVER, "src")
    assert ask(lab, "explain", UUID, evidence=flags)["codes"] == ["leftover-binding"]
    assert ask(lab, "check", "--from", "src", evidence=flags)["errors"]
    yield question("audit", evidence=flags)


@provokes("port-down", "error", "missed the finish")
def a_port_that_is_claimed_and_not_bound_in_an_audit(lab, managed):
    lab.simulated.add("far")
    lab.add_ports("vm", on="far")
    lab.simulated.claim({"vm": "far"})
    lab.sbctl("clear", "Port_Binding", "vm", "chassis")
    yield question("audit")
