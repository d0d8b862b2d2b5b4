"""Tells the compute layer when OVN is ready for a live-migrating port.

Only the names in `__all__`, here and in `lab`, and the lab's fixtures are public.
They are imported on first use, so that the command's `--help` stays quick.
"""

import importlib
from typing import TYPE_CHECKING

_HOMES = {
    "core.errors": (
        "ConfigError",
        "MigrationError",
        "RefusedError",
        "UnreachableError",
    ),
    "core.outcomes": ("MigrationEvent", "Outcome"),
    "core.settings": ("Settings",),
    "notifiers.base": (
        "BatchRejectedError",
        "DeliveryError",
        "Notifier",
        "Undelivered",
    ),
    "ovn.connections": ("HostConnections",),
    "ovn.events": ("PortBindingChassisUpdateEvent", "WaitForChassisNbCfgEvent"),
    "ovsdb.remotes": ("Databases", "Tls"),
    "readiness.engine": ("Engine",),
    "readiness.ports": (
        "PortChange",
        "finish_port",
        "prepare_port",
        "rollback_port",
        "wait_for_port",
    ),
}

__all__ = [
    "BatchRejectedError",
    "ConfigError",
    "Databases",
    "DeliveryError",
    "Engine",
    "HostConnections",
    "MigrationError",
    "MigrationEvent",
    "Notifier",
    "Outcome",
    "PortBindingChassisUpdateEvent",
    "PortChange",
    "RefusedError",
    "Settings",
    "Tls",
    "Undelivered",
    "UnreachableError",
    "WaitForChassisNbCfgEvent",
    "finish_port",
    "prepare_port",
    "rollback_port",
    "wait_for_port",
]

if TYPE_CHECKING:
    from neutron_ovn_migration.core.errors import (
        ConfigError,
        MigrationError,
        RefusedError,
        UnreachableError,
    )
    from neutron_ovn_migration.core.outcomes import MigrationEvent, Outcome
    from neutron_ovn_migration.core.settings import Settings
    from neutron_ovn_migration.notifiers.base import (
        BatchRejectedError,
        DeliveryError,
        Notifier,
        Undelivered,
    )
    from neutron_ovn_migration.ovn.connections import HostConnections
    from neutron_ovn_migration.ovn.events import (
        PortBindingChassisUpdateEvent,
        WaitForChassisNbCfgEvent,
    )
    from neutron_ovn_migration.ovsdb.remotes import Databases, Tls
    from neutron_ovn_migration.readiness.engine import Engine
    from neutron_ovn_migration.readiness.ports import (
        PortChange,
        finish_port,
        prepare_port,
        rollback_port,
        wait_for_port,
    )
else:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
