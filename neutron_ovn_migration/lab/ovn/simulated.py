"""Chassis that exist only in SB: for large fleets, and for exact control.

They claim and acknowledge when told to, and install no flows.
"""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.lab.ovn.database import Database
from neutron_ovn_migration.ovsdb.operations import Json, as_map, insert, select, update


class SimulatedChassis:
    """All of a lab's simulated chassis, whose rows it writes as ovn-controller would."""

    def __init__(self, sb: Database) -> None:
        self._sb = sb
        self._uuids: dict[str, Json] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._uuids

    def add(
        self, *names: str, datapath_type: str = "system", hostname: str | None = None
    ) -> None:
        operations = []
        for i, name in enumerate(names):
            high, low = divmod(len(self._uuids) + i + 1, 256)
            encap = {
                "type": "geneve",
                "chassis_name": name,
                "ip": f"198.18.{high}.{low}",
            }
            chassis = {
                "name": name,
                "hostname": hostname or name,
                "encaps": ["named-uuid", f"e{i}"],
                "other_config": as_map({"datapath-type": datapath_type}),
            }
            private = {
                "name": name,
                "chassis": ["named-uuid", f"c{i}"],
                "nb_cfg_timestamp": int(time.time() * 1000),  # Neutron's sign of life.
            }
            operations += [
                insert("Chassis", chassis, f"c{i}"),
                insert("Encap", encap, f"e{i}"),
                insert("Chassis_Private", private),
            ]
        results = self._sb.transact(*operations)
        self._uuids.update(zip(names, (r["uuid"] for r in results[::3]), strict=True))

    def bind(self, chassis: str, *ports: str) -> None:
        """Make it the ports' main chassis, and their only one."""
        row = {"chassis": self._uuids[chassis], "additional_chassis": ["set", []]}
        self._write((port, row | {"up": True}) for port in ports)

    def claim(self, destinations: dict[str, str]) -> None:
        """Set each port's additional chassis, all in one transaction."""
        self._write(
            (port, {"additional_chassis": self._uuids[chassis]})
            for port, chassis in destinations.items()
        )

    def withdraw(self, *ports: str) -> None:
        self._write((port, {"additional_chassis": ["set", []]}) for port in ports)

    def acknowledge(self, chassis: str, generation: int) -> None:
        self._sb.transact(self._acknowledgement(chassis, generation))

    @contextlib.contextmanager
    def acknowledging(self) -> Iterator[None]:
        """Have all of them acknowledge every generation, for the length of a block."""
        done = threading.Event()

        def follow() -> None:
            while not done.wait(0.005):
                with contextlib.suppress(UnreachableError):
                    self._catch_up()

        thread = threading.Thread(target=follow, name="lab-fleet", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _catch_up(self) -> None:
        (current,), chassis = (
            result["rows"]
            for result in self._sb.transact(
                select("SB_Global", ["nb_cfg"]),
                select("Chassis_Private", ["name", "nb_cfg"]),
            )
        )
        if behind := [
            self._acknowledgement(row["name"], current["nb_cfg"])
            for row in chassis
            if row["name"] in self and row["nb_cfg"] != current["nb_cfg"]
        ]:
            self._sb.transact(*behind)

    def _acknowledgement(self, chassis: str, generation: int) -> Json:
        row = {"nb_cfg": generation, "nb_cfg_timestamp": int(time.time() * 1000)}
        return update("Chassis_Private", row, ["name", "==", chassis])

    def _write(self, rows: Iterable[tuple[str, Json]]) -> None:
        self._sb.transact(
            *(
                update("Port_Binding", row, ["logical_port", "==", port])
                for port, row in rows
            )
        )
