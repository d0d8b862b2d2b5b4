"""The agent's report to the engine, on real chassis.

Before 25.09 ovn-controller ignores enable_chassis_nb_cfg_update, but the engine
does not, so these show something on any OVN. `tox -e newest` runs them on one
that obeys it.
"""

import contextlib
import signal
import socket
import time

import pytest

from neutron_ovn_migration import Engine, finish_port, prepare_port
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.demos import demo
from neutron_ovn_migration.ovn.reports import WAITING
from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovsdb.client import TransactionError
from neutron_ovn_migration.ovsdb.cluster import connect
from neutron_ovn_migration.ovsdb.operations import as_dict, mutate, update
from neutron_ovn_migration.readiness.rule import pacing
from neutron_ovn_migration.readiness.rule.attempts import AGENT_PATIENCE
from tests.support.command import is_healthy
from tests.support.cookies import COUNTERS
from tests.support.diagnosis import ask
from tests.support.host import Host
from tests.support.inbox import Inbox
from tests.support.steps import (
    await_claims,
    claim,
    claimed_but_stalled,
    notice_every_request,
    turn_acks_off,
)


def marks(lab, name="dst"):
    (row,) = lab.sb.rows("Chassis_Private", ["external_ids"], ["name", "==", name])
    return {k.removeprefix("ovn-migration:"): v for k, v in row["external_ids"][1]}


@contextlib.contextmanager
def writers(lab):
    """Each write to Chassis_Private: the row's name, and the keys that it changed."""
    seen, obeys = [], tuple(map(int, lab.version.split(".")[:2])) >= (25, 9)
    columns = [
        "name",
        "external_ids",
        *(["nb_cfg", "nb_cfg_timestamp"] if obeys else []),
    ]
    request = {"Chassis_Private": {"columns": columns, "select": {"initial": False}}}
    with lab.sb._connect() as sb:
        sb.call("monitor", sb.database, None, request)
        yield seen
        for news in sb._updates(time.monotonic() + 0.7):
            for row in news["Chassis_Private"].values():
                new = as_dict(row["new"]["external_ids"])
                old = as_dict((row["new"] | row["old"])["external_ids"])
                changed = {key for key, _ in new.items() ^ old.items()}
                seen.append((row["new"]["name"], changed))


def missing_from(flows, lab):
    """The flows that came later, but for the agent's counters, which may come at any time."""
    later = demo._settled_flows(lab) - flows
    return [flow for flow in later if COUNTERS not in flow]


def test_no_flow_is_missing_and_only_the_destination_writes(
    ovn_lab_factory, chassis_agent, watch
):
    lab = ovn_lab_factory()
    demo.set_up(lab, 20_000)
    turn_acks_off(lab)
    agents = [chassis_agent(lab, name) for name in lab.chassis]
    wait_until(lambda: all(marks(lab, name) for name in lab.chassis))
    destination = lab.chassis["dst"]
    inbox = watch(lab)
    with writers(lab) as idle:
        lab.set_generation(lab.generation + 1)
    began = time.monotonic()
    with writers(lab) as migrating:
        prepare_port(lab.databases, "vm", to="dst")
        destination.plug("vm")
        assert inbox.wait().outcome == "ready"
        at_ready = destination.flows_right_now()
    seconds = time.monotonic() - began
    assert missing_from(at_ready, lab) == []
    finish_port(lab.databases, "vm")
    wait_until(lambda: not lab.claimed_by("vm"))
    with writers(lab) as afterwards:
        lab.set_generation(lab.generation + 1)
    assert (idle, {name for name, _ in migrating}, afterwards) == ([], {"dst"}, [])
    # While a slow switch holds the report back, the agent also says so every second.
    reports = [changed for _, changed in migrating if changed != {WAITING}]
    assert len(reports) <= 3  # The last ends the wait for its connections.
    assert len(migrating) - len(reports) <= seconds + 1
    agents[1].process.terminate()
    assert (agents[1].process.wait(5), marks(lab)["agent"]) == (0, "stopped")


@pytest.mark.parametrize("acks", [True, False])
def test_a_live_agent_is_waited_for_and_gives_its_reason(
    lab, chassis_agent, watch, acks
):
    chassis_agent(lab)
    inbox = watch(lab, ready_timeout=AGENT_PATIENCE + 3, peer_grace=0)
    lab.chassis["dst"].plug("p")
    lab.settle()
    if not acks:
        turn_acks_off(lab)
    with lab.chassis["dst"].controller.frozen():
        lab.request(["p"], "src", "dst")
        (row,) = lab.sb.rows("Chassis", ["_uuid"], ["name", "==", "dst"])
        where = ["logical_port", "==", "p"]
        lab.sb.transact(
            update("Port_Binding", {"additional_chassis": row["_uuid"]}, where)
        )
        # As ovn-controller does after its switch has restarted.
        lab.simulated.acknowledge("dst", wait_until(lambda: bumped(lab)))
        event = inbox.wait()
    assert (event.outcome, event.laggard) == ("timed_out", "chassis")
    assert "its chassis agent holds generation" in event.reason
    assert "ovn-controller is busy, or frozen" in event.reason
    wait_until(lambda: "waiting" not in marks(lab))


