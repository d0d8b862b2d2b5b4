"""`kubevirt`."""

import argparse

from neutron_ovn_migration.cli.common import (
    Commands,
    add_kubeconfig_flag,
    add_service,
    load_configuration,
)


def register(commands: Commands) -> None:
    parser = add_service(
        commands,
        "kubevirt",
        _serve,
        "look after KubeVirt's migrations on Kube-OVN, until stopped",
        "kubevirt --kubeconfig ~/.kube/config --mode assist",
    )
    add_kubeconfig_flag(parser)
    parser.add_argument(
        "--mode",
        choices=("observe", "assist", "own"),
        help="else the config's, else observe, which writes nothing to OVN",
    )


def _serve(arguments: argparse.Namespace) -> None:
    from neutron_ovn_migration.cli import service
    from neutron_ovn_migration.kubevirt.api import Api
    from neutron_ovn_migration.kubevirt.controller import Controller

    configuration = load_configuration(arguments)
    options = configuration.conf.ovn_migration_kubevirt
    databases = configuration.databases(arguments.nb, arguments.sb)
    controller = Controller(
        Api(arguments.kubeconfig or options.kubeconfig, databases.timeout),
        databases,
        mode=arguments.mode or options.mode,
        lease_namespace=options.lease_namespace,
        strategy=configuration.activation_strategy,
        notifiers=configuration.notifiers().values(),
        settings=configuration.settings,
    )
    service.set_up_logging(configuration.conf)
    listen = arguments.metrics or configuration.conf.ovn_migration.metrics
    with service.metrics(
        listen, controller.registry, controller.healthy, controller.connections
    ):
        service.run(
            controller.start,
            controller.stop,
            controller.healthy,
            lambda: "Watching VMs" if controller.in_charge else "Standing by",
        )
