"""Where the read-only commands get their evidence: live, or from a snapshot."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future

from neutron_ovn_migration.chassis import survey
from neutron_ovn_migration.chassis.hypervisor import Hypervisor
from neutron_ovn_migration.conf.configuration import Configuration
from neutron_ovn_migration.core.errors import (
    ConfigError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.diagnosis import snapshot
from neutron_ovn_migration.diagnosis.collect import controller_log, fleet, roll_call
from neutron_ovn_migration.diagnosis.collect.depth import Depth
from neutron_ovn_migration.diagnosis.collect.kubernetes import Kubernetes
from neutron_ovn_migration.diagnosis.collect.openstack import Managers
from neutron_ovn_migration.diagnosis.collect.ovn import Ovn
from neutron_ovn_migration.diagnosis.collect.probe import Probe, probe
from neutron_ovn_migration.diagnosis.rules import addresses
from neutron_ovn_migration.diagnosis.rules.case import Case, no_such
from neutron_ovn_migration.diagnosis.rules.evidence import Evidence, Port
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.openstack.clients import Clients, with_login
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.ovn.clients import read_both
from neutron_ovn_migration.ovsdb.client import TransactionError
from neutron_ovn_migration.ovsdb.cluster import Prefer
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.service.supervisor import in_background


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Where to read. Each field means what the flag of the same name does."""

    nb: str | None
    sb: str | None
    observe: float
    kubeconfig: str | None
    from_snapshot: str | None
    ovs: str | None
    controller_log: list[str] | None
    os_cloud: str | None
    #: Whether the command takes both, and looks for a hypervisor in the configuration.
    reads_hypervisor: bool


@dataclasses.dataclass(frozen=True)
class _Vms:
    named: str | None
    nodes: set[str]
    moving: bool

    def covers(self, vm: Vm) -> bool:
        return vm.node in self.nodes or bool(self.moving and vm.in_flight)


