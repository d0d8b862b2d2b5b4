import pytest

from neutron_ovn_migration.chassis.switch.pipeline import respelt
from neutron_ovn_migration.ovn.lookups import LogicalFlow


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("ip4.src == 10.0.0.3/32 && x", "ip4.src == 10.0.0.3 && x"),
        ("ip6.src == FD00:0::1A/128;", "ip6.src == fd00::1a;"),
        ("eth.src = 02:FF:00:00:00:0C; next;", "eth.src = 02:ff:00:00:00:0c; next;"),
        ("ip4.src == 10.0.0.0/8", "ip4.src == 10.0.0.0/8"),
        ("ip6.src == fd00::/32", "ip6.src == fd00::/32"),
        ('is_chassis_resident("02:FF:00:00:00:0C")', None),
        ("xreg0[0..47] = 999.0.0.1", None),
    ],
)
def test_an_address_has_one_spelling_and_a_name_keeps_its_own(given, wanted):
    (flow,) = respelt([LogicalFlow("", "", 0, 0, given, given)])
    assert flow.match == flow.actions == (wanted or given)