def bumped(lab):
    (row,) = lab.sb.rows("Chassis_Private", ["nb_cfg"], ["name", "==", "dst"])
    return lab.sb_generation > row["nb_cfg"] and lab.sb_generation


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize(("acks", "outcome"), [(True, "ready"), (False, "unverified")])
def test_the_engine_goes_on_without_an_agent_that_has_died(
    lab, chassis_agent, watch, caplog, signal_number, acks, outcome
):
    chassis_agent(lab).process.send_signal(signal_number)
    if not acks:
        turn_acks_off(lab)
    inbox = watch(lab)
    claim(lab, "p")
    event = inbox.wait()
    assert (event.outcome, event.waited >= AGENT_PATIENCE) == (outcome, True)
    assert "its chassis agent is silent" in event.reason
    wait_until(lambda: "its chassis agent is silent" in caplog.text)


def test_a_stalled_switch_is_waited_for_across_a_restart_of_the_agent(
    lab, chassis_agent, watch
):
    agent, inbox = chassis_agent(lab), watch(lab)
    with claimed_but_stalled(lab, "p"):
        inbox.holds_only()
        agent.kill()
        chassis_agent(lab)
        inbox.holds_only()
    assert "through its chassis agent" in inbox.wait().reason


def test_a_chassis_with_no_agent_is_named(lab, chassis_agent, watch):
    turn_acks_off(lab)
    chassis_agent(lab, "src")
    assert ask(lab, "check", "--to", "dst")["codes"] == ["no-chassis-agent"]
    inbox = watch(lab)
    claim(lab, "p")
    assert inbox.wait().outcome == "unverified"
    chassis_agent(lab)
    assert ask(lab, "check", "--to", "dst")["codes"] == []


def test_an_embedded_engine_uses_the_report_too(lab, chassis_agent, cleanup):
    chassis_agent(lab)
    cleanup.callback((host := Host(lab.nb.remote, lab.sb.remote)).close)
    cleanup.enter_context(Engine(host.connections, [inbox := Inbox()]))
    claim(lab, "p")
    assert "through its chassis agent" in inbox.wait().reason


def test_it_follows_a_chassis_that_registers_again(lab, chassis_agent, watch):
    turn_acks_off(lab)
    chassis_agent(lab)
    controller, inbox = lab.chassis["dst"].controller, watch(lab)
    controller.kill()
    lab.sbctl("chassis-del", "dst")
    controller.start()
    wait_until(lambda: lab.sb.rows("Chassis_Private", ["name"], ["name", "==", "dst"]))
    wait_until(lambda: marks(lab))
    claim(lab, "p")
    assert (inbox.wait().outcome, marks(lab)["agent"]) == ("ready", "relay,verify")
    assert wait_until(lambda: marks(lab).get("ovn-version")) == lab.version


def test_it_works_under_rbac(ovn_lab_factory, make_tls, chassis_agent, watch):
    tls = make_tls("dst")
    lab = ovn_lab_factory(("src", "dst"), tls=tls, datapath="dummy")
    lab.add_ports("p", on="src")
    turn_acks_off(lab)
    remote = listen_as_role(lab, lab.sb.leader())
    host = lab.chassis["dst"]
    host.vsctl("set-ssl", tls.private_key, tls.certificate, tls.ca_cert)
    host.vsctl("set", "Open_vSwitch", ".", f'external_ids:ovn-remote="{remote}"')
    chassis_agent(lab)
    inbox = watch(lab)
    claim(lab, "p")
    assert inbox.wait().outcome == "ready"
    change = [["external_ids", "insert", ["map", [["a", "b"]]]]]
    with (
        connect(remote, SOUTHBOUND, 5, tls) as sb,
        pytest.raises(TransactionError, match="RBAC"),
    ):
        sb.transact(mutate("Chassis_Private", change, ["name", "==", "src"]))


def test_a_write_that_rbac_refuses_is_an_illness(
    ovn_lab_factory, make_tls, chassis_agent, tcp_port
):
    lab = ovn_lab_factory(("dst",), tls=(tls := make_tls("another")))
    files = "".join(f"ovn_sb_{name} = {path}\n" for name, path in vars(tls).items())
    text = f"[ovn]\novn_sb_connection = {listen_as_role(lab, lab.sb.leader())}\n{files}"
    agent = chassis_agent(lab, text=f"{text}[ovn_migration]\nmetrics = {tcp_port}")
    agent.wait_for_log("Cannot report to the engine").wait_for_log("RBAC")
    assert not is_healthy(tcp_port)


