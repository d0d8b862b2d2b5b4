"""What the fleet's `check` and `drain` cost, as the cloud grows."""

import contextlib
import os
import subprocess
import tempfile
import threading

import msgspec

from benchmarks.diagnosis_cost import cost_of
from benchmarks.measure import Result
from benchmarks.rig import fill
from neutron_ovn_migration.chassis.hypervisor import (
    Device,
    HostSettings,
    Hypervisor,
    Uplink,
)
from neutron_ovn_migration.lab import Lab
from neutron_ovn_migration.ovn import reports
from neutron_ovn_migration.ovsdb.operations import as_map, mutate, update
from tests.drain.nova import Nova
from tests.support.command import COMMAND, environment, remotes
from tests.support.http import Recorder

_CHASSIS, _PORTS, _SERVERS = 1_000, 100_000, (150, 1_500)


def fleet_check() -> list[Result]:
    """Every chassis has an agent's report, and a thread answers for those agents."""
    with Lab(()) as lab, contextlib.closing(Recorder()) as managers:
        names = ["src", *(f"hv{n}" for n in range(1, _CHASSIS))]
        lab.simulated.add(*names)
        fill(lab, _PORTS)
        _report(lab)
        managers.show_hosts(hosts=names)
        with _configuration(managers) as flags, _answering_roll_calls(lab):
            cost = cost_of(lab, "check", *flags)
    name = "1,000 chassis, 100,000 ports: the fleet's check"
    return [
        Result(f"{name}, CPU seconds", cost.cpu, 10),
        Result(f"{name}, MB", cost.megabytes, 150),
        Result(f"{name}, a database's CPU for one request", cost.longest_request, 0.5),
    ]


def drain_cpu() -> list[Result]:
    small, large = map(_drain, _SERVERS)
    details = {"cpu": dict(zip(_SERVERS, (small, large), strict=True))}
    return [Result("drain of 1,500 servers over 150: CPU", large / small, 11, details)]


def _drain(count: int) -> float:
    with Lab(()) as lab, contextlib.closing(Recorder()) as recorder:
        lab.simulated.add("src", "dst")
        nova = Nova(lab, recorder)
        for number in range(count):
            nova.boot(f"server-{number}")
        with _configuration(recorder) as flags, lab.simulated.acknowledging():
            argv = [
                *COMMAND,
                "drain",
                "src",
                "--parallel",
                "100",
                *flags,
                *remotes(lab),
            ]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(argv, env=environment(), **quiet) as process:
                _, status, usage = os.wait4(process.pid, 0)
    if status or "src" in nova.hosts().values():
        raise RuntimeError(f"the drain of {count} servers has failed")
    return round(usage.ru_utime + usage.ru_stime, 2)


@contextlib.contextmanager
def _configuration(recorder: Recorder):
    with tempfile.NamedTemporaryFile("w") as file:
        print(
            recorder.nova_config(),
            recorder.neutron_config(),
            sep="",
            file=file,
            flush=True,
        )
        yield ["--config-file", file.name]


def _report(lab: Lab) -> None:
    operations = []
    for encap in lab.sb.rows("Encap", ["chassis_name", "ip"]):
        name = encap["chassis_name"]
        settings = HostSettings(
            hostname=name,
            encap_types=("geneve",),
            encap_ips=(encap["ip"],),
            bridge_mappings=("public:br-ex",),
            bridges=("br-ex", "br-int"),
        )
        uplink = Uplink(
            network="public", bridge="br-ex", devices=(Device(name="bond0"),)
        )
        survey = Hypervisor(
            chassis=name, settings=settings, uplinks=(uplink,), switch="answers"
        )
        said = {
            reports.AGENT: "relay,verify",
            reports.VERSION: "1.0",
            reports.JOBS: "announce_addresses carry_connections libvirt_hook",
            reports.SURVEY: msgspec.json.encode(survey).decode(),
        }
        row = {"external_ids": as_map(said), "nb_cfg": lab.sb_generation}
        mappings = {"other_config": as_map({"ovn-bridge-mappings": "public:br-ex"})}
        operations += [
            update("Chassis_Private", row, ["name", "==", name]),
            update("Chassis", mappings, ["name", "==", name]),
        ]
    lab.sb.transact(*operations)


@contextlib.contextmanager
def _answering_roll_calls(lab: Lab):
    def answer() -> None:
        while not done.wait(1):
            change = [["external_ids", "delete", ["set", [reports.ROLL_CALL]]]]
            lab.sb.transact(mutate("Chassis_Private", change))

    done = threading.Event()
    (thread := threading.Thread(target=answer)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
