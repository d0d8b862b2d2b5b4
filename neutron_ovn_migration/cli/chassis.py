"""`chassis agent`, `install`, `remove`, `hook` and `interfaces`."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli import output
from neutron_ovn_migration.cli.common import (
    DATABASE_FLAGS,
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
    from neutron_ovn_migration.chassis.install import Installed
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
        "look after the ports that migrate to and from this host, until stopped",
        "chassis agent",
    )
    install, remove = (
        add_command(jobs, name, run, summary, f"chassis {name}")
        for name, run, summary in (
            ("install", _install, "install and start the agent, with libvirt's hook"),
            ("remove", _remove, "stop the agent, and remove its unit and its hook"),
        )
    )
    for parser in (install, remove):
        parser.add_argument(
            "--root", metavar="DIR", help="change the files below DIR, and run nothing"
        )
    hook = jobs.add_parser("hook", help="install or remove libvirt's hook alone")
    steps = hook.add_subparsers(title="steps", metavar="STEP", required=True)
    install_hook, remove_hook = (
        add_command(
            steps, name, run, summary, f"chassis hook {name}", unused=DATABASE_FLAGS
        )
        for name, run, summary in (
            ("install", _install_hook, "make incoming migrations wait for their flows"),
            ("remove", _remove_hook, "remove that hook, and no other"),
        )
    )
    for parser in (install_hook, remove_hook):
        parser.add_argument(
            "--dir",
            default="/etc/libvirt/hooks/qemu.d",
            help="the folder of libvirt's QEMU hooks (default: %(default)s)",
        )
    for parser in (install, install_hook):
        parser.add_argument(
            "--ignore-selinux",
            action="store_true",
            help="your SELinux policy lets libvirt run hooks",
        )
    interfaces = add_command(
        jobs,
        "interfaces",
        _interfaces,
        "say which of Kube-OVN's interfaces are orphans",
        "chassis interfaces --ovs unix:/run/openvswitch/db.sock --kubeconfig FILE",
    )
    for parser in (agent, install, interfaces):
        parser.add_argument(
            "--ovs", metavar="REMOTE", help="else the config's, else OVS's own socket"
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
    from neutron_ovn_migration.chassis.agent import ChassisAgent
    from neutron_ovn_migration.chassis.host import Host

    return ChassisAgent(Host(configuration, arguments.ovs, arguments.nb, arguments.sb))


def _install(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.chassis import install

    root = Path(arguments.root or "/").absolute()
    flags = []
    for flag in ("config_file", "config_dir"):
        for path in getattr(arguments, flag) or ():
            flags += [
                f"--{flag.replace('_', '-')}",
                os.path.abspath(os.path.expanduser(path)),
            ]
    if _take_usual_file(arguments, root):
        flags = ["--config-file", f"/{install.USUAL_FILE}"]
    for flag in ("ovs", "nb", "sb"):
        if remote := getattr(arguments, flag):
            flags += [f"--{flag}", remote]
    configuration = load_configuration(arguments, *_USES)
    _build(arguments, configuration)  # Refuses what the agent would not start with.
    options = configuration.conf.ovn_migration_chassis
    if options.libvirt_hook and not arguments.ignore_selinux:
        for each in (Path("/"), root):
            install.check_selinux(each)
    done = {"unit": install.install_unit(root / install.UNITS, flags)}
    if options.libvirt_hook:
        done["hook"] = install.install_hook(root / install.HOOKS, options.state_dir)
    elif (old := install.remove_hook(root / install.HOOKS)).changed:
        note(f"Removed {old.path}, since libvirt_hook is off.")
    _show(done, arguments, "Wrote {}", "{} is up to date")
    if not arguments.root:
        install.start(reload_libvirt=options.libvirt_hook)
        note(f"The agent is starting; see 'systemctl status {install.UNIT}'.")
    return 0


def _take_usual_file(arguments: argparse.Namespace, root: Path) -> bool:
    from neutron_ovn_migration.chassis.install import USUAL_FILE

    if (
        arguments.config_file
        or arguments.config_dir
        or not (root / USUAL_FILE).exists()
    ):
        return False
    arguments.config_file = [str(root / USUAL_FILE)]
    return True


def _remove(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.chassis import install

    root = Path(arguments.root or "/").absolute()
    done = {"hook": install.remove_hook(root / install.HOOKS)}
    done["unit"] = install.remove_unit(root / install.UNITS, not arguments.root)
    _show(done, arguments, "Removed {}", "There is no {}")
    return 0


def _show(
    done: "dict[str, Installed]", arguments: argparse.Namespace, changed: str, same: str
) -> None:
    if arguments.json:
        print_json({k: {"path": v.path, "changed": v.changed} for k, v in done.items()})
        return
    for each in done.values():
        output.line((changed if each.changed else same).format(each.path))


def _install_hook(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.chassis import install

    _take_usual_file(arguments, Path("/"))
    options = load_configuration(arguments, *_USES).conf.ovn_migration_chassis
    if not arguments.ignore_selinux:
        install.check_selinux(Path("/"))
    done = install.install_hook(Path(arguments.dir).absolute(), options.state_dir)
    if arguments.json:
        print_json(
            vars(done) | {"selinux_enforcing": install.selinux_is_enforcing(Path("/"))}
        )
        return 0
    _show({"hook": done}, arguments, "Wrote {}", "{} is up to date")
    if done.reload_needed:
        output.line(
            "It is libvirt's first QEMU hook, so reload libvirtd (or virtqemud)."
        )
    return 0


def _remove_hook(arguments: argparse.Namespace) -> int:
    from neutron_ovn_migration.chassis import install

    done = install.remove_hook(Path(arguments.dir).absolute())
    if arguments.json:
        print_json({"path": done.path, "changed": done.changed})
    else:
        _show({"hook": done}, arguments, "Removed {}", "There is no {}")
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
