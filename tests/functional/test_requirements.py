"""Installing the package beside an OpenStack release must change none of its libraries."""

from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PINS = sorted((Path(__file__).parents[1] / "constraints").glob("*.txt"))


@pytest.mark.parametrize("path", PINS, ids=lambda path: path.stem)
def test_a_releases_own_libraries_will_do(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    pinned = {canonicalize_name(n): v for n, v in (line.split("==") for line in lines)}
    ours = map(Requirement, metadata.requires("neutron-ovn-migration"))
    shared = [r for r in ours if not r.marker and canonicalize_name(r.name) in pinned]
    assert len(shared) >= 8
    assert [
        r for r in shared if pinned[canonicalize_name(r.name)] not in r.specifier
    ] == []
