"""Faults in rows that are not the port's binding. Each starts from its near miss."""

import time

from neutron_ovn_migration.lab import wait_until
from tests.diagnosis.cases import (
    add_provider_network,
    add_router,
    attach,
    nb,
    provokes,
    question,
    request,
)
from tests.support.diagnosis import ask
from tests.support.steps import claim

FLOATING, ITS_MAC, OLD_MAC = "203.0.113.50", "02:ff:00:00:00:01", "02:dd:00:00:00:99"


def is_quiet(lab):
    lab.settle()
    return not (ask(lab, "explain", "p")["codes"] or ask(lab, "audit")["codes"])


def in_both(lab, code):
    """`audit` finds it too."""
    lab.settle()
    assert code in ask(lab, "audit")["codes"]
    return question("explain", "p", ports=["p"])


def add_floating_ip(lab):
    add_router(lab, "src")
    nb(lab, f"lr-nat-add lr dnat_and_snat {FLOATING} {lab.ports['p'].ip} p {ITS_MAC}")


def bind_mac(lab, router_port, mac):
    datapath = lab.sbctl("get", "Port_Binding", router_port, "datapath").strip()
    columns = [f"logical_port={router_port}", f"ip={FLOATING}", f'mac="{mac}"']
    return lab.sbctl("create", "MAC_Binding", *columns, f"datapath={datapath}").strip()


@provokes("port-security-mismatch", "error", "drops the port's own address 10.0.0.1")
def port_security_for_another_address(lab, managed):
    mac = lab.ports["p"].mac
    for allowed in (mac, f"{mac} 10.0.0.0/24 fd00::1"):
        lab.nbctl("lsp-set-port-security", "p", allowed)
        assert is_quiet(lab)
    lab.nbctl("lsp-set-port-security", "p", f"{mac} 10.0.0.2")
    yield in_both(lab, "port-security-mismatch")


@provokes("address-conflict", "warning", "'twin' has the address 10.0.0.1")
def a_second_port_with_the_address(lab, managed):
    address = f"{OLD_MAC} {lab.ports['p'].ip}"
    nb(
        lab,
        "ls-add far",
        "lsp-add far same",
        "lsp-add net twin",
        "lsp-set-type twin virtual",
    )
    for port in ("same", "twin"):
        # lsp-set-addresses refuses a duplicate, but Neutron and Kube-OVN do not use it.
        lab.nbctl("set", "Logical_Switch_Port", port, f'addresses="{address}"')
    assert is_quiet(lab)
    lab.nbctl("lsp-set-type", "twin", "")
    yield in_both(lab, "address-conflict")


@provokes("address-conflict", "warning", "NAT row of 'old'", FLOATING, "'10.9.9.9'")
def a_floating_ip_that_another_router_still_has(lab, managed):
    add_floating_ip(lab)
    attach(lab, "old", "elsewhere", "02:cc:00:00:00:01", "203.0.113.2/24")
    nb(lab, f"lr-nat-add old dnat_and_snat {FLOATING} 10.9.9.9")
    assert is_quiet(lab)
    attach(lab, "old", "ext", "02:cc:00:00:00:02", "203.0.113.3/24")
    yield in_both(lab, "address-conflict")


@provokes("address-conflict", "warning", "it names 'gone'")
def a_floating_ip_that_follows_another_port(lab, managed):
    add_floating_ip(lab)
    nb(lab, f"set NAT {lab.nb.rows('NAT', ['_uuid'])[0]['_uuid'][1]} logical_port=gone")
    yield in_both(lab, "address-conflict")


@provokes("stale-mac-binding", "warning", "'far-ext'", OLD_MAC, ITS_MAC)
def a_router_that_remembers_an_old_mac(lab, managed):
    add_floating_ip(lab)
    attach(lab, "far", "ext", "02:cc:00:00:00:02", "203.0.113.2/24")
    attach(lab, "far", "tenant", "02:cc:00:00:00:03", "203.0.113.2/25")
    bind_mac(lab, "far-tenant", OLD_MAC)  # Another network's own use of that address.
    row = bind_mac(lab, "far-ext", ITS_MAC.upper())
    assert is_quiet(lab)
    lab.sbctl("set", "MAC_Binding", row, f'mac="{OLD_MAC}"')
    yield in_both(lab, "stale-mac-binding")


@provokes(
    "stale-mac-binding", "warning", "Static_MAC_Binding", "static-mac-binding-del"
)
def a_static_binding_to_an_old_mac(lab, managed):
    add_floating_ip(lab)
    attach(lab, "far", "ext", "02:cc:00:00:00:02", "203.0.113.2/24")
    nb(lab, f"static-mac-binding-add far-ext {FLOATING} {OLD_MAC}")
    yield in_both(lab, "stale-mac-binding")


