"""Plain virsh on real libvirt, with real guests."""

import json
import time

import pytest

from neutron_ovn_migration import finish_port, prepare_port
from neutron_ovn_migration.lab import wait_until
from tests.libvirt import rig as rigs
from tests.libvirt.rig import finish
from tests.support.command import remotes, run
from tests.support.hook import steps

MANAGE = "manage_ports = true\nhook_on_timeout = fail\nhook_timeout = {}\n"


@pytest.fixture
def rig(as_root):
    with rigs.running() as rig:
        for host in (rig.src, rig.dst):
            host.use_hook(MANAGE.format(60))
        yield rig


def assert_on(guest, host):
    wait_until(lambda: guest.pins == {f"requested-chassis={host.name}"}, "the pin", 20)
    assert guest.name in host.running
    assert guest.answers()


def copying(rig, guest, *flags):
    """Returns virsh, once the hook has let the migration go on at 1 MB/s."""
    rig.src.virsh("migrate-setspeed", guest.name, "1")
    known = len(steps(rig.dst.agent))
    virsh = guest.start_migration(rig.src, rig.dst, *flags)
    wait_until(lambda: len(steps(rig.dst.agent)) >= known + 2, "the hook")
    wait_until(lambda: "Memory remaining" in rig.src.virsh("domjobinfo", guest.name))
    assert guest.pins == {"activation-strategy=rarp requested-chassis=src,dst"}
    return virsh


@pytest.mark.parametrize("kind", ["bridge", "ethernet"])
def test_there_and_back_with_three_nics(rig, kind):
    guest = rig.guest(3, kind).boot(rig.src)
    assert guest.answers()
    assert steps(rig.src.agent) == []
    for source, host, flags in ((rig.src, rig.dst, []), (rig.dst, rig.src, ["--p2p"])):
        done = guest.migrate(source, host, *flags)
        assert done.returncode == 0, done.stdout
        assert_on(guest, host)
        assert [s[1] for s in steps(host.agent)] == ["held"] * 3 + ["acknowledged"] * 3


def test_five_at_once_wait_for_a_busy_host(rig):
    guests = [rig.guest().boot(rig.src) for _ in range(5)]
    assert all(guest.answers() for guest in guests)
    with rig.dst.chassis.controller.frozen():
        moving = [guest.start_migration(rig.src, rig.dst) for guest in guests]
        wait_until(lambda: len(steps(rig.dst.agent)) == 5, "five holds")
        time.sleep(2)
        assert len(rig.src.running) == 5
    assert [finish(virsh).returncode for virsh in moving] == [0] * 5
    for guest in guests:
        assert_on(guest, rig.dst)


def test_every_failure_leaves_the_port_where_the_guest_runs(rig):
    guest = rig.guest().boot(rig.src)
    assert guest.answers()
    for flags, end in (
        (["--p2p"], lambda _: rig.src.virsh("domjobabort", guest.name)),
        ([], lambda virsh: virsh.kill()),
        (["--p2p"], lambda _: rig.dst.virsh("destroy", guest.name)),
    ):
        end(virsh := copying(rig, guest, *flags))
        assert finish(virsh).returncode
        assert_on(guest, rig.src)
        wait_until(lambda: "None" in rig.src.virsh("domjobinfo", guest.name))
    rig.dst.use_hook(MANAGE.format(2))
    with rig.dst.chassis.controller.frozen():
        done = guest.migrate(rig.src, rig.dst)
    assert (
        f"port '{guest.ports[0]}' is not ready after 2 s: ovn-controller" in done.stdout
    )
    assert_on(guest, rig.src)


def test_a_source_guest_that_is_destroyed_in_mid_copy_keeps_its_port(rig):
    guest = rig.guest().boot(rig.src)
    assert guest.answers()
    virsh = copying(rig, guest, "--p2p")
    rig.src.virsh("destroy", guest.name)
    assert finish(virsh).returncode
    rig.src.virsh("start", guest.name)
    assert_on(guest, rig.src)


def test_a_start_after_an_offline_migration_is_not_held(rig):
    guest = rig.guest().boot(rig.src)
    assert guest.answers()
    rig.lab.request(guest.ports, "src")
    rig.src.virsh("migrate", "--offline", "--persistent", guest.name, rig.dst.uri)
    rig.src.virsh("destroy", guest.name)
    rig.dst.virsh("start", guest.name)
    assert_on(guest, rig.dst)
    assert steps(rig.dst.agent) == []


def test_after_a_dead_source_the_remedy_that_explain_names_works(rig):
    guest = rig.guest().boot(rig.src)
    (port,), lab = guest.ports, rig.lab
    assert guest.answers()
    virsh = copying(rig, guest)
    rig.src.power_off()
    assert finish(virsh).returncode
    wait_until(lambda: guest.pins == {"requested-chassis=src"})
    guest.boot(rig.dst)
    done = run(
        "explain", port, "--ovs", rig.dst.chassis.ovs.remote, "--json", *remotes(lab)
    )
    (fix,) = (f["fix"] for f in json.loads(done.stdout)["findings"])
    assert "after its old host has died, run 'port finish'" in fix
    prepare_port(lab.databases, port, to="dst")
    finish_port(lab.databases, port)
    assert_on(guest, rig.dst)


def test_a_guest_whose_rarps_were_all_missed_is_healed(rig):
    guest = rig.guest().boot(rig.src)
    rig.dst.use_hook("hook_timeout = 0.1")
    assert guest.answers()
    prepare_port(rig.lab.databases, guest.ports[0], to="dst")
    with rig.dst.chassis.controller.frozen():
        assert guest.migrate(rig.src, rig.dst).returncode == 0
        time.sleep(2)
    assert guest.answers()
    rig.dst.agent.wait_for_log("Announced port")


def test_a_paused_guests_port_follows_it_at_once(rig):
    guest = rig.guest().boot(rig.src)
    assert guest.answers()
    rig.src.virsh("suspend", guest.name)
    assert guest.migrate(rig.src, rig.dst).returncode == 0
    wait_until(lambda: guest.pins == {"requested-chassis=dst"}, "the pin", 20)
    assert "guest arrived" in rig.dst.agent.log
    assert "guest running" not in rig.dst.agent.log
    rig.dst.virsh("resume", guest.name)
    assert_on(guest, rig.dst)


def test_a_migration_while_the_agent_is_down_is_made_good(rig):
    guest = rig.guest().boot(rig.src)
    assert guest.answers()
    rig.lab.request(guest.ports, "src")
    rig.dst.agent.kill()
    assert guest.migrate(rig.src, rig.dst).returncode == 0
    rig.dst.use_hook(MANAGE.format(60))
    assert_on(guest, rig.dst)


def test_with_no_agent_and_after_the_removal_migrations_go_on(rig):
    guest = rig.guest().boot(rig.src)
    rig.dst.agent.kill()
    assert guest.migrate(rig.src, rig.dst).returncode == 0
    rig.src.use_hook(None)
    (rig.src.home / "etc/hooks/qemu.d/link-up").unlink()
    assert guest.migrate(rig.dst, rig.src).returncode == 0
