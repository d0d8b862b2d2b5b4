"""Migrations that each meet one fault, at a random moment. `tox -e connections` runs 200."""

import collections
import contextlib
import os
import random
import socket
import time

import pytest

from neutron_ovn_migration import rollback_port
from neutron_ovn_migration.service.supervisor import in_background
from tests.chassis.connections.world import QUIET_FOR, UDP

FAULTS = (
    "revoked rule",
    "rollback",
    "source's agent killed",
    "destination's agent killed",
)
#: Seconds within which a connection goes on.
AT_ONCE = 5


class Round:
    def __init__(self, world, source, to):
        self.world, self.source, self.to = world, source, to
        self.revoked, self.witness, self.datagrams = (
            world.call_out(UDP) for _ in range(3)
        )
        self.waiting, self.speaking, self.inbound = (
            world.call_out(),
            world.call_out(),
            world.call_in(),
        )
        self.all = (
            self.revoked,
            self.witness,
            self.datagrams,
            self.waiting,
            self.speaking,
            self.inbound,
        )
        assert all(each.reaches_client() for each in self.all)

    def revoke(self):
        """At rest, the first packet under the new rule that is not lost blocks it."""
        self.world.revoke(self.revoked)
        time.sleep(0.1)  # For the datapath's cached flows.
        for _ in range(100):
            before = self.witness.reaches_server(0.05)
            self.revoked.client.send(b".")
            if self.witness.reaches_server(0.05) and before:
                return
        raise AssertionError("the guest never got through")

    def migrate(self, copy_takes):
        self.world.begin(self.to)
        self.world.wait(self.to)
        time.sleep(copy_takes)
        self.world.cut_over(self.source, self.to)
        self.world.finish()

    def roll_back(self, after):
        self.world.begin(self.to)
        time.sleep(after)
        rollback_port(self.world.lab.databases, "vm")
        self.world.vm.unplug(self.to)
        self.world.lab.settle()

    def judge(self, fault):
        if fault == "revoked rule":
            assert not self.revoked.reaches_client(QUIET_FOR), (
                "let in under a revoked rule"
            )
        if "killed" not in fault:
            assert self.waiting.reaches_client(AT_ONCE)
            assert self.datagrams.reaches_client(AT_ONCE)
        # These go on with no agent too.
        for connection in (self.speaking, self.inbound):
            assert connection.reaches_server(AT_ONCE)
            assert connection.reaches_client(AT_ONCE)
        own_port = self.datagrams.client.getsockname()[1]
        for each in self.all:
            each.close()
        with self.world.vm.namespace.socket(socket.AF_INET, UDP) as target:
            target.bind(("", own_port))
            assert not self.world.stranger_gets_in(9, target), "a stranger got in"


@pytest.mark.slow
@pytest.mark.timeout(7200)
def test_no_fault_lets_a_packet_in_or_makes_a_connection_worse(world):
    count, seed = (
        int(os.environ.get(f"FAULTS_{k}", v))
        for k, v in (("MIGRATIONS", 8), ("SEED", 1))
    )
    dice, met, (source, to) = random.Random(seed), collections.Counter(), ("src", "dst")
    world.start_agents()
    for number in range(count):
        fault, moment = FAULTS[number % len(FAULTS)], dice.uniform(0, 0.7)
        print(f"{number}: {fault} after {moment:.3f} s, from {source}", flush=True)
        this, victim = Round(world, source, to), source if "source" in fault else to
        if fault == "rollback":
            this.roll_back(moment)
        else:
            strike = (
                this.revoke
                if "rule" in fault
                else lambda host=victim: world.kill_agent(host)
            )
            struck = in_background(
                lambda moment=moment, strike=strike: time.sleep(moment) or strike()
            )
            this.migrate(dice.uniform(0, 0.3))
            struck.result()
            source, to = to, source
        with contextlib.ExitStack() as stack:
            stack.callback(
                lambda: print(
                    world.log("src")[-1500:], world.log("dst")[-1500:], sep="\n"
                )
            )
            this.judge(fault)
            stack.pop_all()
        if "killed" in fault:
            world.start_agents(victim)
        met[fault] += 1
    print(dict(met))
