"""The real reconciler, with watches that lag, skip and repeat, and competing writers.

The model of KubeVirt follows its documented order of steps.
"""

import dataclasses
import random
from types import SimpleNamespace

import pytest

from neutron_ovn_migration.kubevirt import reconciler
from neutron_ovn_migration.kubevirt.recorder import EventRecorder
from neutron_ovn_migration.kubevirt.vms import (
    Instance,
    Migration,
    MigrationState,
    Pod,
    Vm,
    id_label,
)
from neutron_ovn_migration.ovn.placement import Placement
from neutron_ovn_migration.ovn.ports import RowChangedError

KEY, NODES, KINDS = "ns/vm", "ABC", ("instance", "migrations", "pods")
replace = dataclasses.replace


class Model:
    """KubeVirt, the watches' caches, and the port, in one."""

    def __init__(self, seed):
        self.random, self.guest = random.Random(seed), "A"
        self.instance = Instance(uid="i", phase="Running", node="A")
        self.migrations, self.pods = (
            {},
            {"p": Pod(name="p", instance_uid="i", node="A")},
        )
        self.history = {kind: [] for kind in KINDS}
        self.seen = dict.fromkeys(KINDS, 0)
        self.placement = self.seen_placement = self.random.choice(
            [Placement(), Placement(("A",))]
        )
        #: The target to which the guest may be moving, or has just moved.
        self.may_move, self.route = None, None
        self.fleet = {node: [node] for node in NODES}
        self.script = self.life()
        self.record()
        self.restart()

    # KubeVirt.

    def life(self):
        for number in range(self.random.randint(1, 4)):
            source, name = self.guest, f"m{number}"
            target = self.random.choice([node for node in NODES if node != source])
            stop = self.random.choice([None, self.random.randrange(12)])
            for count, _ in enumerate(self.steps(name, source, target)):
                yield
                if count == stop:
                    break
            failed = stop is not None
            if self.instance.handoff and self.instance.handoff.migration_uid == name:
                self.instance = replace(self.instance, node=self.guest)
                self.note(completed=True, failed=failed)
                self.may_move = self.route = None
                yield
            self.phase(name, "Failed" if failed else "Succeeded")
            self.route = None
            if self.random.random() < 0.3:
                del self.migrations[name]
            yield
            for pod in list(self.pods.values()):
                if pod.node != self.guest:
                    self.pods[pod.name] = replace(pod, phase="Succeeded")
            yield

    def steps(self, name, source, target):
        yield self.phase(name, "Pending")
        self.pods[name] = Pod(name=name, instance_uid="i", migration_uid=name)
        yield
        self.pods[name], self.route = (
            replace(self.pods[name], node=target),
            (source, target),
        )
        yield
        yield self.phase(name, "Scheduling")
        self.pods[name] = replace(self.pods[name], ready=True)
        yield self.phase(name, "Scheduled")
        handoff = MigrationState(migration_uid=name, source=source, target=target)
        self.instance = replace(self.instance, handoff=handoff)
        yield
        # virt-controller may lag behind the nodes for the whole migration.
        lags = self.random.random() < 0.3
        yield lags or self.phase(name, "PreparingTarget")
        self.may_move = target
        yield self.note(may_copy=True)
        yield lags or self.phase(name, "Running")
        self.guest = target  # Nobody knows yet.
        yield
        self.route = (target,)
        yield self.note(guest_on_target=True)
        self.instance = replace(self.instance, node=target)
        yield

    def phase(self, name, phase):
        self.migrations[name] = Migration(name=name, uid=name, phase=phase)

    def note(self, **fields):
        self.instance = replace(
            self.instance, handoff=replace(self.instance.handoff, **fields)
        )

    def record(self):
        self.history["instance"].append(self.instance)
        self.history["migrations"].append(tuple(self.migrations.values()))
        self.history["pods"].append(tuple(self.pods.values()))

    # What can happen.

    def advance(self):
        next(self.script, None)
        self.record()

    def deliver(self):
        kind = self.random.choice(KINDS)
        self.seen[kind] = self.random.randint(
            self.seen[kind], len(self.history[kind]) - 1
        )

    def deliver_port(self):
        self.seen_placement = self.placement

    def interfere(self):
        nodes = tuple(self.random.sample(NODES, self.random.randint(0, 2)))
        self.placement = Placement(nodes)

    def restart(self):
        def cached(key):
            return Vm(key=key, **{k: self.history[k][self.seen[k]] for k in KINDS})

        cluster = SimpleNamespace(
            cached=cached,
            instance=lambda key: self.instance,
            migration=lambda key, name: self.migrations.get(name),
            migrations=lambda key: tuple(self.migrations.values()),
        )
        silent = EventRecorder(SimpleNamespace(record=lambda *_: None), str)
        self.reconciler = reconciler.Reconciler(
            cluster,
            self,
            silent,
            mode="assist",
            strategy="rarp",
            in_charge=lambda: True,
        )

    def reconcile(self):
        try:
            self.reconciler.reconcile(KEY)
        except RowChangedError:
            self.deliver_port()

    def catch_up(self):
        self.seen = {kind: len(self.history[kind]) - 1 for kind in KINDS}
        for _ in range(2):
            self.deliver_port()
            self.reconcile()
        if self.route:
            assert self.placement.chassis == self.route
        elif all(m.finished for m in self.migrations.values()):
            assert self.placement in (Placement(), Placement((self.guest,)))

    # OVN.

    def ports_of(self, key):
        return [FakePort(self.seen_placement)]

    def activate(self, ports, node):
        assert node == self.guest

    def write(self, changes, check):
        ((port, new),) = changes.items()
        if port.placement != self.placement:
            raise RowChangedError
        assert self.guest in new.chassis
        assert not (self.may_move and new.strategy and not self.placement.strategy)
        assert not (new.strategy and new.chassis[0] != self.guest)
        self.placement = new


@dataclasses.dataclass(frozen=True)
class FakePort:
    placement: Placement
    name: str = "port"


def play(seed):
    model = Model(seed)
    weights = {
        model.advance: 6,
        model.deliver: model.random.choice([1, 8]),
        model.deliver_port: 4,
        model.reconcile: 8,
        model.interfere: 1.5,
        model.restart: 0.5,
        model.catch_up: 0.3,
    }
    for action in model.random.choices(list(weights), list(weights.values()), k=250):
        action()
    for _ in range(100):
        model.advance()
    model.catch_up()


@pytest.fixture(autouse=True)
def _no_cap(monkeypatch):
    monkeypatch.setattr(reconciler, "REPAIRS_A_MINUTE", 10**6)


def test_the_options_converge_and_never_harm_the_guest():
    for seed in range(500):
        play(seed)


def test_trusting_the_caches_would_be_caught(monkeypatch):
    monkeypatch.setattr(reconciler, "confirmed", lambda cluster, vm, *_: vm)
    with pytest.raises(AssertionError):
        test_the_options_converge_and_never_harm_the_guest()


def test_a_long_name_as_a_label():
    assert id_label("vm-" + "a" * 67) == "vm-" + "a" * 51 + "-8fc9334d"
    assert id_label("a" * 63) == "a" * 63