class Sources:
    """A command's access to OVN, the managers and a hypervisor, or to a snapshot."""

    def __init__(self, configuration: Configuration, options: Options) -> None:
        self.configuration = configuration
        self._options = options
        #: Whether a manager that we were given did not answer.
        self.manager_failed = False

    @property
    def databases(self) -> Databases:
        return self.configuration.databases(self._options.nb, self._options.sb)

    @contextlib.contextmanager
    def ovn(self, prefer: Prefer = Prefer.LEADER) -> Iterator[Ovn]:
        with read_both(self.databases, prefer) as (nb, sb):
            yield Ovn(nb, sb)

    @functools.cached_property
    def _clients(self) -> tuple[Clients, str | None]:
        """The clients, and why the shell's login is unusable, which stops no command."""
        configured = self.configuration.clients()
        try:
            return with_login(configured, self._options.os_cloud), None
        except ConfigError as error:
            if self._options.os_cloud is not None:
                raise
            return configured, str(error)

    @property
    def has_neutron(self) -> bool:
        return self._clients[0][0] is not None

    def require_nova(self) -> NovaApi:
        (_, nova), why = self._clients
        if nova is None:
            raise ConfigError(
                why or "calling Nova needs an openrc, --os-cloud or [nova] auth_type"
            )
        return nova

    def be_patient(self, seconds: float) -> None:
        """Have each later read that Nova or Neutron fails tried again for so long."""
        for api in filter(None, self._clients[0]):
            api.patience = seconds

    def call_agents(self, host: str | None = None) -> str | None:
        """Call that host's chassis agent, or all. Returns why not, if that cannot be."""
        if self._options.from_snapshot is not None:
            return "a snapshot cannot call them"
        if not self._options.observe:
            return "they are not called with --observe 0"
        with self.ovn() as ovn:
            try:
                roll_call.call_agents(ovn.sb, ovn.names_of(host) if host else None)
            except TransactionError as error:
                return f"SB does not let us call them: {error}"
        return None

    def probe(self, to: str | None) -> Probe:
        with self.ovn() as ovn:
            case = Case(ovn.read(()))
            host = case.host(to) if case.evidence.acks_enabled else None
            nb, sb = ovn.nb.client, ovn.sb.client
            return probe(nb, sb, host.name if host else None, sb.timeout)

    def case(
        self,
        named: Collection[str] = (),
        find: Callable[[Ovn], Collection[str]] | None = lambda ovn: (),
        *,
        vm: str | None = None,
        node: str | None = None,
        moving_vms: bool = False,
        watch: bool = True,
        depth: Depth = Depth.PORTS,
    ) -> Case:
        """Evidence on the `named` ports or servers, which must exist, and more ports.

        Those are what `find` returns, or with None all. The KubeVirt VM `vm`, which
        must exist, those on `node`, and with `moving_vms` those in flight, are added
        with their ports.
        """
        if self._options.from_snapshot is not None:
            return Case(snapshot.load(self._options.from_snapshot))
        with self.ovn(Prefer.LEADER if find else Prefer.FOLLOWER) as ovn:
            switch = self._start_on_switch()
            ports, servers = self._resolve(ovn, named)
            scope = (
                {*ports, *find(ovn), *ovn.ports_of([vm] if vm else [])}
                if find
                else None
            )
            also = _Vms(vm, ovn.names_of(node) if node else set(), moving_vms)
            seconds = self._options.observe if watch else 0
            evidence = self._read(ovn, scope, also, seconds, depth)
            evidence = self._with_hypervisor(evidence, switch, ovn)
            if evidence.neutron:
                with contextlib.nullcontext(ovn) if find else self.ovn() as leaders:
                    driver = fleet.driver(leaders.nb.client, leaders.sb.client)
                evidence = dataclasses.replace(evidence, driver=driver)
        return Case(evidence, servers)

    def _resolve(
        self, ovn: Ovn, named: Collection[str]
    ) -> tuple[set[str], dict[str, str]]:
        """The ports that these names stand for, and each server's ID by its name."""
        ports = ovn.port_names(named)
        servers = {}
        (_, nova), why = self._clients
        # Nova waits for all of a server's ports, so one cannot be judged alone.
        siblings = ovn.ports_of_servers(ovn.migrating_servers(ports) if nova else ())
        for name in sorted(set(named) - ports):
            found = ovn.ports_of_servers([name] if name else [])
            if not found and name and nova and (server := nova.find_server(name)):
                servers[name] = server.id
                if not (found := ovn.ports_of_servers([server.id])):
                    raise RefusedError(f"server {name!r} has no port in this OVN")
            if not found and nova:
                raise no_such("logical switch port or server", name, ovn.port_names())
            if not found:
                error = no_such("logical switch port", name, ovn.port_names())
                why = why or "there is no login, which a server's name needs"
                raise RefusedError(f"{error} (Nova was not asked: {why})")
            ports |= found
        return ports | siblings, servers

    def _read(
        self,
        ovn: Ovn,
        scope: set[str] | None,
        also: _Vms,
        seconds: float,
        depth: Depth,
    ) -> Evidence:
        managers = Managers(*self._clients)
        kubeconfig = self.configuration.kubeconfig(self._options.kubeconfig)
        kubernetes = Kubernetes(kubeconfig, self.databases.timeout)

        def ask(ports: list[Port]) -> Iterable[Port]:
            known = ovn.known_names()
            if any(self._clients[0]) or kubeconfig:
                ovn.nb.close()  # Their servers would log that we do not answer.
                ovn.sb.close()
            owners = {port.owner for port in ports if port.owner}
            if also.named:
                kubernetes.require(also.named)
            elif scope is None:
                kubernetes.ask(owners, lambda vm: True)
            else:
                kubernetes.ask(
                    owners, also.covers if also.nodes or also.moving else None
                )
            suspects = {
                port.name
                for port in ports
                if len(port.requested_chassis) > 1 or {*port.requested_chassis} - known
            }
            return managers.ask(ports, suspects if scope is None else scope)

        evidence = ovn.read(scope, seconds, ask, depth)
        if depth >= Depth.SURROUNDINGS:
            evidence = dataclasses.replace(
                evidence,
                computes=managers.computes(),
                alive_for_neutron=managers.alive_for_neutron(),
            )
        if seconds:
            ports = tuple(managers.ask_again(evidence.ports))
            evidence = dataclasses.replace(evidence, ports=ports)
        self.manager_failed = managers.failed or kubernetes.failed
        on_kubernetes = kubernetes.vms is not None or kubernetes.unseen
        unseen = {} if on_kubernetes and not managers.failed else dict(managers.unseen)
        unseen |= kubernetes.unseen
        if not evidence.watched:
            unseen["flapping"] = "OVN was not watched; give --observe"
        if kubernetes.vms and scope is not None and (also.nodes or also.moving):
            # Those of a VM whose pin is wrong are bound to no chassis.
            more = ovn.ports_of({each.key for each in kubernetes.vms}) - scope
            if more:
                return self._read(ovn, scope | more, also, seconds, depth)
        return dataclasses.replace(evidence, unseen=unseen, vms=kubernetes.vms)

    def _start_on_switch(self) -> Future[Hypervisor] | None:
        """Begin to survey the hypervisor, so that it is watched along with OVN."""
        options = self._options
        conf = self.configuration.conf
        if not (
            options.ovs or (options.reads_hypervisor and conf.ovs.ovsdb_connection)
        ):
            return None
        switch = self.configuration.switch(options.ovs)
        own = conf.ovn_migration_chassis
        run_dir = survey.run_dir_beside(switch)
        return in_background(
            lambda: survey.survey(switch, run_dir, options.observe, own.state_dir)
        )

    def _with_hypervisor(
        self, evidence: Evidence, switch: Future[Hypervisor] | None, ovn: Ovn
    ) -> Evidence:
        options = self._options
        unseen = dict(evidence.unseen)
        database = log = None
        if switch:
            try:
                database = _relevant(switch.result(), evidence, ovn)
            except UnreachableError as error:
                if options.ovs:
                    raise
                unseen["ovs"] = str(error)
        elif options.reads_hypervisor:
            unseen["ovs"] = "give --ovs on the destination"
        if options.controller_log:
            ports = {port.name for port in evidence.ports}
            if not (log := controller_log.read(options.controller_log, ports)):
                unseen["controller-log"] = (
                    "it has no line of ovn-controller's; if it was rotated, give the "
                    "older file too"
                )
        elif options.reads_hypervisor:
            unseen["controller-log"] = "give --controller-log on the destination"
        return dataclasses.replace(
            evidence, hypervisor=database, controller_log=log, unseen=unseen
        )


def _relevant(database: Hypervisor, evidence: Evidence, ovn: Ovn) -> Hypervisor:
    """Keep only these ports' interfaces; for all ports, the orphans too."""
    names = {port.name for port in evidence.ports}
    others = {each.port for each in database.interfaces} - names - {""}
    orphans = others - ovn.port_names(others) if evidence.whole else set()
    macs = {
        mac for port in evidence.ports for mac, _ in addresses.entries(port.addresses)
    }
    interfaces = tuple(
        dataclasses.replace(each, orphan=each.port in orphans)
        for each in database.interfaces
        if each.port in names or each.port in orphans or each.attached_mac in macs
    )
    return dataclasses.replace(database, interfaces=interfaces)