@provokes("gateway-unhosted", "error", "'lr-ext'", "['gone']")
def a_gateway_on_a_chassis_that_was_removed(lab, managed):
    add_router(lab, "gone", "dst")
    wait_until(lambda: is_quiet(lab))
    nb(lab, "lrp-del-gateway-chassis lr-ext dst")
    yield in_both(lab, "gateway-unhosted")


@provokes("gateway-unhosted", "error", "none was eligible")
def a_gateway_that_neutron_could_not_schedule(lab, managed):
    add_router(lab)
    assert is_quiet(lab)
    lab.nbctl(
        "set", "Logical_Router_Port", "lr-ext", 'external_ids:"neutron:is_ext_gw"=True'
    )
    yield in_both(lab, "gateway-unhosted")


@provokes("gateway-unhosted", "error", "'dst', which is dead")
def a_gateway_group_whose_only_chassis_is_dead(lab, managed):
    add_router(lab)
    nb(lab, "ha-chassis-group-add edge", "ha-chassis-group-add-chassis edge dst 9")
    group = lab.nb.rows("HA_Chassis_Group", ["_uuid"])[0]["_uuid"][1]
    nb(lab, f"set Logical_Router_Port lr-ext ha_chassis_group={group}")
    wait_until(lambda: is_quiet(lab))
    lab.chassis["dst"].controller.kill()
    lab.set_generation(lab.generation + 5)
    long_ago = f"nb_cfg_timestamp={int((time.time() - 495) * 1000)}"
    lab.sbctl("set", "Chassis_Private", "dst", long_ago)
    yield question("explain", "p")


@provokes("gateway-unhosted", "error", "gateway router 'lr'")
def a_gateway_router_on_a_chassis_that_was_removed(lab, managed):
    attach(lab, "other", "far", "02:cc:00:00:00:01", "172.16.0.1/24")
    nb(lab, "set Logical_Router other options:chassis=gone")
    assert not ask(lab, "explain", "p")["codes"]  # The port does not use that one.
    add_router(lab)
    nb(lab, "set Logical_Router lr options:chassis=gone")
    yield in_both(lab, "gateway-unhosted")


@provokes("egress-elsewhere", "warning", "'ovn.default.dst'", "another node, 'dst'")
def a_port_in_another_nodes_group(lab, managed):
    add_router(lab)
    for node in ("src", "dst"):
        group = f"ovn.default.{node}"
        nb(lab, f"pg-add {group} p", f"set Port_Group {group} external_ids:node={node}")
        assert is_quiet(lab)  # With no policy, a group takes nothing.
        match = f"ip4.src == ${group}_ip4"
        lab.nbctl("lr-policy-add", "lr", "29000", match, "reroute", "203.0.113.9")
    yield in_both(lab, "egress-elsewhere")


@provokes("egress-elsewhere", "error", "on no chassis", "['hop']")
def a_route_through_a_port_that_is_gone(lab, managed):
    add_router(lab)
    lab.add_ports("hop", on="dst", switch="ext")
    lab.nbctl("lsp-set-addresses", "hop", f"{OLD_MAC} 203.0.113.9")
    nb(lab, "lsp-set-port-security hop")
    nb(lab, f"--policy=src-ip lr-route-add lr {lab.ports['p'].ip} 203.0.113.9")
    assert is_quiet(lab)
    lab.chassis["dst"].unplug("hop")
    yield in_both(lab, "egress-elsewhere")


@provokes("floating-ip-silent", "warning", FLOATING, "'dst' has no chassis agent")
def a_distributed_floating_ip(lab, managed):
    add_floating_ip(lab)
    lab.settle()
    hinted = "floating-ip-flows" in ask(lab, "explain", "p")["unseen"]
    assert hinted == (lab.version < "23.03.3")
    assert "mac-tables" in ask(lab, "explain", "p")["unseen"]
    with lab.chassis["dst"].agent(), lab.chassis["src"].agent():
        assert not ask(lab, "check", "p", "--to", "dst")["codes"]
        unseen = ask(lab, "explain", "p")["unseen"]
        assert not unseen.keys() & {"floating-ip-flows", "mac-tables"}
    yield question("check", "p", "--to", "dst")


