"""Chooses the Events that say what one look at a VM found and did."""

import time
from collections.abc import Callable

from neutron_ovn_migration.kubevirt.events import Events, Reason
from neutron_ovn_migration.kubevirt.plan import Action, DesiredState, is_foreign
from neutron_ovn_migration.kubevirt.vms import Vm
from neutron_ovn_migration.ovn.kube_ovn import VmPort
from neutron_ovn_migration.ovn.placement import Placement

Changes = dict[VmPort, Placement]

_REPEAT_AFTER = 600


class EventRecorder:
    """Words the reconciler's Events. Each is recorded once for a `migration`, a UID."""

    def __init__(self, events: Events, explain: Callable[[str], str]) -> None:
        self._record = events.record
        self._explain = explain

    def has_no_port(self, vm: Vm) -> None:
        for migration in vm.in_flight:
            note = "It has no Kube-OVN port, so there is nothing to coordinate"
            self._record(vm, Reason.LEFT_ALONE, note, migration.uid)

    def would_write(self, vm: Vm, changes: Changes, migration: str) -> None:
        note = f"In observe mode, so not written: {_describe(changes)}"
        self._record(vm, Reason.WOULD_WRITE, note, migration)

    def repaired(
        self, vm: Vm, desired: DesiredState, changes: Changes, migration: str, mode: str
    ) -> None:
        removed = not any(port.placement.chassis for port in changes)
        if removed and desired.action is not Action.PAIR and desired.nodes:
            # No fault: KubeVirt collects an old launcher as a migration ends, and
            # Kube-OVN then removes the pin.
            note = (
                f"Ports pinned to {desired.nodes[0]} again, while an old launcher lives"
            )
            self._record(vm, Reason.SETTLED, note, str(time.time()))
            return
        note = f"Repaired the options: {_describe(changes)}"
        self._record(vm, Reason.REPAIRED, note, str(time.time()))
        # With its handler off, Kube-OVN only ever removes them.
        if mode == "own" and not removed:
            note = (
                "Another writer has set requested-chassis; is Kube-OVN's "
                "--enable-live-migration-optimize still on?"
            )
            self._record(vm, Reason.COMPETING_WRITER, note, migration)

    def gave_way(self, vm: Vm, repairs: int) -> None:
        note = (
            f"Its ports' options were overwritten more than {repairs} times in "
            f"a minute, so repairs pause: another writer competes"
        )
        self._record(
            vm, Reason.COMPETING_WRITER, note, str(time.time() // _REPEAT_AFTER)
        )

    def left_alone(
        self, vm: Vm, desired: DesiredState, ports: list[VmPort], migration: str
    ) -> None:
        for port in ports:
            if vm.instance and is_foreign(port.placement):
                note = f"{port.name!r} has {_options(port.placement)}"
                self._record(vm, Reason.LEFT_ALONE, note, migration)
        if desired.action is Action.LEAVE:
            stuck = desired.migration and not desired.migration.decentralized
            reason = Reason.STALLED if stuck else Reason.LEFT_ALONE
            note = f"Nothing is written, since {desired.why}"
            self._record(vm, reason, note, migration)

    def reached(
        self, vm: Vm, desired: DesiredState, moved: bool, migration: str
    ) -> None:
        if desired.action is Action.PAIR:
            note = "Ports requested on {} and {}".format(*desired.nodes)
            self._record(vm, Reason.PREPARED, note, migration)
        elif desired.nodes and moved:
            note = f"Ports settled on {desired.nodes[0]}"
            self._record(vm, Reason.SETTLED, note, migration)

    def stalled(
        self, vm: Vm, desired: DesiredState, seconds: int, migration: str
    ) -> None:
        note = (
            f"The target launcher on {desired.nodes[1]} has no network after "
            f"{seconds} s; run '{self._explain(vm.key)}'"
        )
        self._record(vm, Reason.STALLED, note, migration)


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
