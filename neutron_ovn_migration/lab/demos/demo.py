"""Migrate one port under three policies, and measure what each costs the guest.

Each policy migrates twice. One migration counts flows, for which the
destination's ovn-controller is held at the release; the other counts packets
and times the stages, with nothing held.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
from neutron_ovn_migration.lab.demos.timeline import Timeline
from neutron_ovn_migration.lab.guests.guest import Guest
from neutron_ovn_migration.lab.guests.traffic import Traffic, announce_like_qemu
from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.lab.sandbox import wait_until
from neutron_ovn_migration.readiness.engine import Engine
from neutron_ovn_migration.readiness.ports import (
    finish_port,
    prepare_port,
    rollback_port,
)

#: When the guest is let go: as its interface is plugged, at the destination's
#: claim, or when the engine says `ready`.
POLICIES = ("immediate", "claim", "barrier")
PORT = "vm"


@dataclass(frozen=True)
class Run:
    """What one policy cost the guest, and when each stage came."""

    policy: str
    flows_missing: int
    flows_total: int
    packets_lost: int | None
    timeline: dict[str, float | None]


def set_up(lab: Lab, flows: int) -> None:
    lab.add_ports(PORT, on="src")
    lab.add_ports("client", on="peer")
    lab.add_load(PORT, flows)
    lab.settle()


def measure(lab: Lab, policy: str) -> Run:
    missing, total = count_flows(lab, policy)
    lost, timeline = count_packets(lab, policy)
    return Run(policy, missing, total, lost, timeline)


def count_flows(lab: Lab, policy: str) -> tuple[int, int]:
    """Flows that the destination lacks at the release, and how many it ends with."""
    destination = lab.chassis["dst"]
    with _released(lab, policy):
        at_release = destination.flows_right_now()
        settled = _settled_flows(lab)
    _go_back(lab)
    return len(settled - at_release), len(settled)


def count_packets(lab: Lab, policy: str) -> tuple[int | None, dict[str, float | None]]:
    with contextlib.ExitStack() as stack:
        traffic = None
        if lab.datapath != "dummy":
            ends = lab.chassis["peer"].guest("client"), lab.chassis["src"].guest(PORT)
            traffic = stack.enter_context(Traffic(*ends))
            traffic.add_copy(lab.chassis["dst"].guest(PORT))
        with _released(lab, policy) as (guest, timeline):
            if traffic:
                traffic.move_to(guest)
            announce_like_qemu(guest)
            stages = timeline.seconds()
        # Finishing opens the port even if every RARP came too early, so an
        # early release is charged only for the time that the flows take.
        if stages["activated"] is None:
            finish_port(lab.databases, PORT)
        if traffic:
            traffic.wait_for_echoes()
        lost = traffic.lost if traffic else None
    _go_back(lab)
    return lost, stages


@contextlib.contextmanager
def _released(lab: Lab, policy: str) -> Iterator[tuple[Guest, Timeline]]:
    """Start a migration, and enter the block when the policy lets the guest go."""
    with contextlib.ExitStack() as stack:
        timeline = stack.enter_context(Timeline(lab, PORT, "dst"))

        def notify(event: MigrationEvent) -> None:
            if event.outcome is Outcome.READY:
                timeline.mark("notified")

        if policy == "barrier":
            stack.enter_context(Engine(lab.databases, [notify]))
        guest = lab.chassis["dst"].guest(PORT)
        timeline.mark("requested")
        prepare_port(lab.databases, PORT, to="dst")
        lab.chassis["dst"].plug(PORT)
        if policy != "immediate":
            timeline.wait_for("claimed" if policy == "claim" else "notified")
        timeline.mark("notified")
        yield guest, timeline


def _settled_flows(lab: Lab) -> set[str]:
    """The destination's flows, once the port's ACLs are in and nothing changes."""
    destination = lab.chassis["dst"]
    previous: set[str] = set()

    def steady() -> set[str] | None:
        nonlocal previous
        time.sleep(0.2)
        before, previous = previous, destination.flows()
        loaded = any("tp_dst=1000" in flow for flow in previous)
        return previous if loaded and previous == before else None

    return wait_until(steady, "the destination's flows to settle")


def _go_back(lab: Lab) -> None:
    lab.chassis["dst"].unplug(PORT)
    lab.request([PORT], "src")
    rollback_port(lab.databases, PORT)  # Clears the activation strategy.
    lab.settle()
    # Make the network new to the destination again, so that all runs start alike.
    lab.chassis["dst"].controller.appctl("inc-engine/recompute")
    lab.settle()
