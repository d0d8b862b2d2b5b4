import pytest

from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort, Verdict, verdict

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
        (port(), Verdict.HOLD),
        (port(source={"create_tap": False}), Verdict.HOLD),  # Booted before the option.
        (port(source={"vif_type": "unbound"}), Verdict.HOLD),  # While Nova marks it.
        (port(destination={"create_tap": False}), Verdict.NO_TAP),
        (port(destination={"vif_type": "vhostuser"}), Verdict.NO_TAP),
        (
            port(destination={"vif_type": "vhostuser", "create_tap": False}),
            Verdict.NO_TAP,
        ),
        (port(source={"host": "", "vif_type": "unbound"}), Verdict.CONTINUE),
        (port(source={"vif_type": "unbound"}, inactive=False), Verdict.CONTINUE),
        (port(destination={"vif_type": "unbound"}), Verdict.CONTINUE),
        (port(destination={"vif_type": "binding_failed"}), Verdict.CONTINUE),
        (port(destination={"vif_type": "hw_veb"}), Verdict.CONTINUE),
        (port(destination={"vnic_type": "direct"}), Verdict.CONTINUE),
        (port(inactive=False), Verdict.CONTINUE),  # An evacuation.
        (port(source=UNMARKED), Verdict.ASK_NOVA),  # Live, cross-cell or a leftover.
        (port(source={"migrating_to": "a"}), Verdict.ASK_NOVA),
        (port(source={"migrating_to": "c"}), Verdict.ASK_NOVA),
        (port(source=UNMARKED, inactive=False), Verdict.CONTINUE),  # A boot.
        (port(source=UNMARKED | {"host": ""}), Verdict.CONTINUE),
        (port(source=UNMARKED, destination={"create_tap": False}), Verdict.CONTINUE),
    ],
)
def test_the_table(case, expected):
    assert verdict(case) is expected


@pytest.mark.parametrize("create_tap", [True, False])
@pytest.mark.parametrize("source", [{}, UNMARKED])
def test_another_drivers_port_is_not_ours(source, create_tap):
    theirs = port(
        source=source,
        destination={"drivers": ("openvswitch",), "create_tap": create_tap},
    )
    assert verdict(theirs) is Verdict.CONTINUE
