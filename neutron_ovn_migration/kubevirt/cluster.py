"""The controller's view of Kubernetes: watches, and fresh reads."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.kubevirt import objects
from neutron_ovn_migration.kubevirt.api import Api, ExpiredError, RejectedError
from neutron_ovn_migration.kubevirt.objects import Json, Kind, text
from neutron_ovn_migration.kubevirt.vms import Instance, Migration, Vm
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

T = TypeVar("T")


class _Informer(Generic[T]):
    """All objects of one kind, by their VM's key and then by name."""

    def __init__(self, api: Api, kind: Kind[T], changed: Callable[[str], None]) -> None:
        self._api = api
        self._kind = kind
        self._changed = changed
        # Inner dictionaries are replaced whole, so readers need no lock.
        self.by_vm: dict[str, dict[str, T]] = {}
        self._version = ""
        self.connected = False
        self.loop = Loop(f"watch {kind.resource}", self._follow)

    def of(self, key: str) -> tuple[T, ...]:
        return tuple(self.by_vm.get(key, {}).values())

    def list_all(self) -> None:
        found: dict[str, dict[str, T]] = {}
        for page in self._api.pages(self._kind):
            self.loop.beat()
            for item in page.get("items") or ():
                key, name, value = self._parse(item)
                found.setdefault(key, {})[name] = value
        before, self.by_vm = self.by_vm, found
        self._version = text(page, "metadata", "resourceVersion")
        self.connected = True
        for key in before.keys() | found.keys():
            if before.get(key) != found.get(key):
                self._changed(key)

    def _follow(self) -> float:
        try:
            if not self._version:
                self.list_all()
            events = self._api.watch(self._kind, self._version)
            self.connected = True
            for event, item in events:
                if self.loop.stopping:
                    break
                if event != "BOOKMARK":
                    self._apply(item, deleted=event == "DELETED")
                self._version = text(item, "metadata", "resourceVersion")
        except ExpiredError:
            LOG.info("Listing %s again: the watch has expired", self._kind.resource)
            self._version = ""
            return 0.1
        except Exception as error:
            self.connected = False
            if not isinstance(error, MigrationError):
                self._version = ""
            raise
        return 0.01  # A proxy may end each watch at once.

    def _apply(self, item: Json, deleted: bool) -> None:
        key, name, value = self._parse(item)
        before = self.by_vm.get(key, {})
        after = {**before, name: value}
        if deleted:
            del after[name]
        if after == before:
            return
        if after:
            self.by_vm[key] = after
        else:
            del self.by_vm[key]
        self._changed(key)

    def _parse(self, item: Json) -> tuple[str, str, T]:
        vm, value = self._kind.parse(item)
        metadata = item["metadata"]
        return f"{metadata.get('namespace', '')}/{vm}", metadata["name"], value


class Cluster:
    """A cache of VMIs, migrations and launchers, with fresh reads beside it.

    The watches are not ordered against each other, and any of them may lag.
    """

    def __init__(
        self, api: Api, changed: Callable[[str], None], namespace_selector: str = ""
    ) -> None:
        self._api = api
        self._changed = changed
        self._selector = namespace_selector
        self._instances = _Informer(api, objects.INSTANCES, changed)
        self._migrations = _Informer(api, objects.MIGRATIONS, changed)
        self._launchers = _Informer(api, objects.LAUNCHERS, changed)
        self._of_vms = (self._instances, self._migrations, self._launchers)
        self._informers: list[_Informer[Any]] = [*self._of_vms]
        self._namespaces = _Informer(
            api, objects.namespaces(namespace_selector), self._namespace_changed
        )
        if namespace_selector:
            self._informers.append(self._namespaces)

    def list_all(self) -> None:
        for informer in self._informers:
            try:
                informer.list_all()
            except RejectedError as error:
                if informer is not self._namespaces:
                    raise
                raise ConfigError(
                    f"namespace_selector {self._selector!r} is no label selector: {error}"
                ) from None

    def selects(self, key: str) -> bool:
        namespace = key.partition("/")[0]
        return not self._selector or f"/{namespace}" in self._namespaces.by_vm

    def _namespace_changed(self, changed: str) -> None:
        for key in self.keys():
            if key.partition("/")[0] == changed.removeprefix("/"):
                self._changed(key)

    @property
    def loops(self) -> list[Loop]:
        return [informer.loop for informer in self._informers]

    @property
    def connected(self) -> bool:
        return all(informer.connected for informer in self._informers)

    def keys(self) -> set[str]:
        return {key for informer in self._of_vms for key in list(informer.by_vm)}

    def cached(self, key: str) -> Vm:
        return Vm(
            key=key,
            instance=next(iter(self._instances.of(key)), None),
            migrations=self._migrations.of(key),
            pods=self._launchers.of(key),
        )

    # Fresh reads.

    def instance(self, key: str) -> Instance | None:
        found = self._api.get(objects.INSTANCES, *key.split("/", 1))
        return objects.INSTANCES.parse(found)[1] if found else None

    def migration(self, key: str, name: str) -> Migration | None:
        found = self._api.get(objects.MIGRATIONS, key.partition("/")[0], name)
        return objects.MIGRATIONS.parse(found)[1] if found else None

    def migrations(self, key: str) -> tuple[Migration, ...]:
        """Read a VM's migrations, by listing its whole namespace.

        `spec.vmiName` is no field selector.
        """
        namespace, name = key.split("/", 1)
        kind = objects.MIGRATIONS
        parsed = map(kind.parse, self._api.items(kind, namespace))
        return tuple(migration for vm, migration in parsed if vm == name)

    def is_ordinary_pod(self, key: str) -> bool:
        """Whether a pod has this name. Its port has the same `external_ids:pod` as a VM's."""
        return self._api.get(objects.PODS, *key.split("/", 1)) is not None
