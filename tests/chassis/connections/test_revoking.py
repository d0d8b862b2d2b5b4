"""A rule that is revoked at a random moment of a migration stays revoked."""

import random
import time

import pytest

from neutron_ovn_migration.service.supervisor import in_background
from tests.chassis.connections.world import QUIET_FOR, UDP

#: Seconds within which a connection goes on.
AT_ONCE = 5


def revoke(world, connection, witness, after):
    """At rest, the first packet under the new rule that is not lost blocks it."""
    time.sleep(after)
    world.revoke(connection)
    time.sleep(0.1)  # For the datapath's cached flows.
    for _ in range(100):
        before = witness.reaches_server(0.05)
        connection.client.send(b".")
        if witness.reaches_server(0.05) and before:
            return
    raise AssertionError("the guest never got through")


def migrate_while_revoking(world, source, to, dice):
    revoked, witness, kept = (world.call_out(UDP) for _ in range(3))
    assert all(each.reaches_client() for each in (revoked, witness, kept))
    after = dice.uniform(0, 0.7)
    revoking = in_background(lambda: revoke(world, revoked, witness, after))
    world.begin(to)
    world.wait(to)
    time.sleep(dice.uniform(0, 0.3))
    world.cut_over(source, to)
    world.finish()
    revoking.result()
    assert not revoked.reaches_client(QUIET_FOR), f"let in, if revoked after {after} s"
    assert kept.reaches_client(AT_ONCE)


@pytest.mark.slow
def test_no_packet_gets_in_under_a_revoked_rule(world):
    dice = random.Random(1)
    world.start_agents()
    for source, to in [("src", "dst"), ("dst", "src")] * 8:
        migrate_while_revoking(world, source, to, dice)
