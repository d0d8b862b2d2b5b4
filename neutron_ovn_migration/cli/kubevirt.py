"""`kubevirt`."""

import argparse
import os
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import (
    PROGRAM,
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
        hold=options.hold,
        namespace_selector=(options.namespace_selector or "").strip(),
        explain=_explain_command(
            arguments, databases.nb, databases.sb, options.lease_namespace
        ),
    )


def _explain_command(
    arguments: argparse.Namespace, nb: str, sb: str, namespace: str
) -> Callable[[str], str]:
    """Make the `explain` line for a VM, which finds OVN and Kubernetes as we do."""
    from neutron_ovn_migration.kubevirt.api import in_cluster

    files = [("--config-file", path) for path in arguments.config_file or ()]
    files += [("--config-dir", path) for path in arguments.config_dir or ()]
    flags = []
    for flag, given, used in (
        ("--nb", arguments.nb, nb),
        ("--sb", arguments.sb, sb),
    ):
        if given or not files:
            flags += [flag, used]
    if arguments.kubeconfig:
        files.append(("--kubeconfig", arguments.kubeconfig))
    for flag, path in files:
        flags += [flag, os.path.abspath(os.path.expanduser(path))]
    words = [PROGRAM, "explain", "--vm"]
    if in_cluster():
        words[:0] = ["kubectl", "-n", namespace, "exec", "deploy/ovn-migration", "--"]
    return lambda vm: shlex.join([*words, vm, *flags])
