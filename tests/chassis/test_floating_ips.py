from types import SimpleNamespace

import pytest

from neutron_ovn_migration.core import frames
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn import lookups
from neutron_ovn_migration.ovsdb.operations import update
from tests.support.steps import claim

MAC = "02:ff:00:00:00:0{}"


@pytest.fixture
def uplink(ovn_lab_factory):
    """Ports "p" and "q" have distributed floating IPs. A file gets what "dst" sends out."""
    lab = ovn_lab_factory(datapath="dummy")
    lab.add_ports("p", "q", on="src")
    commands = [
        "lr-add r -- ls-add public -- lsp-add public provider",
        "lsp-set-type provider localnet -- lsp-set-addresses provider unknown",
        "lsp-set-options provider network_name=physical",
    ]
    addresses = {"net": "10.255.0.1/8", "public": "198.51.100.1/24"}
    for number, (switch, address) in enumerate(addresses.items(), 8):
        commands += [
            f"lrp-add r r-{switch} {MAC.format(number)} {address}",
            f"lsp-add {switch} {switch}-r -- lsp-set-type {switch}-r router",
            f"lsp-set-addresses {switch}-r router",
            f"lsp-set-options {switch}-r router-port=r-{switch} nat-addresses=router",
        ]
    commands.append("lrp-set-gateway-chassis r-public peer")
    for number, name in enumerate("pq", 2):
        inside = f"{lab.ports[name].ip} {name} {MAC.format(number)}"
        commands.append(f"lr-nat-add r dnat_and_snat 198.51.100.{number} {inside}")
    lab.nbctl(*" -- ".join(commands).split())
    capture = lab.folder / "uplink.pcap"
    lab.chassis["dst"].vsctl(
        *[
            "add-br",
            "br-ex",
            "--",
            "add-port",
            "br-ex",
            "uplink",
            "--",
            "set",
            "Interface",
            "uplink",
        ],
        f"options:tx_pcap={capture}",
        *[
            "--",
            "set",
            "Open_vSwitch",
            ".",
            "external_ids:ovn-bridge-mappings=physical:br-ex",
        ],
    )
    return lab, capture


def test_it_is_announced_when_its_port_has_moved_and_not_before(uplink, chassis_agent):
    lab, capture = uplink
    agent = chassis_agent(lab)
    claim(lab, "p")
    claim(lab, "q")
    lab.settle()
    lab.settle()

    def announced(number):
        mac, ip = frames.mac_bytes(MAC.format(number)), bytes([198, 51, 100, number])
        return frames.gratuitous_arp(mac, ip) in capture.read_bytes()

    # So that no announcement is OVN's own.
    with lab.chassis["src"].controller.frozen(), lab.chassis["dst"].controller.frozen():
        lab.request(["p"], "dst")
        assert not announced(2)
        (row,) = lab.sb.rows("Chassis", ["_uuid"], ["name", "==", "dst"])
        where = ["logical_port", "==", "p"]
        lab.sb.transact(update("Port_Binding", {"chassis": row["_uuid"]}, where))
        wait_until(lambda: announced(2), "the announcement", 10)
        agent.wait_for_log("Announced 198.51.100.2, since port 'p' has moved here")
    assert not announced(3)


def test_the_look_up_does_not_grow_with_the_routers(uplink):
    lab, _ = uplink
    for n in range(20):
        commands = (
            f"lr-add r{n} -- lrp-add r{n} g{n} 02:fe:00:00:00:{n:02} 10.254.0.{n + 1}/8",
            f"lsp-add net s{n} -- lsp-set-type s{n} router -- lsp-set-addresses s{n} router",
            f"lsp-set-options s{n} router-port=g{n} -- lrp-set-gateway-chassis g{n} peer",
        )
        lab.nbctl("--wait=sb", *" -- ".join(commands).split())
    asked = []
    sb = SimpleNamespace(
        transact=lambda *ops: asked.extend(ops) or lab.sb.transact(*ops)
    )
    assert [str(each.ip) for each in lookups.floating_ips(sb, {"p"})] == [
        "198.51.100.2"
    ]
    assert len(asked) == 3
