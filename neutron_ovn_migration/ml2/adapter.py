"""Every use of Neutron's internals, and the check that they are as we expect.

Neutron has no supported hook for `network-vif-plugged`. The rest of the driver
sees it only through this module, and only as plain values.
"""

import contextlib
import copy
import importlib
import inspect
import json
import threading
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timezone
from importlib import metadata
from types import SimpleNamespace
from typing import Any

from keystoneauth1 import adapter
from neutron_lib import context
from neutron_lib.db import api as db_api
from neutron_lib.db import standard_attr
from neutron_lib.plugins import directory
from oslo_config import cfg

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.ml2.policy import PLUGGED, HostBinding, NeutronPort
from neutron_ovn_migration.ml2.record import NovaEvent, OvnPort, Trunk
from neutron_ovn_migration.ovn.events import RequestedChassisEvent
from neutron_ovn_migration.ovn.placement import REQUESTED
from neutron_ovn_migration.ovn.rows import ACTIVATED, binding_of
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovsdb.compat import single
from neutron_ovn_migration.ovsdb.idl import between_batches
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: The oldest release that it attaches to, and the newest whose behaviour is tested.
OLDEST, NEWEST = 22, 29
#: The first release that can have Nova make a port's TAP before its guest comes.
FIRST_WITH_TAP = 28

_MONITOR = "neutron.plugins.ml2.drivers.ovn.mech_driver.ovsdb.ovsdb_monitor"
_METHODS = {
    "set_port_status_up": ["port_id"],
    "set_port_status_down": ["port_id"],
    "_ovn_update_port": [
        "plugin_context",
        "port",
        "original_port",
        "retry_on_revision_mismatch",
    ],
}

#: The columns that we read of Neutron's replicas.
_NB_COLUMNS = {PORTS: {"name", "type", "options", "up", "enabled"}}
_SB_COLUMNS = {
    "Chassis": {"name", "hostname"},
    "Chassis_Private": {"name", "nb_cfg"},
    "Port_Binding": {
        "logical_port",
        "options",
        "chassis",
        "additional_chassis",
        "requested_additional_chassis",
    },
}


class IncompatibleNeutronError(MigrationError):
    """This Neutron is not one that the driver can attach to."""


def release() -> int:
    return int(metadata.version("neutron").partition(".")[0])


def check_release() -> None:
    version = metadata.version("neutron")
    if release() < OLDEST:
        raise IncompatibleNeutronError(
            f"this is Neutron {version}; the driver needs {OLDEST} or later"
        )
    if release() > NEWEST:
        LOG.warning(
            "ovn-migration was tested up to Neutron %d, and this is %s. It attaches if "
            "Neutron's internals are as it expects",
            NEWEST,
            version,
        )


def is_api_worker(trigger: object) -> bool:
    """Whether this is what an API worker publishes AFTER_INIT with."""
    with _compatible():
        module = "neutron.api.wsgi" if release() >= 25 else "neutron.wsgi"
        service = importlib.import_module(module).WorkerService
    owner = getattr(trigger, "__self__", trigger)
    return owner is service or isinstance(owner, service)


