"""Run the node's programs."""

import subprocess

from neutron_ovn_migration.lab import LabError

#: Seconds for what takes a few of them on an idle machine.
PATIENCE = 180


def run(*argv, stdin=""):
    """Its output, or a LabError with all that it said."""
    argv = list(map(str, argv))
    done = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    if done.returncode:
        raise LabError(f"{argv} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout
