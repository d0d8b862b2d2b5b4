"""What the physical network hears of a guest that says nothing but QEMU's RARP."""

import socket
import time

import pytest

from neutron_ovn_migration import rollback_port
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.lab import wait_until
from tests.chassis.addresses.world import VIP, Internet

OTHER_MAC = "02:00:00:00:09:09"


@pytest.fixture
def flat(as_root, ovn_lab_factory, cleanup):
    return Internet(ovn_lab_factory(), cleanup, flat=True)


def prepare(world):
    world.lab.settle()
    world.start_agents()
    world.begin()
    world.wait()


def cut_over(world):
    """Returns what the destination has sent in its first second."""
    listen = world.provider.listen()
    world.cut_over()
    world.await_log("Announcing the addresses of port 'vm'")
    time.sleep(1.2)
    return [each for each in listen() if each.host == "dst"]


def move(world):
    prepare(world)
    return cut_over(world)


def test_its_own_addresses_and_the_pairs_that_it_has(flat):
    """It only stands by for 10.0.8.2 and fd00::82, and 10.0.8.4 may be another port's."""
    port, far = flat.vm.port, flat.far.port
    flat.allow(flat.vm, "fd00::10", own=True)
    own = f"{port.mac} {port.ip} fd00::10"
    pairs = (
        f"{own} 10.0.8.1 10.0.8.2 fd00::81 fd00::82 10.0.9.0/24",
        f"{OTHER_MAC} 10.0.8.3 10.0.8.4",
    )
    flat.lab.nbctl("lsp-set-port-security", "vm", *pairs)
    flat.lab.nbctl("lsp-set-port-security", "far", f"{far.mac} {far.ip} 10.0.8.4")
    flat.vm.namespace.ip(
        "address add 10.0.8.1/32 dev eth0", "address add fd00::81/64 dev eth0 nodad"
    )
    heard = [(each.announced, each.mac) for each in move(flat) if each.announced]
    assert set(heard) == {
        *((ip, port.mac) for ip in (port.ip, "fd00::10", "10.0.8.1", "fd00::81")),
        ("10.0.8.3", OTHER_MAC),
    }
    assert heard.count((port.ip, port.mac)) >= 3


def test_a_machine_outside_believes_the_advertisement(flat):
    flat.allow(flat.vm, "2001:db8::77", own=True)
    outside = flat.provider.outside
    outside.ip(f"neighbour add 2001:db8::77 lladdr {OTHER_MAC} dev eth0 nud stale")
    move(flat)
    assert flat.vm.port.mac in outside.run("ip", "neighbour", "show", "2001:db8::77")


def test_a_mac_address_that_ovn_has_learnt(flat):
    flat.nb("lsp-set-port-security vm", "set Logical_Switch_Port vm addresses=unknown")
    flat.lab.settle()
    with flat.vm.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.sendto(frames.rarp(frames.mac_bytes(OTHER_MAC)), ("eth0", 0))
    wait_until(lambda: flat.lab.sb.rows("FDB", ["mac"], ["mac", "==", OTHER_MAC]))
    assert flat.provider.where(OTHER_MAC) == "src"
    move(flat)
    assert flat.provider.where(OTHER_MAC) == "dst"


def test_a_virtual_port_follows_its_holder_alone(world):
    world.add_vip(world.vm)
    world.lab.add_traveller("master", "peer")
    world.nb(
        "lsp-add net theirs -- lsp-set-type theirs virtual",
        "lsp-set-options theirs virtual-ip=10.0.7.8 virtual-parents=vm,master",
    )
    world.allow(world.vm, VIP, "10.0.7.8")
    world.lab.nbctl("lsp-set-addresses", "theirs", "02:00:00:00:07:08 10.0.7.8")
    floating = world.add_floating_ip("vip", VIP)
    move(world)
    assert world.answers(floating)
    world.finish()
    wait_until(lambda: world.host_of("vip") == "dst", "the virtual port", 20)
    world.kill_agent("dst")
    assert world.answers(floating)
    assert world.host_of("theirs") is None


def test_one_that_another_port_has_claimed_since_is_not_taken_back(world):
    backup = world.lab.add_traveller("backup", "peer")
    world.allow(backup, VIP)
    world.add_vip(world.vm, others=["backup"])
    prepare(world)
    world.vm.pause()
    world.take(backup)
    world.cut_over()
    world.finish()
    world.await_log("Announcing")
    time.sleep(2.2)
    assert world.binding("vip")["virtual_parent"] == "backup"


def test_one_that_the_guest_gives_up_is_announced_no_more(flat):
    flat.add_vip(flat.vm)
    prepare(flat)
    listen = flat.provider.listen()
    flat.cut_over()
    wait_until(lambda: VIP in {each.announced for each in listen()}, "its announcement")
    flat.finish()
    wait_until(lambda: flat.host_of("vip") == "dst", "the virtual port", 20)
    flat.vm.namespace.ip(f"address del {VIP}/32 dev eth0")
    time.sleep(0.3)
    listen()
    time.sleep(2)
    assert VIP not in {each.announced for each in listen()}


def test_ovn_does_not_draw_a_floating_ip_back_to_the_source(world):
    """It announces a new one 1, 2, 4 and 8 s apart, for as long as its port is resident."""
    prepare(world)
    world.cut_over(unplug=False)
    floating = world.add_floating_ip("vm")
    wait_until(lambda: world.our_flows("src"), "the source's flows")
    time.sleep(0.2)
    listen = world.provider.listen()
    time.sleep(3.5)
    assert "src" not in {each.host for each in listen() if each.mac == floating.mac}


def test_an_idle_floating_ip_moves_at_the_arrival_and_not_before(world):
    floating = world.add_floating_ip("vm")
    world.lab.settle()
    assert world.answers(floating)
    listen = world.provider.listen()
    prepare(world)
    time.sleep(0.5)
    assert floating.mac not in {each.mac for each in listen() if each.host == "dst"}
    assert floating.ip in {each.announced for each in cut_over(world)}
    assert world.provider.where(floating.mac) == "dst"


@pytest.mark.parametrize("sign", ["libvirt", "a frame", "a rollback"])
def test_a_guest_that_resumes_on_its_source_is_announced_there(flat, sign):
    (folder := flat.lab.chassis["src"].folder / "libvirt").mkdir()

    def libvirt_says(state):
        nic = "<virtualport type='openvswitch'><parameters interfaceid='vm'/></virtualport>"
        domain = f"<domain><devices><interface>{nic}</interface></devices></domain>"
        (folder / "new").write_text(f"<domstatus {state}>{domain}</domstatus>")
        (folder / "new").rename(folder / "vm.xml")

    if sign == "libvirt":
        libvirt_says("state='paused' reason='migration'")
    flat.allow(flat.vm, "fd00::10", own=True)  # OVN itself never announces that.
    listen = flat.provider.listen()

    def announcers():
        return {each.host for each in listen() if each.announced == "fd00::10"}

    prepare(flat)
    flat.cut_over(unplug=False)
    flat.await_log("Announcing")
    flat.vm.pause()
    time.sleep(1.5)
    flat.vm.unplug("dst")
    assert announcers() == {"dst"}
    if sign == "libvirt":
        libvirt_says("state='running'")
    elif sign == "a frame":
        flat.vm.resume("src")
    else:
        rollback_port(flat.lab.databases, "vm", to="dst")
    wait_until(lambda: "src" in announcers(), "the source's announcement", 10)
