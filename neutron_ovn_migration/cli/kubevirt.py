"""`kubevirt`."""

import argparse
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import (
    Commands,
    add_kubeconfig_flag,
    add_service,
)

if TYPE_CHECKING:
    from neutron_ovn_migration.conf.configuration import Configuration
    from neutron_ovn_migration.service.process import Service


def register(commands: Commands) -> None:
    parser = add_service(
        commands,
        "kubevirt",
        _build,
        ["notifiers", "ovn_migration_kubevirt"],
        "look after KubeVirt's migrations on Kube-OVN, until stopped",
        "kubevirt --kubeconfig ~/.kube/config --mode assist",
    )
    add_kubeconfig_flag(parser)
    parser.add_argument(
        "--mode",
        choices=("observe", "assist", "own"),
        help="else the config's, else observe, which writes nothing to OVN",
    )


def _build(arguments: argparse.Namespace, configuration: "Configuration") -> "Service":
    from neutron_ovn_migration.kubevirt.api import Api
    from neutron_ovn_migration.kubevirt.controller import Controller

    options = configuration.conf.ovn_migration_kubevirt
    databases = configuration.databases(arguments.nb, arguments.sb)
    return Controller(
        Api(configuration.kubeconfig(arguments.kubeconfig), databases.timeout),
        databases,
        mode=arguments.mode or options.mode,
        lease_namespace=options.lease_namespace,
        strategy=configuration.activation_strategy,
        notifiers=lambda: configuration.notifiers().values(),
        settings=configuration.settings,
    )
