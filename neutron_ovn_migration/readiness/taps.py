"""Asks Neutron which migrating ports get no TAP before their guest comes."""

from collections.abc import Callable, Mapping

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.openstack.neutron import NeutronApi, PortBinding
from neutron_ovn_migration.ovn.state import Binding
from neutron_ovn_migration.service.supervisor import Loop

_TICK = 0.25


class TapFinder:
    """Finds the ports with no TAP by their destination's binding, as Nova does.

    A port that Neutron cannot be asked about counts as having a TAP. That costs a
    bump at most, where the opposite could free a guest early.
    """

    def __init__(
        self, neutron: NeutronApi, migrating: Callable[[], Mapping[str, Binding]]
    ) -> None:
        self._neutron = neutron
        self._migrating = migrating
        self._asked: set[tuple[str, str]] = set()
        #: Each such port, with its destination's host.
        self.without_tap: dict[str, str] = {}
        self.loop = Loop("ask Neutron about TAPs", self._step)

    def _step(self) -> float:
        requests = {
            (port, chassis.hostname)
            for port, binding in self._migrating().items()
            for chassis in binding.requested.values()
        }
        for port, _ in self._asked - requests:
            self.without_tap.pop(port, None)
        self._asked &= requests
        if not (new := requests - self._asked):
            return _TICK
        self._asked.add(request := new.pop())
        port, host = request
        try:
            bindings = self._neutron.bindings(port)
        except MigrationError as error:
            # The engine works without the answer, so this is no illness.
            self.loop.report(UnreachableError(str(error)))
            return 0
        if any(each.host == host and _lacks_tap(each) for each in bindings):
            self.without_tap[port] = host
        return 0


def _lacks_tap(binding: PortBinding) -> bool:
    if binding.vif_type == "ovs":
        return (binding.vif_details or {}).get("ovs_create_tap") is not True
    return binding.vif_type == "vhostuser"
