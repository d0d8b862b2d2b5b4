"""manage_ports and heal_activation, with real OVN and a stand-in for libvirt."""

import time

import pytest

from neutron_ovn_migration import prepare_port
from neutron_ovn_migration.lab import wait_until
from tests.support.hook import ON, Hook

HEAL = "heal_activation = true"


def pin(lab, port="vm"):
    return sorted(lab.nbctl("lsp-get-options", port).split())


@pytest.fixture
def unmanaged(ovn_lab_factory, chassis_agent):
    lab = ovn_lab_factory(datapath="dummy")
    lab.add_ports("vm", on="src")
    lab.nb_link = lab.link(lab.nb.leader())
    text = f"{ON}manage_ports = true\nhook_timeout = 5\nhook_on_timeout = fail\n"
    text += f"[ovn]\novn_nb_connection = {lab.nb_link.remote}"
    lab.start_agent = lambda: chassis_agent(lab, text=text)
    lab.agent = lab.start_agent()
    return lab


def begin(lab, hook):
    assert hook.call("migrate", "prepare") == (0, "")
    assert pin(lab) == ["activation-strategy=rarp", "requested-chassis=src,dst"]
    guest = lab.chassis["dst"].plug("vm")
    assert hook.call("start", "started") == (0, "")
    return guest


@pytest.mark.parametrize("restart", [False, True])
def test_the_port_follows_the_guests_first_frame(unmanaged, tmp_path, restart):
    guest = begin(lab := unmanaged, hook := Hook(tmp_path, "vm"))
    if restart:
        lab.agent.kill()
        lab.start_agent()
    time.sleep(1)
    assert "requested-chassis=src,dst" in pin(lab)
    guest.announce()
    wait_until(lambda: pin(lab) == ["requested-chassis=dst"])
    assert hook.call("stopped", "release") == (0, "")
    assert pin(lab) == ["requested-chassis=dst"]


def test_a_guest_that_arrives_and_stops_while_nb_is_away(unmanaged, tmp_path):
    guest = begin(lab := unmanaged, hook := Hook(tmp_path, "vm"))
    lab.nb_link.cut()
    guest.announce()
    lab.agent.wait_for_log("Cannot write the ports' requested-chassis")
    assert hook.call("stopped")[0] == 0
    lab.nb_link.mend()
    wait_until(lambda: len(pin(lab)) == 1)
    assert pin(lab) == ["requested-chassis=dst"]


@pytest.mark.parametrize("before", ["", "src", "src,peer", "src,dst"])
def test_a_failure_rolls_back_whatever_was_there_before(unmanaged, tmp_path, before):
    unmanaged.request(["vm"], before)
    if before == "src,dst":
        prepare_port(unmanaged.databases, "vm", to="dst")
    begin(unmanaged, hook := Hook(tmp_path, "vm"))
    assert hook.call("stopped", "release") == (0, "")
    assert pin(unmanaged) == ["requested-chassis=src"]


def test_an_outage_of_nb_is_named_and_then_made_good(unmanaged, tmp_path):
    lab, hook = unmanaged, Hook(tmp_path, "vm")
    lab.nb_link.cut()
    code, complaint = hook.call("migrate", "prepare", "start", "started")
    assert code == 1
    assert "port 'vm' is not ready after 5 s" in complaint
    assert "NB" in complaint
    lab.nb_link.mend()
    wait_until(lambda: "requested-chassis=src,dst" in pin(lab))
    lab.nb_link.cut()
    assert "keeps trying" in hook.call("stopped")[1]
    lab.nb_link.mend()
    wait_until(lambda: pin(lab) == ["requested-chassis=src"])


@pytest.mark.parametrize(
    "owner", [{"neutron:revision_number": "1"}, {"vendor": "kube-ovn"}]
)
def test_a_managers_port_is_left_alone(unmanaged, tmp_path, owner):
    lab, hook = unmanaged, Hook(tmp_path, "theirs", "unknown")
    lab.add_ports("theirs", on="src", external_ids=owner)
    assert hook.call("migrate", "prepare", "started") == (0, "")
    assert pin(lab, "theirs") == ["requested-chassis=src"]
    lab.request(["theirs"], "src", "dst")
    lab.chassis["dst"].plug("theirs").announce()
    time.sleep(1)
    assert hook.call("stopped") == (0, "")
    assert pin(lab, "theirs") == ["requested-chassis=src,dst"]


def test_a_missed_announcement_is_made_again_but_none_is_invented(
    ovn_lab_factory, chassis_agent
):
    lab = ovn_lab_factory(("src", "dst"), datapath="dummy")
    lab.add_ports("missed", "waiting", "returning", on="src")
    host = lab.chassis["dst"]
    host.plug("returning").announce()  # From an earlier stay.
    agent = chassis_agent(lab, text=HEAL)
    with host.controller.frozen():
        for port in ("missed", "waiting", "returning"):
            prepare_port(lab.databases, port, to="dst")
        host.plug("waiting")
        host.plug("missed").announce()
        time.sleep(1)
        assert "Announced" not in agent.log
    wait_until(lambda: lab.activated("missed"))
    time.sleep(1)
    assert not lab.activated("waiting")
    assert not lab.activated("returning")