def add_virtual_port(lab):
    """As ovn-controller would after an ARP from "p"."""
    add_router(lab, "src")
    nb(
        lab,
        "lsp-add net vip -- lsp-set-type vip virtual",
        "lsp-set-options vip virtual-ip=10.0.7.7 virtual-parents=p",
    )
    assert ask(lab, "explain", "p")["findings"][0]["severity"] == "info"
    assert not ask(lab, "audit")["codes"]
    lab.sbctl("set", "Port_Binding", "vip", "virtual_parent=p")
    wait_until(lambda: is_quiet(lab))
    assert ask(lab, "check", "p", "--to", "dst")["findings"][0]["severity"] == "info"
    nb(lab, f"lr-nat-add lr dnat_and_snat {FLOATING} 10.0.7.7 vip {ITS_MAC}")


@provokes("virtual-port-unbound", "warning", "10.0.7.7", "no chassis", FLOATING)
def a_virtual_port_that_was_left_behind(lab, managed):
    add_virtual_port(lab)
    assert is_quiet(lab)
    lab.sbctl("clear", "Port_Binding", "vip", "virtual_parent", "chassis")
    yield in_both(lab, "virtual-port-unbound")


@provokes("virtual-port-contested", "warning", "10.0.7.7", FLOATING, "event thread")
def a_virtual_port_whose_parent_will_migrate(lab, managed):
    add_virtual_port(lab)
    nb(lab, "pg-add neutron_pg_drop")
    assert (
        "virtual-port-contested" not in ask(lab, "check", "p", "--to", "src")["codes"]
    )
    yield question("check", "p", "--to", "dst")


@provokes("stale-mac-table", "warning", OLD_MAC, "'uplink'")
def a_mac_address_that_was_learnt_on_the_provider_network(lab, managed):
    add_provider_network(lab, "src")
    nb(lab, "lsp-set-addresses p unknown", f"lsp-set-port-security p {OLD_MAC}")

    def key(table, name):
        return lab.sbctl("get", table, name, "tunnel_key").strip()

    columns = f'mac="{OLD_MAC}"', f"dp_key={key('Datapath_Binding', 'net')}"
    row = lab.sbctl("create", "FDB", *columns, f"port_key={key('Port_Binding', 'p')}")
    assert is_quiet(lab)
    lab.sbctl("set", "FDB", row.strip(), f"port_key={key('Port_Binding', 'uplink')}")
    yield in_both(lab, "stale-mac-table")


@provokes("arrival-unfinished", "error", "'src' says so")
def an_agent_that_cannot_mend_an_arrival_yet(lab, managed):
    name = lab.sbctl("get", "Port_Binding", "p", "_uuid")[:8]
    key = 'external_ids:"ovn-migration:unfinished"'
    lab.sbctl("set", "Chassis_Private", "src", f'{key}="00000000"')
    assert is_quiet(lab)
    lab.sbctl("set", "Chassis_Private", "src", f'{key}="00000000 {name}"')
    yield in_both(lab, "arrival-unfinished")


@provokes("port-down", "error", "missed the finish", "recompute")
def a_host_that_missed_the_finish(lab, managed):
    claim(lab, "p")
    lab.settle()
    with lab.chassis["dst"].controller.frozen():
        request(lab, "requested-chassis=dst")
        lab.chassis["src"].unplug("p")
        wait_until(lambda: lab.sbctl("get", "Port_Binding", "p", "chassis") == "[]\n")
        yield question("explain", "p")


@provokes("connections-stay", "warning", "'p'", "'dst' has no chassis agent")
def stateful_acls(lab, managed):
    lab.add_ports("q")
    nb(lab, "pg-add sg q", "acl-add sg to-lport 9 ip allow-related")
    nb(lab, "acl-add net to-lport 8 ip allow")
    lab.settle()
    assert not ask(lab, "check", "p", "--to", "dst")["codes"]
    nb(lab, "pg-set-ports sg p q")
    yield question("check", "p", "--to", "dst")


@provokes("connections-stay", "warning", "load balancer", "'src' has no chassis agent")
def a_load_balancer(lab, managed):
    nb(lab, "lb-add service 10.96.0.10:80 10.0.0.9:80", "ls-lb-add net service")
    with lab.chassis["dst"].agent():
        with lab.chassis["src"].agent():
            assert not ask(lab, "check", "p", "--to", "dst")["codes"]
        assert not ask(lab, "explain", "p")["codes"]
        request(lab, "requested-chassis=src,dst activation-strategy=rarp")
        lab.chassis["dst"].plug("p")
        lab.settle()
        assert "connections-stay" in ask(lab, "explain", "p")["codes"]
        request(lab, "requested-chassis=src")
        lab.chassis["dst"].unplug("p")
        lab.settle()
        yield question("check", "p", "--to", "dst")
