"""manage_ports and heal_activation, with real OVN and a stand-in for libvirt."""

import time

import pytest

from neutron_ovn_migration import prepare_port
from neutron_ovn_migration.lab import wait_until
from tests.support.cookies import COUNTERS
from tests.support.hook import SECRET, Hook
from tests.support.meter import Meter
from tests.support.steps import plug_all


def pin(lab, port="vm"):
    return sorted(lab.nbctl("lsp-get-options", port).split())


@pytest.fixture
def unmanaged(ovn_lab_factory, chassis_agent):
    lab = ovn_lab_factory(datapath="dummy")
    lab.add_ports("vm", on="src")
    lab.nb_link = lab.link(lab.nb.leader())
    text = "manage_ports = true\nhook_timeout = 5\nhook_on_timeout = fail\n"
    text += f"[ovn]\novn_nb_connection = {lab.nb_link.remote}"
    lab.start_agent = lambda host="dst": chassis_agent(lab, host, text)
    lab.agent = lab.start_agent()
    return lab


def await_counters(host, interfaces=1):
    def counters():
        return [flow for flow in host.flows() if COUNTERS in flow]

    wait_until(lambda: len(counters()) == 3 * interfaces, "the agent's counters")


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
    assert hook.call("migrate", "prepare") == (0, "")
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
    agent = chassis_agent(lab)
    with host.controller.frozen():
        for port in ("missed", "waiting", "returning"):
            prepare_port(lab.databases, port, to="dst")
        host.plug("waiting")
        missed = host.plug("missed")
        await_counters(host, 3)
        missed.announce()
        agent.wait_for_log("guest running")
        assert "Announced" not in agent.log
    wait_until(lambda: lab.activated("missed"))
    time.sleep(1)
    assert not lab.activated("waiting")
    assert not lab.activated("returning")


#: After the Ethernet header: what an interface sends merely because it is up.
PLUMBING = {
    "333300000002": "86dd6000000000083aff" + "00" * 32 + "85007bb800000000",
    "3333ff000001": "86dd6000000000183aff" + "00" * 32 + "87" + "00" * 23,
    "333300000016": "86dd6000000000083aff" + "00" * 32 + "8f00000000000000",
    "0180c200000e": "88cc" + "00" * 46,
}
GUESTS = {
    "unicast": ("020000000099", "0800" + "45000014" + "00" * 42),
    "ARP": ("ffffffffffff", "08060001080006040001" + "00" * 38),
    "advertisement": (
        "333300000001",
        "86dd6000000000183aff" + "00" * 32 + "88" + "00" * 23,
    ),
}


def send(lab, guest, destination, rest, source=None):
    frame = destination + (source or guest.port.mac.replace(":", "")) + rest
    lab.chassis["dst"].vswitchd.appctl("netdev-dummy/receive", guest.interface, frame)


@pytest.mark.parametrize("kind", GUESTS)
def test_only_a_guests_frame_unblocks_its_port(sim_and_dst, chassis_agent, kind):
    (lab := sim_and_dst).add_ports("vm", "pod", on="src")
    agent, host = chassis_agent(lab), lab.chassis["dst"]
    for port in ("vm", "pod"):
        prepare_port(lab.databases, port, to="dst")
    guest, pod = host.plug("vm"), host.plug("pod", external_ids={"pod_name": "web"})
    wait_until(lambda: agent.log.count("flows installed") == 2)
    await_counters(host)
    for frame in PLUMBING.items():
        send(lab, guest, *frame)
    send(lab, guest, *GUESTS[kind], source="02ee00000001")
    send(lab, pod, *GUESTS[kind])
    time.sleep(1.5)
    assert "guest running" not in agent.log
    send(lab, guest, *GUESTS[kind])
    wait_until(lambda: lab.activated("vm"))
    assert not lab.activated("pod")


def test_the_counters_change_nothing_and_go_by_themselves(as_root, lab, chassis_agent):
    lab.add_ports("client", on="src")
    agent, host = chassis_agent(lab), lab.chassis["dst"]
    prepare_port(lab.databases, "p", to="dst", activation_strategy="")
    guest = host.plug("p")
    await_counters(host)
    agent.kill()
    lab.request(["p"], "dst")
    assert guest.ping(lab.ports["client"].ip)
    await_counters(host)
    await_counters(host, 0)


def test_a_guest_that_arrived_while_the_agent_was_away_keeps_its_port(
    unmanaged, tmp_path
):
    guest = begin(lab := unmanaged, hook := Hook(tmp_path, "vm"))
    lab.agent.kill()
    wait_until(lambda: guest.announce() or lab.activated("vm"))
    time.sleep(1)  # It is quiet from then on.
    lab.start_agent()
    wait_until(lambda: pin(lab) == ["requested-chassis=dst"])
    assert hook.call("stopped", "release") == (0, "")
    assert pin(lab) == ["requested-chassis=dst"]


