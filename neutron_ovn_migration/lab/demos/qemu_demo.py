"""How long a real guest is silent at cut-over, by when it is let go."""

import itertools
import select
import socket
import struct
import threading
import time
from dataclasses import dataclass

from neutron_ovn_migration.lab.guests.guest import Guest, Port
from neutron_ovn_migration.lab.guests.qemu import QemuGuest, require_files
from neutron_ovn_migration.lab.guests.traffic import INTERVAL
from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.lab.sandbox import LabError, wait_until
from neutron_ovn_migration.readiness.ports import (
    finish_port,
    prepare_port,
    wait_for_port,
)

#: The policy, and whether the destination has many flows to install.
RUNS = (("barrier", False), ("claim", True), ("barrier", True))
_ANNOUNCING = 0.9  # QEMU's last RARP comes at 0.8 s.


@dataclass(frozen=True)
class Run:
    """A real guest's longest silence, under one policy and one load."""

    policy: str
    flows: int
    silence_seconds: float


class _Pings:
    def __init__(self, client: Guest, target: Port) -> None:
        client.namespace.ip(
            f"neighbour replace {target.ip} lladdr {target.mac} dev eth0"
        )
        self._socket = client.namespace.socket(
            socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP
        )
        self._target = (target.ip, 0)
        self._stopping = False
        self.answered: list[float] = []
        self._thread = threading.Thread(target=self._run, name="lab-pings", daemon=True)

    def __enter__(self) -> "_Pings":
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stopping = True
        self._thread.join()
        self._socket.close()

    def wait_until_steady(self) -> None:
        known = len(self.answered)
        wait_until(lambda: len(self.answered) > known + 30, "the guest to answer")

    def _run(self) -> None:
        # An echo request with identifier 1, as long as ping's.
        request = struct.pack("!BBHHH56x", 8, 0, 0xF7FE, 1, 0)
        due = time.monotonic()
        while not self._stopping:
            if time.monotonic() >= due:
                self._socket.sendto(request, self._target)
                due += INTERVAL
            pause = max(due - time.monotonic(), 0)
            readable = select.select([self._socket], [], [], pause)[0]
            if readable and self._socket.recv(100)[20] == 0:  # An echo reply.
                self.answered.append(time.monotonic())


def measure(policy: str, flows: int) -> Run:
    """Migrate a real guest and time its silence, in a new lab so that no cache is warm."""
    require_files()
    with Lab(datapath="netdev") as lab:
        source, destination = lab.chassis["src"], lab.chassis["dst"]
        lab.add_ports("client", on="peer")
        lab.add_ports("vm")
        lab.request(["vm"], "src")
        if flows:
            lab.add_load("vm", flows)
        old, new = (
            QemuGuest(lab._sandbox, host, lab.ports["vm"], host is destination)
            for host in (source, destination)
        )
        source.adopt(old)
        destination.adopt(new)
        source.plug("vm")
        lab.settle()
        with _Pings(lab.chassis["peer"].guest("client"), lab.ports["vm"]) as pings:
            pings.wait_until_steady()
            pings.wait_until_steady()
            prepare_port(lab.databases, "vm", to="dst")
            destination.plug("vm")
            if policy == "claim":
                wait_until(lambda: lab.claimed_by("vm"), "the claim")
            elif (event := wait_for_port(lab.databases, "vm")).status != "completed":
                raise LabError(f"the wait failed: {event.reason}")
            first = len(pings.answered) - 1
            old.migrate_to(new)
            time.sleep(_ANNOUNCING)
            # Finishing opens a port whose RARPs all came too early.
            if not lab.activated("vm"):
                finish_port(lab.databases, "vm")
            pings.wait_until_steady()
            gaps = [b - a for a, b in itertools.pairwise(pings.answered[first:])]
    return Run(policy, flows, round(max(gaps), 3))
