"""The libvirt hook: a real guest's silence, and what a call costs."""

import itertools
import resource
import statistics
import time

from benchmarks.measure import Result, spread
from neutron_ovn_migration import finish_port, prepare_port
from neutron_ovn_migration.lab import wait_until
from tests.libvirt import rig as rigs
from tests.support.hook import Hook, steps

_FLOWS, _ROUNDS = 80_000, 11
_WAYS = {"idle host": (0, ""), "no hook": (_FLOWS, None), "hook": (_FLOWS, "")}


def _silence(rig, guest, source, destination) -> float:
    lab, (port,) = rig.lab, guest.ports
    lab.settle()
    with guest.pings() as pings:
        pings.wait_until_steady()
        prepare_port(lab.databases, port, to=destination.name)
        lab.settle()
        first = len(pings.answered) - 1
        if (done := guest.migrate(source, destination, "--p2p")).returncode:
            raise RuntimeError(done.stdout)
        time.sleep(0.9)  # QEMU's last RARP.
        if not lab.activated(port):  # So that a missed one is not charged for.
            finish_port(lab.databases, port)
        pings.wait_until_steady()
        gaps = [b - a for a, b in itertools.pairwise(pings.answered[first:])]
    finish_port(lab.databases, port)
    return max(gaps)


def _silences(kind: str) -> list[Result]:
    samples = {way: [] for way in _WAYS}
    with rigs.running() as rig:
        guests = {flows: rig.guest(kind=kind) for flows in (0, _FLOWS)}
        routes = dict.fromkeys(guests, (rig.src, rig.dst))
        rig.lab.add_load(guests[_FLOWS].ports[0], _FLOWS)
        for guest in guests.values():
            rig.lab.request(guest.ports, "src")
            guest.boot(rig.src).answers()
        for _, (way, (flows, options)) in itertools.product(
            range(_ROUNDS), _WAYS.items()
        ):
            source, destination = routes[flows]
            destination.use_hook(options)
            samples[way].append(_silence(rig, guests[flows], source, destination))
            routes[flows] = (destination, source)
            # ovn-controller may keep a departed port's flows. No port is on its way here.
            rig.lab.settle()
            source.chassis.controller.appctl("inc-engine/recompute")
    idle, without, hooked = map(statistics.median, samples.values())
    details = {"seconds": {way: spread(each) for way, each in samples.items()}}
    name = f"libvirt, type={kind}"
    return [
        Result(f"{name}: silence over an idle host's", hooked / idle, 1.25, details),
        Result(
            f"{name}: times shorter than with no hook",
            without / hooked,
            5,
            at_least=True,
        ),
    ]


def hook() -> list[Result]:
    return [*_silences("bridge"), *_silences("ethernet")]


def heal() -> list[Result]:
    """From the thaw of ovn-controller, which is before it has installed any flow."""
    seconds = []
    with rigs.running() as rig:
        guest, hosts = rig.guest(), [rig.src, rig.dst]
        lab, (port,) = rig.lab, guest.ports
        lab.request([port], "src")
        guest.boot(rig.src).answers()
        for host in hosts:
            host.use_hook("hook_timeout = 0.1")
        for _ in range(_ROUNDS):
            source, destination = hosts
            prepare_port(lab.databases, port, to=destination.name)
            with guest.pings() as pings:
                with destination.chassis.controller.frozen():
                    guest.migrate(source, destination)
                    time.sleep(2)
                    known, thawed = len(pings.answered), time.monotonic()
                pings.wait_until_steady()
                seconds.append(pings.answered[known] - thawed)
            finish_port(lab.databases, port)
            hosts.reverse()
    name = "A guest whose RARPs were missed: longest time to its answer, seconds"
    return [Result(name, max(seconds), 1, {"seconds": {"healed": spread(seconds)}})]


def hook_cpu() -> list[Result]:
    def milliseconds(*operations: str) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for _ in range(50):
            front.call(*operations)
        return (
            (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000 / 50
        )

    with rigs.running() as rig:
        rig.dst.use_hook()
        rig.lab.add_ports("p", on="dst")
        front = Hook(rig.dst.home, "p", host="state")
        ended = max(milliseconds("started"), milliseconds("migrate", "release"))
        front.call("migrate")
        asked = milliseconds("started")
        wait_until(lambda: len(steps(rig.dst.agent)) == 100, "every hold to be logged")
    return [
        Result("A call that the hook's shell ends: CPU, ms", ended, 10),
        Result("A call that asks the agent: CPU, ms", asked, 100),
    ]
