"""The steps of a migration from "src" to "dst"."""

import contextlib

from neutron_ovn_migration.lab import wait_until


def claim(lab, *ports, to="dst"):
    """Request the ports, and have the destination claim them."""
    lab.request(ports, "src", to)
    if to in lab.simulated:
        lab.simulated.claim(dict.fromkeys(ports, to))
    else:
        for port in ports:
            lab.chassis[to].plug(port)
        await_claims(lab, ports, to)


def await_claims(lab, ports, to="dst"):
    wait_until(lambda: all(lab.claimed_by(p) == [to] for p in ports), "the claims")


def await_generation(lab, value):
    wait_until(lambda: lab.sb_generation >= value, f"generation {value}", 30)
    assert lab.sb_generation == value


@contextlib.contextmanager
def claimed_but_stalled(lab, *ports, before_request=lambda lab: None):
    """A real destination claims the ports, while its switch takes no flow."""
    destination = lab.chassis["dst"]
    for port in ports:
        destination.plug(port)
    lab.settle()
    before_request(lab)
    before = lab.generation
    with destination.stalled():
        lab.request(ports, "src", "dst")
        await_claims(lab, ports)
        yield before


def turn_acks_off(lab):
    option = "options:enable_chassis_nb_cfg_update=false"
    lab.nbctl("set", "NB_Global", ".", option)
    lab.sbctl("wait-until", "SB_Global", ".", option)


def notice_every_request(lab):
    """The manual's remedy for a release that overlooks those of ports plugged first."""
    if lab.version == "25.03.0":
        for host in lab.chassis.values():
            host.vsctl("set", "Open_vSwitch", ".", "external_ids:ovn-monitor-all=true")


def plug_all(host, ports):
    """In one transaction, on the dummy datapath."""
    plug = "-- add-port br-int {0} -- set Interface {0} external_ids:iface-id={0}"
    host.vsctl(*" ".join(map(plug.format, ports)).split())
