import pytest

from neutron_ovn_migration.openstack.bindings import why_keep
from neutron_ovn_migration.openstack.compute import Server


@pytest.mark.parametrize(
    ("server", "migrations", "kept"),
    [
        (Server("ACTIVE", None, "a"), ["completed", "error"], False),
        (Server("SHUTOFF", None, "a"), [], False),
        (Server("ACTIVE", None, "a"), ["finished"], True),
        (Server("ACTIVE", None, "a"), ["a-new-status"], True),
        (Server("ACTIVE", "migrating", "a"), [], True),
        (Server("VERIFY_RESIZE", None, "a"), [], True),
        (Server("UNKNOWN", None, "a"), [], True),
        (Server("ACTIVE", None, None), [], True),
        (Server("ACTIVE", None, "B.example.org"), [], True),
        (None, [], True),
    ],
)
def test_which_inactive_bindings_are_kept(server, migrations, kept):
    assert bool(why_keep("b", server, migrations)) == kept
