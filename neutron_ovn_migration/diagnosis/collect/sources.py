"""Where the read-only commands get their evidence: live, or from a snapshot."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future

from neutron_ovn_migration.conf.configuration import Configuration
from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.diagnosis import snapshot
from neutron_ovn_migration.diagnosis.collect import hypervisor
from neutron_ovn_migration.diagnosis.collect.kubernetes import Kubernetes
from neutron_ovn_migration.diagnosis.collect.openstack import Managers
from neutron_ovn_migration.diagnosis.collect.ovn import Ovn
from neutron_ovn_migration.diagnosis.collect.probe import Probe, probe
from neutron_ovn_migration.diagnosis.rules.case import Case, no_such
from neutron_ovn_migration.diagnosis.rules.evidence import Evidence, Hypervisor, Port
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.clients import connect_both
from neutron_ovn_migration.service.supervisor import in_background


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Each field means what the flag of the same name does."""

    nb: str | None
    sb: str | None
    observe: float
    kubeconfig: str | None
    from_snapshot: str | None
    ovs: str | None
    controller_log: str | None
    #: Whether the command takes the last two.
    reads_hypervisor: bool


@dataclasses.dataclass(frozen=True)
class _Vms:
    named: str | None
    nodes: set[str]
    moving: bool

    def covers(self, vm: Vm) -> bool:
        return vm.node in self.nodes or bool(self.moving and vm.in_flight)


class Sources:
    def __init__(self, configuration: Configuration, options: Options) -> None:
        self.configuration, self._options = configuration, options
        #: Whether a manager that we were given did not answer.
        self.manager_failed = False

    @contextlib.contextmanager
    def ovn(self) -> Iterator[Ovn]:
        options = self._options
        databases = self.configuration.databases(options.nb, options.sb)
        with connect_both(databases) as (nb, sb):
            yield Ovn(nb, sb)

    def probe(self, to: str | None) -> Probe:
        with self.ovn() as ovn:
            case = Case(ovn.read(()))
            host = case.host(to) if case.evidence.acks_enabled else None
            return probe(ovn.nb, ovn.sb, host.name if host else None, ovn.sb.timeout)

    def case(
        self,
        named: Collection[str] = (),
        find: Callable[[Ovn], Collection[str] | None] = lambda ovn: (),
        *,
        vm: str | None = None,
        node: str | None = None,
        moving_vms: bool = False,
        watch: bool = True,
    ) -> Case:
        """Evidence on the `named` ports, which must exist, and on those `find` adds.

        If it returns None, that is all ports. The KubeVirt VM `vm`, which must
        exist, those on `node`, and with `moving_vms` those in flight, are added
        with their ports.
        """
        settings = self.configuration.settings
        if self._options.from_snapshot is not None:
            return Case(snapshot.load(self._options.from_snapshot), settings)
        with self.ovn() as ovn:
            switch = self._start_on_switch()
            found = find(ovn)
            if found is not None and vm:
                found = {*found, *ovn.ports_of([vm])}
            scope = None if found is None else {*named, *found}
            also = _Vms(vm, ovn.names_of(node) if node else set(), moving_vms)
            seconds = self._options.observe if watch else 0
            evidence = self._read(ovn, named, scope, also, seconds)
        return Case(self._with_hypervisor(evidence, switch), settings)

    def _read(
        self,
        ovn: Ovn,
        named: Collection[str],
        scope: set[str] | None,
        also: _Vms,
        seconds: float,
    ) -> Evidence:
        managers = Managers(*self.configuration.clients())
        kubeconfig = self.configuration.kubeconfig(self._options.kubeconfig)
        kubernetes = Kubernetes(kubeconfig, ovn.nb.timeout)

        def ask(ports: list[Port]) -> list[Port]:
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

    def _start_on_switch(self) -> Future[Hypervisor] | None:
        """It is watched at the same time as OVN."""
        options, conf = self._options, self.configuration.conf
        if not (
            options.reads_hypervisor and (options.ovs or conf.ovs.ovsdb_connection)
        ):
            return None
        switch = self.configuration.switch(options.ovs)
        folder = conf.ovn_migration_chassis.state_dir
        return in_background(
            lambda: hypervisor.read_database(switch, options.observe, folder)
        )

    def _with_hypervisor(
        self, evidence: Evidence, switch: Future[Hypervisor] | None
    ) -> Evidence:
        options, unseen = self._options, dict(evidence.unseen)
        if not options.reads_hypervisor:
            return evidence
        ports = {port.name for port in evidence.ports}
        database = log = None
        if switch:
            try:
                database = switch.result()
                ours = tuple(each for each in database.interfaces if each.port in ports)
                database = dataclasses.replace(database, interfaces=ours)
            except UnreachableError as error:
                if options.ovs:
                    raise
                unseen["ovs"] = str(error)
        else:
            unseen["ovs"] = "give --ovs on the destination"
        if options.controller_log:
            log = hypervisor.read_log(options.controller_log, ports)
        else:
            unseen["controller-log"] = "give --controller-log on the destination"
        return dataclasses.replace(
            evidence, hypervisor=database, controller_log=log, unseen=unseen
        )
