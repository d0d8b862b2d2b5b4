"""Where the read-only commands get their evidence: live, or from a snapshot."""

import argparse
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from neutron_ovn_migration.cli.common import add_kubeconfig_flag, load_configuration
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from neutron_ovn_migration.diagnosis.collect.ovn import Ovn
    from neutron_ovn_migration.diagnosis.rules.case import Case
    from neutron_ovn_migration.diagnosis.rules.evidence import (
        Evidence,
        Hypervisor,
        Port,
    )
    from neutron_ovn_migration.kubevirt.vms import Vm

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
    add_kubeconfig_flag(group)
    if snapshot:
        group.add_argument("--from-snapshot", metavar="FILE", help="read this, not OVN")
    if hypervisor:
        group.add_argument(
            "--ovs", metavar="REMOTE", help="a hypervisor's OVS database"
        )
        group.add_argument(
            "--controller-log", metavar="FILE", help="its ovn-controller log"
        )


@dataclasses.dataclass(frozen=True)
class _Vms:
    named: str | None
    nodes: set[str]
    moving: bool

    def covers(self, vm: "Vm") -> bool:
        return vm.node in self.nodes or bool(self.moving and vm.in_flight)


class Sources:
    def __init__(self, arguments: argparse.Namespace) -> None:
        if not 0 <= arguments.observe <= _LONGEST_OBSERVE:
            raise ConfigError(f"--observe must be from 0 to {_LONGEST_OBSERVE} seconds")
        if arguments.from_snapshot and (arguments.ovs or arguments.controller_log):
            raise ConfigError("--from-snapshot takes no other evidence")
        self._arguments = arguments
        self.configuration = load_configuration(arguments)
        #: Whether a manager that we were given did not answer.
        self.manager_failed = False

    @contextlib.contextmanager
    def ovn(self) -> Iterator["Ovn"]:
        from neutron_ovn_migration.diagnosis.collect.ovn import Ovn
        from neutron_ovn_migration.ovn.clients import connect_both

        arguments = self._arguments
        databases = self.configuration.databases(arguments.nb, arguments.sb)
        with connect_both(databases) as (nb, sb):
            yield Ovn(nb, sb)

    def case(
        self,
        named: Collection[str] = (),
        find: Callable[["Ovn"], Collection[str] | None] = lambda ovn: (),
        *,
        vm: str | None = None,
        node: str | None = None,
        moving_vms: bool = False,
        watch: bool = True,
    ) -> "Case":
        """Evidence on the `named` ports, which must exist, and on those `find` adds.

        If it returns None, that is all ports. The KubeVirt VM `vm`, which must
        exist, those on `node`, and with `moving_vms` those in flight, are added
        with their ports.
        """
        from neutron_ovn_migration.diagnosis import snapshot
        from neutron_ovn_migration.diagnosis.rules.case import Case

        settings = self.configuration.settings
        if self._arguments.from_snapshot is not None:
            return Case(snapshot.load(self._arguments.from_snapshot), settings)
        with self.ovn() as ovn:
            switch = self._start_on_switch()
            found = find(ovn)
            if found is not None and vm:
                found = {*found, *ovn.ports_of([vm])}
            scope = None if found is None else {*named, *found}
            also = _Vms(vm, ovn.names_of(node) if node else set(), moving_vms)
            seconds = self._arguments.observe if watch else 0
            evidence = self._read(ovn, named, scope, also, seconds)
        return Case(self._with_hypervisor(evidence, switch), settings)

    def _read(
        self,
        ovn: "Ovn",
        named: Collection[str],
        scope: set[str] | None,
        also: _Vms,
        seconds: float,
    ) -> "Evidence":
        from neutron_ovn_migration.diagnosis.collect.kubernetes import Kubernetes
        from neutron_ovn_migration.diagnosis.collect.openstack import Managers
        from neutron_ovn_migration.diagnosis.rules.case import no_such

        managers = Managers(*self.configuration.clients())
        options = self.configuration.conf.ovn_migration_kubevirt
        kubeconfig = self._arguments.kubeconfig or options.kubeconfig
        kubernetes = Kubernetes(kubeconfig, ovn.nb.timeout)

        def ask(ports: list["Port"]) -> list["Port"]:
            if unknown := set(named) - {port.name for port in ports}:
                raise no_such("logical switch port", min(unknown), ovn.port_names())
            owners = {port.owner for port in ports if port.owner}
            if also.named:
                kubernetes.require(also.named)
            elif scope is None:
                kubernetes.ask(owners, lambda vm: True)
            else:
                kubernetes.ask(
                    owners, also.covers if also.nodes or also.moving else None
                )
            known = ovn.known_names()
            suspects = {
                port.name
                for port in ports
                if len(port.requested_chassis) > 1 or {*port.requested_chassis} - known
            }
            return managers.ask(ports, suspects if scope is None else scope)

        evidence = ovn.read(scope, seconds, ask)
        self.manager_failed = managers.failed or kubernetes.failed
        on_kubernetes = kubernetes.vms is not None or kubernetes.unseen
        unseen = {} if on_kubernetes and not managers.failed else dict(managers.unseen)
        unseen |= kubernetes.unseen
        if not evidence.watched:
            unseen["flapping"] = "OVN was not watched; give --observe"
        if kubernetes.vms and (also.nodes or also.moving):
            # Those of a VM whose pin is wrong are bound to no chassis.
            more = ovn.ports_of({each.key for each in kubernetes.vms}) - (
                scope or set()
            )
            if more and scope is not None:
                return self._read(ovn, named, scope | more, also, seconds)
        return dataclasses.replace(evidence, unseen=unseen, vms=kubernetes.vms)

    def _start_on_switch(self) -> "Future[Hypervisor] | None":
        """It is watched at the same time as OVN."""
        from concurrent.futures import Future

        from neutron_ovn_migration.diagnosis.collect.hypervisor import read_database

        arguments, conf = self._arguments, self.configuration.conf
        remote = arguments.ovs or conf.ovs.ovsdb_connection
        if not (remote and arguments.reads_hypervisor):
            return None
        databases = self.configuration.databases(arguments.nb, arguments.sb)
        folder, future = conf.ovn_migration_chassis.state_dir, Future["Hypervisor"]()

        def read() -> None:
            try:
                future.set_result(
                    read_database(remote, databases, arguments.observe, folder)
                )
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=read, daemon=True).start()
        return future

    def _with_hypervisor(
        self, evidence: "Evidence", switch: "Future[Hypervisor] | None"
    ) -> "Evidence":
        from neutron_ovn_migration.diagnosis.collect import hypervisor

        arguments, unseen = self._arguments, dict(evidence.unseen)
        if not arguments.reads_hypervisor:
            return evidence
        ports = {port.name for port in evidence.ports}
        database = log = None
        if switch:
            try:
                database = switch.result()
                ours = tuple(each for each in database.interfaces if each.port in ports)
                database = dataclasses.replace(database, interfaces=ours)
            except UnreachableError as error:
                if arguments.ovs:
                    raise
                unseen["ovs"] = str(error)
        else:
            unseen["ovs"] = "give --ovs on the destination"
        if arguments.controller_log:
            log = hypervisor.read_log(arguments.controller_log, ports)
        else:
            unseen["controller-log"] = "give --controller-log on the destination"
        return dataclasses.replace(
            evidence, hypervisor=database, controller_log=log, unseen=unseen
        )


def add_underlay_mtu(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--underlay-mtu", type=int, metavar="BYTES", help="the MTU between the hosts"
    )
