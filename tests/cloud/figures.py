"""A real guest's silences on the whole cloud, for docs/figures.md.

A silence is the sum of the gaps of over three pings, from before Nova's request until
3 s after it has finished.
"""

import collections
import contextlib
import functools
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
from tests.cloud.settings import NO_TAP

_INTERVAL = 0.02
_MIGRATIONS = int(os.environ.get("CLOUD_MIGRATIONS", 20))
_FLOWS = "20000 40000 80000 160000 320000"


def _silence(gaps):
    long = [round(gap, 2) for gap in gaps if gap > 3.5 * _INTERVAL]
    print("Gaps:", long)
    return sum(long)


def _migrate(server, addresses, start=None):
    """Each address's silence."""
    server.answers(*addresses)
    host = "hv2" if server.now.compute_host == "hv1" else "hv1"
    with pinging(addresses, _INTERVAL, _silence) as silences:
        (start or server.migrate)(host)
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
    """The ways take turns, in blocks, since a change of way restarts Neutron."""
    runs, addresses = collections.defaultdict(list), [server.add_floating_ip()]
    ways = ("the driver and the agents", "the agents alone", "stock")
    for way in (*ways, *reversed(ways)):
        cloud.use_neutron(driver="driver" in way)
        with cloud.chassis_agents() if "agents" in way else contextlib.nullcontext():
            for _ in range(_MIGRATIONS // 2):
                runs[way].append(_float(cloud, server, addresses))
    _report(runs)


def virtual_ip(cloud, server):
    """With a second floating IP on a virtual port; and then with a late finish too."""
    cloud.use_neutron(driver=True)
    addresses, runs = [server.add_floating_ip(), server.add_virtual_ip()], {}
    late = functools.partial(server.migrate_and_finish_late, cloud, seconds=20)
    with cloud.chassis_agents():
        for way, start in (("on time", None), ("20 s late", late)):
            count = range(_MIGRATIONS // 2)
            runs[way] = [_float(cloud, server, addresses, start) for _ in count]
    _report(runs)


def _float(cloud, server, addresses, start=None):
    """The silences, the fixed address's first; and the connections' stalls."""
    server.answers(*addresses)
    with traffic.talking(server, traffic.through(*addresses)) as stalls:
        silences = _migrate(server, [min(server.addresses), *addresses], start)
    return silences, list(stalls.values()), not _is_served(cloud, addresses[0])


def _report(runs):
    for way, each in runs.items():
        silences, stalls, dead = zip(*each, strict=True)
        lost = [column.count(math.inf) for column in zip(*stalls, strict=True)]
        print(f"== {way}, {len(each)} runs: lost {lost}; stayed dead {sum(dead)}")
        print("== silences:", "; ".join(map(_summary, zip(*silences, strict=True))))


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
    runs = collections.defaultdict(list)
    with _priorities(cloud, server.now.instance_name) as favour:
        for way in ("ours", "stock", "stock", "ours"):
            cloud.use_neutron(driver=way == "ours")
            with cloud.chassis_agents() if way == "ours" else contextlib.nullcontext():
                for _ in range(_MIGRATIONS // 2):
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
    sizes = list(map(int, os.environ.get("CLOUD_FLOWS", _FLOWS).split()))
    cloud.use_neutron(driver=True)
    _under_load(cloud, server, "the driver", sizes)
    cloud.use_neutron(driver=False, more=NO_TAP)
    _under_load(cloud, server, "no barrier", sizes)
    with cloud.hooks("hook_timeout = 60"):
        _under_load(cloud, server, "the hook", sizes)


def late_release(cloud, server):
    """The second outage, at Nova's activation, with the agents and without."""
    cloud.use_neutron(driver=True)
    _under_load(cloud, server, "the driver", [160_000], count=4)
    with cloud.chassis_agents():
        _under_load(cloud, server, "the driver and the agents", [160_000], count=4)


def _under_load(cloud, server, way, sizes, count=3):
    for flows in sizes:
        with _loaded(cloud, server, flows):
            runs = []
            for _ in range(count):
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
    figures = (connections, floating, virtual_ip, threshold, late_release)
    known = {figure.__name__: figure for figure in figures}
    for figure in [known[name] for name in names]:
        server = Server(
            api,
            "hv1",
            ["net1"] if figure in (threshold, late_release) else ["net1", "net2"],
        )
        try:
            server.at_rest()
            server.answers()
            traffic.install(server)
            figure(cloud, server)
        except Exception:
            # A guest can crash under emulation, which looks like a dead network.
            print(api.compute.get_server_console_output(server.id, 40)["output"])
            raise
        finally:
            api.compute.delete_server(server.id)


if __name__ == "__main__":
    main(*sys.argv[1:])
