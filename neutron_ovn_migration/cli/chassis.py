"""`chassis agent` and `chassis interfaces`."""

import argparse
import dataclasses
import time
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


def register(commands: Commands) -> None:
    jobs = commands.add_parser("chassis", help="work on a hypervisor").add_subparsers(
        title="jobs", metavar="JOB", required=True
    )
    agent = add_service(
        jobs,
        "agent",
        _serve,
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


def _remote(arguments: argparse.Namespace, configuration: "Configuration") -> str:
    if remote := arguments.ovs or configuration.conf.ovs.ovsdb_connection:
        return str(remote)
    raise ConfigError("no OVS remote: give --ovs, or set [ovs] ovsdb_connection")


def _serve(arguments: argparse.Namespace) -> None:
    from neutron_ovn_migration.chassis.agent import ChassisAgent, Parts
    from neutron_ovn_migration.cli import service

    configuration = load_configuration(arguments)
    conf, remote = configuration.conf, _remote(arguments, configuration)
    options = {**conf.ovn_migration, **conf.ovn_migration_chassis}
    parts = Parts(**{f.name: options[f.name] for f in dataclasses.fields(Parts)})
    databases = configuration.southbound(
        arguments.sb if parts.need_southbound else remote
    )
    agent = ChassisAgent(remote, databases, parts)
    service.set_up_logging(conf)
    listen = arguments.metrics or conf.ovn_migration.metrics
    with service.metrics(listen, agent.registry, agent.healthy, agent.connections):
        service.run(
            agent.start, agent.stop, agent.healthy, lambda: "Watching the chassis"
        )


def _interfaces(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.core.settings import check_seconds
    from neutron_ovn_migration.kubevirt.api import Api
    from neutron_ovn_migration.kubevirt.interfaces import Collector
    from neutron_ovn_migration.ovn.schema import VSWITCH
    from neutron_ovn_migration.ovsdb.client import connect

    check_seconds("--grace", arguments.grace, allow_zero=True)
    configuration = load_configuration(arguments)
    local = configuration.southbound(_remote(arguments, configuration))
    kubeconfig = (
        arguments.kubeconfig or configuration.conf.ovn_migration_kubevirt.kubeconfig
    )
    api = Api(kubeconfig, local.timeout)
    with connect(local.sb, VSWITCH, local.timeout, local.tls) as ovs:
        collector = Collector(ovs, api, arguments.node)
        judged = collector.judge()
    orphans = [each.name for each in judged if each.verdict == "orphan"]
    if orphans and arguments.apply:
        note(
            f"Plan: delete {', '.join(orphans)}, if still orphans in {arguments.grace:g} s"
        )
        time.sleep(arguments.grace)
        with connect(local.sb, VSWITCH, local.timeout, local.tls) as ovs:
            collector = Collector(ovs, api, collector.node)
            judged = collector.delete(judged)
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
