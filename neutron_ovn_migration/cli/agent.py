"""`agent`."""

import argparse
import contextlib
import logging

from neutron_ovn_migration.cli.common import (
    Commands,
    Terminated,
    add_command,
    add_metrics_flag,
    load_configuration,
    print_json,
)

LOG = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "agent",
        _run,
        "watch OVN and notify, until stopped",
        "agent --config-file /etc/neutron-ovn-migration/agent.conf",
    )
    add_metrics_flag(parser)


def _run(arguments: argparse.Namespace) -> int:
    with contextlib.suppress(Terminated):
        _serve(arguments)
    if arguments.json:
        print_json({"stopped": True})
    return 0


def _serve(arguments: argparse.Namespace) -> None:
    import prometheus_client as prometheus

    from neutron_ovn_migration.cli import service, systemd
    from neutron_ovn_migration.readiness.metrics import MeasuredEngine

    configuration = load_configuration(arguments)
    engine = MeasuredEngine(
        configuration.databases(arguments.nb, arguments.sb),
        configuration.notifiers().values(),
        configuration.settings,
        registry := prometheus.CollectorRegistry(),
    )
    service.set_up_logging(configuration.conf)
    listen = arguments.metrics or configuration.conf.ovn_migration.metrics
    try:
        with service.metrics(listen, registry, engine.alive, engine.connections):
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
