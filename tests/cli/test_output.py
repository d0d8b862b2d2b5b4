"""Output that cannot be written, and input that does not fit in memory."""

import resource
import subprocess

import pytest

from tests.support.command import COMMAND, environment, remotes, run, the_one_error


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("port", ["p", "missing"])
def test_a_full_standard_output(sim, port, flags):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, "port", "rollback", port, *flags, *remotes(sim)],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=environment(),
        )
    assert done.returncode
    assert "Traceback" not in done.stderr
    assert ("No space left" in done.stderr) == (port == "p" or bool(flags))


def test_a_name_that_the_terminal_cannot_encode(sim):
    sim.add_ports("vm-\u4e00", on="src")
    done = run(
        "port", "rollback", "vm-\u4e00", *remotes(sim), PYTHONIOENCODING="latin-1"
    )
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "vm-\\u4e00")


def test_a_snapshot_too_large_for_the_memory(tmp_path):
    head = '{"format":"neutron-ovn-migration-snapshot","version":1,'
    ports = ",".join(['{"name":""}'] * 4_000_000)
    (path := tmp_path / "huge").write_text(
        f'{head}"evidence":{{"taken_at":0,"ports":[{ports}]}}}}'
    )
    done = subprocess.run(
        [*COMMAND, "audit", "--from-snapshot", path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2),
    )
    path.unlink()
    assert "out of memory" in the_one_error(done, 2)
