"""The controller's view of Kubernetes: three watches, and fresh reads."""

import logging
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.kubevirt import objects
from neutron_ovn_migration.kubevirt.api import Api, ExpiredError
from neutron_ovn_migration.kubevirt.objects import Json, Kind, text
from neutron_ovn_migration.kubevirt.vms import Instance, Migration, Vm

LOG = logging.getLogger(__name__)

T = TypeVar("T")
_PAUSE = 0.5


class _Informer(Generic[T]):
    """All objects of one kind, by their VM's key and then by name."""

    def __init__(self, api: Api, kind: Kind[T], changed: Callable[[str], None]) -> None:
        self._api, self._kind, self._changed = api, kind, changed
        # Inner dictionaries are replaced whole, so readers need no lock.
        self.by_vm: dict[str, dict[str, T]] = {}
        self._version = ""
        self.connected = False

    def of(self, key: str) -> tuple[T, ...]:
        return tuple(self.by_vm.get(key, {}).values())

    def list_all(self) -> None:
        found: dict[str, dict[str, T]] = {}
        for page in self._api.pages(self._kind):
            for item in page.get("items") or ():
                key, name, value = self._parse(item)
                found.setdefault(key, {})[name] = value
        before, self.by_vm = self.by_vm, found
        self._version, self.connected = text(page, "metadata", "resourceVersion"), True
        for key in before.keys() | found.keys():
            if before.get(key) != found.get(key):
                self._changed(key)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                if not self._version:
                    self.list_all()
                self._follow(stopping)
                stopping.wait(_PAUSE / 50)  # A proxy may end each watch at once.
            except ExpiredError:
                LOG.info("Listing %s again: the watch has expired", self._kind.resource)
                self._version = ""
                stopping.wait(_PAUSE / 5)
            except Exception as error:
                if self.connected and not stopping.is_set():
                    LOG.warning(
                        "Lost the watch of %s: %s",
                        *(self._kind.resource, error),
                        exc_info=not isinstance(error, MigrationError),
                    )
                self.connected = False
                if not isinstance(error, MigrationError):
                    self._version = ""
                stopping.wait(_PAUSE)

    def _follow(self, stopping: threading.Event) -> None:
        events = self._api.watch(self._kind, self._version)
        self.connected = True
        for event, item in events:
            if stopping.is_set():
                return
            if event != "BOOKMARK":
                self._apply(item, deleted=event == "DELETED")
            self._version = text(item, "metadata", "resourceVersion")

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
        return f"{metadata['namespace']}/{vm}", metadata["name"], value


class Cluster:
    """The watches are not ordered against each other, and any of them may lag."""

    def __init__(self, api: Api, changed: Callable[[str], None]) -> None:
        self._api = api
        self._instances = _Informer(api, objects.INSTANCES, changed)
        self._migrations = _Informer(api, objects.MIGRATIONS, changed)
        self._launchers = _Informer(api, objects.LAUNCHERS, changed)
        self._watches = (self._instances, self._migrations, self._launchers)

    def list_all(self) -> None:
        for watch in self._watches:
            watch.list_all()

    def threads(self, stopping: threading.Event) -> list[threading.Thread]:
        return [
            threading.Thread(
                target=watch.run, args=(stopping,), name="kubevirt-watch", daemon=True
            )
            for watch in self._watches
        ]

    @property
    def connected(self) -> bool:
        return all(watch.connected for watch in self._watches)

    def keys(self) -> set[str]:
        return {key for watch in self._watches for key in list(watch.by_vm)}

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
        """This reads the whole namespace: `spec.vmiName` is no field selector."""
        namespace, name = key.split("/", 1)
        kind = objects.MIGRATIONS
        parsed = map(kind.parse, self._api.items(kind, namespace))
        return tuple(migration for vm, migration in parsed if vm == name)

    def is_ordinary_pod(self, key: str) -> bool:
        """Its port has the same `external_ids:pod` as a VM's of that name would."""
        return self._api.get(objects.PODS, *key.split("/", 1)) is not None
