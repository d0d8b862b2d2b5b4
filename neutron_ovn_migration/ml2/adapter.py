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
from dataclasses import dataclass
from importlib import metadata
from types import SimpleNamespace
from typing import Any

from keystoneauth1 import adapter
from neutron_lib import context
from neutron_lib.db import api as db_api
from neutron_lib.plugins import directory
from oslo_config import cfg

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from neutron_ovn_migration.ovn.placement import REQUESTED
from neutron_ovn_migration.ovn.rows import ACTIVATED
from neutron_ovn_migration.ovn.schema import PORTS
from neutron_ovn_migration.ovsdb.compat import single
from neutron_ovn_migration.ovsdb.idl import between_batches
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: The releases whose behaviour we have tested. Names alone cannot show that.
RELEASES = (28, 29)
PLUGGED = "network-vif-plugged"

NovaEvent = dict[str, str]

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


class IncompatibleNeutronError(MigrationError):
    """This Neutron is not one that the driver can attach to."""


@dataclass(frozen=True)
class OvnPort:
    """What Neutron's own replicas of NB and SB say of a port."""

    requested_chassis: str
    up: bool
    #: The name and the host name of the chassis that holds it.
    held_by: tuple[str, ...]


def is_api_worker(trigger: object) -> bool:
    """Whether this is what an API worker publishes AFTER_INIT with."""
    owner = getattr(trigger, "__self__", trigger)
    kind = owner if isinstance(owner, type) else type(owner)
    return kind.__name__ == "WorkerService"


def check_release() -> None:
    version = metadata.version("neutron")
    release = int(version.partition(".")[0])
    if release < min(RELEASES):
        raise IncompatibleNeutronError(
            f"this is Neutron {version}; the driver needs {min(RELEASES)} or later"
        )
    if release > max(RELEASES):
        LOG.warning(
            "ovn-migration was tested up to Neutron %d, and this is %s. It attaches if "
            "Neutron's internals are as it expects",
            *(max(RELEASES), version),
        )