class NeutronAdapter:
    """One API worker's access to Neutron: its hooks, its database and its replicas."""

    def __init__(self) -> None:
        """Find and check all that we need, and change nothing."""
        self._undo = contextlib.ExitStack()
        self._local = threading.local()
        self._plugin = directory.get_plugin()
        if not cfg.CONF.notify_nova_on_port_status_changes:
            raise IncompatibleNeutronError("notify_nova_on_port_status_changes is off")
        with _compatible():
            drivers = self._plugin.mechanism_manager.mech_drivers
            if "ovn" not in drivers:
                raise IncompatibleNeutronError(
                    "'ovn' is not among the mechanism_drivers"
                )
            self._ovn = drivers["ovn"].obj
            for name, expected in _METHODS.items():
                found = list(inspect.signature(getattr(self._ovn, name)).parameters)
                if found != expected:
                    raise IncompatibleNeutronError(
                        f"the OVN driver's {name} takes {found}"
                    )
            _require_call(self._plugin.get_port, "context", "port")
            _require_call(self._plugin.get_network, "context", "network")
            if trunks := directory.get_plugin("trunk"):
                _require_call(trunks.get_trunks, "context", "filters")
                _require_call(trunks.update_trunk, "context", "trunk", "changes")
            notifier = self._plugin.nova_notifier
            self._batcher = notifier.batch_notifier
            self._send = self._batcher.callback
            self._queue = self._batcher.queue_event
            self._stock = importlib.import_module(
                _MONITOR
            ).PortBindingChassisUpdateEvent
            port = importlib.import_module("neutron.db.models_v2").Port
            models = importlib.import_module("neutron.plugins.ml2.models")
            binding, level = models.PortBinding, models.PortBindingLevel
            self._port_model = port
            self._binding_model = binding
            self._joined = (binding, binding.port_id == port.id)
            attributes = standard_attr.StandardAttribute
            self._attributes = (attributes, attributes.id == port.standard_attr_id)
            self._levels = (
                level,
                (level.port_id == port.id) & (level.host == binding.host),
            )
            self._columns = (
                port.id,
                port.status,
                port.device_id,
                port.device_owner,
                attributes.revision_number,
                attributes.created_at,
                binding.status.label("binding_status"),
                binding.host,
                binding.vif_type,
                binding.vnic_type,
                binding.vif_details,
                binding.profile,
                level.driver,
            )
            self.compute = adapter.Adapter(
                notifier.session,
                service_type="compute",
                interface=cfg.CONF.nova.endpoint_type,
                region_name=cfg.CONF.nova.region_name,
            )

    # Changes to Neutron, all undone by `detach`.

    def filter_events(self, keep: Callable[[list[NovaEvent]], list[NovaEvent]]) -> None:
        """Pass each of Neutron's batches for Nova through `keep`.

        That runs on the thread which sends it, outside any SQL transaction.
        """

        def send(batch: list[NovaEvent]) -> None:
            try:
                batch = keep(batch)
            except Exception:
                LOG.exception("Cannot tell which ports migrate, so none is held back")
            if batch:
                self._send(batch)

        def queue(event: NovaEvent | None) -> None:
            muted = getattr(self._local, "muted", False)
            if not (muted and event and event.get("name") == PLUGGED):
                self._queue(event)

        self._batcher.callback = send
        self._batcher.queue_event = queue
        self._undo.callback(setattr, self._batcher, "callback", self._send)
        self._undo.callback(setattr, self._batcher, "queue_event", self._queue)

    # These need the OVN driver to have connected.

    def watch_requests(self, record: Callable[[str], None]) -> None:
        """Check Neutron's replicas, and have `record` told of NB's migrating ports."""
        with _compatible():
            nb, sb = self._ovn.nb_ovn, self._ovn.sb_ovn
            for database, tables in ((nb, _NB_COLUMNS), (sb, _SB_COLUMNS)):
                for table, columns in tables.items():
                    if missing := columns - database.tables[table].columns.keys():
                        raise IncompatibleNeutronError(
                            f"Neutron does not monitor {sorted(missing)} of {table}"
                        )
            self.ovn_port("any")
            handler = nb.idl.notify_handler
            event = RequestedChassisEvent(record)
            _require_call(handler.notify, "event", "row", "old", global_=True)
            handler.watch_event(event)
            self._undo.callback(handler.unwatch_event, event)

    def filter_claims(self, take: Callable[[str, list[str]], bool]) -> None:
        """Let Neutron handle a destination's claim only if `take` declines it."""
        with _compatible():
            handler = self._ovn.sb_ovn.idl.notify_handler
            with handler._lock:
                stock = [e for e in handler._watched_events if type(e) is self._stock]
            if len(stock) != 1:
                raise IncompatibleNeutronError(
                    f"{len(stock)} {self._stock.__name__}s are watched"
                )
            event = stock[0]
            self._handle_claim = stock[0].run
            _require_call(self._handle_claim, "event", "row", "old")

        def run(kind: str, row: Any, old: Any = None) -> None:
            is_claim = row.additional_chassis and hasattr(old, "additional_chassis")
            hosts = [chassis.hostname for chassis in row.additional_chassis]
            if not (is_claim and take(row.logical_port, hosts)):
                self._handle_claim(kind, row, old)

        event.run = run
        self._undo.callback(delattr, event, "run")
        # Neutron's waits for one chassis are equal, so it keeps just one of them. That
        # would lose the claims which are handed back to it together.
        if wait := getattr(
            importlib.import_module(_MONITOR), "WaitForChassisNbCfgEvent", None
        ):
            self._undo.callback(setattr, wait, "key", wait.key)
            wait.key = property(id)

    def spare_virtual_ports(self) -> None:
        """Keep Neutron from waiting for the host of a virtual port, which never has one.

        It would sleep for seconds in its event thread at each change of chassis, and both
        hosts take such a port from each other for as long as its parent migrates.
        """
        with _compatible():
            # Threads that start together each make a client, and the last one stays.
            clients = type(self._ovn._ovn_client)
            if not (stock := getattr(clients, "update_lsp_host_info", None)):
                return  # This release does not look for a port's host.
            _require_call(stock, "client", "context", "port", up=True)

        def update(client: Any, admin: Any, port: Any, up: bool = True) -> None:
            has_host = any(binding.host for binding in port.port_bindings)
            row = self._ovn.nb_ovn.lookup(PORTS, port.id, default=None)
            if has_host or not (up and row and row.type == "virtual"):
                stock(client, admin, port, up=up)

        clients.update_lsp_host_info = update
        self._undo.callback(setattr, clients, "update_lsp_host_info", stock)

    def replay_claim(self, port: str) -> None:
        """Have Neutron handle a claim that stands, as if it had just come."""
        sb = self._ovn.sb_ovn
        with sb.ovsdb_connection.lock:
            row = binding_of(sb.idl, port)
            if not (row and row.additional_chassis) or ACTIVATED in row.options:
                return
            row = SimpleNamespace(
                logical_port=port, additional_chassis=row.additional_chassis
            )
        self._handle_claim("update", row, SimpleNamespace(additional_chassis=[]))

    def detach(self) -> None:
        self._undo.close()

    # Reading.

    def ports(self, ids: Collection[str]) -> dict[str, NeutronPort]:
        """Read ports from the database that all workers share. Deleted ones are absent."""
        return self._query(self._port_model.id.in_(list(ids)))

    def ports_of(self, server: str) -> dict[str, NeutronPort]:
        return self._query(self._port_model.device_id == server)

    def migrating_ports(self) -> set[str]:
        """Find the ports that have an inactive binding. This scans all bindings."""
        binding = self._binding_model
        admin = context.get_admin_context()
        with db_api.CONTEXT_READER.using(admin):
            query = admin.session.query(binding.port_id)
            return {port for (port,) in query.filter(binding.status != "ACTIVE")}

    def trunk(self, parent: str) -> Trunk | None:
        if not (trunks := directory.get_plugin("trunk")):
            return None
        found = trunks.get_trunks(context.get_admin_context(), {"port_id": [parent]})
        if not found:
            return None
        subports = [subport["port_id"] for subport in found[0]["sub_ports"]]
        in_ovn = {name: self.ovn_port(name) for name in subports}
        return Trunk(found[0]["id"], found[0]["status"], in_ovn)

    def ovn_port(self, port: str) -> OvnPort | None:
        nb, sb = self._ovn.nb_ovn, self._ovn.sb_ovn
        with sb.ovsdb_connection.lock:
            binding = binding_of(sb.idl, port)
            holders = binding.chassis if binding else ()
            held_by = tuple(n for c in holders for n in (c.name, c.hostname))
            is_requested = bool(binding and binding.requested_additional_chassis)
        with nb.ovsdb_connection.lock:
            if (row := nb.lookup(PORTS, port, default=None)) is None:
                return None
            return OvnPort(
                requested_chassis=row.options.get(REQUESTED, ""),
                up=row.up == [True] and row.enabled != [False],
                held_by=held_by,
                is_requested=is_requested,
            )

    def generations(self) -> dict[str, int]:
        """What each chassis has acknowledged."""
        sb = self._ovn.sb_ovn
        with between_batches(sb.ovsdb_connection, 1) as readable:
            if not readable:
                raise UnreachableError("Neutron's Southbound connection is busy")
            rows = sb.tables["Chassis_Private"].rows.values()
            return {single(row, "name"): single(row, "nb_cfg") for row in rows}

    def chassis_on(self, host: str) -> str | None:
        sb = self._ovn.sb_ovn
        with sb.ovsdb_connection.lock:
            rows = sb.tables["Chassis"].rows.values()
            return next((row.name for row in rows if row.hostname == host), None)

    # Writing, as Neutron would.

    def release_event(self, event: NovaEvent) -> None:
        """Put a held event back into Neutron's own queue for Nova."""
        self._queue(event)

    def bring_up(self, port: str) -> None:
        """Set the port ACTIVE if OVN has it up, with no event for Nova."""
        if not self._is_up(port):
            return
        self._local.muted = True
        try:
            self._ovn.set_port_status_up(port)
        finally:
            self._local.muted = False
        if not self._is_up(port):  # We may have overtaken Neutron's own port-down.
            self._ovn.set_port_status_down(port)

    def bring_trunk_up(self, trunk: str) -> None:
        directory.get_plugin("trunk").update_trunk(
            context.get_admin_context(), trunk, {"trunk": {"status": "ACTIVE"}}
        )

    def write_update(self, update: Any) -> None:
        """Pass a PortContext on to OVN."""
        current, original = (
            copy.deepcopy(port) | {"network": update.network.current}
            for port in (update.current, update.original)
        )
        self._ovn._ovn_update_port(update.plugin_context, current, original, False)

    def rewrite(self, port: str) -> None:
        """Write the port to OVN as Neutron has it now, unless OVN's is newer."""
        admin = context.get_admin_context()
        current = dict(self._plugin.get_port(admin, port))
        current["network"] = self._plugin.get_network(admin, current["network_id"])
        self._ovn._ovn_update_port(admin, current, current, False)

    def _is_up(self, port: str) -> bool:
        found = self.ovn_port(port)
        return bool(found and found.up)

    def _query(self, condition: Any) -> dict[str, NeutronPort]:
        # Neutron's own get_port loads a dozen tables, and this is on the fast path.
        admin = context.get_admin_context()
        with db_api.CONTEXT_READER.using(admin):
            query = admin.session.query(*self._columns).select_from(self._port_model)
            query = query.join(*self._attributes).join(*self._joined)
            rows = query.outerjoin(*self._levels).filter(condition).all()
        levels: dict[tuple[str, str], list[Any]] = {}  # A binding has a row for each.
        for row in rows:
            levels.setdefault((row.id, row.host), []).append(row)
        active = []
        inactive: dict[str, list[HostBinding]] = {}
        for (port, _), rows in levels.items():
            if rows[0].binding_status == "ACTIVE":
                active.append((rows[0], _binding(rows)))
            else:
                inactive.setdefault(port, []).append(_binding(rows))
        return {
            row.id: NeutronPort(
                id=row.id,
                status=row.status,
                device_id=row.device_id,
                device_owner=row.device_owner,
                revision=row.revision_number,
                created_at=_seconds(row.created_at),
                active=binding,
                inactive=tuple(inactive.get(row.id, ())),
            )
            for row, binding in active
        }


def _seconds(utc: datetime | None) -> float:
    # A port from before Neutron kept these times has none.
    return utc.replace(tzinfo=timezone.utc).timestamp() if utc else 0


def _binding(levels: list[Any]) -> HostBinding:
    row = levels[0]
    return HostBinding(
        host=row.host,
        vif_type=row.vif_type,
        vnic_type=row.vnic_type,
        create_tap=json.loads(row.vif_details or "{}").get("ovs_create_tap") is True,
        migrating_to=json.loads(row.profile or "{}").get("migrating_to"),
        drivers=tuple(level.driver for level in levels if level.driver),
    )


def _require_call(function: Callable[..., Any], *arguments: str, **named: Any) -> None:
    """Raise TypeError unless the function can be called with such arguments."""
    try:
        inspect.signature(function).bind(*arguments, **named)
    except TypeError as error:
        raise TypeError(f"{function.__qualname__}: {error}") from None


@contextlib.contextmanager
def _compatible() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError, cfg.Error) as error:
        raise IncompatibleNeutronError(
            f"Neutron's internals have changed: {error!r}"
        ) from error
