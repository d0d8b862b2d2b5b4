"""What the hold costs a migration, on this machine."""

import os
import statistics
import time
from datetime import datetime, timezone

from neutron_ovn_migration.lab import LabError, wait_until
from tests.kubelet.cluster import Cluster
from tests.kubelet.enclosure import NODE
from tests.kubelet.network import Network
from tests.kubelet.release import Release
from tests.kubelet.tenant import HOLD, RELEASED, Move, Tenant

MIGRATIONS = 12


def logged_at(move, container):
    """When it wrote its one line. A pod's status has only whole seconds."""
    line = wait_until(lambda: move.log(container, timestamps=True), "a line")
    stamp = datetime.strptime(line[:26], "%Y-%m-%dT%H:%M:%S.%f")
    return stamp.replace(tzinfo=timezone.utc).timestamp()


def observe(cluster, move, begin):
    """When a watch first shows the annotation and the phase Running, after `begin`."""
    versions, annotated = cluster.watch(move.vm.pods, move.launcher), None
    next(versions)
    began = time.time()
    begin()
    for pod in versions:
        if not annotated and RELEASED in pod["metadata"]["annotations"]:
            annotated = time.time()
        if pod["status"]["phase"] == "Running":
            return began, annotated, time.time()
    raise LabError(f"{move.launcher} did not run")


def after_the_release(cluster, tenant, number):
    move = tenant.migrate(plugged=False).held()
    # The kubelet looks at containers once a second, so meet it at every phase of that.
    time.sleep(2 + number / MIGRATIONS)
    _, annotated, running = observe(cluster, move, move.plug)
    ends = logged_at(move, HOLD), logged_at(move, "compute"), running
    move.end()
    await_deletion(move)
    return [end - annotated for end in ends]


def from_the_binding(cluster, tenant, number, held):
    """A VM with no port is released at once, even before its launcher has a node."""
    move = Move(cluster, tenant.vm(f"portless{number}", nics=0))
    move.launch()
    if move.has_hold != held:
        raise LabError(f"the policy has not treated {move.launcher} as expected")
    wait_until(lambda: move.is_released or not held, "the release")
    time.sleep(number / MIGRATIONS)
    began, _, running = observe(cluster, move, lambda: move.bind(NODE))
    move.end()
    await_deletion(move)
    return running - began


def await_deletion(move):
    """So that the kubelet has nothing else to do in the next round."""
    query = f"{move.vm.pods}?fieldSelector=metadata.name={move.launcher}"
    wait_until(lambda: not move.vm.call("GET", query)["items"], "the launcher to go")


def show(title, rows):
    load = os.getloadavg()[0]
    print(f"\n{title}, over {MIGRATIONS} migrations")
    print(f"(load {load:.1f} on {os.cpu_count()} cores)\n")
    print("| Seconds | Median | Range |\n| --- | --- | --- |")
    for name, times in rows.items():
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"| {name} | {statistics.median(times):.2f} | {spread} |", flush=True)


def main():
    with Cluster() as cluster, Network(cluster) as network:
        Release(cluster).install(mode="assist", hold={"enabled": True})
        tenant, other = (
            Tenant(cluster, network),
            Tenant(cluster, network, opts_in=False),
        )
        tenant.await_policy()
        (node,) = cluster.call("GET", "/api/v1/nodes")["items"]
        about = node["status"]["nodeInfo"]
        print(f"Kubelet {about['kubeletVersion']}, {about['containerRuntimeVersion']}")

        rounds = [after_the_release(cluster, tenant, n) for n in range(MIGRATIONS)]
        ends = ("The hold's script ends", "`compute` starts", "The API says `Running`")
        columns = zip(*rounds, strict=True)
        show("From the annotation", dict(zip(ends, columns, strict=True)))

        cluster.kubectl("cordon", NODE)  # Or the scheduler would bind the launchers.
        plain, early = [], []
        for number in range(MIGRATIONS):  # In turn, so that both meet the same load.
            plain.append(from_the_binding(cluster, other, number, held=False))
            early.append(from_the_binding(cluster, tenant, number, held=True))
        rows = {
            "No hold": plain,
            "A hold that was released before it started": early,
            "The difference": [b - a for a, b in zip(plain, early, strict=True)],
        }
        show("From the binding until `Running`", rows)


if __name__ == "__main__":
    main()
