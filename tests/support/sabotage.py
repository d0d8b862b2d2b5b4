"""Breaks a supervised loop from inside."""

import contextlib
import threading

from neutron_ovn_migration.lab import wait_until

FAULTS = ("raise", "hang")


def loop_of(supervisor, job):
    return next(loop for loop in supervisor.loops if loop.job == job)


@contextlib.contextmanager
def broken(loop, fault):
    """Enters once the fault has struck."""
    struck, mended = threading.Event(), threading.Event()
    step, patience = loop.step, loop.patience

    def faulty():
        struck.set()
        if fault == "raise":
            raise RuntimeError("broken on purpose")
        mended.wait(120)
        return 0

    loop.step = faulty
    try:
        loop.wake()
        wait_until(struck.is_set, f"the loop to {loop.job}")
        loop.patience = 0.3
        yield
    finally:
        loop.step, loop.patience = step, patience
        mended.set()
