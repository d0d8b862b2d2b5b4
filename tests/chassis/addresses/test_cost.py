"""What an arrival asks of SB does not grow with the routers, or with the floating IPs."""

import pytest

from neutron_ovn_migration.chassis.extensions.connections.wire import VERSION
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.ovsdb.operations import as_map, insert, mutate
from tests.chassis.provider import join, nb


def add_routers(lab, count):
    for n in range(count):
        mac, ip = (
            f"02:fe:00:00:{n >> 8:02x}:{n & 255:02x}",
            f"10.254.{n >> 8}.{n & 255}/32",
        )
        own = {"name": f"g{n}", "mac": mac, "networks": ip}
        peer = {"name": f"s{n}", "type": "router", "addresses": "router"}
        peer["options"] = as_map({"router-port": f"g{n}"})
        member = ["ports", "insert", ["named-uuid", f"s{n}"]]
        yield insert("Logical_Router_Port", own, f"g{n}")
        router = {"name": f"r{n}", "ports": ["named-uuid", f"g{n}"]}
        # As Neutron has it. Else each router gets a flow for each other.
        router["options"] = as_map({"dynamic_neigh_routers": "true"})
        yield insert("Logical_Router", router)
        yield insert("Logical_Switch_Port", peer, f"s{n}")
        yield mutate("Logical_Switch", [member], ["name", "==", "net"])


@pytest.mark.parametrize(
    ("routers", "floating_ips"),
    [
        (20, 20),
        pytest.param(1000, 200, marks=[pytest.mark.slow, pytest.mark.timeout(900)]),
    ],
)
def test_an_arrival_costs_at_most_ten_selects(ovn_lab_factory, routers, floating_ips):
    lab = ovn_lab_factory(("dst",), datapath="dummy")
    lab.simulated.add("src")
    lab.add_ports("vm")
    lab.request(["vm"], "src")
    lab.simulated.bind("src", "vm")
    inner = [f"10.1.0.{n}" for n in range(1, floating_ips + 1)]
    line = " ".join((lab.ports["vm"].mac, *inner))
    lab.nbctl(
        "lsp-set-addresses", "vm", line, "--", "lsp-set-port-security", "vm", line
    )
    nb(
        lab,
        "ls-add public -- lsp-add public ex -- lsp-set-type ex localnet",
        "lsp-set-addresses ex unknown -- lsp-set-options ex network_name=ex",
    )
    join(lab, "r", "net", "02:aa:00:00:00:01 10.255.255.254/8")
    join(lab, "r", "public", "02:aa:00:00:00:02 198.51.100.254/24")
    rules = (
        f"lr-nat-add r dnat_and_snat 198.51.100.{n} {ip} vm 02:ff:00:00:00:{n:02x}"
        for n, ip in enumerate(inner, 1)
    )
    nb(lab, "lrp-set-gateway-chassis r-public src", *rules)
    lab.nb.transact(*add_routers(lab, routers))
    host, mapping = lab.chassis["dst"], "external_ids:ovn-bridge-mappings=ex:br-ex"
    host.vsctl("add-br", "br-ex", "--", "set", "Open_vSwitch", ".", mapping)
    lab.nbctl("--wait=sb", "sync")
    able = f'external_ids:"{reports.CONNECTIONS}"={VERSION}'
    lab.sbctl("set", "Chassis_Private", "src", able)
    server, log = lab.sb.leader(), host.folder / "agent.log"
    with host.agent():
        server.appctl("vlog/disable-rate-limit", "jsonrpc")
        server.appctl("vlog/set", "jsonrpc:console:dbg")
        nb(lab, "lsp-set-options vm requested-chassis=src,dst")
        host.plug("vm")
        wait_until(lambda: log.read_text().count("Serving") == floating_ips, "all", 600)
        lab.nbctl("--wait=sb", "lsp-set-options", "vm", "requested-chassis=dst")
        wait_until(lambda: "Announcing" in log.read_text(), "the announcement", 120)
    assert 2 <= server.log.read_text().count('"op":"select"') <= 10
