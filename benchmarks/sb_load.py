"""What the Neutron driver's engine costs the Southbound server in a large cloud."""

import statistics
import time
from pathlib import Path

from benchmarks.measure import Result, spread
from benchmarks.rig import Contender, add_bindings, contender, fill
from neutron_ovn_migration.lab import Lab, wait_until
from neutron_ovn_migration.ovsdb.operations import select, update

_PORTS, _CHASSIS, _SAMPLES = 50_000, 500, 15
#: Seconds after the destination at which the other chassis answer.
_PEERS_LAG = 0.3


def sb_load() -> list[Result]:
    """The floor makes the same writes and no query, so the difference is ours."""
    seconds = {"driver": [], "floor": []}
    with Lab(()) as lab:
        lab.simulated.add("src", *(f"hv{n}" for n in range(_CHASSIS)))
        fill(lab, _PORTS - _CHASSIS)
        rows = _one_port_on_each_chassis(lab)
        for turn in range(3):
            for kind, samples in seconds.items():
                with contender(lab, kind) as program:
                    samples += [
                        _migrate(lab, program, rows[2 + turn * _SAMPLES + n])
                        for n in range(_SAMPLES // 3)
                    ]
    driver, floor = map(statistics.median, seconds.values())
    return [
        Result(
            "50,000 ports, 500 chassis: SB's CPU for the driver, ms a migration",
            (driver - floor) * 1000,
            60,
            {"seconds": {kind: spread(each) for kind, each in seconds.items()}},
        )
    ]


def _one_port_on_each_chassis(lab: Lab) -> list[list]:
    """They share a network, so every chassis is a peer. Returns their conditions."""
    names = [f"guest{n}" for n in range(_CHASSIS)]
    add_bindings(lab, names, 1, {})
    found = lab.sb.transact(select("Port_Binding", ["_uuid", "logical_port"]))
    uuids = {row["logical_port"]: row["_uuid"] for row in found[0]["rows"]}
    rows = [["_uuid", "==", uuids[name]] for name in names]
    lab.sb.transact(
        *(
            update("Port_Binding", {"chassis": lab.simulated._uuids[f"hv{n}"]}, row)
            for n, row in enumerate(rows)
        )
    )
    return rows


def _migrate(lab: Lab, program: Contender, row: list) -> float:
    """We play northd and the chassis. Returns the server's CPU time."""
    schedstat = Path(f"/proc/{lab.sb.leader().pid}/schedstat")
    destination, none = lab.simulated._uuids["hv1"], ["set", []]
    columns = ("requested_additional_chassis", "additional_chassis")
    before, began = lab.generation, int(schedstat.read_text().split()[0])
    for column in columns:
        lab.sb.transact(update("Port_Binding", {column: destination}, row))
    wait_until(lambda: lab.generation > before)
    generation = {"nb_cfg": lab.generation}
    lab.sb.transact(update("SB_Global", generation))
    lab.simulated.acknowledge("hv1", lab.generation)
    time.sleep(_PEERS_LAG)
    lab.sb.transact(update("Chassis_Private", generation))
    if not program.take(1, 10):
        raise RuntimeError("a port was not notified")
    lab.sb.transact(update("Port_Binding", dict.fromkeys(columns, none), row))
    time.sleep(0.7)
    return (int(schedstat.read_text().split()[0]) - began) / 1e9
