"""Chooses the Events that say what one look at a VM found and did."""

import time

from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.memory import Memory
from neutron_ovn_migration.kubevirt.plan import Aim, Goal, is_foreign
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.kube_ovn import VmPort
from neutron_ovn_migration.ovn.placement import Placement

Changes = dict[VmPort, Placement]

_REPEAT_AFTER = 600


class Narrator:
    def __init__(self, events: Events) -> None:
        self._tell = events.tell

    def has_no_port(self, vm: Vm) -> None:
        for migration in vm.in_flight:
            note = "It has no Kube-OVN port, so there is nothing to coordinate"
            self._tell(vm, Reason.LEFT_ALONE, note, migration.uid)

    def would_write(self, vm: Vm, changes: Changes, memory: Memory) -> None:
        note = f"In observe mode, so not written: {_describe(changes)}"
        self._tell(vm, Reason.WOULD_WRITE, note, memory.migration_uid)

    def repaired(self, vm: Vm, changes: Changes, memory: Memory, mode: str) -> None:
        note = f"Repaired the options: {_describe(changes)}"
        self._tell(vm, Reason.REPAIRED, note, str(time.time()))
        # With its handler off, Kube-OVN only ever removes them.
        if mode == "own" and any(port.placement.chassis for port in changes):
            note = (
                "Another writer has set requested-chassis; is Kube-OVN's "
                "--enable-live-migration-optimize still on?"
            )
            self._tell(vm, Reason.COMPETING_WRITER, note, memory.migration_uid)

    def gave_way(self, vm: Vm, repairs: int) -> None:
        note = (
            f"Its ports' options were overwritten more than {repairs} times in "
            f"a minute, so repairs pause: another writer competes"
        )
        self._tell(vm, Reason.COMPETING_WRITER, note, str(time.time() // _REPEAT_AFTER))

    def left_alone(
        self, vm: Vm, goal: Goal, ports: list[VmPort], memory: Memory
    ) -> None:
        for port in ports if vm.instance else ():
            if is_foreign(port.placement):
                note = f"{port.name!r} has {_options(port.placement)}"
                self._tell(vm, Reason.LEFT_ALONE, note, memory.migration_uid)
        if goal.aim is Aim.LEAVE:
            stuck = goal.migration and not goal.migration.decentralized
            reason = Reason.STALLED if stuck else Reason.LEFT_ALONE
            note = f"Nothing is written, since {goal.why}"
            self._tell(vm, reason, note, memory.migration_uid)

    def reached(self, vm: Vm, goal: Goal, changes: Changes, memory: Memory) -> None:
        if goal.aim is Aim.PAIR:
            note = "Ports requested on {} and {}".format(*goal.nodes)
            self._tell(vm, Reason.PREPARED, note, memory.migration_uid)
        elif goal.nodes and (memory.target or (changes and not memory.repairs)):
            note = f"Ports settled on {goal.nodes[0]}"
            self._tell(vm, Reason.SETTLED, note, memory.migration_uid)

    def stalled(self, vm: Vm, goal: Goal, seconds: int, memory: Memory) -> None:
        note = (
            f"The target launcher on {goal.nodes[1]} is not ready after "
            f"{seconds} s; run 'neutron-ovn-migration explain --vm {vm.key}'"
        )
        self._tell(vm, Reason.STALLED, note, memory.migration_uid)


def _options(placement: Placement) -> str:
    return (
        f"requested-chassis={','.join(placement.chassis)!r} and "
        f"activation-strategy={placement.strategy!r}"
    )


def _describe(changes: Changes) -> str:
    return "; ".join(
        f"{port.name!r} from {_options(port.placement)} to {_options(new)}"
        for port, new in changes.items()
    )
