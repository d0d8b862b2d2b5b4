"""The engine's view of SB: a journal of observations, and the watchers."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.ovn.connections import Connections
from neutron_ovn_migration.ovn.events import (
    PortBindingChassisUpdateEvent,
    TableEvent,
    WaitForChassisNbCfgEvent,
)
from neutron_ovn_migration.ovn.reports import (
    FOLLOWED_FOR,
    VERSION,
    acks_enabled,
    report_in,
)
from neutron_ovn_migration.ovn.rows import copy_binding, is_vm_port
from neutron_ovn_migration.ovn.state import Binding, Observation
from neutron_ovn_migration.ovsdb.compat import (
    Row,
    current_session,
    mapping,
    members,
    server_of,
    single,
)


class Southbound:
    """Turns SB's changes into Observations. All but `close` need the connection's lock."""

    def __init__(
        self, connections: Connections, wake: Callable[[], None], settings: Settings
    ) -> None:
        self._connections = connections
        self._idl = connections.sb.idl
        self._wake = wake
        self._settings = settings
        self._journal: list[Observation] = []
        self._session: int | None = None
        self._private_rows: dict[str, Row] = {}
        self._watchers: dict[tuple[str, int], WaitForChassisNbCfgEvent] = {}
        # Destinations are followed from the request on, so that their rows are
        # here by the time of the claim.
        self._requested: dict[str, Binding] = {}
        self._followers: Counter[str] = Counter()
        self._followed: set[str] = set()
        #: Until when a former destination is followed, for what its agent measures.
        self._lingering: dict[str, float] = {}
        self._events = [
            PortBindingChassisUpdateEvent(wake, record=self._record_binding),
            TableEvent(
                "SB_Global", ("create", "update"), wake, self._record_generation
            ),
            TableEvent(
                "Chassis_Private",
                ("create", "update", "delete"),
                wake,
                self._record_private_row,
            ),
        ]
        connections.handler.watch_events(self._events)

    def close(self) -> None:
        self._connections.handler.unwatch_events(
            [*self._events, *self._watchers.values()]
        )

    @property
    def connected(self) -> bool:
        return current_session(self._idl) is not None

    @property
    def is_relay(self) -> bool:
        server = server_of(self._idl)
        return server is not None and bool(single(server, "model") == "relay")

    @property
    def migrating(self) -> dict[str, Binding]:
        return {binding.port: binding for binding in self._requested.values()}

    def take_journal(self) -> list[Observation]:
        journal, self._journal = self._journal, []
        return journal

    def take_reload(self) -> Observation | None:
        """Observe all of SB afresh, if the journal may have a gap since the last call."""
        session = current_session(self._idl)
        if session == self._session:
            return None
        self._private_rows = {row.name: row for row in self._rows("Chassis_Private")}
        bindings = [
            copy_binding(row)
            for row in self._rows("Port_Binding")
            if members(row, "requested_additional_chassis")
            or members(row, "additional_chassis")
            if is_vm_port(row)
        ]
        self._requested.clear()
        self._followers.clear()
        for binding in bindings:
            self._note_request(binding)
        self._session = session
        return self.look(self._followers, bindings)

    def distrust(self) -> None:
        """Make the next `take_reload` return everything."""
        self._session = None

    def look(
        self, chassis: Iterable[str], bindings: Iterable[Binding] = ()
    ) -> Observation:
        rows = {name: self._private_rows.get(name) for name in chassis}
        acks = {name: row and single(row, "nb_cfg") for name, row in rows.items()}
        said = {}
        if self._sees_reports:
            said = {n: mapping(row, "external_ids") for n, row in rows.items() if row}
        return self._observation(acks, bindings, said.items())

    def watch(self, wanted: set[tuple[str, int]]) -> None:
        """Keep one live watcher for each chassis and generation, and no other."""
        handler = self._connections.handler
        timeout = self._settings.ready_timeout
        for key, watcher in list(self._watchers.items()):
            if key not in wanted or watcher.spent:
                handler.unwatch_event(self._watchers.pop(key))
        for key in wanted - self._watchers.keys():
            watcher = self._watchers[key] = WaitForChassisNbCfgEvent(
                *key, self._wake, record=self._record_ack, timeout=timeout
            )
            try:
                handler.watch_event(watcher)
            except BaseException:
                del self._watchers[key]  # So that the next step tries again.
                raise
        now = time.monotonic()
        self._lingering = {k: end for k, end in self._lingering.items() if now < end}
        if self._followed != (names := {*self._followers, *self._lingering}):
            self._followed = names
            self._connections.follow(
                self._connections.sb, "Chassis_Private", self._followed
            )

    def _rows(self, table: str) -> Iterable[Row]:
        rows: Iterable[Row] = self._idl.tables[table].rows.values()
        return rows

    def _observation(
        self,
        acks: Mapping[str, int | None],
        bindings: Iterable[Binding] = (),
        external_ids: Iterable[tuple[str, Mapping[str, str]]] = (),
    ) -> Observation:
        """`external_ids` has those of Chassis_Private, each with its chassis."""
        row = next(iter(self._rows("SB_Global")), None)
        are_enabled = acks_enabled(mapping(row, "options") if row else {})
        return Observation(
            generation=single(row, "nb_cfg") if row else 0,
            acks_enabled=are_enabled,
            acks=acks,
            reports={name: report_in(ids, are_enabled) for name, ids in external_ids},
            bindings=tuple(bindings),
        )

    def _note_request(self, binding: Binding) -> None:
        if before := self._requested.pop(binding.row, None):
            for name in before.requested:
                self._followers[name] -= 1
                if not self._followers[name]:
                    del self._followers[name]
                    if self._has_agent(name):
                        self._lingering[name] = time.monotonic() + FOLLOWED_FOR
        if binding.requested:
            self._requested[binding.row] = binding
            self._followers.update(binding.requested.keys())

    def _has_agent(self, chassis: str) -> bool:
        row = self._private_rows.get(chassis)
        return bool(
            row and self._sees_reports and VERSION in mapping(row, "external_ids")
        )

    @property
    def _sees_reports(self) -> bool:
        """Whether Chassis_Private.external_ids is monitored, which a host need not do."""
        return "external_ids" in self._idl.tables["Chassis_Private"].columns

    # These run on the connection's thread, which holds the lock.

    def _record_binding(self, binding: Binding) -> None:
        self._note_request(binding)
        self._journal.append(self.look(binding.standing, [binding]))

    def _record_ack(self, chassis: str, value: int) -> None:
        self._journal.append(self._observation({chassis: value}))

    def _record_generation(self, event: str, row: Row, old: Row) -> bool:
        if event == "create":
            self.distrust()  # A reload, which a schema change makes with no reconnect.
        self._journal.append(self._observation({}))
        return True

    def _record_private_row(self, event: str, row: Row, old: Row) -> bool:
        name = single(row, "name")
        if event == "update":  # The watchers have nb_cfg, so this is for the reports.
            is_followed = name in self._followers or name in self._lingering
            if not (is_followed and hasattr(old, "external_ids")):
                return False
        else:
            if event == "create":
                self._private_rows[name] = row
            elif self._private_rows.get(name) is row:
                del self._private_rows[name]
            # A new row's value is a first sight, even under a name that we know.
            self._journal.append(self._observation({name: None}))
        self._journal.append(self.look([name]))
        return True
