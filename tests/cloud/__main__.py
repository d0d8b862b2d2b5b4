"""A whole OpenStack cloud on this machine. Needs root.

    test [ARGUMENT...]   run the tests with pytest, on the cloud that is up, or else on
                         a new one that ends with them
    figures NAME...      measure silences there: connections, floating,
                         floating_without_priorities, threshold
    up                   start whatever does not run, and leave it up
    on NODE COMMAND...   run a command on ctl, gw, hv1, hv2 or hv3; ctl has the admin's login
    down                 end it, and delete its folder

CLOUD_DIR names the folder. Keep it short, for the sockets' sake.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from neutron_ovn_migration.lab import namespace, programs
from tests.cloud.cloud import Cloud


def test(cloud, arguments):
    named = any(word.startswith("tests/") for word in arguments)
    argv = [sys.executable, "-m", "pytest", "--timeout=900", *arguments]
    argv += [] if named else ["tests/cloud"]
    # Only the network, so that the tests can still reach the other nodes.
    return subprocess.call([*cloud.ctl.enter("net"), *argv])


def figures(cloud, names):
    argv = [sys.executable, "-W", "ignore", "-m", "tests.cloud.figures", *names]
    return subprocess.call([*cloud.ctl.enter("net"), *argv])


def main(command="", *arguments):
    if command in ("help", "-h", "--help"):
        return print(__doc__)
    ovn = Path(programs.require("ovsdb-client")).parent
    os.environ["PATH"] += f":{ovn}:/usr/sbin:/sbin"
    if why := namespace.why_unavailable():
        return f"The cloud cannot run here: {why}"
    cloud = Cloud(os.environ.get("CLOUD_DIR") or "/var/tmp/ovn-migration-cloud")
    if command == "up":
        return cloud.up()
    if command == "on" and arguments[1:] and arguments[0] in cloud.nodes:
        return subprocess.call([*cloud.nodes[arguments[0]].enter(), *arguments[1:]])
    if command == "down":
        cloud.down()
        if (cloud.home / "done").is_dir():  # So it is ours.
            shutil.rmtree(cloud.home)
        return None
    if not (job := {"test": test, "figures": figures}.get(command)):
        return __doc__
    was_up, code = cloud.ctl.pid, 1
    try:
        cloud.up()
        return (code := job(cloud, arguments))
    finally:
        if not (was_up or code):
            main("down")
        elif not was_up:
            cloud.down()
            print(f"The logs are in {cloud.home}; 'down' deletes them", file=sys.stderr)


sys.exit(main(*sys.argv[1:]))
