"""Run pytest, or the figures, inside a node that ends with them."""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.lab import namespace
from tests.kubelet import cgroups, contents, enclosure, machine


def job(arguments):
    if arguments == ["figures"]:
        return [sys.executable, "-m", "tests.kubelet.figures"]
    named = any(word.startswith("tests/") for word in arguments)
    pytest = [sys.executable, "-m", "pytest", "--timeout=600"]
    # These two write into the checkout, which is read-only in there.
    pytest += ["-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    return [*pytest, *arguments, *([] if named else ["tests/kubelet"])]


def main(arguments):
    if why := namespace.why_unavailable() or cgroups.why_unavailable():
        return f"The node cannot run here: {why}"
    contents.fetch()
    os.environ["PATH"] = contents.search_path()
    before = machine.state()
    home, code = Path(tempfile.mkdtemp("", "ovn-migration-node-", "/var/tmp")), 1
    try:
        code = enclosure.run(home, job(arguments))
    finally:
        shutil.rmtree(home / "lib" if code else home)
        if code:
            print(f"The node's logs are in {home / 'log'}", file=sys.stderr)
        if changes := machine.changes(before, machine.state()):
            print("The machine has changed:", *changes, sep="\n  ", file=sys.stderr)
    return code or int(bool(changes))


# So that these, like Ctrl-C, pass through the code that removes the cgroups.
for number in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.default_int_handler)
try:
    sys.exit(main(sys.argv[1:]))
except MigrationError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
