"""Read what Kubernetes holds about VMs, once."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.diagnosis.rules.case import no_such
from neutron_ovn_migration.kubevirt import objects
from neutron_ovn_migration.kubevirt.api import Api, in_cluster
from neutron_ovn_migration.kubevirt.objects import Kind, text
from neutron_ovn_migration.kubevirt.vms import Migration, Pod, Vm

T = TypeVar("T")


class Kubernetes:
    """Gathers `vms`, or else says in `unseen` why not."""

    def __init__(self, kubeconfig: str | None, timeout: float) -> None:
        self._kubeconfig = kubeconfig
        self._timeout = timeout
        self.vms: tuple[Vm, ...] | None = None
        self.unseen: dict[str, str] = {}
        self.failed = False

    def require(self, key: str) -> None:
        found = read_vms(Api(self._kubeconfig, self._timeout), key.partition("/")[0])
        if key not in found:
            raise no_such("KubeVirt VMI", key, found)
        self.vms = (found[key],)

    def ask(self, keys: Collection[str], wide: Callable[[Vm], bool] | None) -> None:
        """Read the VMs with these keys, and any in the cluster that `wide` accepts."""
        if not (self._kubeconfig or (keys and in_cluster())):
            if keys:
                self.unseen["kubevirt"] = "give --kubeconfig"
            return
        if not (keys or wide):
            return
        namespaces = {key.partition("/")[0] for key in keys}
        try:
            api = Api(self._kubeconfig, self._timeout)
        except ConfigError as error:
            if self._kubeconfig:
                raise
            self.unseen["kubevirt"] = str(error)  # As in a pod that has no token.
            return
        try:
            found = read_vms(
                api, "" if wide or len(namespaces) > 1 else min(namespaces)
            )
        except MigrationError as error:
            self.unseen["kubevirt"] = str(error)
            self.failed = True
            return
        self.vms = tuple(
            vm for key, vm in found.items() if key in keys or (wide and wide(vm))
        )


def read_vms(api: Api, namespace: str = "") -> dict[str, Vm]:
    """Every VM with a VMI, a migration or a launcher; in all namespaces by default."""

    def read(kind: Kind[T]) -> Iterator[tuple[str, T]]:
        for item in api.items(kind, namespace):
            name, value = kind.parse(item)
            yield f"{text(item, 'metadata', 'namespace')}/{name}", value

    migrations: dict[str, list[Migration]] = defaultdict(list)
    for key, migration in read(objects.MIGRATIONS):
        migrations[key].append(migration)
    pods: dict[str, list[Pod]] = defaultdict(list)
    parents = {}
    for key, pod in read(objects.LAUNCHERS):
        pods[key].append(pod)
        parents[f"{key.partition('/')[0]}/{pod.name}"] = key
    parents |= {m.uid: key for key, found in migrations.items() for m in found}
    for launcher, pod in read(objects.ATTACHMENTS):
        if parent := parents.get(launcher) or parents.get(pod.migration_uid):
            pods[parent].append(pod)
    # Last, so that a finished migration never stands beside an outdated node.
    instances = dict(read(objects.INSTANCES))
    return {
        key: Vm(
            key=key,
            instance=instances.get(key),
            migrations=tuple(migrations.get(key, ())),
            pods=tuple(pods.get(key, ())),
        )
        for key in sorted({*instances, *migrations, *pods})
    }
