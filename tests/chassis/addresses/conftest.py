import pytest

from tests.chassis.addresses.world import Internet


@pytest.fixture
def world(as_root, ovn_lab_factory, cleanup):
    return Internet(ovn_lab_factory(), cleanup)
