import dataclasses

import pytest

from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from neutron_ovn_migration.ml2.promotion_rule import keep_promotion, next_placement
from neutron_ovn_migration.ovn.placement import Placement
from neutron_ovn_migration.ovn.state import Binding, Chassis

ARRIVED = Binding(
    row="r",
    port="p",
    chassis="id-a",
    requested={"id-b": Chassis("id-b", "b")},
    claimed=frozenset({"id-b"}),
    activated=frozenset({"id-b"}),
)
BOTH = Placement(("a", "b"), "rarp")


def port(migrating_to="b", inactive="b", driver="ovn"):
    return NeutronPort(
        id="p",
        active=HostBinding(host="a", vif_type="ovs", migrating_to=migrating_to),
        inactive=(HostBinding(host=inactive, vif_type="ovs", drivers=(driver,)),),
    )


def test_a_spare_is_used_only_while_the_source_holds_the_port():
    between, alone = Placement(("c", "b"), "rarp"), Placement(("b",))
    released = dataclasses.replace(ARRIVED, chassis=None)
    assert next_placement(ARRIVED, port(), BOTH, "c") == between
    assert next_placement(ARRIVED, port(), between, "c") == alone
    assert next_placement(ARRIVED, port(), BOTH, None) == alone
    assert next_placement(released, port(), BOTH, "c") == alone


@pytest.mark.parametrize(
    ("changes", "neutron", "placement"),
    [
        ({"claimed": frozenset()}, port(), BOTH),
        ({"activated": frozenset({"id-c"})}, port(), BOTH),
        ({}, None, BOTH),
        ({}, port(migrating_to=None), BOTH),
        ({}, port(inactive="c"), BOTH),
        ({}, port("c", "c"), Placement(("a", "c"), "rarp")),
        ({}, port(driver="openvswitch"), BOTH),
        ({}, port(), Placement(("a", "b"))),
        ({}, port(), Placement(("a",), "rarp")),
    ],
)
def test_any_disagreement_stops_it(changes, neutron, placement):
    binding = dataclasses.replace(ARRIVED, **changes)
    assert next_placement(binding, neutron, placement, "c") is None


@pytest.mark.parametrize(
    ("wanted", "current", "kept"),
    [("a,b", "b", True), ("b,b", "b", True), ("b,a", "b", False), ("a,b", "a", False)],
)
def test_neutron_keeps_only_a_pin_on_its_own_destination(wanted, current, kept):
    options = {"requested-chassis": wanted, "activation-strategy": "rarp", "qos": "1"}
    written = keep_promotion(options, {"requested-chassis": current, "qos": "0"})
    assert written == ({"requested-chassis": "b", "qos": "1"} if kept else options)


@pytest.mark.parametrize(
    ("wanted", "written"),
    [("a,b", "spare,b"), ("a,c", "a,c"), ("b,b", "b,b"), ("a", "a"), ("b", "b")],
)
def test_neutron_keeps_the_first_write_too(wanted, written):
    strategy = {"activation-strategy": "rarp"}
    assert keep_promotion(
        {"requested-chassis": wanted, "qos": "1"} | strategy,
        {"requested-chassis": "spare,b", "qos": "0"} | strategy,
    ) == ({"requested-chassis": written, "qos": "1"} | strategy)
