"""A real guest's silences on the whole cloud, for docs/figures.md.

A silence is the sum of the gaps of over three pings, from before Nova's request until
3 s after it has finished.
"""

import collections
import contextlib
import itertools
import math
import os
import statistics
import sys

import openstack

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.lab.ovn.load import costly_acls
from tests.cloud import traffic
from tests.cloud.cloud import Cloud
from tests.cloud.servers import Server, pinging
from tests.cloud.settings import NO_TAP, PROMOTE
from tests.support.pins import recording_pins, was_undone

_INTERVAL = 0.02
_FLOWS = "20000 40000 80000 160000 320000"


def _silence(gaps):
    long = [round(gap, 2) for gap in gaps if gap > 3.5 * _INTERVAL]
    print("Gaps:", long)
    return sum(long)


def _migrate(server, addresses, meanwhile=lambda host: None):
    """Each address's silence."""
    server.answers(*addresses)
    host = "hv2" if server.now.compute_host == "hv1" else "hv1"
    with pinging(addresses, _INTERVAL, _silence) as silences:
        server.migrate(host)
        meanwhile(host)
        assert server.result() == ("completed", host)
    return [silences[address] for address in addresses]


def _summary(values):
    return f"median {statistics.median(values):.2f} s, worst {max(values):.2f} s"


@contextlib.contextmanager
def _priorities(cloud, guest):
    """On machines of their own, neither the guest nor OVN would wait for Nova's CPU.

    Gives a function to call with the destination of each migration.
    """
    nova = [(cloud.ctl, "nova"), (cloud.ctl, "nova-conductor")]
    nova += [(node, "nova-compute") for node in cloud.computes]

    def favour(host):
        node = cloud.nodes[host]
        file = node.folder / f"run/libvirt/qemu/{guest}.pid"
        pid = wait_until(lambda: file.exists() and file.read_text(), "QEMU", 400)
        node.run("chrt", "--all-tasks", "--rr", "--pid", 1, int(pid))

    try:
        for node, service in nova:
            node.renice(service, 19)
        yield favour
    finally:
        for node, service in nova:
            node.renice(service, 0)


def floating(cloud, server):
    with _priorities(cloud, server.now.instance_name) as favour:
        floating_without_priorities(cloud, server, favour)


def floating_without_priorities(cloud, server, meanwhile=lambda host: None):
    """The ways take turns, in blocks, since a change of way restarts Neutron."""
    addresses, (port,) = [*server.addresses, server.add_floating_ip()], server.ports
    runs, undone, dead = collections.defaultdict(list), 0, collections.Counter()
    turn = ["promoted and announced"] * 10 + ["promoted"] * 5 + ["stock"] * 10
    for way, block in itertools.groupby(turn + turn[::-1]):
        promoted = way != "stock"
        cloud.use_neutron(driver=promoted, more=PROMOTE * promoted)
        with cloud.chassis_agents(f"announce_addresses = {'announced' in way}"):
            for _ in block:
                with recording_pins(cloud.northbound(), port.id) as pins:
                    runs[way].append(_migrate(server, addresses, meanwhile))
                print(way, *(",".join(pin.chassis) for pin in pins))
                undone += promoted and was_undone(pins)
                dead[way] += not _is_served(cloud, addresses[1])
    for way, silences in runs.items():
        fixed, floating_ip = map(_summary, zip(*silences, strict=True))
        print(f"== {way}, {len(silences)} runs: fixed {fixed}; floating {floating_ip}")
    print(
        f"== promotions undone: {undone}; floating IPs that stayed dead: {dict(dead)}"
    )


def _is_served(cloud, address):
    """If not, it is cured for the next run."""
    if cloud.ctl.succeeds("ping", "-c1", "-w5", address):
        return True
    for node in cloud.computes:
        node.stop("ovn-controller")
        cloud.start_ovn_controller(node)
    return False


def connections(cloud, server):
    """Stock Neutron, and the driver with the agents' defaults, take turns in blocks."""
    runs, each = (
        collections.defaultdict(list),
        int(os.environ.get("CLOUD_MIGRATIONS", 20)),
    )
    server.answers()
    traffic.install(server)
    with _priorities(cloud, server.now.instance_name) as favour:
        for way in ("ours", "stock", "stock", "ours"):
            cloud.use_neutron(driver=way == "ours")
            with cloud.chassis_agents() if way == "ours" else contextlib.nullcontext():
                for _ in range(each // 2):
                    host = "hv2" if server.now.compute_host == "hv1" else "hv1"
                    with traffic.talking(server) as stalls:
                        server.migrate(host)
                        favour(host)
                        assert server.result() == ("completed", host)
                    runs[way].append(stalls)
    for way, kind in itertools.product(runs, traffic.KINDS):
        kept = [run[kind] for run in runs[way] if run[kind] < math.inf]
        lost = f"{len(runs[way]) - len(kept)} of {len(runs[way])} lost"
        print(f"== {way}, {kind}: {lost}; {_summary(kept) if kept else ''}")


def threshold(cloud, server):
    """How many flows a destination must have to install before a barrier shows."""
    for way, driver, more in (
        ("the driver", True, ""),
        ("the driver, promoting", True, PROMOTE),
        ("no barrier", False, NO_TAP),
        ("the hook", False, NO_TAP),
    ):
        cloud.use_neutron(driver=driver, more=more)
        with (
            cloud.hooks("hook_timeout = 60")
            if way == "the hook"
            else contextlib.nullcontext()
        ):
            for flows in map(int, os.environ.get("CLOUD_FLOWS", _FLOWS).split()):
                with _loaded(cloud, server, flows):
                    runs = []
                    for _ in range(3):
                        # A host may keep the flows of a port that has left it.
                        cloud.recompute("hv2" if server.at_rest() == "hv1" else "hv1")
                        cloud.ovn("ovn-nbctl", "--wait=hv", "--timeout=300", "sync")
                        runs += _migrate(server, server.addresses)
                print(f"== {flows} flows, {way}: {_summary(runs)}")


@contextlib.contextmanager
def _loaded(cloud, server, flows):
    with cloud.northbound() as nb:
        where = ["name", "==", server.ports[0].id]
        (row,) = nb.rows("Logical_Switch_Port", ["_uuid"], where)
        nb.transact(*costly_acls("load", row["_uuid"], flows))
    try:
        yield
    finally:
        cloud.ovn("ovn-nbctl", "pg-del", "load", "--", "destroy", "Address_Set", "load")


def main(*names):
    cloud, api = Cloud(os.environ["CLOUD_DIR"]), openstack.connect("envvars")
    sys.stdout.reconfigure(line_buffering=True)
    print(cloud.ovn("ovn-nbctl", "--version").splitlines()[0])
    figures = (connections, floating, floating_without_priorities, threshold)
    known = {figure.__name__: figure for figure in figures}
    for figure in [known[name] for name in names]:
        server = Server(
            api, "hv1", ["net1", "net2"] if figure is connections else ["net1"]
        )
        try:
            server.at_rest()
            figure(cloud, server)
        except Exception:
            # A guest can crash under emulation, which looks like a dead network.
            print(api.compute.get_server_console_output(server.id, 40)["output"])
            raise
        finally:
            api.compute.delete_server(server.id)


if __name__ == "__main__":
    main(*sys.argv[1:])
