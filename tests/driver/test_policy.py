import pytest

from neutron_ovn_migration.ml2.policy import (
    HostBinding,
    NeutronPort,
    Treatment,
    treatment,
)

UNMARKED = {"migrating_to": None}


def port(*, source=None, destination=None, inactive=True):
    active = {"host": "a", "vif_type": "ovs", "create_tap": True, "migrating_to": "b"}
    other = {"host": "b", "vif_type": "ovs", "create_tap": True}
    return NeutronPort(
        id="p",
        active=HostBinding(**active | (source or {})),
        inactive=(HostBinding(**other | (destination or {})),) if inactive else (),
    )


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (port(), Treatment.HOLD),
        (
            port(source={"create_tap": False}),
            Treatment.HOLD,
        ),  # Booted before the option.
        (port(source={"vif_type": "unbound"}), Treatment.HOLD),  # While Nova marks it.
        (port(destination={"create_tap": False}), Treatment.NO_TAP),
        (port(destination={"vif_type": "vhostuser"}), Treatment.NO_TAP),
        (
            port(destination={"vif_type": "vhostuser", "create_tap": False}),
            Treatment.NO_TAP,
        ),
        (port(source={"host": "", "vif_type": "unbound"}), Treatment.CONTINUE),
        (port(source={"vif_type": "unbound"}, inactive=False), Treatment.CONTINUE),
        (port(destination={"vif_type": "unbound"}), Treatment.CONTINUE),
        (port(destination={"vif_type": "binding_failed"}), Treatment.CONTINUE),
        (port(destination={"vif_type": "hw_veb"}), Treatment.CONTINUE),
        (port(destination={"vnic_type": "direct"}), Treatment.CONTINUE),
        (port(inactive=False), Treatment.CONTINUE),  # An evacuation.
        (port(source=UNMARKED), Treatment.ASK_NOVA),  # Live, cross-cell or a leftover.
        (port(source={"migrating_to": "a"}), Treatment.ASK_NOVA),
        (port(source={"migrating_to": "c"}), Treatment.ASK_NOVA),
        (port(source=UNMARKED, inactive=False), Treatment.CONTINUE),  # A boot.
        (port(source=UNMARKED | {"host": ""}), Treatment.CONTINUE),
        (port(source=UNMARKED, destination={"create_tap": False}), Treatment.CONTINUE),
    ],
)
def test_the_table(case, expected):
    assert treatment(case) is expected


@pytest.mark.parametrize("create_tap", [True, False])
@pytest.mark.parametrize("source", [{}, UNMARKED])
def test_another_drivers_port_is_not_ours(source, create_tap):
    theirs = port(
        source=source,
        destination={"drivers": ("openvswitch",), "create_tap": create_tap},
    )
    assert treatment(theirs) is Treatment.CONTINUE
