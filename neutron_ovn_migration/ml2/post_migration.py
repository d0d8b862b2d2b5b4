"""Sees a migration's end through, whether by activation or by rollback.

Neutron drives both `requested-chassis` and the port's status by single events,
which can be lost or overtaken at that moment. So for a while afterwards we
compare its database with OVN, and have its own driver repeat what is missing.
"""

import threading
from dataclasses import dataclass

from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.policy import NeutronPort
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: Seconds between the looks at one port.
PAUSES = (0.3, 0.3, 0.5, 1, 1, 2, 2, 4, 8, 16, 30)
#: The look, about 5 s in, from which a missing subport is worth a warning.
_SUBPORTS_DUE = 5
_CONFIRM_WITHIN = 1
#: For the worker that made the change.
_HEAD_START = 3


@dataclass
class _Ending:
    due: float
    #: Whether this worker made the change, and so reports on the trunk.
    ours: bool
    looks: int = 0
    #: Acting on the second look leaves Neutron's own threads time to.
    suspect: str | None = None
    absent: frozenset[str] | None = None
    arrived: bool = False


class PostMigrationSync:
    def __init__(self, neutron: NeutronAdapter) -> None:
        self._neutron = neutron
        self._lock = threading.Lock()
        self._sync: dict[str, _Ending] = {}

    # These three are safe on any thread; they only take a note.

    def changed_here(self, port: str, now: float) -> None:
        with self._lock:
            self._sync[port] = _Ending(now + PAUSES[0], ours=True)

    def migrating(self, port: str, now: float) -> None:
        """OVN may be the last to know that it is over."""
        with self._lock:
            self._sync.setdefault(port, _Ending(now + _HEAD_START, ours=False))

    def ended(self, port: str, now: float) -> None:
        """A long migration has used up the quick looks, so they start again."""
        with self._lock:
            known = self._sync.get(port)
            if not (known and known.ours):
                self._sync[port] = _Ending(now + _HEAD_START, ours=False)

    def look(self, now: float) -> None:
        with self._lock:
            due = {port: e for port, e in self._sync.items() if e.due <= now}
            for port, ending in due.items():
                ending.looks += 1
                if ending.looks < len(PAUSES):
                    ending.due = now + PAUSES[ending.looks]
                else:
                    del self._sync[port]
        ports = self._neutron.ports(due) if due else {}
        for port, ending in due.items():
            found = ports.get(port)
            if (
                found
                and found.active.bound
                and not (found.migrating_to or found.is_foreign)
            ):
                try:
                    self._settle(found, ending)
                except Exception:
                    LOG.exception("Cannot check the end of port %s's migration", port)
                if ending.suspect:
                    ending.due = min(ending.due, now + _CONFIRM_WITHIN)

    def _settle(self, port: NeutronPort, ending: _Ending) -> None:
        host, ovn = port.active.host, self._neutron.ovn_port(port.id)
        if ovn is None or port.active.vnic_type != "normal":
            return
        suspected, ending.suspect = ending.suspect, None

        def seen_twice(fault: str) -> bool:
            ending.suspect = fault
            return suspected == fault

        if set(ovn.requested_chassis.split(",")) != {host}:
            if seen_twice("placement"):
                LOG.warning(
                    "Neutron has port %s on %r, but OVN has requested-chassis=%r; "
                    "writing it again",
                    *(port.id, host, ovn.requested_chassis),
                )
                self._neutron.rewrite(port.id)
        elif port.status == "DOWN":
            if ovn.up and host in ovn.held_by and seen_twice("status"):
                LOG.info("Port %s is up on %r after its migration", port.id, host)
                self._neutron.bring_up(port.id)
        elif port.status == "ACTIVE":
            # Activation puts the trunk DOWN, which can land after its parent's rise.
            trunk = self._neutron.trunk_that_is_down(port.id)
            if trunk and seen_twice("trunk"):
                LOG.info("Trunk %s follows its parent %s to ACTIVE", trunk, port.id)
                self._neutron.bring_trunk_up(trunk)
        if ending.ours and not ending.arrived:
            self._report_subports(port, ending)

    def _report_subports(self, parent: NeutronPort, ending: _Ending) -> None:
        """The trunk's status follows its parent, so only OVN knows of these."""
        host, subports = parent.active.host, self._neutron.subports(parent.id)
        absent = frozenset(
            subport
            for subport in subports
            if not ((ovn := self._neutron.ovn_port(subport)) and ovn.up)
            or host not in ovn.held_by
        )
        if not absent:
            ending.arrived = True
            if subports:
                LOG.info("All subports of port %s are up on %r", parent.id, host)
        elif ending.looks > _SUBPORTS_DUE and absent != ending.absent:
            ending.absent = absent
            LOG.warning(
                "%d of %d subports of port %s have not arrived on %r: %s",
                *(
                    len(absent),
                    len(subports),
                    parent.id,
                    host,
                    " ".join(sorted(absent)),
                ),
            )
