"""The flags that say where a read-only command gets its evidence."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import (
    add_cloud_flag,
    add_kubeconfig_flag,
    load_configuration,
)
from neutron_ovn_migration.core.errors import ConfigError

if TYPE_CHECKING:
    from neutron_ovn_migration.diagnosis.collect.sources import Sources

#: A little over the 2 s at which newer OVN lets a port change hands.
OBSERVE = 2.5
_LONGEST_OBSERVE = 300


def add_flags(
    parser: argparse.ArgumentParser,
    *,
    observe: float = OBSERVE,
    snapshot: bool = True,
    hypervisor: bool = False,
) -> None:
    group = parser.add_argument_group("evidence")
    parser.set_defaults(from_snapshot=None, ovs=None, controller_log=None)
    parser.set_defaults(reads_hypervisor=hypervisor)
    group.add_argument(
        "--observe",
        type=float,
        default=observe,
        metavar="SECONDS",
        help="how long to watch for flaps and lags (default: %(default)s)",
    )
    add_cloud_flag(group)
    add_kubeconfig_flag(group)
    if snapshot:
        group.add_argument("--from-snapshot", metavar="FILE", help="read this, not OVN")
    if hypervisor:
        add_ovs(group)
        group.add_argument(
            "--controller-log",
            metavar="FILE",
            action="append",
            help="its ovn-controller log; repeat it for rotated ones",
        )


def add_login(parser: argparse.ArgumentParser) -> None:
    """Add the flag of a command that acts through Nova, and takes no other evidence."""
    parser.set_defaults(
        from_snapshot=None, ovs=None, controller_log=None, kubeconfig=None
    )
    parser.set_defaults(reads_hypervisor=False, observe=OBSERVE)
    add_cloud_flag(parser)


def add_ovs(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--ovs", metavar="REMOTE", help="a hypervisor's OVS database")


def add_underlay_mtu(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--underlay-mtu", type=int, metavar="BYTES", help="the MTU between the hosts"
    )


def of(arguments: argparse.Namespace) -> "Sources":
    from neutron_ovn_migration.diagnosis.collect.sources import Options, Sources

    if not 0 <= arguments.observe <= _LONGEST_OBSERVE:
        raise ConfigError(f"--observe must be from 0 to {_LONGEST_OBSERVE} seconds")
    if arguments.from_snapshot and (arguments.ovs or arguments.controller_log):
        raise ConfigError("--from-snapshot takes no other evidence")
    uses = ["nova", "neutron", "ovn_migration_kubevirt"]
    if arguments.reads_hypervisor or arguments.ovs:
        uses += ["ovs", "ovn_migration_chassis"]
    flags = {f.name: getattr(arguments, f.name) for f in dataclasses.fields(Options)}
    return Sources(load_configuration(arguments, *uses), Options(**flags))
