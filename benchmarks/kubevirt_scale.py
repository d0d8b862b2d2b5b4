"""The KubeVirt controller with 5,000 VMs, of which 100 migrate at once.

Real kube-apiserver, etcd, databases and ovn-northd; simulated chassis.
"""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import Result, resident_megabytes, spread
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.lab.kubernetes.kube_ovn import CNI_POLL
from neutron_ovn_migration.lab.kubernetes.kubevirt import Instance, Migration
from neutron_ovn_migration.ovsdb.operations import as_map
from tests.kubevirt.world import finish, install
from tests.support.command import Background, remotes

SIZES, MOVING = (0, 1_000, 5_000), 100
_PER_SWITCH = 250


def add_vms(kube: Kubernetes, lab: Lab, numbers: range) -> list[Instance]:
    for first in numbers[::_PER_SWITCH]:
        rows = {
            f"vm{n}.default": {
                "external_ids": as_map({"vendor": "kube-ovn", "pod": f"default/vm{n}"}),
                "options": as_map({"requested-chassis": "a"} if n % 2 else {}),
            }
            for n in range(first, first + _PER_SWITCH)
        }
        lab._insert_ports(f"subnet{first}", rows)
    with ThreadPoolExecutor(4) as pool:
        return list(
            pool.map(lambda n: Instance(kube, "default", f"vm{n}", "a"), numbers)
        )


@contextlib.contextmanager
def controller(kube: Kubernetes, lab: Lab):
    flags = ["--mode", "assist", "--kubeconfig", kube.ours, *remotes(lab)]
    running = Background(lab.folder / str(time.monotonic_ns()), "kubevirt", *flags)
    try:
        running.wait_for_log("Watching SB")
        time.sleep(5)  # For it to look at every VM.
        yield running
    finally:
        running.process.terminate()
        running.process.wait()


def versions(lab: Lab) -> set[tuple[str, str]]:
    rows = lab.nb.rows("Logical_Switch_Port", ["name", "_version"])
    return {(row["name"], row["_version"][1]) for row in rows}


def bind_all(lab: Lab, migrations: list[Migration]) -> list[float]:
    """From sending each pod's binding until NB's monitor shows its options."""
    sent, seen = {}, {}
    request = {"columns": ["name", "options"], "select": {"initial": False}}

    def bind() -> None:
        for migration in migrations:
            sent[f"{migration.vm.name}.default"] = time.monotonic()
            migration.bind("b")

    with lab.nb._connect() as nb, ThreadPoolExecutor(1) as pool:
        updates = nb.monitor({"Logical_Switch_Port": request}, 60)
        binding = pool.submit(bind)
        for update in updates:
            for change in update["Logical_Switch_Port"].values():
                if dict(change["new"]["options"][1]).get("requested-chassis") == "a,b":
                    seen.setdefault(change["new"]["name"], time.monotonic())
            if len(seen) == len(migrations):
                break
        binding.result()
    return [seen[port] - sent[port] for port in sent]


def kubevirt() -> list[Result]:
    with Kubernetes() as kube, Lab(()) as lab:
        install(kube)
        lab.simulated.add("a", "b")
        vms, megabytes = [], []
        for size in SIZES:
            vms += add_vms(kube, lab, range(len(vms), size))
            with controller(kube, lab) as running:
                megabytes.append(resident_megabytes(running.process.pid))
        idle = {f"{vm.name}.default" for vm in vms[MOVING:]}
        before = versions(lab)
        migrations = [Migration(vm) for vm in vms[:MOVING]]
        for migration in migrations:
            migration.launch()
        with controller(kube, lab):
            seconds = bind_all(lab, migrations)
        prepared = versions(lab)
        with controller(kube, lab):
            at_restart = len(versions(lab) - prepared)
            for migration in migrations:
                finish(migration)
            settled = ["options", "==", as_map({"requested-chassis": "b"})]
            wait_until(
                lambda: (
                    len(lab.nb.rows("Logical_Switch_Port", ["name"], settled)) == MOVING
                )
            )
        to_idle = len({name for name, _ in versions(lab) - before} & idle)
    per_vm = [(megabytes[i] - megabytes[0]) / SIZES[i] for i in (1, 2)]
    latency = spread(seconds)
    details = {"seconds": {"controller": latency}, "cni_poll": CNI_POLL}
    memory = {"megabytes": dict(zip(SIZES, megabytes, strict=True))}
    return [
        Result("KubeVirt: writes to idle VMs", to_idle, 0),
        Result("KubeVirt: writes at a restart", at_restart, 0),
        Result(
            "KubeVirt: memory a VM, 5,000 over 1,000",
            per_vm[1] / per_vm[0],
            1.1,
            memory,
        ),
        Result(
            "KubeVirt: binding to options, median seconds",
            latency["median"],
            0.1,
            details,
        ),
    ]
