"""The RowEvents that the engine runs on.

ovsdbapp matches on the connection's thread, where rows are consistent and
updates come in order, but where nothing may block. A host's handler calls `run`
later, on a thread that all of its events share. So each event here has two
callbacks: `record` gets plain values at the match, and `wake` is called by `run`.
"""

import time
from collections.abc import Callable, Hashable

from ovsdbapp.backend.ovs_idl import event as ovsdbapp_event

from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ovn.placement import REQUESTED
from neutron_ovn_migration.ovn.rows import copy_binding, is_vm_port
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovn.state import Binding
from neutron_ovn_migration.ovsdb.compat import Row, members, single, table_of

_CREATE, _UPDATE, _DELETE = "create", "update", "delete"


class _WakingEvent(ovsdbapp_event.RowEvent):
    def __init__(
        self, events: tuple[str, ...], table: str, wake: Callable[[], object]
    ) -> None:
        super().__init__(events, table, None)
        self._wake = wake

    @property
    def key(self) -> Hashable:
        # ovsdbapp drops an event that equals one it has, such as another engine's.
        return id(self)

    def matches(self, event: str, row: Row, old: Row = None) -> bool:
        # The base class formats each matched row for a log line, even unwanted.
        return (
            table_of(row) == self.table
            and event in self.events
            and bool(self.match_fn(event, row, old))
        )

    def run(self, event: str, row: Row, old: Row) -> None:
        self._wake()


class PortBindingChassisUpdateEvent(_WakingEvent):
    """Any change to a VM port that has, or just had, an additional chassis.

    Creations count, since after a reconnect every change may arrive as one.
    """

    def __init__(
        self,
        wake: Callable[[], object],
        *,
        record: Callable[[Binding], object] | None = None,
    ) -> None:
        super().__init__((_CREATE, _UPDATE, _DELETE), "Port_Binding", wake)
        self._record = record

    def match_fn(self, event: str, row: Row, old: Row) -> bool:
        requested, claimed = "requested_additional_chassis", "additional_chassis"
        columns = (requested, claimed, "parent_port", "type")
        # `old` has only the columns that changed. A deleted row's references
        # may be gone with it, so it cannot say whether it was migrating.
        relevant = (
            event == _DELETE
            or members(row, requested)
            or members(row, claimed)
            or any(hasattr(old, column) for column in columns)
        )
        if not relevant:
            return False
        if self._record:
            if event != _DELETE and is_vm_port(row):
                self._record(copy_binding(row))
            else:
                port = single(row, "logical_port")
                self._record(Binding(row=str(row.uuid), port=port))
        return True


class WaitForChassisNbCfgEvent(_WakingEvent):
    """Fires once, when `chassis` reports `generation` or a later one.

    Like any RowEvent it sees only changes, so watch it before the bump. After
    `timeout` seconds it can no longer fire, and leaves its handler with the
    next change to any Chassis_Private row.
    """

    ONETIME = True

    def __init__(
        self,
        chassis: str,
        generation: int,
        wake: Callable[[], object],
        *,
        record: Callable[[str, int], object] | None = None,
        timeout: float = Settings.ready_timeout,
    ) -> None:
        super().__init__((_CREATE, _UPDATE), "Chassis_Private", wake)
        self.chassis = chassis
        self.generation = generation
        self._record = record
        self._expires = time.monotonic() + timeout
        # ovsdbapp removes a ONETIME event only after `run`; until then it
        # would match again.
        self._matched = False
        self._owes_wake = False

    @property
    def spent(self) -> bool:
        """Whether it has fired or expired."""
        return self._matched or time.monotonic() >= self._expires

    def match_fn(self, event: str, row: Row, old: Row) -> bool:
        if self._matched:
            return False
        if not self.spent:
            reported = single(row, "nb_cfg")
            if single(row, "name") != self.chassis or reported < self.generation:
                return False
            self._owes_wake = True
            if self._record:
                self._record(self.chassis, reported)
        self._matched = True
        return True

    def run(self, event: str, row: Row, old: Row) -> None:
        if self._owes_wake:
            self._owes_wake = False
            super().run(event, row, old)


class TableEvent(_WakingEvent):
    """Passes some kinds of change in one table to `record`, which says whether to wake."""

    def __init__(
        self,
        table: str,
        events: tuple[str, ...],
        wake: Callable[[], object],
        record: Callable[[str, Row, Row], bool],
    ) -> None:
        super().__init__(events, table, wake)
        self._record = record

    def match_fn(self, event: str, row: Row, old: Row) -> bool:
        return self._record(event, row, old)


class RequestedChassisEvent(_WakingEvent):
    """Names each NB port whose `requested-chassis` has two chassis, or just had."""

    #: Neutron gives such an event to every worker, not only to the row's own.
    GLOBAL = True

    def __init__(self, record: Callable[[str], object]) -> None:
        super().__init__((_CREATE, _UPDATE), PORTS, lambda: None)
        self._record = record

    def match_fn(self, event: str, row: Row, old: Row) -> bool:
        if event == _UPDATE and not hasattr(old, "options"):
            return False
        rows = [row, old] if event == _UPDATE else [row]
        if any("," in each.options.get(REQUESTED, "") for each in rows):
            self._record(row.name)
        return False  # Nothing is left for the host's event thread.
