"""`agent`."""

import argparse
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import Commands, add_service

if TYPE_CHECKING:
    from neutron_ovn_migration.conf.configuration import Configuration
    from neutron_ovn_migration.service.process import Service


def register(commands: Commands) -> None:
    add_service(
        commands,
        "agent",
        _build,
        ["notifiers"],
        "watch OVN and notify, until stopped",
        "agent --config-file /etc/neutron-ovn-migration/agent.conf",
    )


def _build(arguments: argparse.Namespace, configuration: "Configuration") -> "Service":
    from neutron_ovn_migration.readiness.engine_service import EngineService

    # An engine that tells Nova runs beside Neutron.
    tells_nova = "nova" in configuration.conf.ovn_migration.notifiers
    return EngineService(
        configuration.databases(arguments.nb, arguments.sb),
        lambda: configuration.notifiers().values(),
        configuration.settings,
        repeat_after=configuration.agent_down_time if tells_nova else None,
        neutron=configuration.clients()[0] if tells_nova else None,
    )
