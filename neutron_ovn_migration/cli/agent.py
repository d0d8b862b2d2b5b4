"""`agent`."""

import argparse
import contextlib
import logging

from neutron_ovn_migration.cli.common import (
    Commands,
    Terminated,
    add_command,
    load_configuration,
    print_json,
)

LOG = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    add_command(
        commands,
        "agent",
        _run,
        "watch OVN and notify, until stopped",
        "agent --config-file /etc/neutron-ovn-migration/agent.conf",
    )


def _run(arguments: argparse.Namespace) -> int:
    with contextlib.suppress(Terminated):
        _serve(arguments)
    if arguments.json:
        print_json({"stopped": True})
    return 0


def _serve(arguments: argparse.Namespace) -> None:
    from neutron_ovn_migration.cli import service, systemd
    from neutron_ovn_migration.readiness.engine import Engine

    configuration = load_configuration(arguments)
    engine = Engine(
        configuration.databases(arguments.nb, arguments.sb),
        configuration.notifiers().values(),
        configuration.settings,
    )
    service.set_up_logging(configuration.conf)
    try:
        service.start_when_reachable(engine.start)
        service.serve(
            lambda: engine.healthy,
            lambda: "Watching OVN" if engine.connected else "Reconnecting to SB",
        )
    except Terminated:
        LOG.info("Stopping")
        systemd.notify("STOPPING=1")
        raise
    finally:
        engine.stop()