class NeutronAdapter:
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
            notifier = self._plugin.nova_notifier
            self._batcher = notifier.batch_notifier
            self._send, self._queue = self._batcher.callback, self._batcher.queue_event
            self._stock = importlib.import_module(
                _MONITOR
            ).PortBindingChassisUpdateEvent
            port = importlib.import_module("neutron.db.models_v2").Port
            models = importlib.import_module("neutron.plugins.ml2.models")
            binding, level = models.PortBinding, models.PortBindingLevel
            self._port_model, self._binding_model = port, binding
            self._joined = (binding, binding.port_id == port.id)
            self._levels = (
                level,
                (level.port_id == port.id) & (level.host == binding.host),
            )
            self._columns = (
                *(port.id, port.status, port.device_id, port.device_owner),
                *(binding.status, binding.host, binding.vif_type, binding.vnic_type),
                *(binding.vif_details, binding.profile, level.driver),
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

        self._batcher.callback, self._batcher.queue_event = send, queue
        self._undo.callback(setattr, self._batcher, "callback", self._send)
        self._undo.callback(setattr, self._batcher, "queue_event", self._queue)

    def filter_claims(self, take: Callable[[str, list[str]], bool]) -> None:
        """Neutron handles a destination's claim of a port only if `take` says no.

        Call it in an API worker, once the OVN driver has connected.
        """
        with _compatible():
            handler = self._ovn.sb_ovn.idl.notify_handler
            with handler._lock:
                stock = [e for e in handler._watched_events if type(e) is self._stock]
            if len(stock) != 1:
                raise IncompatibleNeutronError(
                    f"{len(stock)} {self._stock.__name__}s are watched"
                )
            self.ovn_port("any")
            self.is_requested("any")
        event, self._handle_claim = stock[0], stock[0].run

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
        """Neutron does not wait for the host of a virtual port, which never has one.

        It would sleep for seconds in its event thread at each change of chassis, and both
        hosts take such a port from each other for as long as its parent migrates.
        """
        with _compatible():
            client = self._ovn._ovn_client
            stock = client.update_lsp_host_info

        def update(admin: Any, port: Any, up: bool = True) -> None:
            has_host = any(binding.host for binding in port.port_bindings)
            row = self._ovn.nb_ovn.lookup(PORTS, port.id, default=None)
            if has_host or not (up and row and row.type == "virtual"):
                stock(admin, port, up=up)

        client.update_lsp_host_info = update
        self._undo.callback(delattr, client, "update_lsp_host_info")

    def replay_claim(self, port: str) -> None:
        """Have Neutron handle a claim that stands, as if it had just come."""
        sb = self._ovn.sb_ovn
        with sb.ovsdb_connection.lock:
            row = sb.lookup("Port_Binding", port, default=None)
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
        """From the database that all workers share. Deleted ports are absent."""
        return self._query(self._port_model.id.in_(list(ids)))

    def ports_of(self, server: str) -> dict[str, NeutronPort]:
        return self._query(self._port_model.device_id == server)

    def migrating_ports(self) -> dict[str, NeutronPort]:
        """Whether or not OVN has heard of it. This scans the bindings."""
        binding, admin = self._binding_model, context.get_admin_context()
        with db_api.CONTEXT_READER.using(admin):
            query = admin.session.query(binding.port_id).filter(
                binding.status != "ACTIVE"
            )
            ids = {port for (port,) in query}
        return self.ports(ids) if ids else {}

    def subports(self, port: str) -> list[str]:
        trunk = self._get_port(port).get("trunk_details") or {}
        return [subport["port_id"] for subport in trunk.get("sub_ports", ())]

    def trunk_that_is_down(self, parent: str) -> str | None:
        if not (trunks := directory.get_plugin("trunk")):
            return None
        wanted = {"port_id": [parent], "status": ["DOWN"]}
        found = trunks.get_trunks(context.get_admin_context(), wanted)
        return str(found[0]["id"]) if found else None

    def ovn_port(self, port: str) -> OvnPort | None:
        nb, sb = self._ovn.nb_ovn, self._ovn.sb_ovn
        with nb.ovsdb_connection.lock:
            row = nb.lookup(PORTS, port, default=None)
            if row is None:
                return None
            requested = row.options.get(REQUESTED, "")
            up = row.up == [True] and row.enabled != [False]
        with sb.ovsdb_connection.lock:
            row = sb.lookup("Port_Binding", port, default=None)
            held_by = [(c.name, c.hostname) for c in (row.chassis if row else ())]
        return OvnPort(requested, up, held_by[0] if held_by else ())

    def is_requested(self, port: str) -> bool:
        """Whether SB asks for a second chassis."""
        sb = self._ovn.sb_ovn
        with sb.ovsdb_connection.lock:
            row = sb.lookup("Port_Binding", port, default=None)
            return bool(row and row.requested_additional_chassis)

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

    def send(self, events: list[NovaEvent]) -> None:
        self._send(events)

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
        admin, current = context.get_admin_context(), self._get_port(port)
        current["network"] = self._plugin.get_network(admin, current["network_id"])
        self._ovn._ovn_update_port(admin, current, current, False)

    def _is_up(self, port: str) -> bool:
        found = self.ovn_port(port)
        return bool(found and found.up)

    def _get_port(self, port: str) -> dict[str, Any]:
        return dict(self._plugin.get_port(context.get_admin_context(), port))

    def _query(self, condition: Any) -> dict[str, NeutronPort]:
        # Neutron's own get_port loads a dozen tables, and this is on the fast path.
        admin = context.get_admin_context()
        with db_api.CONTEXT_READER.using(admin):
            query = admin.session.query(*self._columns).select_from(self._port_model)
            query = query.join(*self._joined).outerjoin(*self._levels)
            rows = query.filter(condition).all()
        drivers: dict[tuple[Any, ...], list[str]] = {}  # There is a row for each level.
        for *row, driver in rows:
            drivers.setdefault(tuple(row), []).extend(filter(None, [driver]))
        bindings = {row: _binding(levels, *row[5:]) for row, levels in drivers.items()}
        inactive: dict[str, list[HostBinding]] = {}
        for row, binding in bindings.items():
            if row[4] != "ACTIVE":
                inactive.setdefault(row[0], []).append(binding)
        return {
            port: NeutronPort(
                id=port,
                status=status,
                device_id=device_id,
                device_owner=device_owner,
                active=binding,
                inactive=tuple(inactive.get(port, ())),
            )
            for (
                port,
                status,
                device_id,
                device_owner,
                state,
                *_,
            ), binding in bindings.items()
            if state == "ACTIVE"
        }


def _binding(
    drivers: list[str],
    host: str,
    vif_type: str,
    vnic_type: str,
    details: str,
    profile: str,
) -> HostBinding:
    return HostBinding(
        host=host,
        vif_type=vif_type,
        vnic_type=vnic_type,
        create_tap=json.loads(details or "{}").get("ovs_create_tap") is True,
        migrating_to=json.loads(profile or "{}").get("migrating_to"),
        drivers=tuple(drivers),
    )


@contextlib.contextmanager
def _compatible() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError, cfg.Error) as error:
        raise IncompatibleNeutronError(
            f"Neutron's internals have changed: {error!r}"
        ) from error
