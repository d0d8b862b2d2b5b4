import pytest

from neutron_ovn_migration import ConfigError, RefusedError
from neutron_ovn_migration.ovn import placement
from neutron_ovn_migration.ovn.placement import Placement, PortState
from neutron_ovn_migration.ovn.state import Binding, Chassis

FLEET = [
    Chassis("a", "a.example.org"),
    Chassis("b", "b.example.org"),
    Chassis("c", "twin"),
    Chassis("d", "twin"),
    Chassis("0e1f", "node5.example.org"),
]


def state(requested="", strategy="", on="a", claimed="", activated=""):
    binding = Binding(
        row="",
        port="p",
        chassis=on,
        claimed=frozenset(claimed),
        activated=frozenset(activated),
    )
    entries = tuple(filter(None, requested.split(",")))
    return PortState(Placement(entries, strategy), binding, FLEET)


@pytest.mark.parametrize(
    ("before", "requested", "strategy"),
    [
        (state("a"), "a,b", "rarp"),
        (state(""), "a,b", "rarp"),
        (state("a.example.org"), "a.example.org,b", "rarp"),
        (state("a,b.example.org", "rarp"), "a,b.example.org", "rarp"),
        (state("a,b"), "a,b", "rarp"),
        (state("a,b", "rarp", claimed="b", activated="b"), "a,b", "rarp"),
        # The guest has moved, or may have.
        (state("a,b", claimed="b"), "a,b", ""),
        (state("a", claimed="b", activated="b"), "a,b", ""),
        (state("a", on="b"), "a,b", ""),
        (state("b"), "b", ""),
        (state("", on="b"), "", ""),
    ],
)
def test_prepare(before, requested, strategy):
    after = placement.plan_prepare(before, "b", None, "rarp")
    assert (",".join(after.chassis), after.strategy) == (requested, strategy)
    again = PortState(after, before.binding, FLEET)
    assert placement.plan_prepare(again, "b", None, "rarp") == after


@pytest.mark.parametrize(
    ("before", "to", "source", "message"),
    [
        (state("a"), "node5", None, "did you mean 'node5.example.org'"),
        (state("a"), "twin", None, "several chassis: 'c', 'd'"),
        (state("a"), "b,c", None, "cannot be an entry"),
        (state("gone"), "b", None, "no chassis is named 'gone'"),
        (state("a,c"), "b", None, "already migrating"),
        (state("b,b"), "b", None, "both the source and the destination"),
        (state("a"), "b", "c", "pinned to 'a'"),
        (state("", on=None), "b", None, "name its source"),
    ],
)
def test_prepare_refuses(before, to, source, message):
    with pytest.raises(RefusedError, match=message):
        placement.plan_prepare(before, to, source, "rarp")


def test_the_endings_pin_one_chassis_and_drop_the_strategy():
    migrating = state("a,b", "rarp")
    assert placement.plan_finish(migrating, None) == Placement(("b",))
    assert placement.plan_finish(state("a,b,c"), "b.example.org") == Placement(("b",))
    assert placement.plan_rollback(migrating) == Placement(("a",))
    assert placement.plan_rollback(state("a,gone")) == Placement(("a",))


@pytest.mark.parametrize(
    ("requested", "to", "message"),
    [
        ("", None, "no migration"),
        ("a", "b", "not migrating to 'b'"),
        ("a,b,c", None, "several destinations"),
        ("a,gone", None, "no chassis is named 'gone'"),
        ("a.example.org", "b", "not migrating to 'b'"),
        ("gone,c", "b", "not migrating to 'b'"),
        ("gone", "typo", "no chassis is named 'typo'"),
    ],
)
def test_finish_refuses(requested, to, message):
    with pytest.raises(RefusedError, match=message):
        placement.plan_finish(state(requested), to)


def test_finish_pins_a_port_whose_host_is_gone():
    assert placement.plan_finish(state("gone", on=None), "b") == Placement(("b",))


def test_strategies():
    assert placement.activation_strategy("rarp, garp,na") == "rarp,garp,na"
    assert placement.activation_strategy("") == ""
    assert placement.activation_strategy("rarp", "vhostuser") == ""
    with pytest.raises(ConfigError, match="'arp'"):
        placement.activation_strategy("arp")
