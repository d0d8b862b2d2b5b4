import json

from tests.support.command import run


def test_a_real_guest_is_silent_for_less_time_after_the_barrier(as_root):
    done = run("demo", "--qemu", "--json")
    assert done.returncode == 0, done.stderr
    _, at_the_claim, when_ready = json.loads(done.stdout)["runs"]
    assert 0 < when_ready["silence_seconds"] < at_the_claim["silence_seconds"]
