"""`chassis agent`, `chassis hook` and `chassis interfaces`."""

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
    reporting_writes,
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
        "answer libvirt's hook, relay acknowledgements and more, until stopped",
        "chassis agent --config-file /etc/neutron-ovn-migration/chassis.conf",
    )
    hook = jobs.add_parser("hook", help="install or remove libvirt's hook")
    steps = hook.add_subparsers(title="steps", metavar="STEP", required=True)
    for name, run, summary in (
        (
            "install",
            _install,
            "make libvirt's incoming migrations wait for their flows",
        ),
        ("remove", _remove, "remove that hook, and no other"),
    ):
        example = (
            f"chassis hook {name} --config-file /etc/neutron-ovn-migration/chassis.conf"
        )
        add_command(
            steps, name, run, summary, example, uses_databases=False
        ).add_argument(
            "--dir",
            default="/etc/libvirt/hooks/qemu.d",
            help="the folder of libvirt's QEMU hooks (default: %(default)s)",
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
    options = {**conf.ovn, **conf.ovn_migration, **conf.ovn_migration_chassis}
    parts = Parts(**{f.name: options[f.name] for f in dataclasses.fields(Parts)})
    if not parts.need_southbound:
        return ChassisAgent(switch, switch.databases, parts)
    if parts.manage_ports:
        databases = configuration.databases(arguments.nb, arguments.sb)
        return ChassisAgent(switch, databases, parts)
    return ChassisAgent(switch, configuration.southbound(arguments.sb), parts)


def _install(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.chassis.hook.install import install

    options = load_configuration(arguments, *_USES).conf.ovn_migration_chassis
    done = install(arguments.dir, options.state_dir)
    if arguments.json:
        print_json(vars(done))
    else:
        output.line(
            f"Wrote {done.path}" if done.changed else f"{done.path} is up to date"
        )
        output.line(
            "It is libvirt's first QEMU hook, so run 'systemctl reload libvirtd' "
            "(or virtqemud)."
            if done.reload_needed
            else "libvirt needs no reload, if it had a QEMU hook when it was last loaded."
        )
    if not options.libvirt_hook:
        note(
            f"It holds nothing until 'chassis agent' runs with libvirt_hook = true and "
            f"state_dir = {options.state_dir}"
        )
    if done.selinux_enforcing:
        note(
            "Warning: SELinux is enforcing. If it keeps libvirt from running the hook, no "
            "guest can start. Start a test guest now; 'chassis hook remove' undoes this."
        )
    return 0


def _remove(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.chassis.hook.install import remove

    path, changed = remove(arguments.dir)
    if arguments.json:
        print_json({"path": path, "changed": changed})
    else:
        output.line(f"Removed {path}" if changed else f"There is no {path}")
    return 0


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
        with reporting_writes() as writes:
            judged = collector.delete(judged, arguments.grace, writes)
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