def test_frames_from_an_earlier_stay_do_not_move_the_pin(unmanaged, tmp_path):
    lab, hook = unmanaged, Hook(tmp_path, "vm")
    lab.chassis["dst"].plug("vm").announce()
    time.sleep(1)
    assert hook.call("migrate", "prepare", "start", "started") == (0, "")
    time.sleep(1)
    assert "requested-chassis=src,dst" in pin(lab)
    assert hook.call("stopped", "release") == (0, "")
    assert pin(lab) == ["requested-chassis=src"]


def test_a_paused_guest_is_not_given_back_by_a_failed_return(unmanaged, tmp_path):
    begin(lab := unmanaged, Hook(tmp_path, "vm"))
    lab.start_agent("src")
    back = Hook(tmp_path, "vm", host="src")
    assert back.call("migrate", "prepare", "stopped", "release") == (0, "")
    assert pin(lab) == ["requested-chassis=dst"]


@pytest.mark.parametrize("then", ["running", "paused", "gone"])
def test_libvirt_has_the_last_word(unmanaged, tmp_path, then):
    """QEMU announces a guest before it runs, and the migration can still fail."""
    (hook := Hook(tmp_path, "vm")).save_status("paused", "migration")
    guest = begin(lab := unmanaged, hook)
    wait_until(lambda: guest.announce() or "activated" in lab.agent.log)
    time.sleep(1)
    assert "requested-chassis=src,dst" in pin(lab)
    if then == "gone":
        hook.remove_status()
        time.sleep(1)
        assert hook.call("stopped", "release") == (0, "")
        assert pin(lab) == ["requested-chassis=src"]
    else:
        hook.save_status(then, "user")
        wait_until(lambda: pin(lab) == ["requested-chassis=dst"])
        assert ("guest running" in lab.agent.log) == (then == "running")


@pytest.mark.parametrize("fails", [False, True])
def test_a_migration_that_passed_while_the_agent_was_away(unmanaged, tmp_path, fails):
    lab, hook = unmanaged, Hook(tmp_path, "vm")
    lab.agent.kill()
    guest = lab.chassis["dst"].plug("vm")
    assert hook.call("migrate", "prepare", "start", "started")[0] == 0
    (note,) = tmp_path.glob("dst/missed-*")
    assert SECRET not in note.read_text()
    if fails:
        hook.call("stopped", "release")
    agent = lab.start_agent()
    if fails:
        time.sleep(2)
        assert pin(lab) == ["requested-chassis=src"]
    else:
        wait_until(lambda: guest.announce() or pin(lab) == ["requested-chassis=dst"])
        assert "while we were away" in agent.log
    assert not note.exists()


def test_many_ports_share_their_connections(sim_and_dst, chassis_agent, tmp_path):
    lab, ports = sim_and_dst, [f"nic{n}" for n in range(32)]
    lab.add_ports(*ports, on="src")
    plug_all(lab.chassis["dst"], ports)
    with Meter(lab.nb) as nb, Meter(lab.sb) as sb:
        text = (
            "manage_ports = true\nhook_timeout = 100\nhook_on_timeout = fail\n[ovn]\n"
        )
        text += f"ovn_nb_connection = {nb.remote}\novn_sb_connection = {sb.remote}"
        agent = chassis_agent(lab, text=text)
        assert Hook(tmp_path, *ports).call("migrate", "prepare", "started") == (0, "")
        agent.kill()
    assert nb.connections + sb.connections < 16


def test_the_mark_of_a_failure_that_the_agent_missed_moves_no_pin(unmanaged, tmp_path):
    lab, hook = unmanaged, Hook(tmp_path, "vm")
    hook.save_status("paused", "migration")
    guest = begin(lab, hook)
    wait_until(lambda: guest.announce() or lab.activated("vm"))
    lab.agent.kill()
    hook.remove_status()
    hook.call("stopped", "release")
    lab.start_agent().wait_for_log("guest running")
    time.sleep(1)
    assert "requested-chassis=src,dst" in pin(lab)


def test_an_interface_on_another_bridge_lends_no_ofport(
    ovn_lab_factory, chassis_agent, tmp_path
):
    lab = ovn_lab_factory(("src", "dst"), datapath="dummy")
    host, agent = lab.chassis["dst"], chassis_agent(lab)
    lab.add_ports("p", "q", on="src")
    for port in "pq":
        prepare_port(lab.databases, port, to="dst")
    host.plug("p")
    ofport = host.vsctl("get", "Interface", host.plug("q").interface, "ofport").strip()
    host.vsctl("add-br", "own")
    host.vsctl(
        *("add-port", "own", "tap", "--", "set", "Interface", "tap"),
        *(f"ofport_request={ofport}", "external_ids:iface-id=p"),
    )
    assert host.vsctl("get", "Interface", "tap", "ofport").strip() == ofport
    wait_until(lambda: agent.log.count("flows installed") == 2)
    Hook(tmp_path, "p").save_status("running", "migrated")
    wait_until(lambda: lab.activated("p"))
    time.sleep(1)
    assert not lab.activated("q")
