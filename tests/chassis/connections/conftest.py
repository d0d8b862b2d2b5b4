import pytest

from tests.chassis.connections.world import World


@pytest.fixture
def world(as_root, ovn_lab_factory, cleanup):
    return World(ovn_lab_factory(), cleanup)
