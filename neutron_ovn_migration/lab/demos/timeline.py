"""Times a migration's stages from a monitor of SB that owes the engine nothing."""

import contextlib
import threading
import time

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.lab.sandbox import TIMEOUT, LabError
from neutron_ovn_migration.ovn.rows import ACTIVATED
from neutron_ovn_migration.ovn.schema import SOUTHBOUND
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import Json, atoms
from neutron_ovn_migration.ovsdb.remotes import Remote

STAGES = ("requested", "claimed", "bumped", "acknowledged", "notified", "activated")


class Timeline:
    """The times at which one port's migration reaches each stage."""

    def __init__(self, lab: Lab, port: str, destination: str) -> None:
        self._port = port
        self._destination = destination
        self._times: dict[str, float] = {}
        self._changed = threading.Condition()
        self._baseline = lab.sb_generation
        remote = Remote("unix", lab.sb.leader().socket)
        self._client = Client(remote, SOUTHBOUND.name, TIMEOUT)
        self._thread = threading.Thread(
            target=self._run, name="lab-timeline", daemon=True
        )

    def __enter__(self) -> "Timeline":
        tables = {
            table: {"columns": list(SOUTHBOUND.columns[table])}
            for table in ("SB_Global", "Chassis_Private", "Port_Binding")
        }
        self._updates = self._client.monitor(tables, 10 * TIMEOUT)
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._client.interrupt()
        self._thread.join()
        self._client.close()

    def mark(self, stage: str) -> None:
        with self._changed:
            self._times.setdefault(stage, time.monotonic())
            self._changed.notify_all()

    def wait_for(self, stage: str) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: stage in self._times, TIMEOUT):
                raise LabError(f"the port was not {stage} within {TIMEOUT} s")

    def seconds(self) -> dict[str, float | None]:
        """The seconds from the request to each stage; None for one that did not happen."""
        with self._changed:
            start = self._times["requested"]
            times = dict(self._times)
        return {s: round(times[s] - start, 3) if s in times else None for s in STAGES}

    def _run(self) -> None:
        with contextlib.suppress(UnreachableError):
            for update in self._updates:
                for table, rows in update.items():
                    for change in rows.values():
                        if "new" in change:
                            self._see(table, change["new"])

    def _see(self, table: str, row: Json) -> None:
        if table == "Port_Binding":
            if row["logical_port"] != self._port:
                return
            if atoms(row["additional_chassis"]):
                self.mark("claimed")
            if ACTIVATED in dict(row["options"][1]):
                self.mark("activated")
        elif row["nb_cfg"] > self._baseline:
            if table == "SB_Global":
                self.mark("bumped")
            elif row["name"] == self._destination:
                self.mark("acknowledged")
