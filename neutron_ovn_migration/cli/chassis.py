"""`chassis agent` and `chassis interfaces`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output
from neutron_ovn_migration.cli.common import (
    Commands,
    add_command,
    add_kubeconfig_flag,
    add_service,
    load_configuration,
    note,
    print_json,
)
from neutron_ovn_migration.core.errors import ConfigError

if TYPE_CHECKING:
    from neutron_ovn_migration.conf.configuration import Configuration
    from neutron_ovn_migration.service.process import Service


_USES = ("ovs", "ovn_migration_chassis")


def register(commands: Commands) -> None:
    jobs = commands.add_parser("chassis", help="work on a hypervisor").add_subparsers(
        title="jobs", metavar="JOB", required=True
    )
    agent = add_service(
        jobs,
        "agent",
        _build,
        _USES,
        "relay acknowledgements, provision metadata and report flaps, until stopped",
        "chassis agent --config-file /etc/neutron-ovn-migration/chassis.conf",
    )
    interfaces = add_command(
        jobs,
        "interfaces",
        _interfaces,
        "say which of Kube-OVN's interfaces are orphans",
        "chassis interfaces --ovs unix:/run/openvswitch/db.sock --kubeconfig FILE",
    )
    for parser in (agent, interfaces):
        parser.add_argument(
            "--ovs", metavar="REMOTE", help="else [ovs] ovsdb_connection"
        )
    add_kubeconfig_flag(interfaces)
    interfaces.add_argument(
        "--node", help="this node's name; else external_ids:hostname"
    )
    interfaces.add_argument("--apply", action="store_true", help="delete the orphans")
    interfaces.add_argument(
        "--grace",
        type=float,
        default=10,
        metavar="SECONDS",
        help="how long --apply waits before its second look (default: %(default)s)",
    )


def _build(arguments: argparse.Namespace, configuration: "Configuration") -> "Service":
    from neutron_ovn_migration.chassis.agent import ChassisAgent, Parts

    conf, switch = configuration.conf, configuration.switch(arguments.ovs)
    options = {**conf.ovn_migration, **conf.ovn_migration_chassis}
    parts = Parts(**{f.name: options[f.name] for f in dataclasses.fields(Parts)})
    if not parts.need_southbound:
        return ChassisAgent(switch, switch.databases, parts)
    return ChassisAgent(switch, configuration.southbound(arguments.sb), parts)


def _interfaces(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.core.settings import check_seconds
    from neutron_ovn_migration.kubevirt.api import Api
    from neutron_ovn_migration.kubevirt.interfaces import Collector

    check_seconds("--grace", arguments.grace, allow_zero=True)
    configuration = load_configuration(arguments, *_USES, "ovn_migration_kubevirt")
    switch = configuration.switch(arguments.ovs)
    api = Api(configuration.kubeconfig(arguments.kubeconfig), switch.databases.timeout)
    collector = Collector(switch, api, arguments.node)
    judged = collector.judge()
    orphans = [each.name for each in judged if each.verdict == "orphan"]
    if orphans and arguments.apply:
        note(
            f"Plan: delete {', '.join(orphans)}, if still orphans in {arguments.grace:g} s"
        )
        judged = collector.delete(judged, arguments.grace)
    rows = [each.as_dict() for each in judged]
    if arguments.json:
        error = {"error": str(collector.failure)} if collector.failure else {}
        print_json({"node": collector.node, "interfaces": rows, **error})
    else:
        output.table(
            ["Interface", "Pod", "Verdict", "Why"], [list(r.values()) for r in rows]
        )
        if orphans and not arguments.apply:
            note("Nothing was changed; add --apply to delete the orphans.")
    if collector.failure:
        note(f"Everything is kept: {collector.failure}")
        return 2 if isinstance(collector.failure, ConfigError) else 3
    return 0
