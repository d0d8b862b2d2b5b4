import contextlib

import pytest

from neutron_ovn_migration.lab import LabError
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from tests.kubevirt.world import LEASE, World, install


@pytest.fixture(scope="session")
def shared_kube():
    with Kubernetes() as kube:
        yield install(kube)


@pytest.fixture
def kube(shared_kube):
    yield shared_kube
    with contextlib.suppress(LabError):
        shared_kube.call("DELETE", LEASE)


def _world(kube, lab, cleanup):
    world = World(kube, lab, cleanup)
    cleanup.callback(world.clear)
    return world


@pytest.fixture
def world(kube, ovn_lab_factory, cleanup):
    """Simulated chassis on the nodes a, b and c, with names of their own."""
    lab = ovn_lab_factory(())
    for node in "abc":
        lab.simulated.add(f"id-{node}", hostname=node)
        lab.simulated.acknowledge(f"id-{node}", lab.sb_generation)
    return _world(kube, lab, cleanup)


@pytest.fixture
def real(kube, ovn_lab_factory, cleanup):
    """Real ovn-controllers on the nodes a, b and c."""
    return _world(kube, ovn_lab_factory(("a", "b", "c")), cleanup)
