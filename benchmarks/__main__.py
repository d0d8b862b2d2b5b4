"""Run the benchmarks, and write results.json, results.md and results.png.

Exits with 1 if a target is missed.
"""

import argparse
import importlib
import json
import os
import platform
import sys
from pathlib import Path

from benchmarks import report
from neutron_ovn_migration.lab import Lab

#: Each function's module, which is imported only if it is run.
BENCHMARKS = {
    "lone": "latency",
    "burst": "latency",
    "drain": "latency",
    "cpu": "footprint",
    "large_cloud": "footprint",
    "idle_agent": "footprint",
    "endurance": "footprint",
    "diagnosis": "diagnosis_cost",
    "fleet_check": "maintenance",
    "drain_cpu": "maintenance",
    "sb_load": "sb_load",
    "failover": "failover",
    "qemu": "real_chassis",
    "peer_lag": "real_chassis",
    "reports": "real_chassis",
    "hook": "hook",
    "heal": "hook",
    "hook_cpu": "hook",
    "kernel_entries": "connections",
    "userspace_entries": "connections",
    "neutron": "neutron_latency",
    "beside_stock": "beside_stock",
    "kubevirt": "kubevirt_scale",
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}")
    with Lab(()) as lab:
        machine = {"ovn": lab.version, "python": platform.python_version()}
    machine |= {"cores": os.cpu_count(), "processor": platform.machine()}
    arguments.output.mkdir(parents=True, exist_ok=True)
    results = []
    for name in arguments.names or BENCHMARKS:
        print(f"Running {name}", file=sys.stderr)
        module = importlib.import_module(f"benchmarks.{BENCHMARKS[name]}")
        results += [result.as_dict() for result in getattr(module, name)()]
        document = json.dumps(machine | {"results": results}, indent=1)
        (arguments.output / "results.json").write_text(document + "\n")
    (arguments.output / "results.md").write_text(report.table(results))
    report.plot(results, arguments.output / "results.png")
    print(report.table(results))
    return any(result["met"] is False for result in results)


sys.exit(main())
