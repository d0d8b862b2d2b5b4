"""How the timeline says that a migration ended."""

import pytest

from neutron_ovn_migration.ovn.state import (
    FINISHED,
    ROLLED_BACK,
    Binding,
    Chassis,
    Observation,
)
from neutron_ovn_migration.readiness.rule.timeline import Timeline

ON_SOURCE = {"row": "r", "port": "p", "chassis": "src", "requested_chassis": "src"}
CLAIMED = Binding(
    **ON_SOURCE, requested={"dst": Chassis("dst")}, claimed=frozenset(["dst"])
)
DROPPED = Binding(row="r", port="p")


@pytest.mark.parametrize(
    ("binding", "pin", "ending"),
    [
        (DROPPED, "dst", FINISHED),
        (DROPPED, "src", ROLLED_BACK),
        # NB can be a whole migration ahead of SB.
        (Binding(**ON_SOURCE, claimed=frozenset(["dst"])), "dst", ROLLED_BACK),
        (Binding(row="r", port="p", chassis="dst"), "src", FINISHED),
    ],
)
def test_nbs_pin_tells_the_ending_only_if_sb_does_not(binding, pin, ending):
    timeline = Timeline()
    timeline.observe(Observation(generation=1, bindings=(CLAIMED,)), now=0)
    timeline.pins = {"p": pin}
    (step,) = timeline.observe(Observation(generation=1, bindings=(binding,)), now=1)
    assert (step.stage, step.detail) == ("ended", ending)
