"""What it costs to carry a port's connections. Needs root, and conntrack-tools."""

import contextlib
import json
import resource
import socket
import statistics
import subprocess
import sys
import time
from unittest import mock

from benchmarks.measure import Result, resident_megabytes, spread
from neutron_ovn_migration.chassis.extensions.connections import wire
from neutron_ovn_migration.chassis.extensions.connections.arrival import Arrival
from neutron_ovn_migration.chassis.extensions.connections.departure import Departure
from neutron_ovn_migration.chassis.extensions.connections.entries import (
    TCP,
    Entry,
    Key,
    State,
)
from neutron_ovn_migration.chassis.extensions.connections.routes import (
    Route,
    Zone,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.kernel import (
    KernelTable,
)
from neutron_ovn_migration.chassis.extensions.connections.tables.switch import (
    SwitchTable,
)
from neutron_ovn_migration.lab import Lab, programs, wait_until
from neutron_ovn_migration.lab.namespace import Namespace
from neutron_ovn_migration.lab.sandbox import Sandbox
from neutron_ovn_migration.ovn.addresses import ranges_in
from tests.chassis.connections.world import World

_GUEST, _FAR = "10.0.0.1", "10.0.0.2"
_SIZES, _ROUNDS = (5_000, 50_000), 5


def _seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def _route(zone):
    zones = {0: Zone("p", zone, ranges_in((f"02:00:00:00:00:01 {_GUEST}",)))}
    return Route("p", bytes(16), 0, "other", (1,), (2,), zones)


def _transfer(table, source_zone, zone):
    """Both agents' work, with no switch between them."""
    arrival, now = Arrival(_route(zone), mock.Mock(), table), time.monotonic()
    request = arrival.step(now)
    departure = Departure(_route(source_zone), request.nonce, table.limit, now)
    departure.see_all(table.read([source_zone]), now)
    while not arrival.is_complete:
        departure.asked(request, now)
        for message in departure.take_messages(now):
            arrival.hear_source(wire.decode(wire.encode(message)), now)
        request = arrival.step(now)


def _in_namespace(count):
    """This process is alone in a new one."""
    guest, far, table = socket.inet_aton(_GUEST), socket.inet_aton(_FAR), KernelTable()
    conntrack, ports = programs.require("conntrack"), range(1, count + 1)
    lines = "".join(
        f"-I -w 1 -p tcp -s {_GUEST} -d {_FAR} --sport {port} --dport 80 -t 600 -m 2 "
        "--state ESTABLISHED -u SEEN_REPLY,ASSURED\n"
        for port in ports
    )

    def run(*words, text=""):
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([conntrack, *words], input=text, text=True, check=True, **quiet)

    def holds_all(zone):
        if len(table.read([zone])[zone].entries) != count:
            raise RuntimeError(f"zone {zone} lacks entries")

    seconds = {"its write": _seconds(lambda: run("--load-file", "-", text=lines))}
    seconds["its read"] = _seconds(lambda: run("-L", "-w", "1"))
    holds_all(1)
    run("-F")
    entries = [
        Entry(Key(TCP, guest, far, n, 80), far, 80, 2, 0, State.OPEN, 600)
        for n in ports
    ]
    seconds["our write"] = _seconds(lambda: table.write(1, entries, True))
    seconds["our read"] = _seconds(lambda: holds_all(1))
    entries.clear()
    seconds["transfer"] = _seconds(lambda: _transfer(table, 1, 2))
    holds_all(2)
    run("-F")
    return seconds | {"megabytes": resident_megabytes("self", "VmHWM")}


def kernel_entries() -> list[Result]:
    runs = {size: [] for size in _SIZES}
    with contextlib.closing(Sandbox()) as sandbox:
        argv = [*Namespace(sandbox).enter, sys.executable, "-m", __name__]
        for _ in range(_ROUNDS):
            for size in _SIZES:
                runs[size].append(
                    json.loads(subprocess.check_output([*argv, str(size)]))
                )
    small, large = (
        {
            name: statistics.median(run[name] for run in runs[size])
            for name in runs[size][0]
        }
        for size in _SIZES
    )
    name = "50,000 kernel entries"
    return [
        *(
            Result(
                f"{name}: {verb}, over conntrack's",
                large[f"our {verb}"] / large[f"its {verb}"],
                3,
            )
            for verb in ("read", "write")
        ),
        Result(f"{name}: MB, for both agents' work", large["megabytes"], 150),
        Result(
            f"{name}: the transfer, over that of 5,000",
            large["transfer"] / small["transfer"],
            12,
            {"medians": {"5,000": small, "50,000": large}},
        ),
    ]


def _one_migration(count):
    """The seconds until it is ready, and from the resume until every entry is in."""
    with Lab(datapath="netdev") as lab, contextlib.ExitStack() as stack:
        world = World(lab, stack)
        world.start_agents()
        # python-ovs can wait only on descriptors below 1,024, so some are kept free.
        with contextlib.ExitStack() as spare:
            for _ in range(200):
                spare.enter_context(socket.socket())
            connections = [world.call_out() for _ in range(count)]
        ready = _seconds(lambda: (world.begin(), world.wait()))
        world.vm.pause()
        began, switch = time.monotonic(), lab.chassis["dst"].vswitchd
        world.vm.resume("dst")
        wait_until(
            lambda: (
                int(switch.appctl("dpctl/ct-get-nconns", "netdev@ovs-netdev")) >= count
            )
        )
        repaired = time.monotonic() - began
        world.await_contact()
        if not all(each.reaches_client(5) for each in connections):
            raise RuntimeError("a connection was lost")
        return ready, repaired


def userspace_entries() -> list[Result]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sizes = (1, 1_000, SwitchTable.limit)
    rounds = [[_one_migration(size) for size in sizes] for _ in range(3)]
    ready, repaired = (
        {size: [each[n][part] for each in rounds] for n, size in enumerate(sizes)}
        for part in (0, 1)
    )
    delay = statistics.median(ready[1_000]) - statistics.median(ready[1])
    details = {
        what: {f"{size:,}": spread(samples[size]) for size in sizes}
        for what, samples in (
            ("seconds until ready", ready),
            ("seconds of repair", repaired),
        )
    }
    return [
        Result(
            "1,000 entries in userspace: seconds added to a migration",
            delay,
            1,
            details,
        )
    ]


if __name__ == "__main__":
    print(json.dumps(_in_namespace(int(sys.argv[1]))))
