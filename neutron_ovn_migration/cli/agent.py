"""`agent`."""

import argparse

from neutron_ovn_migration.cli.common import Commands, add_service, load_configuration


def register(commands: Commands) -> None:
    add_service(
        commands,
        "agent",
        _serve,
        "watch OVN and notify, until stopped",
        "agent --config-file /etc/neutron-ovn-migration/agent.conf",
    )


def _serve(arguments: argparse.Namespace) -> None:
    import prometheus_client as prometheus

    from neutron_ovn_migration.cli import service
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
    with service.metrics(listen, registry, engine.alive, engine.connections):
        service.run(
            engine.start,
            engine.stop,
            lambda: engine.healthy,
            lambda: "Watching OVN" if engine.connected else "Reconnecting to SB",
        )
