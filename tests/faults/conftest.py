import os

import pytest

from tests.faults.campaign import Campaign
from tests.faults.standalone import Standalone


@pytest.fixture
def manager_class():
    """The Neutron one needs its own environment: `tox -e faults-driver`."""
    if os.environ.get("FAULTS_MANAGER") == "neutron":
        from tests.faults.neutron import Neutron

        return Neutron
    return Standalone


@pytest.fixture
def start(as_root, manager_class, cleanup):
    """Start a campaign, with code that breaks each engine or each chassis agent."""

    def start(engine="", agent="", **options):
        manager = manager_class(cleanup, engine)
        seed = int(os.environ.get("FAULTS_SEED", "1"))
        return Campaign(cleanup, manager, seed, sabotage=agent, **options)

    return start
