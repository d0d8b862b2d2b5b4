import pytest


@pytest.fixture
def sim_and_dst(ovn_lab_factory):
    """A real "dst" on the dummy datapath, and a simulated "src"."""
    lab = ovn_lab_factory(("dst",), datapath="dummy")
    lab.simulated.add("src")
    return lab
