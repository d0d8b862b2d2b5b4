"""A python-ovs in which a private name has changed."""

import re
import shutil
from pathlib import Path

import ovs
import pytest

from tests.support.command import remotes, run, the_one_error
from tests.support.steps import claim


@pytest.fixture
def wait_without(sim, tmp_path):
    """Run `port wait` on a copy of python-ovs in which a name is another."""

    def wait(name):
        copy = shutil.copytree(Path(ovs.__file__).parent, tmp_path / "ovs")
        for path in copy.rglob("*.py"):
            path.write_text(re.sub(rf"\b{name}\b", f"{name}2", path.read_text()))
        claim(sim, "p")
        with sim.simulated.acknowledging():
            flags = ["--timeout", 10, *remotes(sim)]
            return run("port", "wait", "p", *flags, PYTHONPATH=str(tmp_path))

    return wait


@pytest.mark.parametrize(
    "name", ["_last_seqno", "_session", "_min_index", "__check_server_db", "_table"]
)
def test_a_needed_name_is_missed_at_the_start(wait_without, name):
    line = the_one_error(wait_without(name), 2)
    assert "python-ovs lacks" in line
    assert name in line


@pytest.mark.parametrize("name", ["_data", "_uuid_to_row", "received_bytes"])
def test_one_that_only_saves_time_is_done_without(wait_without, name):
    assert "p: ready" in wait_without(name).stdout