def listen_as_role(lab, server):
    lab.sbctl("set-connection", "role=ovn-controller", "pssl:0:127.0.0.1")
    server.appctl("ovsdb-server/add-remote", "db:OVN_Southbound,SB_Global,connections")

    def port():
        return dict(lab.sb.rows("Connection", ["status"])[0]["status"][1]).get(
            "bound_port"
        )

    return f"ssl:127.0.0.1:{wait_until(port)}"


def worn_in(ovn_lab_factory):
    """Its ovn-controller has counted far enough for a restart to confuse it."""
    lab = ovn_lab_factory()
    demo.set_up(lab, 30_000)
    for _ in range(20):
        lab.settle()
    return lab, lab.chassis["dst"]


@pytest.mark.parametrize("verify", [False, True])
def test_a_switch_that_restarted_and_then_froze(
    ovn_lab_factory, chassis_agent, watch, verify
):
    lab, destination = worn_in(ovn_lab_factory)
    notice_every_request(lab)
    if verify:
        chassis_agent(lab)
    destination.plug("vm")
    destination.vswitchd.kill()
    destination.vswitchd.start()
    wait_until(lambda: (destination.folder / "br-int.mgmt").exists())
    wait_until(lambda: len(flows_or_none(destination)) > 10)
    time.sleep(4)  # For all of its connections to come back.
    inbox = watch(lab, peer_grace=0)
    with destination.stalled():
        lab.request(["vm"], "src", "dst")
        await_claims(lab, ["vm"])
        if not verify:
            # The hole itself. If OVN mends it, this fails, and the docs can say so.
            assert inbox.wait().outcome == "ready"
            return
        time.sleep(AGENT_PATIENCE + 2)
        inbox.holds_only()
    inbox.wait()
    at_ready = destination.flows_right_now()
    assert missing_from(at_ready, lab) == []


def flows_or_none(host):
    with contextlib.suppress(Exception):
        return host.flows()
    return ()


@pytest.mark.parametrize("restart_after", [None, 0, 0.3])
def test_a_restart_around_the_claim(
    ovn_lab_factory, chassis_agent, watch, monkeypatch, restart_after
):
    """In the last case OVN drops the acknowledgement, and a second bump is needed."""
    monkeypatch.setattr(pacing, "REPEAT_BUMP_AFTER", 3)
    lab, destination = worn_in(ovn_lab_factory)
    chassis_agent(lab)
    inbox = watch(lab, peer_grace=0)
    destination.plug("vm")
    if restart_after is None:
        destination.vswitchd.kill()
    else:
        destination.vswitchd.freeze()
    lab.request(["vm"], "src", "dst")
    time.sleep(restart_after or 0)
    destination.vswitchd.kill()
    destination.vswitchd.start()
    assert inbox.wait().outcome == "ready"
    at_ready = destination.flows_right_now()
    assert missing_from(at_ready, lab) == []


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_switch_that_shuts_the_agent_out_is_not_waited_for(
    lab, chassis_agent, watch, when
):
    agent = chassis_agent(lab) if when == "after" else None
    lab.chassis["dst"].vsctl("set", "Bridge", "br-int", "protocols=OpenFlow15")
    agent = agent or chassis_agent(lab)
    inbox = watch(lab, ready_timeout=20, peer_grace=0)
    claim(lab, "p")
    assert inbox.wait().outcome == "ready"
    agent.wait_for_log("leave out OpenFlow13")
    wait_until(lambda: marks(lab)["agent"] == "relay")


def test_a_socket_that_a_dead_controller_left_is_not_waited_for(
    lab, chassis_agent, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("ovn-controller.77.ctl")
    chassis_agent(lab, text=f"ovn_run_dir = {tmp_path}").wait_for_log("go unverified")
    assert marks(lab)["agent"] == "relay"


def test_a_chassis_that_registers_again_with_its_claim_keeps_its_agent(
    lab, chassis_agent, watch
):
    turn_acks_off(lab)
    chassis_agent(lab)
    host, inbox = lab.chassis["dst"], watch(lab, ready_timeout=20)
    host.controller.kill()
    lab.request(["p"], "src", "dst")
    host.plug("p")
    lab.sbctl("chassis-del", "dst")
    host.controller.start()
    assert "through its chassis agent" in inbox.wait().reason


def test_a_stop_that_cannot_be_signed_says_so(lab, chassis_agent):
    agent = chassis_agent(lab)
    with lab.sb.leader().frozen():
        agent.process.terminate()
        agent.wait_for_log("Cannot report to the engine to the end")
