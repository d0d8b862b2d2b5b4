"""The proof is never early. The judge is the switch's own table, frozen at the answer."""

import contextlib
import time

import pytest

from neutron_ovn_migration.chassis.switch.proof_rule import (
    BUSY_FOR,
    STILL_FOR,
    Look,
    judge,
)
from tests.support.hook import Hook, steps

FLOWS = 6000
SCENES = [
    *("new network", "known network", "monitor-all", "routed", "trunk"),
    *("trunk on a known network", "restarted switch", "frozen northd"),
    *("no address", "no address, with an engine", "disabled", "learnt address"),
]


def arrange(lab, scene):
    lab.add_ports("vm", on="src")
    if "known network" in scene or scene == "restarted switch":
        lab.add_ports("neighbour", on="dst")
    if "trunk" in scene:
        lab.add_subports("vm", "child")
    lab.add_load("child" if "trunk" in scene else "vm", FLOWS)
    if scene == "routed":
        lab.add_ports("far", on="src", switch="other")
        lab.nbctl("lr-add", "r")
        for n, switch in enumerate(("net", "other"), 1):
            commands = (
                f"lrp-add r r{n} 02:aa:00:00:00:0{n} 192.168.{n}.1/24",
                f"lsp-add {switch} s{n} -- lsp-set-type s{n} router",
                f"lsp-set-addresses s{n} router -- lsp-set-options s{n} router-port=r{n}",
            )
            lab.nbctl(*" -- ".join(commands).split())
    if "no address" in scene:
        lab.nbctl("lsp-set-addresses", "vm", "unknown")
    if scene == "disabled":
        lab.nbctl("lsp-set-enabled", "vm", "disabled")
    if scene == "learnt address":  # As Neutron writes a port with no port security.
        mac = lab.ports["vm"].mac
        lab.nbctl("--wait=sb", "lsp-set-addresses", "vm", mac, "unknown")
        keys = [
            lab.sbctl("get", table, row, "tunnel_key").strip()
            for table, row in (("Datapath_Binding", "net"), ("Port_Binding", "vm"))
        ]
        lab.sbctl(
            "create", "FDB", f'mac="{mac}"', f"dp_key={keys[0]}", f"port_key={keys[1]}"
        )
    lab.request(["vm"], "src", "dst")


@pytest.mark.parametrize("scene", SCENES)
def test_no_flow_is_missing(
    ovn_lab_factory, cleanup, chassis_agent, watch, tmp_path, scene
):
    lab = ovn_lab_factory(
        ("src", "dst"), datapath="dummy", monitor_all=scene == "monitor-all"
    )
    is_slow = False

    def widen_races(chunk):
        if is_slow and not chunk.to_server:
            time.sleep(0.2)
        elif is_slow and b"monitor_cond_change" in chunk.data:
            time.sleep(1)
        return chunk.data

    host, link = lab.chassis["dst"], lab.link(lab.sb.leader(), widen_races)
    host.vsctl("set", "Open_vSwitch", ".", f"external_ids:ovn-remote={link.remote}")
    arrange(lab, scene)
    agent, hook = (
        chassis_agent(lab, text="hook_timeout = 60"),
        Hook(tmp_path, "vm"),
    )
    if "engine" in scene:
        watch(lab, peer_grace=0)
    lab.settle()
    lab.settle()
    is_slow, before = True, host.flows()
    if scene == "restarted switch":
        host.vswitchd.kill()
        host.vswitchd.start()
    with lab.northd.frozen() if scene == "frozen northd" else contextlib.nullcontext():
        host.plug("vm")
        assert hook.call("migrate", "started") == (0, "")
        at_the_answer = host.flows_right_now()
    link.slow = False
    time.sleep(1.5)
    if "trunk" in scene:  # Before OVN 25.03, the hosts would fight over the subport.
        lab.chassis["src"].unplug("vm")
    lab.settle()
    lab.settle()
    settled = host.flows()
    assert len(settled - before) > FLOWS * 0.9 or scene == "disabled"
    # What follows from the claim's echo: a few flows for flooding and for the tunnels.
    assert len(settled - at_the_answer) <= 10, settled - at_the_answer
    assert steps(agent)[-1][1] == (
        "unverified" if scene == "no address" else "acknowledged"
    )


@pytest.mark.parametrize(
    ("seen", "at_once", "later"),
    [
        ({}, "ready", "ready"),
        ({"not_delivered": ("p",)}, None, "unverified"),
        ({"not_delivered": ("p",), "flow_due": True}, None, None),
        ({"not_admitted": ("p",)}, None, "unverified"),
        ({"not_admitted": ("p",), "empty": True}, None, None),
        (
            {"not_admitted": ("p",), "bumped": True, "acknowledged": True},
            None,
            "unverified",
        ),
        ({"not_admitted": ("child",)}, None, "unverified"),
        ({"no_address": ("p",), "bumped": True}, None, None),
        (
            {"no_address": ("p",), "bumped": True, "acknowledged": True},
            "ready",
            "ready",
        ),
    ],
)
def test_it_gives_up_only_on_what_is_not_coming(seen, at_once, later):
    look = Look(port="p", **seen)
    assert judge(look, None, 0).outcome == at_once
    assert judge(look, None, STILL_FOR).outcome == later
    assert judge(look, "busy", STILL_FOR).outcome is None


def test_a_host_that_never_rests_is_given_up_on_only_once_it_has_acknowledged():
    assert judge(Look(port="p"), "busy", BUSY_FOR).outcome is None
    look = Look(port="p", acknowledged=True)
    assert judge(look, "busy", BUSY_FOR).outcome == "unverified"
