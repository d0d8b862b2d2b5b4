"""The migrations in flight, each with its first finding."""

from collections.abc import Collection
from typing import Any

from neutron_ovn_migration.diagnosis.collect.ovn import Ovn
from neutron_ovn_migration.diagnosis.collect.sources import Sources
from neutron_ovn_migration.diagnosis.rules import questions
from neutron_ovn_migration.diagnosis.rules.evidence import Driver

#: Searching all of NB is dear, so a watch does it only once in this many rounds.
_WHOLE_EVERY = 30


class Status:
    """The rows of the `status` command, as of the last `refresh`."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.rows: list[dict[str, Any]] = []
        self.driver: Driver | None = None
        self.connected = False
        self._rounds = 0

    def refresh(self) -> None:
        case = self._sources.case(find=self._find, moving_vms=True)
        rows = []
        for port in case.vm_ports:
            vm = case.vm_of(port)
            if len(set(port.requested_chassis)) > 1 or (vm and vm.in_flight):
                findings = questions.progress(case, port)
                first = findings[0] if findings else None
                rows.append(
                    vars(questions.summary(case, port))
                    | {
                        "code": first and first.code,
                        "severity": first and first.severity,
                    }
                )
        self.rows = rows
        self.driver = case.evidence.driver

    def _find(self, ovn: Ovn) -> Collection[str]:
        whole = self._rounds % _WHOLE_EVERY == 0
        known = ovn.migrating_in_nb() if whole else {row["port"] for row in self.rows}
        self._rounds += 1
        return known | ovn.migrating_in_sb()
